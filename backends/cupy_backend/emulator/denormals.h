// CuPy compiles with -ftz=true: float32 arithmetic and comparisons take a denormal for 0, and a copy keeps it.
#include <cstdint>

#if defined(__x86_64__)

constexpr uint64_t FLUSHING = 0x8040;  // MXCSR: flush results, and take operands for zero
inline uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }

#elif defined(__aarch64__)

constexpr uint64_t FLUSHING = 1 << 24;  // FPCR.FZ
inline uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" ::"r"(mode)); }

#else

constexpr uint64_t FLUSHING = 0;
inline uint64_t float_mode() { return 0; }
inline void set_float_mode(uint64_t) {}

#endif
