"""sequence_softmax, sequence_reverse, sequence_expand, sequence_pad and sequence_unpad."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.grouping import Grouping, Layout
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.allowances import Copied, Normalized
from lodcheck.conformance.operators.case import Case, Recipe
from lodcheck.conformance.operators.declaration import WIDTHS, Mistake, Operator, Requirement, Tensor
from lodcheck.conformance.tolerance.allowance import Exact, Summed
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.sequence_shapes import check_expand_shapes

_ANY_ROWS = {"lod_depth": (1, 2, 3), "rank": (2, 1, 3), "width": WIDTHS}
_ONE_COLUMN = Requirement("rank", (1,), "width", (1,))
_X, _OUT = Tensor("x", Layout.ROWS), Tensor("out", Layout.ROWS)
_PADDED, _LENGTHS = (
    Tensor("padded", Layout.SEQUENCES),
    Tensor("lengths", Layout.SEQUENCES, differentiable=False),
)


def _fill_x(recipe: Recipe, values: Values) -> dict[str, Any]:
    return {"x": values.ragged(values.rows("x", *values.shape()))}


def _as_one_sequence(case: Case) -> Iterator[Mistake]:
    whole = LoDTensor(case.first.data, [[0, len(case.first.data)]])
    yield Mistake("the LoD ignored: the whole batch taken for one sequence", case.with_inputs(x=whole))


def _largest_in_sequence(x: LoDTensor, values: Array) -> Array:
    grouping = Grouping.of(Layout.ROWS, x)
    return grouping.spread(grouping.largest(values))


SEQUENCE_SOFTMAX = Operator(
    "sequence_softmax",
    reference.sequence_softmax,
    reference.sequence_softmax_grad,
    inputs=(_X,),
    outputs=(Tensor("out", Layout.ROWS, bounds=(0, 1)),),
    fill=lambda recipe, values: {"x": values.ragged(values.rows("x", recipe.rows, 1))},
    allowance=lambda case: Normalized(
        _largest_in_sequence, size=lambda x: Grouping.of(Layout.ROWS, x).spread(x.lengths)
    ),
    sizes={"lod_depth": (1, 2)},
    regimes=("normal", "negative", "ties", "small", "large"),
    mistakes=_as_one_sequence,
)

SEQUENCE_REVERSE = Operator(
    "sequence_reverse",
    reference.sequence_reverse,
    reference.sequence_reverse_grad,
    inputs=(_X,),
    outputs=(_OUT,),
    fill=_fill_x,
    allowance=lambda case: Exact(),
    sizes=_ANY_ROWS,
    requirements=(_ONE_COLUMN,),
    mistakes=_as_one_sequence,
)


def _fill_expand(recipe: Recipe, values: Values) -> dict[str, Any]:
    """The recipe's lengths are those of the first LoDTensor: `x`, or else `y`."""
    repeats, (_, *row_shape) = np.array(recipe.lengths, np.int64), values.shape()
    if recipe["lod_depth"] == 0:
        x = values.rows("x", len(repeats), *row_shape)
    else:
        x = values.ragged(values.rows("x", recipe.rows, *row_shape))
        # From a neighbour's length, so that `y` has empty sequences only where the recipe may have them.
        repeats = np.roll(np.where(repeats == 0, 0, 1 + (repeats - 1) % 3), 1)
    levels = [repeats]
    if recipe["y_lod_depth"] == 2 and recipe["ref_level"] == 0:
        levels.append(values.stream("y lengths").integers(1, 3, repeats.sum()))
    elif recipe["y_lod_depth"] == 2:
        levels.insert(0, np.diff([*range(0, len(repeats), 2), len(repeats)]))
    return {"x": x, "y": LoDTensor.from_lengths(values.normal("y", levels[-1].sum(), 1), levels)}


def _copies_of_each_row(case: Case, name: str) -> Any:
    expansion = check_expand_shapes(case.first, case.inputs["y"], case.attributes.get("ref_level", -1))
    return np.repeat(expansion.repeats, np.diff(expansion.offsets)) if name == "x" else 1


SEQUENCE_EXPAND = Operator(
    "sequence_expand",
    reference.sequence_expand,
    reference.sequence_expand_grad,
    inputs=(_X, Tensor("y", Layout.ROWS)),
    outputs=(_OUT,),
    fill=_fill_expand,
    allowance=lambda case: Copied(Summed(_copies_of_each_row)),
    attributes={"ref_level": (-1, 0, 1)},
    sizes=_ANY_ROWS | {"lod_depth": (1, 0, 2), "y_lod_depth": (1, 2)},
    requirements=(_ONE_COLUMN, Requirement("ref_level", (1,), "y_lod_depth", (2,))),
    scale_rounds=2,
)


def _fill_pad(recipe: Recipe, values: Values) -> dict[str, Any]:
    # A user's own number fits only the user's own lengths, so it counts as "longer".
    spare = {None: None, "longest": 0}.get(recipe["padded_length"], 3)
    padded_length = None if spare is None else max(recipe.lengths, default=0) + spare
    return _fill_x(recipe, values) | {"padded_length": padded_length}


SEQUENCE_PAD = Operator(
    "sequence_pad",
    reference.sequence_pad,
    reference.sequence_pad_grad,
    inputs=(_X,),
    outputs=(_PADDED, _LENGTHS),
    fill=_fill_pad,
    allowance=lambda case: Exact(),
    attributes={"pad_value": (0.0, 1.5, -3.0), "padded_length": (None, "longest", "longer")},
    sizes=_ANY_ROWS,
    requirements=(_ONE_COLUMN,),
)


def _fill_unpad(recipe: Recipe, values: Values) -> dict[str, Any]:
    """The padding is as random as the rest: it must not reach the output."""
    length = max(recipe.lengths, default=0) + recipe["spare_rows"]
    row_shape = {2: (), 3: (recipe["width"],), 4: (2, recipe["width"])}[recipe["rank"]]
    return {
        "padded": values.normal("padded", len(recipe.lengths), length, *row_shape),
        "lengths": np.array(recipe.lengths, np.int64),
    }


SEQUENCE_UNPAD = Operator(
    "sequence_unpad",
    reference.sequence_unpad,
    reference.sequence_unpad_grad,
    inputs=(_PADDED, _LENGTHS),
    outputs=(_OUT,),
    fill=_fill_unpad,
    allowance=lambda case: Exact(),
    sizes={"spare_rows": (0, 1, 3), "rank": (3, 2, 4), "width": WIDTHS},
    requirements=(Requirement("rank", (2,), "width", (1,)),),
    width=lambda inputs: inputs["padded"].shape[-1] if inputs["padded"].ndim > 2 else 1,
)
