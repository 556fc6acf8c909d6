// Everything that only a GPU can do. The emulator replaces this file, and no other, with emulator/platform.h.

using i64 = long long;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__

INLINE char* shared_memory() {
  extern __shared__ __align__(16) char dynamic_shared[];
  return dynamic_shared;
}

INLINE void check_alignment(const void*, int) {}  // the hardware does
INLINE void check_lane(int, int) {}  // only the emulator does

INLINE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

INLINE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// 1 / x for x from 1 to 4, to within an ulp. A division's branch for other ranges would keep the compiler
// from interleaving the gates.
INLINE float reciprocal(float x) {
  float guess;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(x));
  return fmaf(guess, fmaf(-x, guess, 1.0f), guess);
}

INLINE double reciprocal(double x) { return 1 / x; }

INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Copies 16 bytes from global to shared memory, past L1. They are there after this thread's finish_copies().
INLINE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
               "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  *static_cast<int4*>(to) = __ldcg(static_cast<const int4*>(from));
#endif
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The halves of a barrier between blocks. One thread calls each: arrive() after a __syncthreads(), which
// makes the release cover its whole block's writes, and await_arrivals() before one.
INLINE void arrive(u64* counter) {
  asm volatile("red.release.gpu.global.add.u64 [%0], 1;" ::"l"(__cvta_generic_to_global(counter)) : "memory");
}

INLINE void await_arrivals(const u64* counter, u64 expected) {
  u64 seen;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                 : "=l"(seen)
                 : "l"(__cvta_generic_to_global(counter))
                 : "memory");
  } while (seen < expected);
}
