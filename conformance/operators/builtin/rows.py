"""Inputs whose rows may have any rank."""

import math
from typing import Any

from lodcheck.conformance.cases.values import OFFSET, SPIKE, Values
from lodcheck.conformance.operators.declaration import Requirement

ANY_ROWS = {"lod_depth": (1, 2, 3), "rank": (2, 1, 3)}
PAD_VALUES = (0.0, 1.5, -3.0, -math.inf)  # the last is how scores are padded
SCORE_REGIMES = ("normal", "negative", "ties", "small", "large", OFFSET, SPIKE)
ONE_COLUMN = Requirement("rank", (1,), "width", (1,))


def shape_of(values: Values) -> tuple[int, ...]:
    """The recipe's rows, in its "rank" and "width"."""
    return (values.recipe.rows, *(2, 3)[: max(values["rank"] - 2, 0)], values["width"])[: values["rank"]]


def fill_x(values: Values) -> dict[str, Any]:
    return {"x": values.ragged(values.rows("x", *shape_of(values)))}
