// The LSTM's equations, for both paths. Gate blocks are candidate (z), input, forget, output.
#include "recurrence.cuh"

template <class T>
struct LstmForward {
  const T* x;                   // T x 4D
  Optional<const T> bias;       // 4D
  Optional<const T> peepholes;  // 3D
  Optional<const T> h0;         // N x D
  Optional<const T> c0;         // N x D
  T* c_state;                   // N x D, scratch
  T* hidden;                    // T x D
  T* cell;                      // T x D
  Optional<T> gates;            // T x 4D, the activations' inputs: saved for the backward pass
  Optional<T> h_before;         // T x D, given with gates
  Optional<T> c_before;         // T x D, given with gates
  int gate_activation;
  int cell_activation;
  int candidate_activation;

  static constexpr bool backward = false;
  struct Inputs { T x[4], bias[4], peephole[3], c; };

  INLINE void prefetch_row(const Place& p) const {
#pragma unroll
    for (int g = 0; g < 4; ++g) prefetch(x + p.at(4, g));
  }

  INLINE Inputs read(int, const Place& p) const {
    Inputs in = {};
    if (p.initial) return in;
#pragma unroll
    for (int g = 0; g < 4; ++g) {
      in.x[g] = x[p.at(4, g)];
      in.bias[g] = or_zero(bias, g * p.width + p.unit);
      if (g < 3) in.peephole[g] = or_zero(peepholes, g * p.width + p.unit);
    }
    in.c = c_state[p.state];
    return in;
  }

  INLINE void apply(int, const Place& p, const Inputs& in, const T* product, T* send) const {
    T h, c;
    if (p.initial) {
      h = or_zero(h0, p.state), c = or_zero(c0, p.state);
    } else if (gate_activation == SIGMOID && cell_activation == TANH && candidate_activation == TANH) {
      step(p, in, product, SIGMOID, TANH, TANH, h, c);  // as constants, they leave no branches between gates
    } else {
      step(p, in, product, gate_activation, cell_activation, candidate_activation, h, c);
    }
    send[0] = h;
    c_state[p.state] = c;
    if (gates && !p.last) h_before[p.at_next_step()] = h, c_before[p.at_next_step()] = c;
  }

  INLINE void step(const Place& p, const Inputs& in, const T* product, int gate, int squash, int candidate,
                   T& h, T& c) const {
    T sum[4];
#pragma unroll
    for (int g = 0; g < 4; ++g) sum[g] = in.x[g] + product[g] + in.bias[g];
    if (peepholes) sum[1] += in.peephole[0] * in.c, sum[2] += in.peephole[1] * in.c;
    c = activate(gate, sum[2]) * in.c + activate(gate, sum[1]) * activate(candidate, sum[0]);
    if (peepholes) sum[3] += in.peephole[2] * c;
    h = activate(gate, sum[3]) * activate(squash, c);
    hidden[p.at()] = h;
    cell[p.at()] = c;
    if (gates) {
#pragma unroll
      for (int g = 0; g < 4; ++g) gates[p.at(4, g)] = sum[g];
    }
  }
};

template <class T>
struct LstmBackward {
  const T* gates;                   // T x 4D
  const T* c_before;                // T x D
  Optional<const T> peepholes;      // 3D
  Optional<const T> d_hidden;       // T x D
  Optional<const T> d_cell;         // T x D
  Optional<const T> d_last_hidden;  // N x D
  Optional<const T> d_last_cell;    // N x D
  T* d_gates;                       // T x 4D
  Optional<T> d_peepholes;          // T x 3D, each row's share: given with peepholes
  T* d_h0;                          // N x D
  T* d_c0;                          // N x D; on the way, the gradient of the current cell state
  int gate_activation;
  int cell_activation;
  int candidate_activation;

  static constexpr bool backward = true;
  struct Inputs { T sum[4], peephole[3], c_before, d_hidden, d_cell, d_last_hidden, d_c; };

  INLINE void prefetch_row(const Place& p) const {
#pragma unroll
    for (int g = 0; g < 4; ++g) prefetch(gates + p.at(4, g));
    prefetch(c_before + p.at());
    if (d_hidden) prefetch(d_hidden + p.at());
    if (d_cell) prefetch(d_cell + p.at());
  }

  INLINE Inputs read(int, const Place& p) const {
    Inputs in = {};
    if (p.last) in.d_last_hidden = or_zero(d_last_hidden, p.state);
    in.d_c = p.last ? or_zero(d_last_cell, p.state) : d_c0[p.state];
    if (p.initial) return in;
#pragma unroll
    for (int g = 0; g < 4; ++g) {
      in.sum[g] = gates[p.at(4, g)];
      if (g < 3) in.peephole[g] = or_zero(peepholes, g * p.width + p.unit);
    }
    in.c_before = c_before[p.at()];
    in.d_hidden = or_zero(d_hidden, p.at());
    in.d_cell = or_zero(d_cell, p.at());
    return in;
  }

  INLINE void apply(int, const Place& p, const Inputs& in, const T* product, T* send) const {
    const T d_h = p.last ? in.d_last_hidden : product[0];
    if (p.initial) {
      d_h0[p.state] = d_h, d_c0[p.state] = in.d_c;
    } else if (gate_activation == SIGMOID && cell_activation == TANH && candidate_activation == TANH) {
      step(p, in, d_h + in.d_hidden, SIGMOID, TANH, TANH, send);
    } else {
      step(p, in, d_h + in.d_hidden, gate_activation, cell_activation, candidate_activation, send);
    }
  }

  INLINE void step(const Place& p, const Inputs& in, T d_h, int gate, int squash, int candidate,
                   T* send) const {
    const T z = activate(candidate, in.sum[0]), i = activate(gate, in.sum[1]);
    const T f = activate(gate, in.sum[2]), o = activate(gate, in.sum[3]);
    const T c = f * in.c_before + i * z;
    T d[4];
    d[3] = d_h * activate(squash, c) * slope(gate, in.sum[3]);
    T d_c = in.d_c + in.d_cell + d_h * o * slope(squash, c);
    if (peepholes) d_c += d[3] * in.peephole[2];
    d[0] = d_c * i * slope(candidate, in.sum[0]);
    d[1] = d_c * z * slope(gate, in.sum[1]);
    d[2] = d_c * in.c_before * slope(gate, in.sum[2]);
    d_c *= f;
    if (peepholes) {
      d_c += d[1] * in.peephole[0] + d[2] * in.peephole[1];
      d_peepholes[p.at(3, 0)] = d[1] * in.c_before;
      d_peepholes[p.at(3, 1)] = d[2] * in.c_before;
      d_peepholes[p.at(3, 2)] = d[3] * c;
    }
    d_c0[p.state] = d_c;
#pragma unroll
    for (int g = 0; g < 4; ++g) send[g * p.width] = d_gates[p.at(4, g)] = d[g];
  }
};
