"""One layer in one direction, from PyTorch's layout of its parameters to the cells of `lstm` and `gru`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.activations import Activation, clipping, composed, read_activation
from lodcheck.reference.arguments import Precision, check_flag
from lodcheck.reference.gru_op import GruLayer
from lodcheck.reference.layer_shapes import read_bound
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.lstm_op import LstmLayer

Arrays = Mapping[str, Array]
Rows = Callable[[str], Array]  # a field of the steps -> its value at every row


class Cell(NamedTuple):
    # It has `run(sequence, walk)` and `step_back(step, *gradients of the states)`, as `LstmLayer` does.
    equations: Any
    order: Array  # for each of its gate columns, the row of the layer's weights
    # From the steps and the gradients of the gates and of h: those of weight_hh, bias_hh and the rest.
    gradients: Callable[[Rows, Array, Array], dict[str, Array]]


def lstm_cell(precision: Precision, x: Array, own: Arrays, attributes: Mapping[str, Any]) -> Cell:
    """`own` has one pass's part of each tensor, with zeros for omitted biases and states."""
    check_flag("input_forget", attributes["input_forget"])
    order = _blocks((2, 0, 1, 3), own["c0"].shape[1])
    layer = LstmLayer(
        precision,
        x @ own["weight_ih"][order].T,
        own["weight_hh"][order].T,
        (own["bias_ih"] + own["bias_hh"])[order],
        own["peepholes"].reshape(3, -1) if "peepholes" in own else None,
        own["h0"],
        own["c0"],
        _clipped("gate_activation", attributes),
        read_activation("cell_activation", attributes["cell_activation"]),
        _clipped("candidate_activation", attributes),
        read_clip("cell_clip", attributes["cell_clip"]),
        attributes["input_forget"],
        own.get("weight_hr"),
    )

    def gradients(rows: Rows, d_gates: Array, d_h: Array) -> dict[str, Array]:
        (d_i, d_f, _, d_o), c_before = np.split(d_gates, 4, axis=1), rows("c_before")
        return {
            "weight_hh": d_gates.T @ rows("h_before"),
            "bias_hh": d_gates.sum(axis=0),
            "peepholes": np.hstack([d_i * c_before, d_f * c_before, d_o * rows("c")]).sum(axis=0),
        } | ({"weight_hr": d_h.T @ (rows("o") * rows("c_activated"))} if "weight_hr" in own else {})

    return Cell(layer, order, gradients)


def gru_cell(precision: Precision, x: Array, own: Arrays, attributes: Mapping[str, Any]) -> Cell:
    check_flag("reset_after", reset_after := attributes["reset_after"])
    d = own["h0"].shape[1]
    order = _blocks((1, 0, 2), d)
    weight, bias, recurrent_bias = own["weight_hh"][order].T, own["bias_hh"][order], own["bias_hh"][2 * d :]
    if reset_after:  # the reset gate multiplies this part
        bias[2 * d :] = 0
    layer = GruLayer(
        precision,
        x @ own["weight_ih"][order].T,
        weight[:, : 2 * d],
        weight[:, 2 * d :],
        own["bias_ih"][order] + bias,
        recurrent_bias,
        own["h0"],
        _clipped("gate_activation", attributes),
        _clipped("activation", attributes),
        origin_mode=True,
        reset_after=reset_after,
    )

    def gradients(rows: Rows, d_gates: Array, d_h: Array) -> dict[str, Array]:
        (d_ru, d_c), h, r = np.split(d_gates, [2 * d], axis=1), rows("h_before"), rows("r")
        d_product, factor = (d_c * r, h) if reset_after else (d_c, r * h)
        return {
            "weight_hh": np.vstack([d_ru.T @ h, d_product.T @ factor]),
            "bias_hh": np.hstack([d_ru, d_product]).sum(axis=0),
        }

    return Cell(layer, order, gradients)


class _RnnStep(NamedTuple):
    h_before: Array
    h_in: Array
    h: Array


@dataclass(frozen=True)
class _Rnn:
    x: Array
    weight: Array
    h0: Array
    activation: Activation

    def run(self, sequence: int, walk: range) -> list[_RnnStep]:
        steps, h = [], self.h0[sequence]
        for t in walk:
            h_in = self.x[t] + self.weight @ h
            steps.append(_RnnStep(h, h_in, self.activation.function(h_in)))
            h = steps[-1].h
        return steps

    def step_back(self, step: _RnnStep, d_h: Array) -> tuple[Array, Array]:
        d_in = d_h * self.activation.derivative(step.h_in)
        return d_in, d_in @ self.weight


def rnn_cell(precision: Precision, x: Array, own: Arrays, attributes: Mapping[str, Any]) -> Cell:
    projected = x @ own["weight_ih"].T + own["bias_ih"] + own["bias_hh"]
    return Cell(
        _Rnn(projected, own["weight_hh"], own["h0"], _clipped("activation", attributes)),
        np.arange(own["h0"].shape[1]),
        lambda rows, d_in, d_h: {"weight_hh": d_in.T @ rows("h_before"), "bias_hh": d_in.sum(axis=0)},
    )


def read_clip(name: str, value: Any) -> Activation | None:
    if hasattr(value, "derivative"):  # the suite's own, with rounding noise
        return read_activation(name, value)
    return None if (bound := read_bound(name, value)) is None else clipping(-bound, bound)


def _clipped(name: str, attributes: Mapping[str, Any]) -> Activation:
    activation, clip = (
        read_activation(name, attributes[name]),
        read_clip("gate_clip", attributes["gate_clip"]),
    )
    return composed(activation, clip) if clip else activation


def _blocks(order: tuple[int, ...], width: int) -> Array:
    return np.ravel(np.array(order)[:, None] * width + np.arange(width))
