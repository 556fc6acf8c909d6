"""The LSTM over all sequences at once, a time step at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lodcheck.reference.arguments import Precision, check_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrent_shapes import check_lstm_shapes, output_shapes

from .activations import Activation, read_activation
from .calling import Gradients, Grads, Pullback, given_grads, quiet
from .packing import Packing, blocks
from .products import product_with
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
    width = check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
    shapes = output_shapes(x, width, "hidden", "cell")

    packing = Packing(x, is_reverse, width, precision.working)
    run = _Run(
        packing,
        gates=packing.pack(precision.read("x", x)),
        hidden=packing.states(h0),
        cell=packing.states(c0),
        weight=weight.copy(),
        peepholes=bias.reshape(7, width)[4:].copy() if use_peepholes else None,
        gate=read_activation("gate_activation", gate_activation),
        squash=read_activation("cell_activation", cell_activation),
        candidate=read_activation("candidate_activation", candidate_activation),
    )
    if bias is not None:
        run.gates += bias.reshape(-1)[: 4 * width]
    run.forward()

    @quiet
    def pullback(grads: Grads) -> Gradients:
        upstream = given_grads(precision, grads, shapes)
        d_hidden = packing.upstream(upstream.get("hidden"), upstream.get("last_hidden"))
        d_cell = packing.upstream(upstream.get("cell"), upstream.get("last_cell"))
        d_gates = run.backward(d_hidden, d_cell)
        gradients = {"x": packing.unpack(d_gates), "weight": packing.before(run.hidden).T @ d_gates}
        if bias is not None:
            gradients["bias"] = run.bias_gradient(d_gates).reshape(bias.shape)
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

    def forward(self) -> None:
        gates, hidden, cell, weight, peepholes = (
            self.gates,
            self.hidden,
            self.cell,
            self.weight,
            self.peepholes,
        )
        gate, squash, candidate = self.gate.apply, self.squash.apply, self.candidate.apply
        new_hidden, new_cell = self.packing.after(hidden), self.packing.after(cell)
        all_z, all_i, all_f, all_o = blocks(gates, 4)
        width, times_weight = len(weight), product_with(weight)
        early_gates = gates[:, width:] if peepholes is None else gates[:, width : 3 * width]
        for rows, before in self.packing.steps():
            g, z, i, f, o = gates[rows], all_z[rows], all_i[rows], all_f[rows], all_o[rows]
            h, c, c_before, early = new_hidden[rows], new_cell[rows], cell[before], early_gates[rows]
            g += times_weight(hidden[before])
            if peepholes is not None:
                i += peepholes[0] * c_before
                f += peepholes[1] * c_before
            candidate(z, z)
            gate(early, early)
            np.multiply(f, c_before, c)
            c += i * z
            if peepholes is not None:
                o += peepholes[2] * c
                gate(o, o)
            squash(c, h)
            h *= o

    def backward(self, d_hidden: Array, d_cell: Array) -> Array:
        """Adds what flows back through time to the two state buffers. Returns the gradient of the gates."""
        d_gates, cell_per_hidden, carry = self._local_derivatives()
        width, times_weight_t = len(self.weight), product_with(self.weight.T)
        d_zif = d_gates.reshape(-1, 4, width)[:, :3]
        d_o = d_gates[:, 3 * width :]
        d_new_hidden, d_new_cell = self.packing.after(d_hidden), self.packing.after(d_cell)
        for rows, before in reversed(self.packing.steps()):
            d_h, d_c = d_new_hidden[rows], d_new_cell[rows]
            d_c += d_h * cell_per_hidden[rows]
            d_o[rows] *= d_h
            d_zif[rows] *= d_c[:, None]
            d_cell[before] += d_c * carry[rows]
            d_hidden[before] += times_weight_t(d_gates[rows])
        return d_gates

    def _local_derivatives(self) -> tuple[Array, Array, Array]:
        """What does not depend on later steps, for all rows at once, which keeps it out of the step loop.

        Returns dc'/d(z, i, f) beside dh'/do, all before activation; then dh'/dc'; then dc'/dc.
        """
        z, i, f, o = blocks(self.gates, 4)
        cell = self.packing.after(self.cell)
        squashed = np.empty_like(cell)
        self.squash.apply(cell, squashed)
        per_gate = np.empty_like(self.gates)
        per_z, per_i, per_f, per_o = blocks(per_gate, 4)
        np.multiply(self.candidate.slope(z), i, per_z)
        np.multiply(self.gate.slope(i), z, per_i)
        np.multiply(self.gate.slope(f), self.packing.before(self.cell), per_f)
        np.multiply(self.gate.slope(o), squashed, per_o)
        cell_per_hidden, carry = self.squash.slope(squashed) * o, f
        if self.peepholes is not None:
            cell_per_hidden += per_o * self.peepholes[2]
            carry = f + per_i * self.peepholes[0] + per_f * self.peepholes[1]
        return per_gate, cell_per_hidden, carry

    def bias_gradient(self, d_gates: Array) -> Array:
        parts = [d_gates]
        if self.peepholes is not None:
            _, d_i, d_f, d_o = blocks(d_gates, 4)
            before, after = self.packing.before(self.cell), self.packing.after(self.cell)
            parts += [d_i * before, d_f * before, d_o * after]
        return np.concatenate([column_sums(part) for part in parts])
