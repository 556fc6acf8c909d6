"""The recurrent layers, composed from a backend's own cells and products. Arrays may be on any device."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from lodcheck.backends.convert import gates
from lodcheck.reference.arguments import Shape
from lodcheck.reference.layer_shapes import LAST_STATES, Stack
from lodcheck.reference.lod_tensor import Array, LoDTensor

Tensors = dict[str, Any]
Pullback = Callable[[Mapping[str, Any]], Tensors]
# One pass, called like `lstm_vjp` or `gru_vjp`: (x, weight, bias, is_reverse=..., **states and further tensors).
Cell = Callable[..., tuple[Any, Pullback]]
_ORDERS = {"lstm_layer": gates.LSTM, "gru_layer": gates.GRU, "rnn_layer": gates.RNN}


class Arithmetic(Protocol):
    """In the working dtype. Beside this, arrays need only slicing, `.T`, `reshape` and `copy`."""

    def zeros(self, shape: Shape) -> Any: ...
    def product(self, left: Any, right: Any) -> Any: ...
    def add(self, left: Any, right: Any) -> Any: ...
    def take(self, rows: Any, indices: Array) -> Any: ...


class _Pass(NamedTuple):
    x: Any
    weight_ih: Any  # with its rows in the cell's order
    pullback: Pullback


class LayerStack:
    """One call. `tensors` are the given inputs after `x`. The pullback needs `x` to stay as it is."""

    def __init__(
        self,
        op: str,
        stack: Stack,
        x: LoDTensor,
        tensors: Tensors,
        ops: Arithmetic,
        cell: Cell,
        reset_after: bool,
    ) -> None:
        self._op, self._stack, self._x, self._ops, self._reset_after = op, stack, x, ops, reset_after
        self._shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        self._order = gates.reordering(_ORDERS[op], "torch", "lodcheck", stack.width)
        self._passes: list[_Pass] = []
        self.outputs = {name: ops.zeros(shape) for name, shape in stack.output_shapes(x).items()}
        below = x.data
        for layer in range(stack.layers):
            hidden = self.outputs["hidden"] = ops.zeros(self.outputs["hidden"].shape)
            for number, is_reverse, columns in stack.passes_of(layer):
                hidden[:, columns] = self._forward(cell, below, tensors, number, is_reverse)
            below = hidden

    def gradients(self, upstream: Mapping[str, Any]) -> Tensors:
        """`upstream` may leave out outputs."""
        ops, d_hidden = self._ops, upstream.get("hidden")
        gradients = {name: ops.zeros(shape) for name, shape in self._shapes.items()}
        for layer in reversed(range(self._stack.layers)):
            parts = []
            for number, _, columns in self._stack.passes_of(layer):
                grads = {name: rows[:, number] for name, rows in upstream.items() if name != "hidden"}
                grads |= {} if d_hidden is None else {"hidden": d_hidden[:, columns]}
                parts.append(self._backward(number, grads, gradients))
            d_hidden = parts[0] if len(parts) == 1 else ops.add(*parts)
        return {"x": d_hidden, **gradients}

    def _forward(self, cell: Cell, below: Any, tensors: Tensors, number: int, is_reverse: bool) -> Any:
        ops, x, (source, place) = self._ops, self._x, self._stack.input_weight(number)
        weight_ih = ops.take(tensors[source][place], self._order)
        states = {
            name: tensors[name][:, number].copy() if name in tensors else ops.zeros((len(x.lengths), size))
            for name, size in self._stack.states.items()
        }
        projected = x.with_data(ops.product(below, weight_ih.T))
        rows, pullback = cell(projected, **self._parameters(tensors, number), **states, is_reverse=is_reverse)
        rows = rows if isinstance(rows, tuple) else (rows,)
        self._passes.append(_Pass(below, weight_ih, pullback))
        filled = x.lengths > 0
        ends = np.where(filled, x.offsets[:-1] if is_reverse else x.offsets[1:] - 1, 0)
        for (name, initial), own in zip(states.items(), rows, strict=True):
            last = ops.take(own.data, ends) if filled.any() else initial
            if filled.any() and not filled.all():
                both = self._joined(last, initial)
                last = ops.take(both, np.arange(len(filled)) + len(filled) * ~filled)
            self.outputs[LAST_STATES[name]][:, number] = last
        return rows[0].data

    def _parameters(self, tensors: Tensors, number: int) -> Tensors:
        """One pass's, in the layout of the cell."""
        ops, d = self._ops, self._stack.width
        weight = ops.take(tensors["weight_hh"][number], self._order)
        bias_ih, bias_hh = (
            ops.take(tensors[name][number], self._order)
            if name in tensors
            else ops.zeros((len(self._order),))
            for name in ("bias_ih", "bias_hh")
        )
        more = {"projection": tensors["weight_hr"][number]} if "weight_hr" in tensors else {}
        if self._reset_after:  # the reset gate multiplies this part
            more["recurrent_bias"] = bias_hh[2 * d :].copy()
            bias_hh[2 * d :] = 0
        bias = ops.add(bias_ih, bias_hh)
        if "peepholes" in tensors:
            bias, more["use_peepholes"] = self._joined(bias, tensors["peepholes"][number]), True
        if self._op != "gru_layer":
            return {"weight": weight.T.copy(), "bias": bias, **more}
        packed = self._joined(weight[: 2 * d].T.copy().reshape(-1), weight[2 * d :].T.copy().reshape(-1))
        return {"weight": packed.reshape(d, 3 * d), "bias": bias, **more}

    def _backward(self, number: int, grads: Tensors, gradients: Tensors) -> Any:
        """Fills one pass's part of `gradients`, and returns the gradient of its input."""
        ops, d, (x, weight_ih, pullback) = self._ops, self._stack.width, self._passes[number]
        found, back, count = pullback(grads), np.argsort(self._order), len(self._order)
        d_weight, d_bias = found["weight"].T.copy(), ops.take(found["bias"][:count], back)
        if self._op == "gru_layer":
            values = found["weight"].reshape(-1)
            d_weight = self._joined(
                values[: 2 * d * d].reshape(d, 2 * d).T, values[2 * d * d :].reshape(d, d).T
            )
        source, place = self._stack.input_weight(number)
        gradients[source][place] = ops.take(ops.product(found["x"].T, x), back)
        own = {"weight_hh": ops.take(d_weight, back), "bias_ih": d_bias, "bias_hh": d_bias}
        own |= {"peepholes": found["bias"][count:], "weight_hr": found.get("projection")}
        for name in own.keys() & gradients.keys():
            gradients[name][number] = own[name]
        if self._reset_after and "bias_hh" in gradients:
            gradients["bias_hh"][number, 2 * d :] = found["recurrent_bias"]
        for name in self._stack.states.keys() & gradients.keys():
            gradients[name][:, number] = found[name]
        return ops.product(found["x"], weight_ih)

    def _joined(self, first: Any, second: Any) -> Any:
        both = self._ops.zeros((len(first) + len(second), *first.shape[1:]))
        both[: len(first)], both[len(first) :] = first, second
        return both
