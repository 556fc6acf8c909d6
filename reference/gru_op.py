"""The GRU in its four variants, one sequence and one step at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.activations import Activation, read_activation
from lodcheck.reference.arguments import Precision, check_flag, check_ragged, check_shape, numbers
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrence import gradients_of_given, walks
from lodcheck.reference.recurrent_shapes import check_gru_shapes, output_shapes
from lodcheck.reference.signature import PerSequence, Rows, Shared, signed


def pack_gru_weight(w_ur: Any, w_c: Any) -> Array:
    """The D x 3D `weight` of `gru`: the values of W_ur (D x 2D), then those of W_c (D x D), row by row."""
    w_ur, w_c = numbers("w_ur", w_ur), numbers("w_c", w_c)
    width = len(w_ur) if w_ur.ndim else 1
    check_shape("w_ur", w_ur, (width, 2 * width), "D x 2D")
    check_shape("w_c", w_c, (width, width), "D x D")
    return np.concatenate([w_ur.reshape(-1), w_c.reshape(-1)]).reshape(width, 3 * width)


def unpack_gru_weight(weight: Any) -> tuple[Array, Array]:
    """`(W_ur, W_c)` from the `weight` of `gru`. This is not a split by columns."""
    weight = numbers("weight", weight)
    width = len(weight) if weight.ndim else 1
    check_shape("weight", weight, (width, 3 * width), "D x 3D")
    values, boundary = weight.reshape(-1), 2 * width * width
    return values[:boundary].reshape(width, 2 * width), values[boundary:].reshape(width, width)


class Step(NamedTuple):
    """Every value of one step. A name that ends in `_in` is the input of that activation."""

    h_before: Array
    ur_in: Array
    u: Array
    r: Array
    reset_target: Array  # what r multiplies
    c_in: Array
    c: Array
    h: Array


@dataclass(frozen=True)
class GruLayer:
    """The checked arguments of one call, and the equations of a step."""

    precision: Precision
    x: Array
    w_ur: Array
    w_c: Array
    bias: Array
    recurrent_bias: Array
    h0: Array
    gate: Activation
    activation: Activation
    origin_mode: bool
    reset_after: bool

    @classmethod
    def read(
        cls,
        x: LoDTensor,
        weight: Any,
        bias: Any,
        h0: Any,
        recurrent_bias: Any,
        gate_activation: Any,
        activation: Any,
        origin_mode: bool,
        reset_after: bool,
    ) -> "GruLayer":
        check_ragged("x", x)
        check_flag("origin_mode", origin_mode)
        precision = Precision("x", x)
        weight, bias = precision.read("weight", weight), precision.read_optional("bias", bias)
        h0 = precision.read_optional("h0", h0)
        recurrent_bias = precision.read_optional("recurrent_bias", recurrent_bias)
        width = check_gru_shapes(x, weight, bias, h0, recurrent_bias, reset_after)
        return cls(
            precision,
            precision.read("x", x),
            *unpack_gru_weight(weight),
            np.zeros(3 * width, precision.working) if bias is None else bias.reshape(-1),
            np.zeros(width, precision.working) if recurrent_bias is None else recurrent_bias.reshape(-1),
            np.zeros((len(x.lengths), width), precision.working) if h0 is None else h0,
            read_activation("gate_activation", gate_activation),
            read_activation("activation", activation),
            origin_mode,
            reset_after,
        )

    def step(self, x_t: Array, h: Array) -> Step:
        """One step. The arguments are single rows, or equally many rows of unrelated steps."""
        d = len(self.w_c)
        g = x_t + self.bias
        ur_in = g[..., : 2 * d] + h @ self.w_ur
        ur = self.gate.function(ur_in)
        u, r = ur[..., :d], ur[..., d:]
        if self.reset_after:
            reset_target = h @ self.w_c + self.recurrent_bias
            c_in = g[..., 2 * d :] + r * reset_target
        else:
            reset_target = h
            c_in = g[..., 2 * d :] + (r * h) @ self.w_c
        c = self.activation.function(c_in)
        h_new = u * h + (1 - u) * c if self.origin_mode else (1 - u) * h + u * c
        return Step(h, ur_in, u, r, reset_target, c_in, c, h_new)

    def step_back(self, step: Step, d_h: Array) -> tuple[Array, Array]:
        """From the gradient of a step's new state, those of its row of `x` and of the state before."""
        if self.origin_mode:
            d_u, d_c, d_h_before = d_h * (step.h_before - step.c), d_h * (1 - step.u), d_h * step.u
        else:
            d_u, d_c, d_h_before = d_h * (step.c - step.h_before), d_h * step.u, d_h * (1 - step.u)
        d_c_in = d_c * self.activation.derivative(step.c_in)
        if self.reset_after:
            d_r = d_c_in * step.reset_target
            d_h_before = d_h_before + self.w_c @ (d_c_in * step.r)
        else:
            d_product = self.w_c @ d_c_in
            d_r = d_product * step.reset_target
            d_h_before = d_h_before + d_product * step.r
        d_ur_in = np.concatenate([d_u, d_r]) * self.gate.derivative(step.ur_in)
        return np.concatenate([d_ur_in, d_c_in]), d_h_before + self.w_ur @ d_ur_in

    def run(self, sequence: int, walk: range) -> list[Step]:
        steps, h = [], self.h0[sequence]
        for t in walk:
            steps.append(self.step(self.x[t], h))
            h = steps[-1].h
        return steps


@signed(
    {
        "x": Rows("3*width"),
        "weight": Shared("width", "3*width"),
        "bias": Shared(...),
        "h0": PerSequence("width"),
        "recurrent_bias": Shared(...),
    },
    {"hidden": Rows("width"), "last_hidden": PerSequence("width").but(derived=True)},
    check_gru_shapes,
)
def gru(
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    recurrent_bias: Any = None,
    is_reverse: bool = False,
    gate_activation: str | Activation = "sigmoid",
    activation: str | Activation = "tanh",
    origin_mode: bool = False,
    reset_after: bool = False,
) -> LoDTensor:
    """A GRU over each sequence of `x`. Returns `hidden`, T x D with the LoD of `x`.

        g = x_t + bias
        u, r = split(gate(g[:2D] + h @ W_ur))
        c  = activation(g[2D:] + (r * h) @ W_c)
        c  = activation(g[2D:] + r * (h @ W_c + recurrent_bias))    # reset_after
        h' = (1 - u) * h + u * c
        h' = u * h + (1 - u) * c                                    # origin_mode

    Args:
        x: T x 3D, already projected. Column blocks are update, reset, candidate.
        weight: D x 3D, made by `pack_gru_weight(W_ur, W_c)`.
        bias: 1 x 3D.
        h0: N x D, row n for sequence n; zeros by default.
        recurrent_bias: 1 x D; needs `reset_after`.
        is_reverse: Walk each sequence from its own last row. Output row t still belongs to input row t.
        gate_activation, activation: An activation's name, or an `Activation`.
        origin_mode: As in ONNX and PyTorch: u keeps the old state.
        reset_after: As in cuDNN, PyTorch and Keras: r applies after the matrix product.

    `last_state` gives each sequence's final state.
    """
    layer = GruLayer.read(
        x, weight, bias, h0, recurrent_bias, gate_activation, activation, origin_mode, reset_after
    )
    hidden = np.empty((len(layer.x), len(layer.w_c)), layer.x.dtype)
    for n, walk in enumerate(walks(x, is_reverse)):
        for t, step in zip(walk, layer.run(n, walk), strict=True):
            hidden[t] = step.h
    return x.with_data(layer.precision.round(hidden))


def gru_grad(
    grads: Mapping[str, Any],
    x: LoDTensor,
    weight: Any,
    bias: Any = None,
    *,
    h0: Any = None,
    recurrent_bias: Any = None,
    is_reverse: bool = False,
    gate_activation: str | Activation = "sigmoid",
    activation: str | Activation = "tanh",
    origin_mode: bool = False,
    reset_after: bool = False,
) -> dict[str, Array]:
    """The gradients of `gru` for `x`, `weight`, and those of `bias`, `h0`, `recurrent_bias` that were given.

    `grads` maps `hidden`, `last_hidden` or both to the upstream gradient.
    """
    layer = GruLayer.read(
        x, weight, bias, h0, recurrent_bias, gate_activation, activation, origin_mode, reset_after
    )
    width = len(layer.w_c)
    upstream = layer.precision.read_grads(grads, output_shapes(x, width, "hidden"))
    d_x, d_h0 = np.empty_like(layer.x), np.empty_like(layer.h0)
    h_before, r = np.empty((2, len(layer.x), width), layer.x.dtype)

    for n, walk in enumerate(walks(x, is_reverse)):
        d_h = upstream["last_hidden"][n]
        for t, step in zip(reversed(walk), reversed(layer.run(n, walk)), strict=True):
            d_x[t], d_h = layer.step_back(step, d_h + upstream["hidden"][t])
            h_before[t], r[t] = step.h_before, step.r
        d_h0[n] = d_h

    d_ur, d_c = d_x[:, : 2 * width], d_x[:, 2 * width :]
    d_w_c = h_before.T @ (d_c * r) if reset_after else (r * h_before).T @ d_c
    d_weight = pack_gru_weight(h_before.T @ d_ur, d_w_c)
    return gradients_of_given(
        layer.precision,
        x=(layer.x, d_x),
        weight=(weight, d_weight),
        bias=(bias, d_x.sum(axis=0)),
        h0=(h0, d_h0),
        recurrent_bias=(recurrent_bias, (d_c * r).sum(axis=0)),
    )
