// Kernels in which a thread takes N neighbouring values. N divides every size.
#include "more_activations.cuh"

template <class From, class To, int N>
__global__ void convert(const From* __restrict__ x, To* __restrict__ out, i64 size) {
  const i64 index = thread_index() * N;
  if (index < size) store(out + index, cast<To>(load<N>(x + index)));
}

// The activation of x; with d_out, the gradient of x.
template <class T, int N>
__global__ void activation(const T* __restrict__ x, Optional<const T> d_out, T* __restrict__ result, i64 size,
                           int kind, double alpha, double beta) {
  using W = Working<T>;
  const i64 index = thread_index() * N;
  if (index >= size) return;
  auto values = load_working<N>(x + index);
  if (d_out) {
    const auto upstream = load_working<N>(d_out + index);
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = upstream[i] * slope_any(kind, values[i], W(alpha), W(beta));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = activate_any(kind, values[i], W(alpha), W(beta));
  }
  store(result + index, cast<T>(values));
}

// x + y or x * y, where y repeats after y_size values.
template <class T, int N>
__global__ void combine(const T* __restrict__ x, const T* __restrict__ y, T* __restrict__ out, i64 size,
                        i64 y_size, int multiply) {
  const i64 index = thread_index() * N;
  if (index >= size) return;
  auto values = load_working<N>(x + index);
  const auto others = load_working<N>(y + (y_size == size ? index : index % y_size));
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = multiply ? values[i] * others[i] : values[i] + others[i];
  store(out + index, cast<T>(values));
}
