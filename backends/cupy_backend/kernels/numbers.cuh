// Storage types, the types that they are computed in, and vectors of them.
#include "platform.cuh"

// A pointer that may be null. The launch helper refuses None for any other.
template <class T>
using Optional = T*;

struct float16 {
  unsigned short bits;

  float16() = default;
  INLINE explicit float16(float value) : bits(float_to_half(value)) {}
  INLINE explicit operator float() const { return half_to_float(bits); }
};

struct bfloat16 {
  unsigned short bits;

  bfloat16() = default;
  INLINE explicit bfloat16(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to nearest, ties to even
  }
  INLINE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T> struct WorkingType { using type = float; };
template <> struct WorkingType<double> { using type = double; };
template <class T>
using Working = typename WorkingType<T>::type;

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T items[N];

  INLINE T& operator[](int i) { return check_lane(i, N), items[i]; }
  INLINE const T& operator[](int i) const { return check_lane(i, N), items[i]; }
};

template <int N, class T>
INLINE Vector<T, N> load(const T* from) {
  check_alignment(from, alignof(Vector<T, N>));
  return *reinterpret_cast<const Vector<T, N>*>(from);
}

template <int N, class T>
INLINE void store(T* to, const Vector<T, N>& values) {
  check_alignment(to, alignof(Vector<T, N>));
  *reinterpret_cast<Vector<T, N>*>(to) = values;
}

template <class To, class From, int N>
INLINE Vector<To, N> cast(const Vector<From, N>& values) {
  Vector<To, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = To(values[i]);
  return result;
}

template <int N, class T>
INLINE Vector<Working<T>, N> load_working(const T* from) {
  return cast<Working<T>>(load<N>(from));
}

template <int N, class T>
INLINE Vector<T, N> filled(T value) {
  Vector<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = value;
  return result;
}

template <class T>
INLINE T smaller(T a, T b) { return a < b ? a : b; }

template <class T>
INLINE T minus_infinity() { return T(__uint_as_float(0xff800000u)); }

// Whether `value` replaces the maximum so far. The first NaN wins, and so does the first of equals.
template <class T>
INLINE bool beats(T value, T best) { return !(value <= best) && best == best; }

INLINE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// The n with offsets[n] <= item < offsets[n + 1], so never an empty segment.
INLINE i64 segment_of(i64 item, const i64* offsets, i64 segments) {
  i64 low = 0, high = segments;
  while (high - low > 1) {
    const i64 middle = (low + high) / 2;
    if (offsets[middle] <= item) low = middle; else high = middle;
  }
  return low;
}
