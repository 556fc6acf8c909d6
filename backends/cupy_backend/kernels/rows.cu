// Moving whole rows: reversal, padding, expansion, look-up, and the first or last row of a sequence.
#include "numbers.cuh"

// out (rows x width) is made of segments, divided by `offsets`; without offsets, each row is a segment.
// Row j of segment n is row starts[n] + j * direction of x. It is `fill` instead if starts[n] is negative,
// or if j is not below counts[n].
template <class T, int N>
__global__ void copy_rows(const T* __restrict__ x, T* __restrict__ out, i64 rows, i64 width,
                          Optional<const i64> offsets, i64 segments, const i64* starts,
                          Optional<const i64> counts, int direction, double fill) {
  const i64 index = thread_index() * N, row = index / width, column = index - row * width;
  if (row >= rows) return;
  const i64 n = offsets ? segment_of(row, offsets, segments) : row, j = offsets ? row - offsets[n] : 0;
  const bool exists = starts[n] >= 0 && (!counts || j < counts[n]);
  store(out + index,
        exists ? load<N>(x + (starts[n] + j * direction) * width + column) : filled<N>(T(Working<T>(fill))));
}
