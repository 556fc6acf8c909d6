// The stepwise path: after each cuBLAS product, one launch applies the cell to every running unit.
#include "gru.cuh"
#include "lstm.cuh"

// products, sent: one row of `pitch` values per slot. The first tick has no product, so gates is 0.
template <class T, template <class> class Cell>
__global__ void stepwise(Cell<T> cell, Walk walk, const T* products, T* sent, i64 pitch, i64 running,
                         i64 step, int phase, int gates) {
  const i64 index = thread_index(), slot = index / walk.width;
  if (slot >= running) return;
  const int unit = index - slot * walk.width;
  const Place place = place_of(walk, slot, step, unit);
  T product[MAX_GATES];
#pragma unroll
  for (int g = 0; g < MAX_GATES; ++g) {
    product[g] = g < gates ? products[slot * pitch + g * walk.width + unit] : 0;
  }
  cell.apply(phase, place, cell.read(phase, place), product, sent + slot * pitch + unit);
}
