"""The LSTM, one sequence and one step at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.activations import Activation, read_activation
from lodcheck.reference.arguments import Precision, check_ragged
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrence import gradients_of_given, walks
from lodcheck.reference.recurrent_shapes import check_lstm_shapes, output_shapes
from lodcheck.reference.signature import PerSequence, Rows, Shared, signed


class Step(NamedTuple):
    """Every value of one step. A name that ends in `_in` is the input of that activation."""

    h_before: Array
    c_before: Array
    z_in: Array
    i_in: Array
    f_in: Array
    o_in: Array
    z: Array
    i: Array
    f: Array
    o: Array
    c_in: Array
    c_activated: Array
    c: Array
    h: Array


@dataclass(frozen=True)
class LstmLayer:
    """The checked arguments of one call, and the equations of a step."""

    precision: Precision
    x: Array
    weight: Array
    bias: Array
    peepholes: Array | None
    h0: Array
    c0: Array
    gate: Activation
    cell: Activation
    candidate: Activation
    # Only `lstm_layer` has the rest.
    cell_clip: Activation | None = None
    input_forget: bool = False
    projection: Array | None = None

    @classmethod
    def read(
        cls,
        x: LoDTensor,
        weight: Any,
        bias: Any,
        h0: Any,
        c0: Any,
        use_peepholes: bool,
        gate_activation: Any,
        cell_activation: Any,
        candidate_activation: Any,
    ) -> "LstmLayer":
        check_ragged("x", x)
        precision = Precision("x", x)
        weight, bias = precision.read("weight", weight), precision.read_optional("bias", bias)
        h0, c0 = precision.read_optional("h0", h0), precision.read_optional("c0", c0)
        width = check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
        bias = np.zeros(4 * width, precision.working) if bias is None else bias.reshape(-1)
        if h0 is None:
            h0 = c0 = np.zeros((len(x.lengths), width), precision.working)
        return cls(
            precision,
            precision.read("x", x),
            weight,
            bias[: 4 * width],
            bias[4 * width :].reshape(3, width) if use_peepholes else None,
            h0,
            c0,
            read_activation("gate_activation", gate_activation),
            read_activation("cell_activation", cell_activation),
            read_activation("candidate_activation", candidate_activation),
        )

    def step(self, x_t: Array, h: Array, c: Array) -> Step:
        """One step. The arguments are single rows, or equally many rows of unrelated steps."""
        d = c.shape[-1]
        g = x_t + h @ self.weight + self.bias
        z_in, i_in, f_in, o_in = g[..., :d], g[..., d : 2 * d], g[..., 2 * d : 3 * d], g[..., 3 * d :]
        if self.peepholes is not None:
            i_in = i_in + self.peepholes[0] * c
            f_in = f_in + self.peepholes[1] * c
        z, i = self.candidate.function(z_in), self.gate.function(i_in)
        f = 1 - i if self.input_forget else self.gate.function(f_in)
        c_in = f * c + i * z
        c_new = self.cell_clip.function(c_in) if self.cell_clip else c_in
        if self.peepholes is not None:
            o_in = o_in + self.peepholes[2] * c_new
        o, c_activated = self.gate.function(o_in), self.cell.function(c_new)
        h_new = o * c_activated if self.projection is None else (o * c_activated) @ self.projection.T
        return Step(h, c, z_in, i_in, f_in, o_in, z, i, f, o, c_in, c_activated, c_new, h_new)

    def step_back(self, step: Step, d_h: Array, d_c: Array) -> tuple[Array, Array, Array]:
        """From the gradients of a step's new state, those of its row of `x` and of the state before."""
        if self.projection is not None:
            d_h = d_h @ self.projection
        d_o = d_h * step.c_activated * self.gate.derivative(step.o_in)
        d_c = d_c + d_h * step.o * self.cell.derivative(step.c)
        if self.peepholes is not None:
            d_c = d_c + d_o * self.peepholes[2]
        if self.cell_clip:
            d_c = d_c * self.cell_clip.derivative(step.c_in)
        d_z = d_c * step.i * self.candidate.derivative(step.z_in)
        if self.input_forget:
            d_i, d_f = d_c * (step.z - step.c_before) * self.gate.derivative(step.i_in), np.zeros_like(d_c)
        else:
            d_i = d_c * step.z * self.gate.derivative(step.i_in)
            d_f = d_c * step.c_before * self.gate.derivative(step.f_in)
        d_c_before = d_c * step.f
        if self.peepholes is not None:
            d_c_before = d_c_before + d_i * self.peepholes[0] + d_f * self.peepholes[1]
        d_x = np.concatenate([d_z, d_i, d_f, d_o])
        return d_x, self.weight @ d_x, d_c_before

    def run(self, sequence: int, walk: range) -> list[Step]:
        steps, h, c = [], self.h0[sequence], self.c0[sequence]
        for t in walk:
            steps.append(self.step(self.x[t], h, c))
            h, c = steps[-1].h, steps[-1].c
        return steps


@signed(
    {
        "x": Rows("4*width"),
        "weight": Shared("width", "4*width"),
        "bias": Shared(...),
        "h0": PerSequence("width"),
        "c0": PerSequence("width").but(given_with="h0"),
    },
    {
        "hidden": Rows("width"),
        "cell": Rows("width"),
        **dict.fromkeys(("last_hidden", "last_cell"), PerSequence("width").but(derived=True)),
    },
    check_lstm_shapes,
)
def lstm(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    use_peepholes: bool = False,
    is_reverse: bool = False,
    gate_activation: str | Activation = "sigmoid",
    cell_activation: str | Activation = "tanh",
    candidate_activation: str | Activation = "tanh",
) -> tuple[LoDTensor, LoDTensor]:
    """An LSTM over each sequence of `x`. Returns `(hidden, cell)`, both T x D with the LoD of `x`.

        z, i, f, o = split(x_t + h @ weight + bias[:4D])
        c' = gate(f + p_f * c) * c + gate(i + p_i * c) * candidate(z)
        h' = gate(o + p_o * c') * cell(c')

    Args:
        x: T x 4D, already projected. Column blocks are candidate, input, forget, output.
        weight: D x 4D, in the same blocks.
        bias: 1 x 4D. With `use_peepholes` it is 1 x 7D, and the last 3D are p_i, p_f, p_o.
        h0, c0: N x D, row n for sequence n. Both or neither; zeros by default.
        is_reverse: Walk each sequence from its own last row. Output row t still belongs to input row t.
        gate_activation, cell_activation, candidate_activation: An activation's name, or an `Activation`.

    `last_state` gives each sequence's final state.
    """
    layer = LstmLayer.read(
        x, weight, bias, h0, c0, use_peepholes, gate_activation, cell_activation, candidate_activation
    )
    hidden = np.empty((len(layer.x), len(layer.weight)), layer.x.dtype)
    cell = np.empty_like(hidden)
    for n, walk in enumerate(walks(x, is_reverse)):
        for t, step in zip(walk, layer.run(n, walk), strict=True):
            hidden[t], cell[t] = step.h, step.c
    return x.with_data(layer.precision.round(hidden)), x.with_data(layer.precision.round(cell))


def lstm_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    use_peepholes: bool = False,
    is_reverse: bool = False,
    gate_activation: str | Activation = "sigmoid",
    cell_activation: str | Activation = "tanh",
    candidate_activation: str | Activation = "tanh",
) -> dict[str, Array]:
    """The gradients of `lstm` for `x`, `weight`, and those of `bias`, `h0` and `c0` that were given.

    `grads` maps any of `hidden`, `cell`, `last_hidden` and `last_cell` to its upstream gradient.
    """
    layer = LstmLayer.read(
        x, weight, bias, h0, c0, use_peepholes, gate_activation, cell_activation, candidate_activation
    )
    width = len(layer.weight)
    upstream = layer.precision.read_grads(grads, output_shapes(x, width, "hidden", "cell"))
    d_x, d_h0, d_c0 = np.empty_like(layer.x), np.empty_like(layer.h0), np.empty_like(layer.c0)
    h_before, c_before, c_after = np.empty((3, len(layer.x), width), layer.x.dtype)

    for n, walk in enumerate(walks(x, is_reverse)):
        d_h, d_c = upstream["last_hidden"][n], upstream["last_cell"][n]
        for t, step in zip(reversed(walk), reversed(layer.run(n, walk)), strict=True):
            d_x[t], d_h, d_c = layer.step_back(step, d_h + upstream["hidden"][t], d_c + upstream["cell"][t])
            h_before[t], c_before[t], c_after[t] = step.h_before, step.c_before, step.c
        d_h0[n], d_c0[n] = d_h, d_c

    d_bias_rows = d_x
    if use_peepholes:
        _, d_i, d_f, d_o = np.split(d_x, 4, axis=1)
        d_bias_rows = np.hstack([d_x, d_i * c_before, d_f * c_before, d_o * c_after])
    return gradients_of_given(
        layer.precision,
        x=(layer.x, d_x),
        weight=(layer.weight, h_before.T @ d_x),
        bias=(bias, d_bias_rows.sum(axis=0)),
        h0=(h0, d_h0),
        c0=(c0, d_c0),
    )
