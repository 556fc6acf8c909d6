"""sequence_softmax, sequence_reverse, sequence_expand, sequence_pad and sequence_unpad."""

from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.allowances import Copied, Normalized
from lodcheck.conformance.operators.builtin.declaring import built_in
from lodcheck.conformance.operators.builtin.rows import (
    ANY_ROWS,
    ONE_COLUMN,
    PAD_VALUES,
    SCORE_REGIMES,
    fill_x,
    shape_of,
)
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import EXTREMES, MASKS, Requirement
from lodcheck.conformance.tolerance.allowance import Exact, Summed
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import check_expand_shapes
from lodcheck.reference.signature import Scope


def _largest_in_sequence(x: LoDTensor, values: Array) -> Array:
    grouping = Grouping.of(Scope.ROWS, x)
    return grouping.spread(grouping.largest(values))


SEQUENCE_SOFTMAX = built_in(
    reference.sequence_softmax,
    fill=lambda values: {"x": values.ragged(values.rows("x", values.recipe.rows, 1))},
    allowance=lambda case: Normalized(
        _largest_in_sequence, size=lambda x: Grouping.of(Scope.ROWS, x).spread(x.lengths)
    ),
    variants={"lod_depth": (1, 2)},
    regimes=SCORE_REGIMES,
    extremes=EXTREMES + MASKS,
    masked_inputs=lambda: ("x",),
    by_sequence=True,
)

SEQUENCE_REVERSE = built_in(
    reference.sequence_reverse,
    fill=fill_x,
    allowance=lambda case: Exact(),
    variants=ANY_ROWS,
    requirements=(ONE_COLUMN,),
)


def _fill_expand(values: Values) -> dict[str, Any]:
    """The recipe's lengths are those of the first LoDTensor: `x`, or else `y`."""
    repeats, (_, *row_shape) = np.array(values.recipe.lengths, np.int64), shape_of(values)
    if values["lod_depth"] == 0:
        x = values.rows("x", len(repeats), *row_shape)
    else:
        x = values.ragged(values.rows("x", values.recipe.rows, *row_shape))
        # From a neighbour's length, so that `y` has empty sequences only where the recipe may have them.
        repeats = np.roll(np.where(repeats == 0, 0, 1 + (repeats - 1) % 3), 1)
    levels = [repeats]
    if values["y_lod_depth"] == 2 and values["ref_level"] == 0:
        levels.append(values.stream("y lengths").integers(1, 3, repeats.sum()))
    elif values["y_lod_depth"] == 2:
        levels.insert(0, np.diff([*range(0, len(repeats), 2), len(repeats)]))
    return {"x": x, "y": LoDTensor.from_lengths(values.normal("y", levels[-1].sum(), 1), levels)}


def _copies_of_each_row(case: Case, name: str) -> Any:
    expansion = check_expand_shapes(case.first, case.inputs["y"], case.attributes.get("ref_level", -1))
    return np.repeat(expansion.repeats, np.diff(expansion.offsets)) if name == "x" else 1


SEQUENCE_EXPAND = built_in(
    reference.sequence_expand,
    fill=_fill_expand,
    allowance=lambda case: Copied(Summed(_copies_of_each_row)),
    attributes={"ref_level": (-1, 0, 1)},
    variants=ANY_ROWS | {"lod_depth": (1, 0, 2), "y_lod_depth": (1, 2)},
    requirements=(ONE_COLUMN, Requirement("ref_level", (1,), "y_lod_depth", (2,))),
    attribute_ranges={"ref_level": (-1, 1)},
)


def _fill_pad(values: Values) -> dict[str, Any]:
    # A user's own number fits only the user's own lengths, so it counts as "longer".
    spare = {None: None, "longest": 0}.get(values["padded_length"], 3)
    padded_length = None if spare is None else max(values.recipe.lengths, default=0) + spare
    return fill_x(values) | {"padded_length": padded_length}


SEQUENCE_PAD = built_in(
    reference.sequence_pad,
    fill=_fill_pad,
    allowance=lambda case: Exact(),
    attributes={"pad_value": PAD_VALUES, "padded_length": (None, "longest", "longer")},
    variants=ANY_ROWS,
    requirements=(ONE_COLUMN,),
)


def _fill_unpad(values: Values) -> dict[str, Any]:
    """The padding is as random as the rest: it must not reach the output."""
    length = max(values.recipe.lengths, default=0) + values["spare_rows"]
    row_shape = {2: (), 3: (values["width"],), 4: (2, values["width"])}[values["rank"]]
    return {
        "padded": values.normal("padded", len(values.recipe.lengths), length, *row_shape),
        "lengths": np.array(values.recipe.lengths, np.int64),
    }


SEQUENCE_UNPAD = built_in(
    reference.sequence_unpad,
    fill=_fill_unpad,
    allowance=lambda case: Exact(),
    variants={"spare_rows": (0, 1, 3), "rank": (3, 2, 4)},
    requirements=(Requirement("rank", (2,), "width", (1,)),),
)
