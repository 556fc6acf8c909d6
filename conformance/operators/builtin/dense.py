"""embedding, fc, softmax, cross_entropy, add and multiply."""

import math
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import ROW_REGIMES, Values
from lodcheck.conformance.operators.builtin.allowances import Copied, Normalized
from lodcheck.conformance.operators.builtin.declaring import built_in, for_each_row
from lodcheck.conformance.operators.builtin.rows import ONE_COLUMN, SCORE_REGIMES, fill_x, shape_of
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import EXTREMES, MASKS, Operator
from lodcheck.conformance.tolerance.allowance import Perturbed, Summed
from lodcheck.reference.lod_tensor import Array, rows_of

_LOD_DEPTHS = (0, 1, 2)
_CLASSES = {"width": (512, 1000, 2048, 4096, 30_522, 50_257, 128_256)}


def _has_upstream(case: Case) -> Array:
    """For each row. Zeros add exactly, so only the other rows count as terms of a parameter's gradient."""
    upstream = case.grads.get("out", np.zeros(len(rows_of(case.first))))
    return np.asarray(upstream.any(axis=tuple(range(1, upstream.ndim))))


def _fill_embedding(values: Values) -> dict[str, Any]:
    ids = values.stream("ids").integers(values["vocabulary"], size=(values.recipe.rows, 1)[: values["rank"]])
    return {"ids": values.ragged(ids), "table": values.normal("table", values["vocabulary"], values["width"])}


def _uses_of_each_id(case: Case, name: str) -> Any:
    ids = rows_of(case.first).reshape(-1).astype(np.intp)
    return np.bincount(ids[_has_upstream(case)], minlength=len(case.inputs["table"]))


EMBEDDING = built_in(
    reference.embedding,
    fill=_fill_embedding,
    allowance=lambda case: Copied(Summed(_uses_of_each_id)),
    variants={"lod_depth": _LOD_DEPTHS, "rank": (1, 2)},
    sizes={"vocabulary": (3, 1, 17, 300)},
    real_values={"width": (64, 128, 768), "vocabulary": (1000, 30_522, 50_257, 128_256)},
    real_choices={"vocabulary": 30522, "width": 768},  # BERT-base
    gathered=("table",),
)


def _fill_fc(values: Values) -> dict[str, Any]:
    inputs, outputs = values["width"], values["output_width"]
    # Small integers multiply and add exactly. Other weights keep the outputs at the scale of x.
    draw = values.rows if values["values"] == "integers" else values.normal
    scale = 1.0 if values["values"] == "integers" else 1 / math.sqrt(inputs)
    return {
        "x": values.ragged(values.rows("x", values.recipe.rows, inputs)),
        "weight": scale * draw("weight", inputs, outputs),
        "bias": draw("bias", 1, outputs),
    }


def _terms_of_fc(case: Case, name: str) -> Any:
    inputs, outputs = case.inputs["weight"].shape
    return {"out": inputs + 1, "x": outputs}.get(name, _has_upstream(case).sum())


FC = built_in(
    reference.fc,
    fill=_fill_fc,
    allowance=lambda case: Summed(_terms_of_fc, added_last="bias"),
    variants={"lod_depth": _LOD_DEPTHS},
    sizes={"output_width": (1, 2, 3, 8, 17, 32, 33, 65)},
    real_values={"width": (256, 768, 1024, 4096), "output_width": (256, 768, 1000, 3072, 8192)},
    real_choices={"width": 768, "output_width": 3072, "has_bias": True},  # BERT-base
    operations=for_each_row(lambda c: 2 * c["width"] * c["output_width"]),
    regimes=ROW_REGIMES,
)


def _largest_in_row(x: Any, values: Array) -> Array:
    return np.asarray(values.max(axis=-1, keepdims=True, initial=0))


SOFTMAX = built_in(
    reference.softmax,
    fill=fill_x,
    allowance=lambda case: Normalized(_largest_in_row, size=lambda x: rows_of(x).shape[-1]),
    variants={"lod_depth": _LOD_DEPTHS, "rank": (2, 3)},
    real_values=_CLASSES,
    real_choices={"width": 1000},
    regimes=SCORE_REGIMES,
    extremes=EXTREMES + MASKS,
    masked_inputs=lambda: ("x",),
)


def _fill_cross_entropy(values: Values) -> dict[str, Any]:
    label = values.stream("label").integers(values["width"], size=(values.recipe.rows, 1))
    # "confident" reaches below the 1e-7 or 1e-12 at which kernels like to clamp, as far as the dtype allows.
    spread = min(40.0, -math.log(values.smallest) / 2) if values["values"] == "confident" else 2.0
    weights = np.exp(values.stream("x").uniform(-spread, 0, (values.recipe.rows, values["width"])))
    if values["values"] == "zeros":  # beside the label, where 0 * log(0) is a trap
        weights = np.where(np.arange(values["width"]) == label, weights, values.with_zeros("x", weights))
    return {
        "x": values.ragged(weights / weights.sum(axis=1, keepdims=True)),
        "label": label if values["label_rank"] == 2 else label[:, 0],
    }


CROSS_ENTROPY = built_in(
    reference.cross_entropy,
    fill=_fill_cross_entropy,
    allowance=lambda case: Perturbed(),
    variants={"lod_depth": _LOD_DEPTHS, "label_rank": (1, 2)},
    real_values=_CLASSES,
    real_choices={"width": 1000},
    gathered=("x",),
    regimes=("normal", "confident", "zeros"),
    extremes=("nan", "nan_row"),  # the others are no probabilities
)


def _fill_pair(values: Values) -> dict[str, Any]:
    shape = shape_of(values)
    y = values.rows("y", 1, *shape[1:]) if values["y_is_one_row"] else values.ragged(values.rows("y", *shape))
    return {"x": values.ragged(values.rows("x", *shape)), "y": y}


def _terms_of_pair(case: Case, name: str) -> Any:
    return _has_upstream(case).sum() if name == "y" and len(rows_of(case.inputs["y"])) == 1 else 1


def _elementwise(name: str) -> Operator:
    return built_in(
        getattr(reference, name),
        fill=_fill_pair,
        allowance=lambda case: Summed(_terms_of_pair),
        variants={"lod_depth": _LOD_DEPTHS, "y_is_one_row": (False, True), "rank": (2, 1, 3)},
        regimes=("normal", "ties", "small", "large", "integers"),
        requirements=(ONE_COLUMN,),
    )


ADD, MULTIPLY = _elementwise("add"), _elementwise("multiply")
