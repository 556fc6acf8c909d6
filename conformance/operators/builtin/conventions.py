"""The points on which frameworks rightly differ."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lodcheck.conformance.cases.dtypes import finfo
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Convention
from lodcheck.reference.layer_shapes import LAST_STATES

CELL_INPUT_CLIP = "cell_input_clip"  # an attribute that only the suite's own lstm_layer takes


def _zero_where_empty(case: Case, tensors: Tensors, *names: str) -> Tensors:
    changed = {name: tensors[name].copy() for name in names if name in tensors}
    for rows in changed.values():
        rows[case.first.lengths == 0] = 0
    return tensors | changed


def _padded_with(lowest: Callable[[str], float], case: Case) -> Case:
    if not (sign := {"max": 1, "min": -1}.get(case.attributes["pool_type"].lower())):
        return case
    changed = case.with_attributes(pad_value=sign * lowest(case.dtype))
    return replace(changed, grads=_zero_where_empty(case, case.grads, "out"))


def _ending_in_zeros(case: Case) -> Case:
    return replace(
        case,
        inputs=_zero_where_empty(case, case.inputs, *LAST_STATES),
        grads=_zero_where_empty(case, case.grads, *LAST_STATES.values()),
    )


EMPTY_MAXIMUM = (
    Convention("empty_maximum", "pad_value", "an empty sequence's maximum is pad_value"),
    Convention(
        "empty_maximum",
        "-inf",
        "an empty sequence's maximum is -inf, and its minimum inf",
        partial(_padded_with, lambda dtype: -math.inf),
    ),
    Convention(
        "empty_maximum",
        "lowest",
        "an empty sequence's maximum is the dtype's lowest number, and its minimum the highest",
        partial(_padded_with, lambda dtype: float(finfo(dtype).min)),
    ),
)
EMPTY_LAST_STATE = (
    Convention("empty_last_state", "initial", "an empty sequence's last state is its initial one"),
    Convention("empty_last_state", "zeros", "an empty sequence's last state is zeros", _ending_in_zeros),
)
GATE_CLIP = (
    Convention("gate_clip", "gates", "gate_clip leaves the input of cell_activation alone"),
    Convention(
        "gate_clip",
        "gates_and_cell",
        "gate_clip also bounds the input of cell_activation",
        lambda case: case.with_attributes(**{CELL_INPUT_CLIP: case.attributes.get("gate_clip")}),
    ),
)
LSE_BASE = (
    Convention("lse_base", "e", "lse is a natural logarithm"),
    Convention(
        "lse_base", "2", "lse is a logarithm in base 2", lambda case: case.with_attributes(lse_base=2.0)
    ),
)
EMPTY_LSE = (
    Convention("empty_lse", "-inf", "lse is -inf for a query that sees nothing"),
    Convention(
        "empty_lse",
        "inf",
        "lse is inf for a query that sees nothing",
        lambda case: case.with_attributes(empty_lse="inf"),
    ),
)
