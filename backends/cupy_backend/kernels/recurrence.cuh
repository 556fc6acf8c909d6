// What the two recurrent paths and the cells agree on.
//
// A pass is a series of ticks. In a tick, the vector that each running sequence sent in the tick before is
// multiplied by a weight matrix, and the cell turns the product into results and the next vector to send.
// A step takes one tick, or two (its phases) in a GRU that resets before the product. Step -1 is one more
// tick: going forward it sends the initial state, and going back it collects that state's gradient.
//
// A cell works on one hidden unit of one sequence, and has:
//   backward                                  which way it walks
//   read(phase, place) -> Inputs              every load, so that a kernel can issue them early
//   apply(phase, place, inputs, product, send)  the equations; product[g] and send[g * width] are per gate
//   prefetch_row(place)                       a hint that read(place) will come
#include "activations.cuh"

constexpr int MAX_GATES = 4;

// The host's Schedule: slots hold the sequences by falling length.
struct Walk {
  const i64* order;
  const i64* lengths;
  const i64* first_rows;
  i64 slots;
  int direction;
  int width;
};

// Arrays of T rows are in the caller's order, and so are arrays of N states.
struct Place {
  i64 row;
  i64 state;  // this unit's index in an N x D array
  int unit, width, direction;
  bool initial;  // step -1, which has no row
  bool last;     // the sequence's final step: step -1 if it is empty

  // This unit's index in a T x (blocks * D) array.
  INLINE i64 at(int blocks = 1, int block = 0) const { return (row * blocks + block) * width + unit; }
  INLINE i64 at_next_step() const { return (row + direction) * width + unit; }
};

INLINE Place place_of(const Walk& walk, i64 slot, i64 step, int unit) {
  return {walk.first_rows[slot] + step * walk.direction,
          walk.order[slot] * walk.width + unit,
          unit, walk.width, walk.direction,
          step < 0,
          step == walk.lengths[slot] - 1};
}

template <class T>
INLINE T or_zero(const T* values, i64 index) { return values ? values[index] : T(0); }
