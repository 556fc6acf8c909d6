// The persistent path: a whole pass in one launch.
//
// A team of blocks holds one copy of the weights and runs the slots team, team + teams, and so on. Teams
// never wait for each other. A team of one keeps its vectors in shared memory. Members of a larger team
// divide the hidden units, trade vectors through L2 and meet at a barrier after each tick, so their launch is
// cooperative.
#include "gru.cuh"
#include "lstm.cuh"
#include "weight_tiles.cuh"

constexpr int PREFETCH_STEPS = 2;

struct Teams {
  int teams;
  int members;
  int units;  // per member
  int batch;  // sequences multiplied at once; batch * units <= blockDim.x. A team of one has no more.
  int pitch;  // from one vector to the next; what lies past a vector's end is zero
  int phases;
  int tiles;           // per member. Those past blockDim.x find no registers: they are the overflow.
  int sums_offset;     // in bytes of shared memory, which starts with the vectors
  int overflow_offset;
  i64 overflow_bytes;
  int counter_stride;
};

// How many of a team's `own` slots run at `step`, given how many ran in the tick before.
template <bool backward>
INLINE i64 count_running(const i64* lengths, int stride, i64 own, i64 running, i64 step) {
  if (backward) {
    while (running < own && lengths[running * stride] > step) ++running;
  } else {
    while (lengths[(running - 1) * stride] <= step) --running;
  }
  return running;
}

template <class T>
INLINE void start_fetch(T* vectors, const T* sent, const Teams& plan, int splits, int count) {
  for (int n = 0; n < count; ++n, vectors += plan.pitch, sent += i64(plan.teams) * plan.pitch) {
    for (int i = threadIdx.x * LANES<T>; i < splits * DEPTH<T>; i += blockDim.x * LANES<T>) {
      start_copy(vectors + i, sent + i);
    }
  }
}

// exchange: 2 x slots x pitch, zeroed; arrivals: a zeroed counter per team. A team of one needs neither.
// far_overflow: room in global memory for every block's overflow, if shared memory has none.
template <class T, template <class> class Cell>
__global__ void __launch_bounds__(256, 1)
persistent(Cell<T> cell, Walk walk, Teams plan, Phase<T> first_phase, Phase<T> last_phase,
           Optional<T> exchange, Optional<u64> arrivals, Optional<T> far_overflow) {
  constexpr bool backward = Cell<T>::backward;
  const int thread = threadIdx.x, threads = blockDim.x;
  const int team = blockIdx.x / plan.members, first_unit = blockIdx.x % plan.members * plan.units;
  const bool alone = plan.members == 1;
  T* const vectors = reinterpret_cast<T*>(shared_memory());
  Quad<T>* const sums = reinterpret_cast<Quad<T>*>(shared_memory() + plan.sums_offset);
  Quad<T>* const overflow = reinterpret_cast<Quad<T>*>(
      far_overflow ? reinterpret_cast<char*>(far_overflow) + blockIdx.x * plan.overflow_bytes
                   : shared_memory() + plan.overflow_offset);

  const auto source_of = [&](int tile) {
    const Phase<T> phase = tile < last_phase.first_tile ? first_phase : last_phase;
    return TileSource<T>(phase, tile, first_unit, plan.units, walk.width);
  };
  for (int tile = thread + threads; tile < plan.tiles; tile += threads) {
    const TileSource<T> source = source_of(tile);
#pragma unroll 4
    for (int k = 0; k < DEPTH<T>; ++k) overflow[stored_tile<T>(tile - threads) + k * WARP] = source(k);
  }
  Quad<T> weights[DEPTH<T>];
  const TileSource<T> source = source_of(thread);
#pragma unroll
  for (int k = 0; k < DEPTH<T>; ++k) weights[k] = source(k);
  if (alone) {
    for (int i = thread; i < 2 * plan.batch * plan.pitch; i += threads) vectors[i] = 0;
    __syncthreads();  // before the first tick writes there
  }

  // This thread applies the cell to one unit of one sequence of each batch.
  const int seat = thread / plan.units, own_unit = thread % plan.units, unit = first_unit + own_unit;
  const i64 own_slots = (walk.slots - team + plan.teams - 1) / plan.teams, longest = walk.lengths[team];
  i64 step = backward ? longest - 1 : -1, running = backward ? 0 : own_slots;
  int phase_index = backward ? 0 : plan.phases - 1;

  for (i64 tick = 0; tick <= longest * plan.phases; ++tick) {
    const Phase<T> phase = phase_index == 0 ? first_phase : last_phase;
    // Ticks write to two buffers in turn, so a member that is ahead spoils nothing that another still reads.
    const int written = tick & 1, read = 1 - written;
    running = count_running<backward>(walk.lengths + team, plan.teams, own_slots, running, step);

    for (i64 first = 0; first < running; first += plan.batch) {
      const int count = smaller<i64>(plan.batch, running - first);
      const i64 slot = team + (first + seat) * plan.teams;
      const bool seated = seat < count && unit < walk.width;
      const auto fetch = [&](i64 from) {
        start_fetch(vectors, exchange + (read * walk.slots + team + from * plan.teams) * plan.pitch, plan,
                    phase.splits, smaller<i64>(plan.batch, running - from));
      };

      Place place = {};
      typename Cell<T>::Inputs inputs = {};
      if (seated) {  // these loads are in flight during the wait and the product
        place = place_of(walk, slot, step, unit);
        inputs = cell.read(phase_index, place);
        const i64 ahead = backward ? step - PREFETCH_STEPS : step + PREFETCH_STEPS;
        if (phase_index == 0 && ahead >= 0 && ahead < walk.lengths[slot]) {
          cell.prefetch_row(place_of(walk, slot, ahead, unit));
        }
      }

      T product[MAX_GATES] = {};
      if (tick > 0) {
        if (!alone && first == 0) {
          if (thread == 0) await_arrivals(arrivals + team * plan.counter_stride, tick * plan.members);
          __syncthreads();  // every member has sent its units
          fetch(0);
        }
        finish_copies();
        __syncthreads();  // the vectors are whole, and the last batch's sums have been collected

        const T* batch = vectors + (alone ? read * plan.batch * plan.pitch : 0);
        int tile = thread - phase.first_tile;
        if (tile >= 0 && tile < phase.tiles()) {
          multiply_tile<1>(weights, phase, batch + source.split * LANES<T>, plan.pitch, count, sums + tile);
        }
        for (tile += threads; tile < phase.tiles(); tile += threads) {
          if (tile < 0) continue;
          multiply_tile<WARP>(overflow + stored_tile<T>(phase.first_tile + tile - threads), phase,
                              batch + tile / phase.groups * LANES<T>, plan.pitch, count, sums + tile);
        }
        __syncthreads();  // the sums are written, and the vectors are free

        if (first + plan.batch < running) fetch(first + plan.batch);
        if (phase.splits > FOLDED_SPLITS) {
          fold_splits(phase, count, sums);
          __syncthreads();  // the sums are folded
        }
        if (seated) collect(phase, sums + seat * phase.tiles(), own_unit, plan.units, product);
      }

      if (seated) {
        T* send = alone ? vectors + (written * plan.batch + seat) * plan.pitch
                        : exchange + (written * walk.slots + slot) * plan.pitch;
        cell.apply(phase_index, place, inputs, product, send + unit);
      }
    }

    if (!alone) {
      __syncthreads();  // this member has sent all its units
      if (thread == 0) arrive(arrivals + team * plan.counter_stride);
    }
    if (++phase_index == plan.phases) phase_index = 0, step += backward ? -1 : 1;
  }
}
