"""Shape rules of the recurrent layers. They read only `.shape`, so backends can apply them on a device."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lodcheck.reference.arguments import Shape, check_ragged, check_shape, read_choice, read_number
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.signature import Form

# For each pass of a layer, whether it walks backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
GATES = {"lstm_layer": 4, "gru_layer": 3, "rnn_layer": 1}
LAST_STATES = {"h0": "last_hidden", "c0": "last_cell"}
_REQUIRED = ("weight_ih", "weight_hh")


class Stack(NamedTuple):
    """The sizes of one call. A *pass* is one layer in one direction; tensors hold them layer by layer."""

    layers: int
    reversals: tuple[bool, ...]  # see DIRECTIONS
    width: int  # D
    states: dict[str, int]  # h0, and for an LSTM c0 -> its width

    @property
    def passes(self) -> int:
        return self.layers * len(self.reversals)

    def passes_of(self, layer: int) -> list[tuple[int, bool, slice]]:
        """For each: its number, whether it walks backwards, and its columns of the layer's output."""
        size, first = self.states["h0"], layer * len(self.reversals)
        return [(first + r, back, slice(r * size, (r + 1) * size)) for r, back in enumerate(self.reversals)]

    def input_weight(self, number: int) -> tuple[str, int]:
        """The tensor that holds a pass's input weights, and their place in it."""
        upper = number - len(self.reversals)
        return ("weight_ih", number) if upper < 0 else ("upper_weight_ih", upper)

    def output_shapes(self, x: LoDTensor) -> dict[str, Shape]:
        last = {LAST_STATES[name]: (len(x.lengths), self.passes, size) for name, size in self.states.items()}
        return {"hidden": (len(x.data), len(self.reversals) * self.states["h0"]), **last}

    def forms(self, x: LoDTensor) -> dict[str, Form]:
        return {
            name: Form(shape, x.lod * (name == "hidden")) for name, shape in self.output_shapes(x).items()
        }


def check_layer_shapes(op: str, x: LoDTensor, direction: Any, tensors: Mapping[str, Any]) -> Stack:
    """`tensors` are the inputs after `x`. Those that are omitted may be None."""
    check_ragged("x", x)
    reversals, gates = DIRECTIONS[read_choice("direction", direction, DIRECTIONS)], GATES[op]
    given = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    for name in _REQUIRED:
        if name not in given:
            raise TypeError(f"{name} is None; expected an array of real numbers")
    if len(shape := tuple(x.data.shape)) != 2:
        raise ValueError(f"x has shape {shape}; expected (T, K)")
    count, block = len(reversals), f"{gates}D" if gates > 1 else "D"
    if len(own := tuple(given["weight_hh"].shape)) != 3 or 0 in own or own[0] % count or own[1] % gates:
        raise ValueError(
            f"weight_hh has shape {own}; expected (L·R, {block}, D), for L layers and R = {count} "
            f"since direction is {direction!r}"
        )
    passes, rows, width = own[0], own[1], own[1] // gates
    size = own[2] if "weight_hr" in given else width
    if (passes > count) != ("upper_weight_ih" in given):
        raise ValueError(
            f"upper_weight_ih is {'missing' if passes > count else 'given'}, and weight_hh holds {passes // count} "
            f"layer(s) of direction {direction!r}; expected it exactly when there are several"
        )
    expected = {
        "weight_ih": ((count, rows, shape[1]), f"R x {block} x K"),
        "weight_hh": ((passes, rows, size), f"L·R x {block} x D"),
        "upper_weight_ih": (
            (passes - count, rows, count * size),
            f"(L-1)·R x {block} x the columns of hidden",
        ),
        **dict.fromkeys(("bias_ih", "bias_hh"), ((passes, rows), f"L·R x {block}")),
        "weight_hr": ((passes, size, width), "L·R x P x D"),
        "peepholes": ((passes, 3 * width), "L·R x 3D"),
        "h0": ((len(x.lengths), passes, size), "for each sequence, a row for each layer and direction"),
        "c0": ((len(x.lengths), passes, width), "for each sequence, a row for each layer and direction"),
    }
    for name, tensor in given.items():
        check_shape(name, tensor, *expected[name])
    return Stack(passes // count, reversals, width, {"h0": size} | ({"c0": width} if gates == 4 else {}))


def read_bound(name: str, value: Any) -> float | None:
    """Of `gate_clip` or `cell_clip`."""
    if value is not None and not read_number(name, value) > 0:
        raise ValueError(f"{name} is {value!r}; expected a positive number, or None for no clipping")
    return None if value is None else float(value)
