"""The GRU in its four variants over all sequences at once, a time step at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.arguments import Precision, check_flag, check_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrent_shapes import check_gru_shapes, output_shapes

from .activations import ONE, Activation, read_activation
from .calling import Gradients, Grads, Pullback, quiet
from .packing import Packing, Span, blocks
from .products import product_with
from .sums import column_sums


@quiet
def gru_vjp(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    recurrent_bias: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
    reset_after: bool = False,
) -> tuple[LoDTensor, Pullback]:
    check_ragged("x", x)
    check_flag("origin_mode", origin_mode)
    precision = Precision("x", x)
    weight, bias = precision.read("weight", weight), precision.read_optional("bias", bias)
    h0 = precision.read_optional("h0", h0)
    recurrent_bias = precision.read_optional("recurrent_bias", recurrent_bias)
    check_gru_shapes(x, weight, bias, h0, recurrent_bias, reset_after)
    names = gate_activation, activation
    return run_gru(x, weight, bias, h0, names, recurrent_bias, is_reverse, origin_mode, reset_after)


@quiet
def run_gru(
    x: LoDTensor,
    weight: Array,
    bias: Array | None,
    h0: Array | None,
    activations: tuple[str, str],
    recurrent_bias: Array | None = None,
    is_reverse: bool = False,
    origin_mode: bool = True,
    reset_after: bool = False,
    gate_clip: float | None = None,
) -> tuple[LoDTensor, Pullback]:
    """On checked arguments."""
    precision, width = Precision("x", x), len(weight)
    shapes = output_shapes(x, width, "hidden")

    packing = Packing(x, is_reverse, width, precision.working)
    rows = precision.read("x", x)
    w_ur, w_c = np.split(weight.flatten(), [2 * width * width])
    run = (_ResetAfter if reset_after else _ResetBefore)(
        packing,
        ur=packing.pack(rows[:, : 2 * width]),
        c=packing.pack(rows[:, 2 * width :]),
        hidden=packing.states(h0),
        reset=np.zeros((len(x.data), width), precision.working),
        w_ur=w_ur.reshape(width, 2 * width),
        w_c=w_c.reshape(width, width),
        gate=read_activation("gate_activation", activations[0], gate_clip),
        candidate=read_activation("activation", activations[1], gate_clip),
        origin_mode=origin_mode,
    )
    if bias is not None:
        run.ur += bias[..., : 2 * width]
        run.c += bias[..., 2 * width :]
    if recurrent_bias is not None:
        run.reset += recurrent_bias
    run.forward()

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = precision.given_grads(grads, shapes)
        d_hidden = packing.upstream(upstream.get("hidden"), upstream.get("last_hidden"))
        d_x, d_weight = (
            np.empty(x.data.shape, precision.working),
            np.zeros(3 * width * width, precision.working),
        )
        d_biases = np.zeros(4 * width, precision.working)  # the last D are for recurrent_bias
        for span, d_gates, d_product, d_w_ur, d_w_c in run.backward(d_hidden):
            d_x[span.sources] = d_gates
            d_weight += np.concatenate([d_w_ur, d_w_c], axis=None)
            d_biases += np.concatenate([column_sums(d_gates), column_sums(d_product)])
        gradients = {"x": d_x, "weight": d_weight.reshape(width, 3 * width)}
        if bias is not None:
            gradients["bias"] = d_biases[: 3 * width].reshape(bias.shape)
        if h0 is not None:
            gradients["h0"] = packing.initial_gradient(d_hidden)
        if recurrent_bias is not None:
            gradients["recurrent_bias"] = d_biases[3 * width :].reshape(recurrent_bias.shape)
        return {name: precision.round(gradient) for name, gradient in gradients.items()}

    return x.with_data(precision.round(packing.unpack(packing.after(run.hidden)))), pullback


class _SpanGradients(NamedTuple):
    span: Span
    gates: Array  # before activation
    product: Array  # of the product with W_c
    w_ur: Array
    w_c: Array


@dataclass
class _Run:
    """One call in packed order. `forward` fills the state buffer and activates `ur` and `c` in place."""

    packing: Packing
    ur: Array  # apart from `c`, so that both are contiguous
    c: Array
    hidden: Array
    reset: Array
    w_ur: Array
    w_c: Array
    gate: Activation
    candidate: Activation
    origin_mode: bool

    def __post_init__(self) -> None:
        # Before activation, where a slope cannot be told from the result.
        self.ur_in = np.empty_like(self.ur) if self.gate.of_input else self.ur
        self.c_in = np.empty_like(self.c) if self.candidate.of_input else self.c

    def _blend(self, u: Array, c: Array, h_before: Array, h: Array) -> None:
        # Not h + u * (c - h): that is NaN for an infinite h, and loses c beside a large one.
        weighed, other = (h_before, c) if self.origin_mode else (c, h_before)
        u = u.copy()
        np.multiply(u, weighed, h)
        np.subtract(ONE[u.dtype.type], u, u)
        u *= other
        h += u

    def _local_derivatives(self, span: Span, h_before: Array, reset_target: Array) -> tuple[Array, Array]:
        """What does not depend on later steps, for a whole span at once, which keeps it out of the step loop.

        Returns dh'/du, d(r * reset_target)/dr and dh'/dc side by side, all before activation; then the
        share of h that h' keeps.
        """
        (u, r), c = blocks(self.ur[span.rows], 2), self.c[span.rows]
        u, r = u.copy(), r.copy()  # numpy is faster on contiguous rows
        kept, taken = (u, 1 - u) if self.origin_mode else (1 - u, u)
        per_gate = np.empty((len(c), 3 * len(self.w_c)), c.dtype)
        per_u, per_r, per_c = blocks(per_gate, 3)
        u_in, r_in = blocks(self.ur_in[span.rows], 2)
        np.multiply(self.gate.slope_at(u, u_in), h_before - c if self.origin_mode else c - h_before, per_u)
        np.multiply(self.gate.slope_at(r, r_in), reset_target, per_r)
        np.multiply(self.candidate.slope_at(c, self.c_in[span.rows]), taken, per_c)
        return per_gate, kept


class _ResetBefore(_Run):
    """The candidate's product needs r, so a step takes two products. `reset` holds r * h."""

    def forward(self) -> None:
        hidden, new_hidden = self.hidden, self.packing.after(self.hidden)
        times_w_ur, times_w_c = product_with(self.w_ur), product_with(self.w_c)
        gate, candidate = self.gate.apply, self.candidate.apply
        all_ur, (all_u, all_r), all_c = self.ur, blocks(self.ur, 2), self.c
        for rows, before in self.packing.steps():
            ur, c, h_before = all_ur[rows], all_c[rows], hidden[before]
            ur += times_w_ur(h_before)
            if self.ur_in is not all_ur:
                self.ur_in[rows] = ur
            gate(ur, ur)
            c += times_w_c(np.multiply(all_r[rows], h_before, self.reset[rows]))
            if self.c_in is not all_c:
                self.c_in[rows] = c
            candidate(c, c)
            self._blend(all_u[rows], c, h_before, new_hidden[rows])

    def backward(self, d_hidden: Array) -> Iterator[_SpanGradients]:
        """Adds what flows back through time to the state buffer, a span at a time."""
        times_w_ur_t, times_w_c_t = product_with(self.w_ur.T), product_with(self.w_c.T)
        for span in self.packing.spans():
            h_before, r = self.hidden[span.before], blocks(self.ur[span.rows], 2)[1].copy()
            d_gates, kept = self._local_derivatives(span, h_before, h_before)
            d_ur, (all_d_u, all_d_r, all_d_c) = d_gates[:, : 2 * len(self.w_c)], blocks(d_gates, 3)
            all_d_h = self.packing.after(d_hidden)[span.rows]
            for rows, before in span.steps:
                d_u, d_r, d_c = all_d_u[rows], all_d_r[rows], all_d_c[rows]
                d_h, d_h_before = all_d_h[rows], d_hidden[before]
                d_u *= d_h
                d_c *= d_h
                d_reset = times_w_c_t(d_c)
                d_r *= d_reset
                d_h_before += d_h * kept[rows]
                d_h_before += d_reset * r[rows]
                d_h_before += times_w_ur_t(d_ur[rows])
            yield _SpanGradients(span, d_gates, all_d_c, h_before.T @ d_ur, self.reset[span.rows].T @ all_d_c)


class _ResetAfter(_Run):
    """One product a step serves all three gates. `reset` holds h @ W_c + recurrent_bias."""

    def forward(self) -> None:
        hidden, new_hidden = self.hidden, self.packing.after(self.hidden)
        gate, candidate = self.gate.apply, self.candidate.apply
        times_weight, split = product_with(np.hstack([self.w_ur, self.w_c])), 2 * len(self.w_c)
        all_ur, (all_u, all_r), all_c = self.ur, blocks(self.ur, 2), self.c
        for rows, before in self.packing.steps():
            ur, c, reset, h_before = all_ur[rows], all_c[rows], self.reset[rows], hidden[before]
            product = times_weight(h_before)
            ur += product[:, :split]
            reset += product[:, split:]
            if self.ur_in is not all_ur:
                self.ur_in[rows] = ur
            gate(ur, ur)
            c += all_r[rows] * reset
            if self.c_in is not all_c:
                self.c_in[rows] = c
            candidate(c, c)
            self._blend(all_u[rows], c, h_before, new_hidden[rows])

    def backward(self, d_hidden: Array) -> Iterator[_SpanGradients]:
        """Adds what flows back through time to the state buffer, a span at a time."""
        times_weight_t, width = product_with(np.vstack([self.w_ur.T, self.w_c.T])), len(self.w_c)
        for span in self.packing.spans():
            h_before = self.hidden[span.before]
            d_gates, kept = self._local_derivatives(span, h_before, self.reset[span.rows])
            _, per_r, per_c = blocks(d_gates, 3)
            per_r *= per_c
            # The loop needs the gradient of the product, whose candidate block has a further factor r.
            without_r = per_c.copy()
            per_c *= blocks(self.ur[span.rows], 2)[1]
            all_d_blocks, all_d_h = d_gates.reshape(-1, 3, width), self.packing.after(d_hidden)[span.rows]
            for rows, before in span.steps:
                d_blocks, d_h, d_h_before = all_d_blocks[rows], all_d_h[rows], d_hidden[before]
                d_blocks *= d_h[:, None]
                d_h_before += d_h * kept[rows]
                d_h_before += times_weight_t(d_gates[rows])
            d_weight, d_product = h_before.T @ d_gates, per_c.copy()
            np.multiply(without_r, all_d_h, per_c)
            yield _SpanGradients(span, d_gates, d_product, *np.hsplit(d_weight, [2 * width]))
