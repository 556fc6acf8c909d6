"""embedding, fc, softmax, cross_entropy, add and multiply."""

import math
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.grouping import Layout
from lodcheck.conformance.cases.values import ROW_REGIMES, Values
from lodcheck.conformance.operators.builtin.allowances import Copied, Normalized
from lodcheck.conformance.operators.case import Case, Recipe
from lodcheck.conformance.operators.declaration import WIDTHS, Operator, Requirement, Tensor
from lodcheck.conformance.tolerance.allowance import Perturbed, Summed
from lodcheck.reference.lod_tensor import Array, rows_of

_LOD_DEPTHS = (0, 1, 2)
_X, _OUT = Tensor("x", Layout.ROWS), Tensor("out", Layout.ROWS)


def _has_upstream(case: Case) -> Array:
    """For each row. Zeros add exactly, so only the other rows count as terms of a parameter's gradient."""
    upstream = case.grads.get("out", np.zeros(len(rows_of(case.first))))
    return np.asarray(upstream.any(axis=tuple(range(1, upstream.ndim))))


def _fill_embedding(recipe: Recipe, values: Values) -> dict[str, Any]:
    ids = values.stream("ids").integers(recipe["vocabulary"], size=(recipe.rows, 1)[: recipe["rank"]])
    return {"ids": values.ragged(ids), "table": values.normal("table", recipe["vocabulary"], recipe["width"])}


def _uses_of_each_id(case: Case, name: str) -> Any:
    ids = rows_of(case.first).reshape(-1).astype(np.intp)
    return np.bincount(ids[_has_upstream(case)], minlength=len(case.inputs["table"]))


EMBEDDING = Operator(
    "embedding",
    reference.embedding,
    reference.embedding_grad,
    inputs=(Tensor("ids", Layout.ROWS, differentiable=False), Tensor("table", Layout.SHARED)),
    outputs=(_OUT,),
    fill=_fill_embedding,
    allowance=lambda case: Copied(Summed(_uses_of_each_id)),
    sizes={"lod_depth": _LOD_DEPTHS, "rank": (1, 2), "vocabulary": (3, 1, 17, 300), "width": WIDTHS},
    width=lambda inputs: inputs["table"].shape[1],
)


def _fill_fc(recipe: Recipe, values: Values) -> dict[str, Any]:
    inputs, outputs = recipe["width"], recipe["output_width"]
    # Small integers multiply and add exactly. Other weights keep the outputs at the scale of x.
    draw = values.rows if recipe["values"] == "integers" else values.normal
    scale = 1.0 if recipe["values"] == "integers" else 1 / math.sqrt(inputs)
    return {
        "x": values.ragged(values.rows("x", recipe.rows, inputs)),
        "weight": scale * draw("weight", inputs, outputs),
        "bias": draw("bias", 1, outputs),
    }


def _terms_of_fc(case: Case, name: str) -> Any:
    inputs, outputs = case.inputs["weight"].shape
    return {"out": inputs + 1, "x": outputs}.get(name, _has_upstream(case).sum())


FC = Operator(
    "fc",
    reference.fc,
    reference.fc_grad,
    inputs=(_X, Tensor("weight", Layout.SHARED), Tensor("bias", Layout.SHARED, optional=True)),
    outputs=(_OUT,),
    fill=_fill_fc,
    allowance=lambda case: Summed(_terms_of_fc),
    sizes={"lod_depth": _LOD_DEPTHS, "output_width": (1, 2, 3, 8, 17, 32, 33, 65), "width": WIDTHS},
    regimes=ROW_REGIMES,
)


def _largest_in_row(x: Any, values: Array) -> Array:
    return np.asarray(values.max(axis=-1, keepdims=True, initial=0))


SOFTMAX = Operator(
    "softmax",
    reference.softmax,
    reference.softmax_grad,
    inputs=(_X,),
    outputs=(Tensor("out", Layout.ROWS, bounds=(0, 1)),),
    fill=lambda recipe, values: {"x": values.ragged(values.rows("x", *values.shape()))},
    allowance=lambda case: Normalized(_largest_in_row, size=lambda x: rows_of(x).shape[-1]),
    sizes={"lod_depth": _LOD_DEPTHS, "rank": (2, 3), "width": WIDTHS},
    regimes=("normal", "negative", "ties", "small", "large"),
)


def _fill_cross_entropy(recipe: Recipe, values: Values) -> dict[str, Any]:
    label = values.stream("label").integers(recipe["width"], size=(recipe.rows, 1))
    # "confident" reaches below the 1e-7 or 1e-12 at which kernels like to clamp, as far as the dtype allows.
    spread = min(40.0, -math.log(values.rounding.smallest) / 2) if recipe["values"] == "confident" else 2.0
    weights = np.exp(values.stream("x").uniform(-spread, 0, (recipe.rows, recipe["width"])))
    if recipe["values"] == "zeros":  # beside the label, where 0 * log(0) is a trap
        weights = np.where(np.arange(recipe["width"]) == label, weights, values.with_zeros("x", weights))
    return {
        "x": values.ragged(weights / weights.sum(axis=1, keepdims=True)),
        "label": label if recipe["label_rank"] == 2 else label[:, 0],
    }


CROSS_ENTROPY = Operator(
    "cross_entropy",
    reference.cross_entropy,
    reference.cross_entropy_grad,
    inputs=(_X, Tensor("label", Layout.ROWS, differentiable=False)),
    outputs=(_OUT,),
    fill=_fill_cross_entropy,
    allowance=lambda case: Perturbed(),
    sizes={"lod_depth": _LOD_DEPTHS, "label_rank": (1, 2), "width": WIDTHS},
    regimes=("normal", "confident", "zeros"),
    extremes=("nan", "nan_row"),  # the others are no probabilities
)


def _fill_pair(recipe: Recipe, values: Values) -> dict[str, Any]:
    shape = values.shape()
    y = values.rows("y", 1, *shape[1:]) if recipe["y_is_one_row"] else values.ragged(values.rows("y", *shape))
    return {"x": values.ragged(values.rows("x", *shape)), "y": y}


def _terms_of_pair(case: Case, name: str) -> Any:
    return _has_upstream(case).sum() if name == "y" and len(rows_of(case.inputs["y"])) == 1 else 1


def _elementwise(name: str) -> Operator:
    return Operator(
        name,
        getattr(reference, name),
        getattr(reference, f"{name}_grad"),
        inputs=(_X, Tensor("y", Layout.ROWS)),
        outputs=(_OUT,),
        fill=_fill_pair,
        allowance=lambda case: Summed(_terms_of_pair),
        sizes={"lod_depth": _LOD_DEPTHS, "y_is_one_row": (False, True), "rank": (2, 1, 3), "width": WIDTHS},
        regimes=("normal", "ties", "small", "large", "integers"),
        requirements=(Requirement("rank", (1,), "width", (1,)),),
        scale_rounds=2,
    )


ADD, MULTIPLY = _elementwise("add"), _elementwise("multiply")
