// Sums, maxima and minima over the rows of each sequence, and their gradients.
//
// A thread walks down N neighbouring columns, so a warp reads whole lines. A long sequence is cut into
// chunks, whose results the next launch pools, so a sum is always formed in the same order.
#include "numbers.cuh"

enum Scaling { UNSCALED, BY_LENGTH, BY_ROOT };

constexpr int LOADS_IN_FLIGHT = 8;

template <class W>
INLINE W scaled(W value, int scaling, i64 length) {
  return scaling == UNSCALED ? value : value / (scaling == BY_ROOT ? sqrt(W(length)) : W(length));
}

// x has `width` columns, and `offsets` divides its rows. Each of the `jobs` rows of the result is either
//   a chunk, if chunk_offsets (which divides the chunks among the sequences) and partial are given, or
//   a sequence, if out is given; row_offsets then are the offsets of the first launch.
// sign: -1 makes a maximum a minimum, by negating what is read and what is written.
// argmax: the row of each maximum, counted in the first launch's x. x_argmax is that of the launch before.
template <class In, class Out, int N, bool is_max>
__global__ void pool(const In* __restrict__ x, const i64* offsets, i64 sequences, i64 width, i64 jobs,
                     Optional<const i64> chunk_offsets, int chunk_rows, Optional<Working<In>> partial,
                     Optional<Out> out, const i64* row_offsets, int scaling, double pad_value,
                     int sign, Optional<const i64> x_argmax, Optional<i64> argmax) {
  using W = Working<In>;
  const i64 index = thread_index() * N, job = index / width, column = index - job * width;
  if (job >= jobs) return;
  const i64 n = chunk_offsets ? segment_of(job, chunk_offsets, sequences) : job;
  const i64 start = offsets[n] + (chunk_offsets ? (job - chunk_offsets[n]) * chunk_rows : 0);
  const int rows = smaller<i64>(chunk_rows, offsets[n + 1] - start);

  auto result = filled<N>(is_max ? minus_infinity<W>() : W(0));
  auto best_row = filled<N>(0);
  const auto take = [&](const Vector<In, N>& values, int row) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const W value = is_max ? sign * W(values[i]) : W(values[i]);
      if (!is_max) result[i] += value;
      else if (beats(value, result[i])) result[i] = value, best_row[i] = row;
    }
  };
  const In* from = x + start * width + column;
  int row = 0;
  for (; row + LOADS_IN_FLIGHT <= rows; row += LOADS_IN_FLIGHT) {
    Vector<In, N> values[LOADS_IN_FLIGHT];
#pragma unroll
    for (int j = 0; j < LOADS_IN_FLIGHT; ++j) values[j] = load<N>(from + (row + j) * width);
#pragma unroll
    for (int j = 0; j < LOADS_IN_FLIGHT; ++j) take(values[j], row + j);
  }
  for (; row < rows; ++row) take(load<N>(from + row * width), row);

  if (is_max && argmax) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const i64 best = start + best_row[i];
      argmax[index + i] = rows == 0 ? -1 : x_argmax ? x_argmax[best * width + column + i] : best;
    }
  }
  if (is_max) {
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] *= sign;
  }
  if (partial) return store(partial + index, result);
  const i64 length = row_offsets[n + 1] - row_offsets[n];
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = length ? scaled(result[i], scaling, length) : W(pad_value);
  store(out + index, cast<Out>(result));
}

// Fills d_x (rows x width) from d_out (sequences x width). A thread writes N columns of `run` rows.
// With argmax, only the row that it names gets a column's gradient.
template <class T, int N>
__global__ void pool_grad(const T* __restrict__ d_out, const i64* offsets, i64 sequences, i64 width, i64 rows,
                          int run, int scaling, Optional<const i64> argmax, T* __restrict__ d_x) {
  const i64 index = thread_index() * N, job = index / width, column = index - job * width;
  const i64 end = smaller(rows, (job + 1) * run);
  for (i64 row = job * run; row < end;) {
    const i64 n = segment_of(row, offsets, sequences), stop = smaller(end, offsets[n + 1]);
    auto upstream = load_working<N>(d_out + n * width + column);
    i64 chosen[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      upstream[i] = scaled(upstream[i], scaling, offsets[n + 1] - offsets[n]);
      chosen[i] = argmax ? argmax[n * width + column + i] : 0;
    }
    const auto share = cast<T>(upstream);
    for (; row < stop; ++row) {
      Vector<T, N> values;
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = !argmax || chosen[i] == row ? share[i] : T{};
      store(d_x + row * width + column, values);
    }
  }
}
