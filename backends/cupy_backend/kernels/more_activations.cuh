// The activations that only the element-wise kernel has: in a recurrence they would cost every cell registers.
#include "activations.cuh"

enum MoreActivation { GELU = RELU + 1, GELU_TANH, SILU, SOFTPLUS, SOFTSIGN, RELU6, ELU, LEAKY_RELU, HARD_SIGMOID };

// Unlike fmin and fmax, this keeps a NaN.
template <class T>
INLINE T clamp(T x, T low, T high) { return x < low ? low : x > high ? high : x; }

template <class T>
struct Gate { T value, slope; };

// GELU, GELU_TANH and SILU are x times this.
template <class T>
INLINE Gate<T> gate_of(int kind, T x) {
  if (kind == GELU) return {erfc(x * T(-0.70710678118654752)) / 2, exp(x * x / -2) * T(0.39894228040143268)};
  if (kind == SILU) return {activate(SIGMOID, x), slope(SIGMOID, x)};
  const T scale = T(1.5957691216057307), square = T(0.044715) * x * x, inner = scale * x * (1 + square);
  return {activate(SIGMOID, inner), slope(SIGMOID, inner) * scale * (1 + 3 * square)};
}

constexpr int FAR = 800;  // beyond it every gate is 0 or 1, and an infinite x would make NaN of that

template <class T>
INLINE T activate_any(int kind, T x, T alpha, T beta) {
  if (kind <= RELU) return activate(kind, x);
  if (kind <= SILU) return x < -FAR ? T(0) : x * gate_of(kind, clamp<T>(x, -FAR, FAR)).value;
  if (kind == SOFTPLUS) return activate(RELU, x) + log1p(exp(-fabs(x)));
  if (kind == SOFTSIGN) return fabs(x) > T(1e18) ? clamp<T>(x, -1, 1) : x / (1 + fabs(x));
  if (kind == RELU6) return clamp<T>(x, 0, 6);
  if (kind == ELU) return x > 0 ? x : alpha * expm1(x);
  const T scaled = alpha == 0 && x == x ? T(0) : alpha * x;
  return kind == HARD_SIGMOID ? clamp<T>(scaled + beta, 0, 1) : x > 0 ? x : scaled;
}

template <class T>
INLINE T slope_any(int kind, T x, T alpha, T beta) {
  if (kind <= RELU) return slope(kind, x);
  if (kind <= SILU) {
    const T near = clamp<T>(x, -FAR, FAR);
    const Gate<T> gate = gate_of(kind, near);
    return gate.value + near * gate.slope;
  }
  if (kind == SOFTPLUS) return activate(SIGMOID, x);
  if (kind == SOFTSIGN) return 1 / (1 + fabs(x)) / (1 + fabs(x));
  if (kind == RELU6) return x > 0 && x < 6;
  if (kind == HARD_SIGMOID) return alpha * x + beta > 0 && alpha * x + beta < 1 ? alpha : T(0);
  return x > 0 ? T(1) : kind == ELU ? alpha * exp(x) : alpha;
}
