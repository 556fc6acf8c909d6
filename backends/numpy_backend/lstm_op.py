"""The LSTM over all sequences at once, a time step at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, check_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrent_shapes import check_lstm_shapes, output_shapes

from .activations import Activation, held, read_activation
from .calling import Gradients, Grads, Pullback, quiet
from .packing import Packing, Span, blocks
from .products import Product, product_with
from .sums import column_sums


@quiet
def lstm_vjp(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    use_peepholes: bool = False,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[tuple[LoDTensor, LoDTensor], Pullback]:
    check_ragged("x", x)
    precision = Precision("x", x)
    weight, bias = precision.read("weight", weight), precision.read_optional("bias", bias)
    h0, c0 = precision.read_optional("h0", h0), precision.read_optional("c0", c0)
    check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
    names = gate_activation, cell_activation, candidate_activation
    return run_lstm(x, weight, bias, h0, c0, names, use_peepholes, is_reverse)


@quiet
def run_lstm(
    x: LoDTensor,
    weight: Array,
    bias: Any,
    h0: Array | None,
    c0: Array | None,
    activations: tuple[str, str, str],
    use_peepholes: bool = False,
    is_reverse: bool = False,
    projection: Array | None = None,
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    input_forget: bool = False,
) -> tuple[tuple[LoDTensor, LoDTensor], Pullback]:
    """On checked arguments. The last four are those of `lstm_layer`."""
    precision, size, width = Precision("x", x), len(weight), weight.shape[1] // 4
    shapes = output_shapes(x, size, "hidden") | output_shapes(x, width, "cell")

    packing = Packing(x, is_reverse, width, precision.working)
    run = _Run(
        packing,
        gates=packing.pack(precision.read("x", x)),
        hidden=packing.states(h0, size),
        cell=packing.states(c0),
        weight=weight.copy(),
        peepholes=bias.reshape(7, width)[4:].copy() if use_peepholes else None,
        gate=read_activation("gate_activation", activations[0], gate_clip),
        squash=read_activation("cell_activation", activations[1]),
        candidate=read_activation("candidate_activation", activations[2], gate_clip),
        projection=None if projection is None else projection.copy(),
        cell_clip=cell_clip,
        input_forget=input_forget,
    )
    if bias is not None:
        run.gates += bias.reshape(-1)[: 4 * width]
    run.forward()

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = precision.given_grads(grads, shapes)
        d_hidden = packing.upstream(upstream.get("hidden"), upstream.get("last_hidden"), size)
        d_cell = packing.upstream(upstream.get("cell"), upstream.get("last_cell"))
        d_x, d_weight, d_bias = run.backward(d_hidden, d_cell)
        gradients = {"x": d_x, "weight": d_weight}
        if bias is not None:
            gradients["bias"] = d_bias.reshape(bias.shape)
        if projection is not None:
            gradients["projection"] = packing.after(d_hidden).T @ run.unprojected
        if h0 is not None:
            gradients["h0"] = packing.initial_gradient(d_hidden)
            gradients["c0"] = packing.initial_gradient(d_cell)
        return {name: precision.round(gradient) for name, gradient in gradients.items()}

    hidden, cell = (precision.round(packing.unpack(packing.after(s))) for s in (run.hidden, run.cell))
    return (x.with_data(hidden), x.with_data(cell)), pullback


@dataclass
class _Run:
    """One call in packed order. `forward` fills the state buffers and activates `gates` in place."""

    packing: Packing
    gates: Array
    hidden: Array
    cell: Array
    weight: Array
    peepholes: Array | None
    gate: Activation
    squash: Activation
    candidate: Activation
    projection: Array | None
    cell_clip: float | None
    input_forget: bool

    def __post_init__(self) -> None:
        self.width = self.cell.shape[1]
        # The gates before activation, where a slope cannot be told from the result.
        self.inputs = (
            np.empty_like(self.gates) if self.gate.of_input or self.candidate.of_input else self.gates
        )
        self.unprojected = self.packing.after(
            self.hidden if self.projection is None else np.empty_like(self.cell)
        )

    def forward(self) -> None:
        gates, hidden, cell, peepholes = self.gates, self.hidden, self.cell, self.peepholes
        gate, squash, candidate = self.gate.apply, self.squash.apply, self.candidate.apply
        new_hidden, new_cell, inputs = self.unprojected, self.packing.after(cell), self.inputs
        projection, cell_clip, input_forget = self.projection, self.cell_clip, self.input_forget
        all_z, all_i, all_f, all_o = blocks(gates, 4)
        width, times_weight = self.width, product_with(self.weight)
        early_gates = gates[:, width:] if peepholes is None else gates[:, width : 3 * width]
        for rows, before in self.packing.steps():
            g, z, i, f, o = gates[rows], all_z[rows], all_i[rows], all_f[rows], all_o[rows]
            h, c, c_before, early = new_hidden[rows], new_cell[rows], cell[before], early_gates[rows]
            g += times_weight(hidden[before])
            if peepholes is not None:
                i += peepholes[0] * c_before
                f += peepholes[1] * c_before
            if inputs is not gates:
                inputs[rows] = g
            candidate(z, z)
            gate(early, early)
            if input_forget:
                np.subtract(1, i, f)
            np.multiply(f, c_before, c)
            c += i * z
            if cell_clip:
                held(c, -cell_clip, cell_clip, c)
            if peepholes is not None:
                o += peepholes[2] * c
                if inputs is not gates:
                    inputs[rows, 3 * width :] = o
                gate(o, o)
            squash(c, h)
            h *= o
            if projection is not None:
                self.packing.after(hidden)[rows] = h @ projection.T

    def backward(self, d_hidden: Array, d_cell: Array) -> tuple[Array, Array, Array]:
        """Adds what flows back through time to the state buffers. Returns d_x, d_weight and d_bias."""
        d_x, d_weight = np.empty_like(self.gates), np.zeros_like(self.weight)
        d_bias = np.zeros((4 if self.peepholes is None else 7) * self.width, self.weight.dtype)
        times_weight_t = product_with(self.weight.T)
        for span in self.packing.spans():
            d_x[span.sources] = d_gates = self._back_through(span, d_hidden, d_cell, times_weight_t)
            d_weight += self.hidden[span.before].T @ d_gates
            d_bias += self._bias_gradient(span, d_gates)
        return d_x, d_weight, d_bias

    def _back_through(self, span: Span, d_hidden: Array, d_cell: Array, times_weight_t: Product) -> Array:
        """Returns the gradient of the span's gates before activation."""
        d_gates, cell_per_hidden, carry = self._local_derivatives(span)
        d_blocks = d_gates.reshape(len(d_gates), 4, -1)
        all_d_zif, all_d_o = d_blocks[:, :3], d_blocks[:, 3]
        all_d_h, all_d_c = self.packing.after(d_hidden)[span.rows], self.packing.after(d_cell)[span.rows]
        for rows, before in span.steps:
            d_h, d_c, d_zif, d_o = all_d_h[rows], all_d_c[rows], all_d_zif[rows], all_d_o[rows]
            d_h_before, d_c_before = d_hidden[before], d_cell[before]
            if self.projection is not None:
                d_h = d_h @ self.projection
            d_c += d_h * cell_per_hidden[rows]
            d_o *= d_h
            d_zif *= d_c[:, None]
            d_c_before += d_c * carry[rows]
            d_h_before += times_weight_t(d_gates[rows])
        return d_gates

    def _local_derivatives(self, span: Span) -> tuple[Array, Array, Array]:
        """What does not depend on later steps, for a whole span at once, which keeps it out of the step loop.

        Returns dc'/d(z, i, f) beside dh'/do, all before activation; then dh'/dc'; then dc'/dc.
        """
        gates, cell = self.gates[span.rows], self.packing.after(self.cell)[span.rows]
        z, i, f, o = (block.copy() for block in blocks(gates, 4))  # numpy is faster on contiguous rows
        squashed, per_gate = np.empty_like(cell), np.empty_like(gates)
        self.squash.apply(cell, squashed)
        per_z, per_i, per_f, per_o = blocks(per_gate, 4)
        z_in, i_in, f_in, o_in = blocks(self.inputs[span.rows], 4)
        before = self.cell[span.before]
        np.multiply(self.candidate.slope_at(z, z_in), i, per_z)
        if self.input_forget:
            per_i[...], per_f[...] = self.gate.slope_at(i, i_in) * (z - before), 0
        else:
            np.multiply(self.gate.slope_at(i, i_in), z, per_i)
            np.multiply(self.gate.slope_at(f, f_in), before, per_f)
        np.multiply(self.gate.slope_at(o, o_in), squashed, per_o)
        cell_per_hidden, carry = self.squash.slope_at(squashed, cell) * o, f
        if self.cell_clip:
            unclipped = abs(cell) < self.cell_clip
            for factor in (per_z, per_i, per_f, f):
                factor *= unclipped
        if self.peepholes is not None:
            cell_per_hidden += per_o * self.peepholes[2]
            carry = f + per_i * self.peepholes[0] + per_f * self.peepholes[1]
        return per_gate, cell_per_hidden, carry

    def _bias_gradient(self, span: Span, d_gates: Array) -> Array:
        parts = [d_gates]
        if self.peepholes is not None:
            _, d_i, d_f, d_o = blocks(d_gates, 4)
            before, after = self.cell[span.before], self.packing.after(self.cell)[span.rows]
            parts += [d_i * before, d_f * before, d_o * after]
        return np.concatenate([column_sums(part) for part in parts])
