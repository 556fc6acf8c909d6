"""Hypothesis strategies for your own tests."""

from random import Random
from typing import Any

import numpy as np
from hypothesis import strategies as st

from lodcheck.backends.errors import did_you_mean
from lodcheck.conformance.building import build
from lodcheck.conformance.case import Case
from lodcheck.conformance.domain import Domain
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.operators import OPERATORS
from lodcheck.conformance.rounding import DTYPES
from lodcheck.conformance.search.drawing import pick, recipes, short_lengths
from lodcheck.conformance.search.patterns import patterns
from lodcheck.conformance.spec import WIDTHS
from lodcheck.reference import LoDTensor

__all__ = ["cases", "lengths", "lod_tensors"]


@st.composite
def lengths(draw: st.DrawFn, *, allow_empty: bool = True) -> list[int]:
    """The lengths of a batch: unsorted, tied, long, many, and with empty sequences in every position."""
    drawn, pattern = short_lengths(draw), pick(draw, list(patterns(True, allow_empty).values()))
    return pattern(drawn, Random(pick(draw, range(1000))))


@st.composite
def lod_tensors(
    draw: st.DrawFn, *, width: int | None = None, dtype: str = "float32", allow_empty: bool = True
) -> LoDTensor:
    """Normal values under `lengths()`. By default the width is on or beside a vector size."""
    batch, random = draw(lengths(allow_empty=allow_empty)), np.random.default_rng(pick(draw, range(1000)))
    rows = random.standard_normal((sum(batch), pick(draw, WIDTHS) if width is None else width))
    return LoDTensor.from_lengths(rows.astype(DTYPES[chosen("dtype", dtype, DTYPES)[0]]), [batch])


def cases(
    op: str, dtype: str = "float32", *, allow_empty: bool = True, **choices: Any
) -> st.SearchStrategy[Case]:
    """Calls of an operator, with upstream gradients on the outputs that it returns.

    Each of `choices`, named as for `make_case`, is a value or a list of values to draw from.
    """
    operator = OPERATORS[chosen("operator", op, OPERATORS)[0]]
    for axis in choices:
        if axis not in operator.axes:
            raise UsageError(f"{op} has no choice {axis!r}; {did_you_mean(axis, operator.axes)}")
    axes = {
        axis: tuple(value) if isinstance(value, list | tuple) else (value,) for axis, value in choices.items()
    }
    domain = Domain.of(operator, {"empty_sequences": (allow_empty,)}).with_axes(
        **axes, upstream=("returned",)
    )
    if domain.simplest() is None:
        raise UsageError(f"these choices do not go together: {choices}")
    return recipes(domain, chosen("dtype", dtype, DTYPES)[0]).map(lambda recipe: build(operator, recipe))
