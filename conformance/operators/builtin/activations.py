"""The activations as operators."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.allowances import Pointwise
from lodcheck.conformance.operators.builtin.declaring import built_in
from lodcheck.conformance.operators.builtin.rows import ONE_COLUMN, shape_of
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator, Requirement
from lodcheck.conformance.tolerance.allowance import Exact
from lodcheck.conformance.tolerance.expectation import Allowance
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.reference.lod_tensor import rows_of


def _fill(values: Values) -> dict[str, Any]:
    if values["values"] == "sweep":  # approximations go wrong where their pieces meet
        return {"x": values.stream("x").uniform(-20, 20, shape_of(values))}
    return {"x": values.rows("x", *shape_of(values))}


def _activation(name: str, allowance: Allowance, **more: Any) -> Operator:
    return built_in(
        getattr(reference, name),
        fill=_fill,
        allowance=lambda case: allowance,
        variants={"rank": (2, 1, 3)},
        regimes=("normal", "sweep", "ties", "small", "large"),
        requirements=(ONE_COLUMN,),
        ragged=False,
        is_elementwise=lambda: True,
        **more,
    )


def _flushed_onto_the_kink(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """A denormal input may be read as 0, where relu's derivative is 0."""
    if "x" not in actual:
        return {}
    flushed = (np.abs(rows_of(case.first)) < rounding_of(case.dtype).smallest) & (actual["x"] == 0)
    return {"x": np.where(flushed, 0.0, expected["x"])}


def _either_side_of_a_kink(case: Case, expected: Tensors, actual: Tensors) -> Tensors:
    """Within rounding of a kink, the derivative of either side is right, and so is anything between them."""
    if "x" not in actual or not (differs := actual["x"] != expected["x"]).any():
        return {}
    x, found, rounding = rows_of(case.first)[differs], actual["x"][differs], rounding_of(case.dtype)
    # hard_sigmoid finds its kinks by a product and a sum, with rounded attributes.
    reach = (4 * rounding.epsilon * np.abs(x) if "beta" in case.attributes else 0) + rounding.smallest
    gradient, grads = getattr(reference, f"{case.op}_grad"), {"out": case.grads["out"][differs]}
    sides = [
        gradient(grads, np.nextafter(x + sign * reach, sign * np.inf), **case.attributes)["x"]
        for sign in (-1, 1)
    ]
    nearest = np.array(expected["x"])
    nearest[differs] = np.where(
        np.isnan(found), nearest[differs], np.clip(found, np.minimum(*sides), np.maximum(*sides))
    )
    return {"x": nearest}


def _with_attributes(
    name: str, allowance: Allowance, kinked: bool = False, **attributes: tuple[Any, ...]
) -> Operator:
    nearest = _either_side_of_a_kink if kinked else None
    return _activation(name, allowance, attributes=attributes, nearest_gradients=nearest)


def _gated(reach: float) -> Pointwise:
    """x times a gate that has an absolute error. Beyond `reach` the gate is 0 or 1 in any dtype."""
    return Pointwise(units=8, floor=lambda x: np.minimum(np.abs(x), reach), keeps_sign=False)


SIGMOID = _activation("sigmoid", Pointwise(units=4, floor=lambda x: 1.0))
TANH = _activation("tanh", Pointwise(units=8))
RELU = replace(_activation("relu", Exact()), nearest_gradients=_flushed_onto_the_kink)
IDENTITY = _activation("identity", Exact())
GELU = _with_attributes("gelu", _gated(9), approximate=(False, True))
SILU = _with_attributes("silu", _gated(40))
# Its derivative may be exp(x - softplus(x)), which has the rounding of a result of the size of x, up to 37.
SOFTPLUS = _with_attributes(
    "softplus", Pointwise(units=4, floor=lambda x: 1.0, slope_floor=lambda x: np.clip(x, 0, 37) / 16)
)
SOFTSIGN = _with_attributes("softsign", Pointwise(units=4, keeps_sign=False))
RELU6 = _with_attributes("relu6", Exact(), kinked=True)
# Its usual formula is exp(x) - 1, as ONNX writes it.
ELU = _with_attributes(
    "elu",
    Pointwise(units=8, floor=lambda x: x < 0, keeps_sign=False),
    kinked=True,
    alpha=(1.0, 0.0, 0.5, 1.75),  # 0 here and below, since `alpha or 1.0` takes it for none
)
_SLOPES = (0.01, 0.25, 2.0)
LEAKY_RELU = replace(
    _with_attributes("leaky_relu", Pointwise(units=4), kinked=True, alpha=(_SLOPES[0], 0.0, *_SLOPES[1:])),
    # With no slope, an infinite input is 0 x inf.
    requirements=(ONE_COLUMN, Requirement("values", ("inf", "minus_inf"), "alpha", _SLOPES)),
)
HARD_SIGMOID = _with_attributes(
    "hard_sigmoid",
    Pointwise(units=4, floor=lambda x: 1.0),
    kinked=True,
    alpha=(0.2, 1 / 6, 0.25),
    beta=(0.5, 0.0, 0.625),
)
