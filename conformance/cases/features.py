"""The facts about a case that conditions are written in."""

import sys
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from lodcheck.backends.storage import pageable
from lodcheck.conformance.cases.choices import every_axis
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.cases.lods import relation_axis
from lodcheck.conformance.cases.on_demand import OnDemand
from lodcheck.conformance.cases.stored import PAGE_FEATURES, page_features
from lodcheck.conformance.operators.case import Case, finite, float_arrays, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import EQUALS, Scope, Tensor
from lodcheck.reference.sizes import names_in, value_of
from lodcheck.reports.model.conditions import (
    BANDS,
    SHORTER_THAN,
    SOME_INPUT,
    SOME_MAGNITUDE,
    Features,
    Several,
    Value,
)

NON_FINITE = ("has_nan", "has_inf", "has_non_finite")
ZERO_ROW, HAS_STATE = "has_zero_row", "steps_from_a_state"
_OF_PEAKS = ("input_gap_max", "input_peak_min")
COUNTS = ("sequences", "max_length", "rows")
REGIMES = ("values", "upstream_values")
_MANY_ROWS = 4000
_ENDS = ("input_max", "input_min", "input_abs_max")


class FeatureType(Enum):
    """What a feature is, and so which conditions can be put on it."""

    ATTRIBUTE = auto()  # one of some values, which an argument of that name has
    CHOICE = auto()  # one of some values, such as the dtype, or whether a sequence is empty
    SIZE = auto()  # bounded, divisible, or a power of two
    COUNT = auto()  # of rows or sequences
    REGIME = auto()  # how the values were drawn
    VALUE_FLAG = auto()  # something that the values have, such as a NaN
    MAGNITUDE = auto()  # an end of a range of values that includes 0
    BAND = auto()  # a range that some element lies in


ABOUT_VALUES = (FeatureType.VALUE_FLAG, FeatureType.MAGNITUDE, FeatureType.BAND)


def feature_types(operator: Operator) -> dict[str, FeatureType]:
    axes, flags = every_axis(operator), (*NON_FINITE, ZERO_ROW, *operator.value_features)

    def type_of(name: str, sample: Value) -> FeatureType:
        if name in operator.sizes or name in REGIMES:
            return FeatureType.REGIME if name in REGIMES else FeatureType.SIZE
        if name in axes:
            return FeatureType.ATTRIBUTE if name in operator.attributes else FeatureType.CHOICE
        if isinstance(sample, float):
            return FeatureType.BAND if name in BANDS else FeatureType.MAGNITUDE
        if type(sample) is int:
            return FeatureType.COUNT
        return FeatureType.VALUE_FLAG if name in flags else FeatureType.CHOICE

    return {name: type_of(name, samples[0]) for name, samples in feature_samples(operator).items()}


def length_features(lengths: Sequence[int]) -> dict[str, Value]:
    """The features of a batch's lengths, from the most general to the most particular."""
    rows, order = sum(lengths), sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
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
        "filled_ragged": len(set(lengths) - {0}) > 1,
        "sort_cycles": any(order[source] != place for place, source in enumerate(order)),
    }


def initial_states(operator: Operator) -> list[Tensor]:
    return [each for each in operator.inputs if each.optional and each.scope is Scope.SEQUENCES]


def _windows(operator: Operator) -> dict[str, str]:
    """The states that hold a sequence's earlier rows, each with their number: a size that no row has."""
    by_row = (tensor for tensor in operator.tensors.values() if tensor.scope is Scope.ROWS)
    of_rows = {size for tensor in by_row for dim in tensor.dims for size in names_in(dim)}
    leading = {state.name: state.dims[0] for state in initial_states(operator) if state.dims}
    return {
        name: dim
        for name, dim in leading.items()
        if isinstance(dim, str) and of_rows.isdisjoint(names_in(dim))
    }


def activation_pairs(operator: Operator) -> dict[str, tuple[str, str]]:
    return {EQUALS.join(pair): pair for pair in combinations(operator.activations, 2)}


def _joint_features(operator: Operator, choices: Features, lengths: Sequence[int]) -> dict[str, Value]:
    """Conditions are joined by "and" alone, so what takes an "or" or a comparison is a feature of its own."""
    known = operator.defaults | dict(choices)
    features: dict[str, Value] = {
        name: known[a] == known[b] for name, (a, b) in activation_pairs(operator).items()
    }
    for pair in operator.equal_sizes:  # two sizes may be equal though the recipe did not tie them
        if all(size in known for size in pair):
            features[EQUALS.join(pair)] = known[pair[0]] == known[pair[1]]
    if states := initial_states(operator):
        is_given = any(choices.get(each.axis or "") for each in states)
        features[HAS_STATE] = max(lengths, default=0) > (not is_given)
    for name, window in _windows(operator).items():
        has_sizes = all(isinstance(known.get(size), int) for size in names_in(window))
        features[SHORTER_THAN + name] = has_sizes and min(lengths, default=0) < value_of(window, known)
    return features


def other_lod_features(lod: str, lengths: Sequence[int], first: Sequence[int]) -> dict[str, Value]:
    own = length_features(lengths)
    features: dict[str, Value] = {
        "longer": any(a > b for a, b in zip(lengths, first, strict=True)),
        "shorter": any(a < b for a, b in zip(lengths, first, strict=True)),
        **{name: own[name] for name in ("max_length", "has_empty", "all_empty", "rows")},
    }
    return {f"{lod}_{name}": value for name, value in features.items()}


@lru_cache(4096)
def length_traits(lengths: tuple[int, ...]) -> Mapping[str, Value]:
    """`length_features`, with each count rounded up to a power of two."""
    return {
        name: bucket(value) if name in COUNTS else value for name, value in length_features(lengths).items()
    }


def bucket(size: Any) -> int:
    return 1 << (size - 1).bit_length() if size else 0


def feature_samples(operator: Operator) -> dict[str, tuple[Value, ...]]:
    """Sample values of each feature of an operator's cases.

    A word has all its values, and another enough to show its type.
    """
    shape = length_features([]) if operator.ragged else {"rows": 0}
    for lod in operator.other_lods:
        shape |= other_lod_features(lod, [], [])
    values = {**dict.fromkeys(NON_FINITE, False), **range_features("", []), **operator.value_features}
    values |= {
        SOME_INPUT: 0.0,
        SOME_MAGNITUDE: 0.0,
        **({ZERO_ROW: False, **_peak_features(None)} if operator.ragged else {}),
    }
    shape |= _joint_features(operator, {}, []) | dict.fromkeys(
        PAGE_FEATURES * bool(pageable(operator)), False
    )
    return {
        "dtype": tuple(DTYPES),
        **{axis: drawn for axis, drawn in every_axis(operator).items() if axis != "upstream"},
        **{f"upstream_{tensor.name}": (False,) for tensor in operator.outputs},
        **{name: (value,) for name, value in (shape | values).items()},
    }


def features_of(operator: Operator, case: Case, has_failed: bool = False) -> Features:
    """A case's features.

    Those that the operator measures cost a run of the reference, so a long case has them only if it has failed.
    """
    features: dict[str, Value] = {"dtype": case.dtype, **operator.choices_of(case)}
    features.pop("upstream", None)
    if case.grads:
        features |= {f"upstream_{tensor.name}": tensor.name in case.grads for tensor in operator.outputs}
    lengths = case.lengths if operator.has_rows else [1]
    features |= length_features(lengths) if operator.ragged else {"rows": sum(lengths)}
    for lod in operator.other_lods:
        features.pop(relation_axis(lod), None)  # how they were made says less than what they are
        if (leader := case.inputs.get(operator.leader(lod).name)) is not None:
            features |= other_lod_features(lod, leader.lengths.tolist(), lengths)
    features |= _joint_features(operator, features, lengths) | page_features(operator, case)
    inputs = [widened(rows) for rows in float_arrays(case.inputs).values()]
    features["has_nan"] = any(np.isnan(rows).any() for rows in inputs)
    features["has_inf"] = any(np.isinf(rows).any() for rows in inputs)
    is_long = sum(lengths) > _MANY_ROWS
    measured = list(operator.value_features) if has_failed or not is_long else []
    features |= dict.fromkeys(measured) | range_features("", inputs[:1])
    first = inputs[0] if inputs else np.zeros(0)
    features["has_non_finite"] = features["has_nan"] or features["has_inf"]
    if operator.ragged:  # a kernel may take such a row for padding
        features[ZERO_ROW] = bool(first.size) and not first.any(axis=tuple(range(1, first.ndim))).all()
        features |= _peak_features(case.first)
    features |= {SOME_INPUT: Several(first), SOME_MAGNITUDE: Several(np.abs(first))}
    return OnDemand(features, measured, lambda: operator.measure(case), is_listed=not is_long)


def _peak_features(value: Any) -> dict[str, Value]:
    """The features of the sequences' maxima.

    They matter to a kernel that shifts or scales by a maximum, or fails to.
    """
    peaks = np.zeros(1)
    if isinstance(value, LoDTensor) and value.data.size:
        peaks = finite(Grouping.of(Scope.ROWS, value).largest(widened(value.data))[value.lengths > 0])
    high, low = float(peaks.max()), float(peaks.min())
    return dict(zip(_OF_PEAKS, (min(high - low, sys.float_info.max), min(low, 0.0)), strict=True))


def range_features(prefix: str, arrays: list[Array]) -> dict[str, Value]:
    """The ends of the arrays' range, which always includes 0.

    Infinities count as the largest float, which JSON can hold.
    """
    values = finite(np.concatenate([np.zeros(1), *(array.reshape(-1) for array in arrays)]))
    high, low = float(values.max()), float(values.min())
    return {prefix + end: value for end, value in zip(_ENDS, (high, low, max(high, -low)), strict=True)}
