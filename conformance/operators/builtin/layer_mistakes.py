"""The usual mistakes in porting a recurrent layer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from lodcheck.conformance.operators.builtin.recurrent import sorting_mistakes
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Mistake
from lodcheck.reference.layer_shapes import DIRECTIONS, GATES, LAST_STATES
from lodcheck.reference.lod_tensor import Array, like, rows_of

_BLOCKS = {
    "lstm_layer": ("input", "forget", "candidate", "output"),
    "gru_layer": ("reset", "update", "candidate"),
}
_KNOWN_ORDERS: dict[tuple[str, ...], str] = {
    ("input", "output", "forget", "candidate"): " (ONNX's)",
    ("forget", "input", "candidate", "output"): " (OpenVINO's)",
    ("input", "candidate", "forget", "output"): " (TensorFlow 1's)",
    ("update", "reset", "candidate"): " (ONNX's and Keras's)",
}
_BY_GATE = ("weight_ih", "weight_hh", "upper_weight_ih", "bias_ih", "bias_hh")

Change = Callable[[Tensors], Tensors]


def layer_mistakes(case: Case) -> Iterator[Mistake]:
    yield from sorting_mistakes(case)
    yield from _in_the_passes(case)
    blocks, width = _BLOCKS.get(case.op, ()), case.inputs["weight_hh"].shape[1] // GATES[case.op]
    for assumed in list(permutations(blocks))[1:]:
        yield _reading(
            case,
            _taking(_rows([assumed.index(block) for block in blocks], width), _BY_GATE),
            f"the gate order {', '.join(assumed)}{_KNOWN_ORDERS.get(assumed, '')}, "
            f"where it should be {', '.join(blocks)}",
        )
    for order in list(permutations(range(3)))[1:] if "peepholes" in case.inputs else ():
        description = "the peepholes read in another order than input, forget, output"
        yield _reading(case, _taking(_rows(order, width), ["peepholes"]), description)
    if case.op == "gru_layer":  # 1 - sigmoid(a) is sigmoid(-a)
        signs = np.repeat([1, -1, 1], width).astype(np.int8)
        negate = _changing(lambda rows: rows * signs.reshape(-1, *[1] * (rows.ndim - 2)), _BY_GATE)
        yield _reading(
            case, negate, "the update gate weighs the candidate, where it should weigh the old state"
        )


def _in_the_passes(case: Case) -> Iterator[Mistake]:
    directions = len(DIRECTIONS[case.attributes.get("direction", "forward")])
    passes = np.arange(len(case.inputs["weight_hh"])).reshape(-1, directions)
    orders = {
        "the two directions swapped": passes[:, ::-1].ravel(),
        "the layers in falling order": passes[::-1].ravel(),
        "all forward passes before all reverse ones": passes.T.ravel(),
    }
    right = "where it should run through layer 0 forward, layer 0 reverse, layer 1 forward and so on"
    for what, order in orders.items():
        if (order == passes.ravel()).all():
            continue
        initial, last = (_taking(np.argsort(order), names) for names in (LAST_STATES, LAST_STATES.values()))
        for which, read, written in (
            ("last", dict, last),
            ("initial", initial, dict),
            ("initial and the last", initial, last),
        ):
            yield Mistake(
                f"{what} in the {which} states, {right}",
                replace(case, inputs=read(case.inputs), grads=written(case.grads)),
                lambda tensors, read=read, written=written: written(read(tensors)),  # type: ignore[misc]
            )
    if directions == 2:
        swap = _changing(lambda rows: np.roll(rows, rows.shape[1] // 2, axis=1), ["hidden"])
        description = "the halves of hidden swapped, where the forward pass should come first"
        yield Mistake(description, replace(case, grads=swap(case.grads)), swap)


def _reading(case: Case, change: Change, description: str) -> Mistake:
    return Mistake(description, replace(case, inputs=change(case.inputs)), change)


def _rows(blocks: Sequence[int], width: int) -> Array:
    return np.ravel(np.array(blocks)[:, None] * width + np.arange(width))


def _taking(indices: Array, names: Iterable[str]) -> Change:
    return _changing(lambda rows: rows[:, indices], names)


def _changing(function: Callable[[Array], Array], names: Iterable[str]) -> Change:
    return lambda tensors: (
        tensors
        | {name: like(tensors[name], function(rows_of(tensors[name]))) for name in names if name in tensors}
    )
