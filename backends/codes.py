"""Inputs of 8 bits. A value is its code times a scale."""

from importlib import import_module
from typing import Any

import numpy as np

from lodcheck.reference.lod_tensor import Array

_LARGEST = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "int8": 127.0}
CODE_DTYPES = tuple(_LARGEST)


def code_dtype(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(name if name == "int8" else getattr(import_module("ml_dtypes"), name))
    return dtype


def scale_for(dtype: str, number: int) -> float:
    """A power of two below 1, so that every value is exact in 16 bits. Neighbouring numbers get different ones."""
    return 2.0 ** -((3 if dtype == "int8" else 1) + number % 3)


def encoded(values: Array, dtype: str, scale: float) -> Array:
    """The nearest codes. Values beyond the range saturate, and int8 has its largest code for a NaN."""
    codes = np.clip(values.astype(np.float32) / np.float32(scale), -_LARGEST[dtype], _LARGEST[dtype])
    if dtype == "int8":
        codes = np.rint(np.nan_to_num(codes, nan=_LARGEST[dtype]))
    return np.asarray(codes).astype(code_dtype(dtype))


def on_grid(values: Array, dtype: str, scale: float) -> Array:
    """What their codes stand for."""
    return np.asarray(encoded(values, dtype, scale).astype(np.float32) * np.float32(scale), values.dtype)
