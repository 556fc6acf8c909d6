"""lstm."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin import recurrent
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Mistake, Operator, Requirement
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.lstm_op import LstmLayer

_BLOCKS = ("candidate", "input", "forget", "output")
_KNOWN_ORDERS: dict[tuple[str, ...], str] = {
    ("input", "forget", "candidate", "output"): " (PyTorch's and cuDNN's)",
    ("input", "output", "forget", "candidate"): " (ONNX's)",
}


def _fill(values: Values) -> dict[str, Any]:
    bias_blocks = 7 if values["use_peepholes"] else 4
    return recurrent.fill(values, blocks=4, memory_block=2, memory_sign=1, bias_blocks=bias_blocks)


def _step(before: list[Array], **arguments: Any) -> tuple[Array, Array]:
    layer = LstmLayer.read(**arguments)
    step = layer.step(layer.x, *before)
    return step.h, step.c


def _mistakes(case: Case) -> Iterator[Mistake]:
    yield from recurrent.sorting_mistakes(case)
    for assumed in list(permutations(_BLOCKS))[1:]:
        description = (
            f"the gate order {', '.join(assumed)}{_KNOWN_ORDERS.get(assumed, '')}, "
            f"where it should be {', '.join(_BLOCKS)}"
        )
        order = [assumed.index(block) for block in _BLOCKS]
        yield recurrent.with_blocks_reordered(case, order, ("x", "weight", "bias"), description)
    if case.attributes.get("use_peepholes"):
        width = recurrent.width(case.inputs)
        yield Mistake(
            "use_peepholes ignored",
            case.with_inputs(bias=case.inputs["bias"][..., : 4 * width]).with_attributes(use_peepholes=False),
            lambda tensors: {name: value for name, value in tensors.items() if name != "bias"},
        )
        for order in list(map(list, permutations(range(4, 7))))[1:]:
            description = "the peephole weights read in another order than p_i, p_f, p_o"
            yield recurrent.with_blocks_reordered(case, [0, 1, 2, 3, *order], ("bias",), description)
    attributes = LSTM.defaults | case.attributes
    yield Mistake(
        "cell_activation and candidate_activation swapped",
        case.with_attributes(
            cell_activation=attributes["candidate_activation"],
            candidate_activation=attributes["cell_activation"],
        ),
    )


LSTM: Operator = recurrent.declared(
    reference.lstm,
    _step,
    blocks=4,
    flags=("use_peepholes", "is_reverse"),
    activations=("cell_activation", "candidate_activation"),
    requirement=Requirement("use_peepholes", (True,), "has_bias", (True,)),
    fill=_fill,
    mistakes=_mistakes,
)
