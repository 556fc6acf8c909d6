"""The facts about a case that conditions are written in."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lodcheck.conformance.operators.case import Case, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference import Activation
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reference.lod_tensor import Array
from lodcheck.reports.model.conditions import Value

MAGNITUDES = tuple(
    f"{of}input_{end}" for of in ("sigmoid_", "tanh_", "") for end in ("max", "min", "abs_max")
)
NON_FINITE = ("relu_gets_nan", "has_nan", "has_inf")
_MOST_ROWS_TO_TRACE = 500


def length_features(lengths: Sequence[int]) -> dict[str, Value]:
    """From the most general to the most particular."""
    rows = sum(lengths)
    return {
        "sequences": len(lengths),
        "max_length": max(lengths, default=0),
        "has_empty": 0 in lengths,
        "all_empty": rows == 0,
        "fewer_rows_than_sequences": rows < len(lengths),
        "ragged": len(set(lengths)) > 1,
        "unsorted": any(first < second for first, second in pairwise(lengths)),
        "tied_lengths": len(set(lengths)) < len(lengths),
        "first_empty": list(lengths[:1]) == [0],
        "last_empty": list(lengths[-1:]) == [0],
        "adjacent_empty": (0, 0) in pairwise(lengths),
        "has_length_one": 1 in lengths,
        "rows": rows,
    }


def feature_names(operator: Operator) -> list[str]:
    upstream = [f"upstream_{tensor.name}" for tensor in operator.outputs]
    shape = length_features([]) if operator.ragged else ["rows"]
    uses = [f"uses_{kind}" for kind in ACTIVATIONS if operator.activations]
    values = [*NON_FINITE, *MAGNITUDES, *operator.value_features]
    return ["dtype", *operator.axes, *uses, *upstream, "upstream_values", *shape, *values]


def features_of(operator: Operator, case: Case) -> dict[str, Value]:
    features: dict[str, Value] = {"dtype": case.dtype, **operator.choices_of(case)}
    features.pop("upstream", None)
    if case.grads:
        features |= {f"upstream_{tensor.name}": tensor.name in case.grads for tensor in operator.outputs}
    features |= length_features(case.lengths) if operator.ragged else {"rows": sum(case.lengths)}
    inputs = [widened(rows) for rows in float_arrays(case.inputs).values()]
    features["has_nan"] = any(np.isnan(rows).any() for rows in inputs)
    features["has_inf"] = any(np.isinf(rows).any() for rows in inputs)
    features |= _range("input", inputs[:1])
    features |= {name: bool(test(case)) for name, test in operator.value_features.items()}
    if operator.activations and sum(case.lengths) <= _MOST_ROWS_TO_TRACE:
        seen = _activation_inputs(operator, case)
        features |= _range("sigmoid_input", seen["sigmoid"]) | _range("tanh_input", seen["tanh"])
        features |= {f"uses_{kind}": kind in _kinds(operator, case).values() for kind in ACTIVATIONS}
        features["relu_gets_nan"] = any(np.isnan(x).any() for x in seen["relu"])
    return features


def _kinds(operator: Operator, case: Case) -> dict[str, str]:
    return {name: case.attributes.get(name, operator.defaults[name]) for name in operator.activations}


def _activation_inputs(operator: Operator, case: Case) -> dict[str, list[Array]]:
    seen: dict[str, list[Array]] = {kind: [] for kind in ACTIVATIONS}

    def recording(kind: str) -> Activation:
        def function(x: Array) -> Array:
            seen[kind].append(x)
            return ACTIVATIONS[kind].function(x)

        return Activation(function, ACTIVATIONS[kind].derivative)

    kinds = _kinds(operator, case)
    with np.errstate(all="ignore"):
        operator.run_forward(
            case.map_floats(widened).with_attributes(
                **{name: recording(kind) for name, kind in kinds.items()}
            )
        )
    return seen


def _range(name: str, arrays: list[Array]) -> dict[str, Value]:
    """It always includes 0. Infinities count as the largest float, which JSON can hold."""
    values = np.nan_to_num(np.concatenate([np.zeros(1), *(array.reshape(-1) for array in arrays)]))
    high, low = float(values.max()), float(values.min())
    return {f"{name}_max": high, f"{name}_min": low, f"{name}_abs_max": max(high, -low)}
