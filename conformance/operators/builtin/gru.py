"""gru."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin import recurrent
from lodcheck.conformance.operators.builtin.tracing import TRACED_FEATURES, Recurrent, traced_features
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Mistake, Operator, Requirement, declare
from lodcheck.reference.gru_op import GruLayer
from lodcheck.reference.lod_tensor import Array

_ACTIVATIONS = ("gate_activation", "activation")


def _fill(values: Values) -> dict[str, Any]:
    memory_sign = 1 if values["origin_mode"] else -1
    return recurrent.fill(values, blocks=3, memory_block=0, memory_sign=memory_sign, bias_blocks=3)


def _single_steps(h_before: Array, **arguments: Any) -> Any:
    arguments = GRU.defaults | arguments
    del arguments["is_reverse"]
    layer = GruLayer.read(**arguments)
    return arguments["x"].with_data(layer.step(layer.x, h_before).h)


def _as_single_steps(case: Case, outputs: Tensors) -> tuple[Operator, Case] | None:
    if "hidden" not in outputs:
        return None
    before = recurrent.states_before(case, "hidden", outputs["hidden"])
    return replace(GRU, forward=_single_steps), case.with_inputs(h_before=before)


def _with_weight(tensors: Tensors, split_by_columns: bool, swap_gates: bool) -> Tensors:
    if "weight" not in tensors:
        return tensors
    weight, d = tensors["weight"], len(tensors["weight"])
    w_ur, w_c = np.hsplit(weight, [2 * d]) if split_by_columns else reference.unpack_gru_weight(weight)
    return tensors | {"weight": reference.pack_gru_weight(np.roll(w_ur, d * swap_gates, axis=1), w_c)}


def _mistakes(case: Case) -> Iterator[Mistake]:
    yield from recurrent.sorting_mistakes(case)
    for flag, meaning in (
        ("origin_mode", "u weighs the other state"),
        ("reset_after", "r on the other side of W_c"),
    ):
        other = not case.attributes.get(flag, False)
        yield Mistake(
            f"the other GRU variant, {flag}={other}: {meaning}", case.with_attributes(**{flag: other})
        )
    yield Mistake(
        "weight split by columns: its first 2·D·D values in row-major order are W_ur (see unpack_gru_weight)",
        replace(case, inputs=_with_weight(case.inputs, True, False)),
        lambda tensors: _with_weight(tensors, True, False),
    )
    description = (
        "the gate order reset, update, candidate (PyTorch's), where it should be update, reset, candidate"
    )
    swapped = recurrent.with_blocks_reordered(case, (1, 0, 2), ("x", "bias"), description)
    yield Mistake(
        description,
        replace(case, inputs=_with_weight(swapped.case.inputs, False, True)),
        lambda tensors: _with_weight(swapped.translate(tensors), False, True),
    )


GRU: Operator = declare(
    reference.gru,
    recurrent.skipping_silent_sequences(reference.gru_grad),
    fill=_fill,
    allowance=lambda case: Recurrent(),
    attribute_values={
        "is_reverse": (False, True),
        "origin_mode": (False, True),
        "reset_after": (False, True),
        "gate_activation": recurrent.GATE_ACTIVATIONS,
        "activation": recurrent.STATE_ACTIVATIONS,
    },
    variants={"lod_depth": (1, 2)},
    regimes=recurrent.REGIMES,
    requirements=(
        Requirement("has_recurrent_bias", (True,), "reset_after", (True,)),
        *recurrent.requirements(_ACTIVATIONS),
    ),
    activations=_ACTIVATIONS,
    derive=recurrent.last_states,
    as_single_steps=_as_single_steps,
    value_features=TRACED_FEATURES,
    measure=lambda case: traced_features(GRU, case),
    mistakes=_mistakes,
    effort=1.0,
    scale_rounds=2,
)
