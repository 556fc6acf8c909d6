// A block's share of the recurrent weights, cut into tiles that one thread each multiplies.
//
// A block owns some hidden units, and so some columns of a phase's matrix: column g * units + u is gate g of
// its unit u. A tile is 4 of those columns by DEPTH inputs: 128 registers. Tiles of the same columns take
// turns at the inputs, 16 bytes each, so a warp reads shared memory without bank conflicts.
#include "recurrence.cuh"

constexpr int WARP = 32;
template <class T> constexpr int LANES = 16 / sizeof(T);
template <class T> constexpr int DEPTH = 8 * LANES<T>;
template <class T>
using Quad = Vector<T, 4>;

// One of a step's products. Tile first_tile + split * groups + group holds columns 4 * group and on.
template <class T>
struct Phase {
  const T* matrix;
  i64 input_stride;
  i64 output_stride;
  int inputs;  // the length of the vector
  int gates;   // outputs per unit
  int groups;
  int splits;
  int first_tile;

  INLINE int tiles() const { return groups * splits; }
};

// Finds a tile's weights in the matrix. They are zero past its last input. Past its last column they repeat
// that column, and nobody collects their sums.
template <class T>
struct TileSource {
  const T* columns[4];
  i64 stride;
  int split, splits, inputs;

  INLINE TileSource(const Phase<T>& phase, int tile, int first_unit, int units, int width)
      : stride(phase.input_stride), splits(phase.splits), inputs(phase.inputs) {
    tile -= phase.first_tile;
    split = tile / phase.groups;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int column = tile % phase.groups * 4 + c;
      const int gate = smaller(column / units, phase.gates - 1);
      const int unit = smaller(first_unit + column % units, width - 1);
      columns[c] = phase.matrix + (i64(gate) * width + unit) * phase.output_stride;
    }
  }

  INLINE Quad<T> operator()(int k) const {
    const int input = (k / LANES<T> * splits + split) * LANES<T> + k % LANES<T>;
    Quad<T> weights = filled<4>(T(0));
    if (input < inputs) {
#pragma unroll
      for (int c = 0; c < 4; ++c) weights[c] = columns[c][input * stride];
    }
    return weights;
  }
};

// Tiles in memory are interleaved row by row, a warp's worth at a time. This is where tile n starts.
template <class T>
INLINE i64 stored_tile(int n) { return i64(n / WARP) * WARP * DEPTH<T> + n % WARP; }

// Multiplies `count` vectors, `pitch` apart, by one tile, whose row k is weights[k * stride].
// `vectors` and `sums` point at this tile's first input and first result.
template <int stride, class T>
INLINE void multiply_tile(const Quad<T>* weights, const Phase<T>& phase, const T* vectors, int pitch,
                          int count, Quad<T>* sums) {
#pragma unroll 1
  for (int n = 0; n < count; ++n, vectors += pitch, sums += phase.tiles()) {
    Quad<T> sum = filled<4>(T(0));
#pragma unroll
    for (int turn = 0; turn < DEPTH<T> / LANES<T>; ++turn) {
      const auto values = load<LANES<T>>(vectors + turn * phase.splits * LANES<T>);
#pragma unroll
      for (int lane = 0; lane < LANES<T>; ++lane) {
        const Quad<T> row = weights[(turn * LANES<T> + lane) * stride];
#pragma unroll
        for (int c = 0; c < 4; ++c) sum[c] += values[lane] * row[c];
      }
    }
    *sums = sum;
  }
}

// The thread that applies the cell adds up at most this many partial sums per gate.
constexpr int FOLDED_SPLITS = 8;

// The whole block adds later splits' sums onto the first FOLDED_SPLITS, always in the same order.
template <class T>
INLINE void fold_splits(const Phase<T>& phase, int count, Quad<T>* sums) {
  const int kept = FOLDED_SPLITS * phase.groups;
  for (int job = threadIdx.x; job < count * kept; job += blockDim.x) {
    Quad<T>* own = sums + job / kept * phase.tiles();
    const int first = job % kept;
    Quad<T> total = own[first];
#pragma unroll 4
    for (int tile = first + kept; tile < phase.tiles(); tile += kept) {
      const Quad<T> part = own[tile];
#pragma unroll
      for (int c = 0; c < 4; ++c) total[c] += part[c];
    }
    own[first] = total;
  }
}

// One unit's product, gate by gate, from the folded sums of its vector.
template <class T>
INLINE void collect(const Phase<T>& phase, const Quad<T>* sums, int unit, int units, T* product) {
  const T* column = reinterpret_cast<const T*>(sums) + unit;
  const int splits = smaller(phase.splits, FOLDED_SPLITS);
#pragma unroll 4
  for (int split = 0; split < splits; ++split, column += 4 * phase.groups) {
#pragma unroll
    for (int g = 0; g < MAX_GATES; ++g) {
      if (g < phase.gates) product[g] += column[g * units];
    }
  }
}
