"""The activations as operators."""

from typing import Any

from lodcheck import reference
from lodcheck.conformance.allowance import Allowance, Exact, Perturbed
from lodcheck.conformance.case import Recipe
from lodcheck.conformance.grouping import Layout
from lodcheck.conformance.spec import WIDTHS, Operator, Requirement, Tensor
from lodcheck.conformance.values import Values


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


SIGMOID = _activation("sigmoid", Perturbed(), bounds=(0, 1))
TANH = _activation("tanh", Perturbed(), bounds=(-1, 1))
RELU = _activation("relu", Exact())
IDENTITY = _activation("identity", Exact())
