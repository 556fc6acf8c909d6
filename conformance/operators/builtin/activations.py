"""The activations as operators."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.grouping import Layout
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.case import Case, Recipe, Tensors
from lodcheck.conformance.operators.declaration import WIDTHS, Operator, Requirement, Tensor
from lodcheck.conformance.tolerance.allowance import Allowance, Exact, Perturbed
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import rows_of


def _fill(recipe: Recipe, values: Values) -> dict[str, Any]:
    if recipe["values"] == "sweep":  # approximations go wrong where their pieces meet
        return {"x": values.stream("x").uniform(-20, 20, values.shape())}
    return {"x": values.rows("x", *values.shape())}


def _activation(name: str, allowance: Allowance, bounds: tuple[float, float] | None = None) -> Operator:
    return Operator(
        name,
        getattr(reference, name),
        getattr(reference, f"{name}_grad"),
        inputs=(Tensor("x", Layout.ELEMENTS),),
        outputs=(Tensor("out", Layout.ELEMENTS, bounds=bounds),),
        fill=_fill,
        allowance=lambda case: allowance,
        sizes={"rank": (2, 1, 3), "width": WIDTHS},
        regimes=("normal", "sweep", "ties", "small", "large"),
        requirements=(Requirement("rank", (1,), "width", (1,)),),
        ragged=False,
    )


def _flushed_onto_the_kink(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """A denormal input may be read as 0, where relu's derivative is 0."""
    if "x" not in actual:
        return {}
    flushed = (np.abs(rows_of(case.first)) < rounding_of(case.dtype).smallest) & (actual["x"] == 0)
    return {"x": np.where(flushed, 0.0, expected["x"])}


SIGMOID = _activation("sigmoid", Perturbed(), bounds=(0, 1))
TANH = _activation("tanh", Perturbed(), bounds=(-1, 1))
RELU = replace(_activation("relu", Exact()), nearest_gradients=_flushed_onto_the_kink)
IDENTITY = _activation("identity", Exact())
