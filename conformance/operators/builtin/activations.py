"""The activations as operators."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.allowances import Pointwise
from lodcheck.conformance.operators.builtin.rows import ONE_COLUMN, shape_of
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator, declare
from lodcheck.conformance.tolerance.allowance import Exact
from lodcheck.conformance.tolerance.expectation import Allowance
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import rows_of


def _fill(values: Values) -> dict[str, Any]:
    if values["values"] == "sweep":  # approximations go wrong where their pieces meet
        return {"x": values.stream("x").uniform(-20, 20, shape_of(values))}
    return {"x": values.rows("x", *shape_of(values))}


def _activation(name: str, allowance: Allowance) -> Operator:
    return declare(
        getattr(reference, name),
        getattr(reference, f"{name}_grad"),
        fill=_fill,
        allowance=lambda case: allowance,
        variants={"rank": (2, 1, 3)},
        regimes=("normal", "sweep", "ties", "small", "large"),
        requirements=(ONE_COLUMN,),
        ragged=False,
        is_elementwise=lambda: True,
    )


def _flushed_onto_the_kink(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """A denormal input may be read as 0, where relu's derivative is 0."""
    if "x" not in actual:
        return {}
    flushed = (np.abs(rows_of(case.first)) < rounding_of(case.dtype).smallest) & (actual["x"] == 0)
    return {"x": np.where(flushed, 0.0, expected["x"])}


SIGMOID = _activation("sigmoid", Pointwise(units=4, floor=1.0))
TANH = _activation("tanh", Pointwise(units=8, floor=0.0))
RELU = replace(_activation("relu", Exact()), nearest_gradients=_flushed_onto_the_kink)
IDENTITY = _activation("identity", Exact())
