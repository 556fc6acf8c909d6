// Softmax and cross-entropy.
#include "numbers.cuh"

// Combines one value from each of a group's `lanes` threads, in a fixed order. The whole block must call it.
template <class W, class Combine>
INLINE W across_lanes(W value, int lanes, Combine combine) {
  if (lanes == 1) return value;
  W* const values = reinterpret_cast<W*>(shared_memory());
  const int thread = threadIdx.x, lane = thread % lanes;
  values[thread] = value;
  __syncthreads();
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    if (lane < distance) values[thread] = combine(values[thread], values[thread + distance]);
    __syncthreads();
  }
  value = values[thread - lane];
  __syncthreads();  // before the next call writes
  return value;
}

// The softmax of each segment of x; with d_out, the gradient of x. Without offsets, segments have `length`
// values. `lanes` threads share a segment: a power of two that divides blockDim.x.
template <class T>
__global__ void softmax(const T* __restrict__ x, Optional<const T> d_out, T* __restrict__ result,
                        Optional<const i64> offsets, i64 segments, i64 length, int lanes) {
  using W = Working<T>;
  const i64 n = thread_index() / lanes;
  i64 first = 0, end = 0;
  if (n < segments) {
    first = (offsets ? offsets[n] : n * length) + threadIdx.x % lanes;
    end = offsets ? offsets[n + 1] : (n + 1) * length;
  }
  const auto larger = [](W a, W b) { return beats(b, a) ? b : a; };
  const auto plus = [](W a, W b) { return a + b; };

  W peak = minus_infinity<W>(), total = 0, mean_gradient = 0;
  for (i64 i = first; i < end; i += lanes) peak = larger(peak, W(x[i]));
  peak = across_lanes(peak, lanes, larger);
  for (i64 i = first; i < end; i += lanes) total += exp(W(x[i]) - peak);
  total = across_lanes(total, lanes, plus);
  const auto probability = [&](i64 i) { return exp(W(x[i]) - peak) / total; };

  if (d_out) {
    for (i64 i = first; i < end; i += lanes) mean_gradient += probability(i) * W(d_out[i]);
    mean_gradient = across_lanes(mean_gradient, lanes, plus);
  }
  for (i64 i = first; i < end; i += lanes) {
    result[i] = T(d_out ? probability(i) * (W(d_out[i]) - mean_gradient) : probability(i));
  }
}

// Each row's loss; with d_out, the gradient of x, into a result of zeros.
template <class T>
__global__ void cross_entropy(const T* x, const i64* labels, Optional<const T> d_out, T* result, i64 rows,
                              i64 classes) {
  using W = Working<T>;
  const i64 row = thread_index();
  if (row >= rows) return;
  const i64 index = row * classes + labels[row];
  if (d_out) result[index] = T(-W(d_out[row]) / W(x[index]));
  else result[row] = T(-log(W(x[index])));
}
