"""lstm."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin import recurrent
from lodcheck.conformance.operators.builtin.tracing import TRACED_FEATURES, Recurrent, traced_features
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Mistake, Operator, Requirement, declare
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.lstm_op import LstmLayer

_BLOCKS = ("candidate", "input", "forget", "output")
_ACTIVATIONS = ("gate_activation", "cell_activation", "candidate_activation")
_KNOWN_ORDERS: dict[tuple[str, ...], str] = {
    ("input", "forget", "candidate", "output"): " (PyTorch's and cuDNN's)",
    ("input", "output", "forget", "candidate"): " (ONNX's)",
}


def _fill(values: Values) -> dict[str, Any]:
    bias_blocks = 7 if values["use_peepholes"] else 4
    return recurrent.fill(values, blocks=4, memory_block=2, memory_sign=1, bias_blocks=bias_blocks)


def _single_steps(h_before: Array, c_before: Array, **arguments: Any) -> tuple[Any, Any]:
    arguments = LSTM.defaults | arguments
    del arguments["is_reverse"]
    layer = LstmLayer.read(**arguments)
    step = layer.step(layer.x, h_before, c_before)
    return arguments["x"].with_data(step.h), arguments["x"].with_data(step.c)


def _as_single_steps(case: Case, outputs: Tensors) -> tuple[Operator, Case] | None:
    if not {"hidden", "cell"} <= outputs.keys():
        return None
    return replace(LSTM, forward=_single_steps), case.with_inputs(
        h_before=recurrent.states_before(case, "hidden", outputs["hidden"]),
        c_before=recurrent.states_before(case, "cell", outputs["cell"]),
    )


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


LSTM: Operator = declare(
    reference.lstm,
    recurrent.skipping_silent_sequences(reference.lstm_grad),
    fill=_fill,
    allowance=lambda case: Recurrent(),
    attribute_values={
        "use_peepholes": (False, True),
        "is_reverse": (False, True),
        "gate_activation": recurrent.GATE_ACTIVATIONS,
        "cell_activation": recurrent.STATE_ACTIVATIONS,
        "candidate_activation": recurrent.STATE_ACTIVATIONS,
    },
    variants={"lod_depth": (1, 2)},
    regimes=recurrent.REGIMES,
    requirements=(
        Requirement("use_peepholes", (True,), "has_bias", (True,)),
        *recurrent.requirements(_ACTIVATIONS),
    ),
    activations=_ACTIVATIONS,
    derive=recurrent.last_states,
    as_single_steps=_as_single_steps,
    value_features=TRACED_FEATURES,
    measure=lambda case: traced_features(LSTM, case),
    mistakes=_mistakes,
    effort=1.0,
    scale_rounds=2,
)
