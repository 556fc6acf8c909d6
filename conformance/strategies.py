"""Hypothesis strategies for your own tests."""

from random import Random
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.choices import checked_choice, dtype_name, operator_named, whole_number
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.strategies import pick, recipes, short_lengths
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import WIDTHS
from lodcheck.conformance.search.patterns import patterns
from lodcheck.conformance.tolerance.rounding import DTYPES
from lodcheck.reference import LoDTensor

__all__ = ["cases", "lengths", "lod_tensors"]


@st.composite
def lengths(draw: st.DrawFn, *, allow_empty: bool = True) -> list[int]:
    """The lengths of a batch: unsorted, tied, long, many, and with empty sequences in every position."""
    drawn, pattern = short_lengths(draw), pick(draw, list(patterns(True, allow_empty).values()))
    return pattern(drawn, Random(pick(draw, range(1000))))


def lod_tensors(
    *, width: int | None = None, dtype: DTypeLike = "float32", allow_empty: bool = True
) -> st.SearchStrategy[LoDTensor]:
    """Normal values under `lengths()`. By default the width is on or beside a vector size."""
    widths = WIDTHS if width is None else (whole_number("width", width, least=1),)
    return _lod_tensors(widths, dtype_name(dtype), allow_empty)


def cases(
    op: str, dtype: DTypeLike = "float32", *, allow_empty: bool = True, **choices: Any
) -> st.SearchStrategy[Case]:
    """Calls of an operator, by default with upstream gradients on the outputs that it returns.

    Each of `choices`, named as for `make_case`, is a value, or a list or range of values to draw from.
    """
    operator, axes = operator_named(op), {}
    for axis, given in ({"upstream": "returned"} | choices).items():
        values = given if isinstance(given, list | tuple | range) else [given]
        if not values:
            raise UsageError(f"{axis} has no values to draw from")
        axes[axis] = tuple(checked_choice(operator, axis, value) for value in values)
    domain = Domain.of(operator, {"empty_sequences": (allow_empty,)}).with_axes(**axes)
    if domain.simplest() is None:
        raise UsageError(f"these choices do not go together: {choices}")
    drawn = recipes(domain, dtype_name(dtype))

    @st.composite  # under this name: Hypothesis would otherwise print the operator's whole declaration
    def case(draw: st.DrawFn) -> Case:
        return build(operator, draw(drawn))

    return case()


@st.composite
def _lod_tensors(draw: st.DrawFn, widths: tuple[int, ...], dtype: str, allow_empty: bool) -> LoDTensor:
    batch, random = draw(lengths(allow_empty=allow_empty)), np.random.default_rng(pick(draw, range(1000)))
    rows = random.standard_normal((sum(batch), pick(draw, widths)))
    return LoDTensor.from_lengths(rows.astype(DTYPES[dtype]), [batch])
