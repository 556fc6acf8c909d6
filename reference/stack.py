"""A stack of recurrent layers: one layer, one direction, one sequence and one step at a time."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.arguments import Precision, check_ragged
from lodcheck.reference.layer_cells import Cell, gru_cell, lstm_cell, rnn_cell
from lodcheck.reference.layer_shapes import LAST_STATES, check_layer_shapes
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrence import walks
from lodcheck.reference.signature import Signature

_CELLS = {"lstm_layer": lstm_cell, "gru_layer": gru_cell, "rnn_layer": rnn_cell}
_STEP_FIELDS = {"h0": "h", "c0": "c"}


class _Pass(NamedTuple):
    cell: Cell
    x: Array
    steps: list[Any]  # by row


class StackRun:
    """The forward pass of one call, with all its steps kept."""

    def __init__(self, signature: Signature, arguments: Mapping[str, Any]) -> None:
        x = self._x = arguments["x"]
        check_ragged("x", x)
        precision = self._precision = Precision("x", x)
        self._given = {
            tensor.name: precision.read(tensor.name, arguments[tensor.name])
            for tensor in signature.inputs[1:]
            if arguments[tensor.name] is not None
        }
        stack = self._stack = check_layer_shapes(signature.name, x, arguments["direction"], self._given)
        shapes = self._shapes = stack.output_shapes(x)
        omitted = {name: precision.zeros(shapes[LAST_STATES[name]]) for name in stack.states}
        omitted |= dict.fromkeys(("bias_ih", "bias_hh"), precision.zeros(self._given["weight_hh"].shape[:2]))
        self._tensors = omitted | self._given

        self._passes: list[_Pass] = []
        self._last = {name: self._tensors[name].copy() for name in stack.states}
        self._hidden = precision.read("x", x)
        for layer in range(stack.layers):
            below, self._hidden = self._hidden, precision.zeros(shapes["hidden"])
            for number, is_reverse, columns in stack.passes_of(layer):
                cell = _CELLS[signature.name](precision, below, self._part(self._tensors, number), arguments)
                self._passes.append(_Pass(cell, below, self._forward(cell, number, is_reverse, columns)))

    def outputs(self) -> Any:
        hidden: LoDTensor = self._x.with_data(self._precision.round(self._hidden))
        return hidden, *map(self._precision.round, self._last.values())

    def gradients(self, grads: Mapping[str, Any]) -> dict[str, Array]:
        upstream = self._precision.read_grads(grads, self._shapes)
        gradients = {name: np.zeros_like(tensor) for name, tensor in self._tensors.items()}
        gradients |= {name: upstream[LAST_STATES[name]].copy() for name in self._stack.states}
        d_hidden = upstream["hidden"]
        for layer in reversed(range(self._stack.layers)):
            d_hidden = sum(
                self._backward(number, is_reverse, d_hidden[:, columns], self._part(gradients, number))
                for number, is_reverse, columns in self._stack.passes_of(layer)
            )  # type: ignore[assignment]
        gradients["x"] = d_hidden
        return {name: self._precision.round(gradients[name]) for name in ("x", *self._given)}

    def _part(self, tensors: Mapping[str, Array], number: int) -> dict[str, Array]:
        """Views of what belongs to one pass."""
        source, place = self._stack.input_weight(number)
        return {
            name: tensor[:, number] if name in LAST_STATES else tensor[number]
            for name, tensor in tensors.items()
            if not name.endswith("weight_ih")
        } | {"weight_ih": tensors[source][place]}

    def _forward(self, cell: Cell, number: int, is_reverse: bool, columns: slice) -> list[Any]:
        steps: list[Any] = [None] * len(self._hidden)
        for n, walk in enumerate(walks(self._x, is_reverse)):
            for t, step in zip(walk, cell.equations.run(n, walk), strict=True):
                steps[t], self._hidden[t, columns] = step, step.h
            for name, last in self._last.items() if walk else ():
                last[n, number] = getattr(steps[walk[-1]], _STEP_FIELDS[name])
        return steps

    def _backward(self, number: int, is_reverse: bool, d_hidden: Array, d_own: dict[str, Array]) -> Array:
        """Fills `d_own`, whose states come holding the last states' gradients. Returns that of the pass's input."""
        (cell, x, steps), states = self._passes[number], self._stack.states
        d_gates, d_h = self._precision.zeros((len(x), len(cell.order))), np.zeros_like(d_hidden)
        for n, walk in enumerate(walks(self._x, is_reverse)):
            d_states = [d_own[name][n] for name in states]
            for t in reversed(walk):
                d_h[t] = d_states[0] + d_hidden[t]
                d_gates[t, cell.order], *d_states = cell.equations.step_back(steps[t], d_h[t], *d_states[1:])
            for name, d_state in zip(states, d_states, strict=True):
                d_own[name][n] = d_state
        if steps:
            own = cell.gradients(partial(_rows, steps), d_gates, d_h)
            own |= {"weight_ih": d_gates.T @ x, "bias_ih": d_gates.sum(axis=0)}
            for name in own.keys() & d_own.keys():
                d_own[name][...] = own[name]
        return np.asarray(d_gates @ self._part(self._tensors, number)["weight_ih"])


def _rows(steps: list[Any], field: str) -> Array:
    return np.array([getattr(step, field) for step in steps])
