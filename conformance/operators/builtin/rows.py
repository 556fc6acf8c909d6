"""Inputs whose rows may have any rank."""

from typing import Any

from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.declaration import Requirement

ANY_ROWS = {"lod_depth": (1, 2, 3), "rank": (2, 1, 3)}
ONE_COLUMN = Requirement("rank", (1,), "width", (1,))


def shape_of(values: Values) -> tuple[int, ...]:
    """The recipe's rows, in its "rank" and "width"."""
    return (values.recipe.rows, *(2, 3)[: max(values["rank"] - 2, 0)], values["width"])[: values["rank"]]


def fill_x(values: Values) -> dict[str, Any]:
    return {"x": values.ragged(values.rows("x", *shape_of(values)))}
