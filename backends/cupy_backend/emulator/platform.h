// CUDA's vocabulary on the host. It stands in for kernels/platform.cuh.
// Before any system header, or macOS hides ucontext. The second keeps the rest of its library in sight.
#ifndef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#endif
#define _DARWIN_C_SOURCE
#include <cmath>

#include "scheduler.h"

using std::erfc, std::exp, std::expm1, std::fabs, std::log1p, std::sqrt, std::tanh;
using i64 = long long;
using u64 = unsigned long long;

#define __global__
#define __launch_bounds__(...)
#define INLINE inline

inline void __syncthreads() { emulator::pause(emulator::State::at_barrier); }
inline char* shared_memory() { return emulator::block->shared.data() + emulator::GUARD_BYTES; }
inline float reciprocal(float x) { return 1 / x; }
inline double reciprocal(double x) { return 1 / x; }
inline void prefetch(const void*) {}

// The host's logarithm scales a denormal up by a multiplication, which gives nonsense once that is flushed.
template <class T>
inline T flushed_log(T x) { return x == 0 ? -T(INFINITY) : std::log(x); }
#define log flushed_log

inline void require(bool holds, const char* otherwise) {
  if (holds) return;
  emulator::fail(otherwise);
  emulator::pause(emulator::State::faulted);  // for good: the host would fault too
}

inline void check_alignment(const void* address, int bytes) {
  require(reinterpret_cast<uintptr_t>(address) % bytes == 0, "a vector access is misaligned");
}

inline void check_lane(int lane, int lanes) { require(0 <= lane && lane < lanes, "an index fell outside a vector"); }

// Like the hardware's, the copy may land at any time until it is awaited: so far, the target is spoilt.
inline void start_copy(void* to, const void* from) {
  check_alignment(to, 16), check_alignment(from, 16);
  require(emulator::lies_in_an_array(from, 16), "a copy read outside an array");
  memset(to, emulator::POISON, 16);
  emulator::fiber->copies.push_back({to, from});
}

inline void finish_copies() {
  for (const auto& copy : emulator::fiber->copies) memcpy(copy.to, copy.from, 16);
  emulator::fiber->copies.clear();
}

// Either other blocks go next, and miss whatever this one announced too early, or this one runs ahead.
inline void arrive(u64* counter) {
  ++*counter;
  if (emulator::random_below(2)) emulator::pause(emulator::State::giving_way);
}

inline void await_arrivals(const u64* counter, u64 expected) {
  while (*static_cast<const volatile u64*>(counter) < expected) emulator::pause(emulator::State::spinning);
  emulator::progressed = true;
}

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline float half_to_float(unsigned short bits) {
  const unsigned sign = unsigned(bits & 0x8000) << 16, magnitude = bits & 0x7fff;
  if (magnitude >= 0x7c00) return __uint_as_float(sign | 0x7f800000 | magnitude << 13);
  if (magnitude < 0x400) return __uint_as_float(sign | __float_as_uint(magnitude * 0x1p-24f));
  return __uint_as_float(sign | ((magnitude << 13) + (112 << 23)));
}

inline unsigned short float_to_half(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, wide = __float_as_uint(fabs(value));
  if (value != value) return 0x7fff;
  if (fabs(value) >= 65520.0f) return sign | 0x7c00;
  if (fabs(value) < 0x1p-14f) return sign | unsigned(std::nearbyint(fabs(value) * 0x1p24f));
  return sign | (wide - (112 << 23) + 0xfff + (wide >> 13 & 1)) >> 13;  // to nearest, ties to even
}
