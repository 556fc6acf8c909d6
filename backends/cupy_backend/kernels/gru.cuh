// The GRU's equations, for both paths. Gate blocks are update, reset, candidate.
//
// With reset_after a step has one product, by [W_ur W_c]. Without, it has two: by W_ur in phase 0 and by W_c
// in phase 1, in both directions.
#include "recurrence.cuh"

template <class T>
struct GruForward {
  const T* x;                        // T x 3D
  Optional<const T> bias;            // 3D
  Optional<const T> recurrent_bias;  // D
  Optional<const T> h0;              // N x D
  T* h_state;                        // N x D, scratch
  T* u_state;                        // N x D, scratch: the update gate between the phases
  T* hidden;                         // T x D
  Optional<T> gates;                 // T x 3D, the activations' inputs: saved for the backward pass
  Optional<T> h_before;              // T x D, given with gates
  Optional<T> reset;                 // T x D, given with gates: what r multiplies if reset_after, else r * h
  int gate_activation;
  int activation;
  int origin_mode;
  int reset_after;

  static constexpr bool backward = false;
  struct Inputs { T x[3], bias[3], recurrent_bias, h, u; };

  INLINE void prefetch_row(const Place& p) const {
#pragma unroll
    for (int g = 0; g < 3; ++g) prefetch(x + p.at(3, g));
  }

  INLINE Inputs read(int phase, const Place& p) const {
    Inputs in = {};
    if (p.initial) return in;
#pragma unroll
    for (int g = 0; g < 3; ++g) {
      in.x[g] = x[p.at(3, g)];
      in.bias[g] = or_zero(bias, g * p.width + p.unit);
    }
    in.recurrent_bias = or_zero(recurrent_bias, p.unit);
    in.h = h_state[p.state];
    if (phase == 1) in.u = u_state[p.state];
    return in;
  }

  INLINE void apply(int phase, const Place& p, const Inputs& in, const T* product, T* send) const {
    if (p.initial) {
      pass_on(p, or_zero(h0, p.state), send);
    } else if (gate_activation == SIGMOID && activation == TANH) {
      step(phase, p, in, product, SIGMOID, TANH, send);  // as constants, they leave no branches between gates
    } else {
      step(phase, p, in, product, gate_activation, activation, send);
    }
  }

  INLINE void step(int phase, const Place& p, const Inputs& in, const T* product, int gate, int candidate,
                   T* send) const {
    T u = in.u, recurrent = product[0];
    if (phase == 0) {
      const T u_in = in.x[0] + in.bias[0] + product[0], r_in = in.x[1] + in.bias[1] + product[1];
      const T r = activate(gate, r_in);
      const T reset_value = reset_after ? product[2] + in.recurrent_bias : r * in.h;
      u = activate(gate, u_in);
      if (gates) gates[p.at(3, 0)] = u_in, gates[p.at(3, 1)] = r_in, reset[p.at()] = reset_value;
      if (!reset_after) {
        u_state[p.state] = u;
        send[0] = reset_value;
        return;
      }
      recurrent = r * reset_value;
    }
    const T c_in = in.x[2] + in.bias[2] + recurrent, c = activate(candidate, c_in);
    const T h = origin_mode ? u * in.h + (1 - u) * c : (1 - u) * in.h + u * c;
    if (gates) gates[p.at(3, 2)] = c_in;
    hidden[p.at()] = h;
    pass_on(p, h, send);
  }

  INLINE void pass_on(const Place& p, T h, T* send) const {
    send[0] = h_state[p.state] = h;
    if (gates && !p.last) h_before[p.at_next_step()] = h;
  }
};

template <class T>
struct GruBackward {
  const T* gates;                   // T x 3D
  const T* h_before;                // T x D
  const T* reset;                   // T x D
  Optional<const T> d_hidden;       // T x D
  Optional<const T> d_last_hidden;  // N x D
  T* d_gates;                       // T x 3D
  Optional<T> d_reset;              // T x D, given with reset_after
  T* d_h0;                          // N x D; on the way, the state's gradient less the coming product
  int gate_activation;
  int activation;
  int origin_mode;
  int reset_after;

  static constexpr bool backward = true;
  struct Inputs { T sum[3], h, reset, d_hidden, d_h, d_u; };

  INLINE void prefetch_row(const Place& p) const {
#pragma unroll
    for (int g = 0; g < 3; ++g) prefetch(gates + p.at(3, g));
    prefetch(h_before + p.at());
    if (reset_after) prefetch(reset + p.at());
    if (d_hidden) prefetch(d_hidden + p.at());
  }

  INLINE Inputs read(int phase, const Place& p) const {
    Inputs in = {};
    in.d_h = p.last && phase == 0 ? or_zero(d_last_hidden, p.state) : d_h0[p.state];
    if (p.initial) return in;
#pragma unroll
    for (int g = 0; g < 3; ++g) in.sum[g] = gates[p.at(3, g)];
    in.h = h_before[p.at()];
    if (reset_after) in.reset = reset[p.at()];
    if (phase == 0) in.d_hidden = or_zero(d_hidden, p.at()); else in.d_u = d_gates[p.at(3, 0)];
    return in;
  }

  INLINE void apply(int phase, const Place& p, const Inputs& in, const T* product, T* send) const {
    if (p.initial) {
      d_h0[p.state] = p.last ? in.d_h : in.d_h + product[0];
    } else if (gate_activation == SIGMOID && activation == TANH) {
      step(phase, p, in, product[0], SIGMOID, TANH, send);
    } else {
      step(phase, p, in, product[0], gate_activation, activation, send);
    }
  }

  INLINE void step(int phase, const Place& p, const Inputs& in, T product, int gate, int candidate,
                   T* send) const {
    const T r = activate(gate, in.sum[1]), r_slope = slope(gate, in.sum[1]);
    if (phase == 1) {  // the product is the gradient of r * h
      d_h0[p.state] = in.d_h + product * r;
      send[0] = in.d_u;
      send[p.width] = d_gates[p.at(3, 1)] = product * in.h * r_slope;
      return;
    }
    const T d_h = (p.last ? in.d_h : in.d_h + product) + in.d_hidden;
    const T u = activate(gate, in.sum[0]), c = activate(candidate, in.sum[2]);
    const T d_u = d_h * (origin_mode ? in.h - c : c - in.h) * slope(gate, in.sum[0]);
    const T d_c = d_h * (origin_mode ? 1 - u : u) * slope(candidate, in.sum[2]);
    d_h0[p.state] = d_h * (origin_mode ? u : 1 - u);
    d_gates[p.at(3, 0)] = d_u;
    d_gates[p.at(3, 2)] = d_c;
    if (reset_after) {
      send[0] = d_u;
      send[p.width] = d_gates[p.at(3, 1)] = d_c * in.reset * r_slope;
      send[2 * p.width] = d_reset[p.at()] = d_c * r;
    } else {
      send[0] = d_c;
    }
  }
};
