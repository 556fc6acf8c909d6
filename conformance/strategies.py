"""Hypothesis strategies for your own tests."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.choices import checked_choice, dtype_name, whole_number
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.strategies import SEEDS, batches, recipes
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import EDGES
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reference import LoDTensor

__all__ = ["cases", "lengths", "lod_tensors"]


def lengths(*, allow_empty: bool = True) -> st.SearchStrategy[list[int]]:
    """The lengths of a batch: unsorted, tied, long, many and with empty sequences, in any combination."""
    return batches(allow_empty).map(list)


def lod_tensors(
    *, width: int | None = None, dtype: DTypeLike = "float32", allow_empty: bool = True
) -> st.SearchStrategy[LoDTensor]:
    """Normal values under `lengths()`. By default the width is on or beside a vector size."""
    widths = EDGES if width is None else (whole_number("width", width, least=1),)
    return _lod_tensors(widths, dtype_name(dtype), allow_empty)


def cases(
    op: Any, dtype: DTypeLike = "float32", *, allow_empty: bool = True, define: Any = None, **choices: Any
) -> st.SearchStrategy[Case]:
    """Calls of an operator, by default with upstream gradients on the outputs that it returns.

    Each of `choices`, named as for `make_case`, is a value, or a list or range of values to draw from.
    `op` is a name or a definition, and `define` is as for `run`.
    """
    operator, axes = load_registry(define, [op]).named(op), {}
    for axis, given in ({"upstream": "returned"} | choices).items():
        values = given if isinstance(given, list | tuple | range) else [given]
        if not values:
            raise UsageError(f"{axis} has no values to draw from")
        axes[axis] = tuple(checked_choice(operator, axis, value) for value in values)
    named = {axis: axes[axis] for axis in operator.optional_axes if axis in axes}
    domain = Domain.of(operator, named | {"empty_sequences": (allow_empty,)}).with_axes(**axes)
    if domain.simplest() is None:
        raise UsageError(f"these choices do not go together: {choices}")
    drawn = recipes(domain, dtype_name(dtype))

    @st.composite  # under this name: Hypothesis would otherwise print the operator's whole declaration
    def case(draw: st.DrawFn) -> Case:
        return operator.for_user(build(operator, draw(drawn)))

    return case()


@st.composite
def _lod_tensors(draw: st.DrawFn, widths: tuple[int, ...], dtype: str, allow_empty: bool) -> LoDTensor:
    batch, random = draw(lengths(allow_empty=allow_empty)), np.random.default_rng(draw(SEEDS))
    rows = random.standard_normal((sum(batch), draw(st.sampled_from(widths))))
    return LoDTensor.from_lengths(rows.astype(DTYPES[dtype]), [batch])
