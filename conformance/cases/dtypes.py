"""The float types under test."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """The float types by name.

    ml_dtypes can take a second to import, so a process does that only once it needs bfloat16.
    """

    _NAMES = ("float32", "float64", "float16", "bfloat16")

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in self:
            raise KeyError(name)
        dtype: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
        return dtype

    def __contains__(self, name: object) -> bool:
        return name in self._NAMES

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES)

    def __len__(self) -> int:
        return len(self._NAMES)


DTYPES = _Dtypes()
# The internal precisions that a backend may declare, with their epsilons.
PRECISIONS = {"float32": 2.0**-23, "tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@cache
def finfo(dtype: str) -> Any:
    return (import_module("ml_dtypes") if dtype == "bfloat16" else np).finfo(DTYPES[dtype])


def accumulator_of(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"
