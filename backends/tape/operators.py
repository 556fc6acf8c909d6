"""What the tape has to know of each operator: its inputs, and the form of its outputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference import dense_shapes, recurrent_shapes, sequence_shapes
from lodcheck.reference.arguments import Shape, check_ragged, check_shape
from lodcheck.reference.lod_tensor import Level, LoDTensor, rows_of
from lodcheck.reference.recurrence import walks


class Form(NamedTuple):
    """An output's shape, and its LoD if it has one."""

    shape: Shape
    lod: tuple[Level, ...] = ()
    is_integer: bool = False


def _columns(name: str, row_axes_from: int = 1) -> Callable[[Mapping[str, Any]], int]:
    return lambda arguments: int((1, *rows_of(arguments[name]).shape[row_axes_from:])[-1])


def _hidden_size(arguments: Mapping[str, Any]) -> int:
    return len(rows_of(arguments["weight"]))


_COLUMNS_OF_X = _columns("x")


@dataclass(frozen=True)
class Operator:
    floats: tuple[str, ...]  # the inputs that get gradients; the first gives the dtype of the call
    forms: Callable[..., Mapping[str, Form]]  # checks the arguments, which come by name
    others: tuple[str, ...] = ()  # the inputs that get none
    width: Callable[[Mapping[str, Any]], int] = _COLUMNS_OF_X  # as a backend's `supports` means it


def _rowwise(first: str, check: Callable[..., Shape]) -> Callable[..., Mapping[str, Form]]:
    return lambda **inputs: {"out": Form(check(**inputs), getattr(inputs[first], "lod", ()))}


def _lstm(x: Any, weight: Any, bias: Any, h0: Any, c0: Any, use_peepholes: bool, **_: Any) -> dict[str, Form]:
    check_ragged("x", x)
    width = recurrent_shapes.check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
    return dict.fromkeys(("hidden", "cell"), Form((len(x.data), width), x.lod))


def _gru(
    x: Any, weight: Any, bias: Any, h0: Any, recurrent_bias: Any, reset_after: bool, **_: Any
) -> dict[str, Form]:
    check_ragged("x", x)
    width = recurrent_shapes.check_gru_shapes(x, weight, bias, h0, recurrent_bias, reset_after)
    return {"hidden": Form((len(x.data), width), x.lod)}


def _pool(x: Any, **_: Any) -> dict[str, Form]:
    check_ragged("x", x)
    return {"out": Form((len(x.lengths), *x.data.shape[1:]), x.lod[:-1])}


def _sequence_softmax(x: Any) -> dict[str, Form]:
    sequence_shapes.check_sequence_softmax_shapes(x)
    return {"out": Form(x.data.shape, x.lod)}


def _reverse(x: Any) -> dict[str, Form]:
    check_ragged("x", x)
    return {"out": Form(x.data.shape, x.lod)}


def _expand(x: Any, y: Any, ref_level: int) -> dict[str, Form]:
    expansion = sequence_shapes.check_expand_shapes(x, y, ref_level)
    return {"out": Form(expansion.shape, expansion.lod or ())}


def _pad(x: Any, padded_length: int | None, **_: Any) -> dict[str, Form]:
    shape = sequence_shapes.check_pad_shapes(x, padded_length)
    return {"padded": Form(shape), "lengths": Form(shape[:1], is_integer=True)}


def _unpad(padded: Any, lengths: Any) -> dict[str, Form]:
    offsets = sequence_shapes.check_unpad_shapes(padded, lengths)
    return {"out": Form((int(offsets[-1]), *rows_of(padded).shape[2:]), (offsets,))}


_ACTIVATION = Operator(("x",), _rowwise("x", lambda x: rows_of(x).shape))
_ELEMENTWISE = Operator(("x", "y"), _rowwise("x", dense_shapes.check_elementwise_shapes))

OPERATORS: Mapping[str, Operator] = {
    **dict.fromkeys(("identity", "sigmoid", "tanh", "relu"), _ACTIVATION),
    "lstm": Operator(("x", "weight", "bias", "h0", "c0"), _lstm, width=_hidden_size),
    "gru": Operator(("x", "weight", "bias", "h0", "recurrent_bias"), _gru, width=_hidden_size),
    "sequence_pool": Operator(("x",), _pool),
    "sequence_softmax": Operator(("x",), _sequence_softmax),
    "sequence_reverse": Operator(("x",), _reverse),
    "sequence_expand": Operator(("x",), _expand, others=("y",)),
    "sequence_pad": Operator(("x",), _pad),
    "sequence_unpad": Operator(("padded",), _unpad, others=("lengths",), width=_columns("padded", 2)),
    "embedding": Operator(
        ("table",),
        _rowwise("ids", dense_shapes.check_embedding_shapes),
        others=("ids",),
        width=_columns("table"),
    ),
    "fc": Operator(("x", "weight", "bias"), _rowwise("x", dense_shapes.check_fc_shapes)),
    "softmax": Operator(("x",), _rowwise("x", dense_shapes.check_softmax_shapes)),
    "cross_entropy": Operator(
        ("x",), _rowwise("x", dense_shapes.check_cross_entropy_shapes), others=("label",)
    ),
    "add": _ELEMENTWISE,
    "multiply": _ELEMENTWISE,
}


def last_state(states: LoDTensor, initial: Any = None, *, is_reverse: bool = False) -> Any:
    """The reference's helper as an indexing of rows, which the tape can differentiate."""
    check_ragged("states", states)
    shape = (len(states.lengths), *states.data.shape[1:])
    if initial is None:
        initial = np.zeros(shape, states.data.dtype)
    initial = np.array(initial, states.data.dtype) if isinstance(initial, list | tuple) else initial
    check_shape("initial", initial, shape, "one row per sequence")
    rows = [walk[-1] if walk else len(states.data) + n for n, walk in enumerate(walks(states, is_reverse))]
    return np.concatenate([states.data, initial])[np.array(rows, np.intp)]
