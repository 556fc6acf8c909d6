"""Keeps the values of an input inside the range that it declares."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.operators.case import Case, float_arrays
from lodcheck.reference.lod_tensor import Array, like
from lodcheck.reference.signature import Signature, Tensor


def within_bounds(operator: Signature, case: Case) -> Case:
    clipped = {
        name: like(case.inputs[name], clipped_to(operator.tensors[name], rows))
        for name, rows in float_arrays(case.inputs).items()
        if name in operator.tensors and operator.tensors[name].within
    }
    return replace(case, inputs=case.inputs | clipped) if clipped else case


def clipped_to(tensor: Tensor, rows: Array) -> Array:
    if not tensor.within:
        return rows
    low, high = tensor.within
    inside = np.clip(rows.astype(np.float64), _inward(low, high, rows.dtype), _inward(high, low, rows.dtype))
    return np.asarray(inside).astype(rows.dtype)


def _inward(bound: float, other: float, dtype: Any) -> float:
    """The nearest number of the dtype that is not beyond the bound."""
    with np.errstate(over="ignore"):
        near, towards = np.array([bound, np.inf if other > bound else -np.inf]).astype(dtype)
    beyond = float(near) < bound if other > bound else float(near) > bound
    return float(np.nextafter(near, towards) if beyond else near)
