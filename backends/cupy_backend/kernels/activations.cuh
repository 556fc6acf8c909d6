// The activations and their derivatives, both of the function's input. Nothing here can overflow.
#include "numbers.cuh"

enum Activation { IDENTITY, SIGMOID, TANH, RELU };

template <class T>
INLINE T activate(int activation, T x) {
  if (activation == SIGMOID) {
    const T decay = exp(-fabs(x));
    return (x >= 0 ? T(1) : decay) * reciprocal(1 + decay);
  }
  if (activation == TANH) return tanh(x);
  return activation == RELU && x < 0 ? T(0) : x;  // unlike fmax, this keeps a NaN
}

template <class T>
INLINE T slope(int activation, T x) {
  if (activation == IDENTITY) return 1;
  if (activation == RELU) return x > 0 ? T(1) : x <= 0 ? T(0) : x;
  // tanh(x) = 2 sigmoid(2x) - 1. Unlike 1 - y * y, this form keeps its digits in the tails.
  const T scale = activation == TANH ? 2 : 1;
  const T decay = exp(-scale * fabs(x));
  return scale * scale * decay * reciprocal((1 + decay) * (1 + decay));
}
