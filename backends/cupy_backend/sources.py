"""The CUDA sources, and every instantiation of their kernels that may be launched."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

KERNEL_FOLDER = Path(__file__).with_name("kernels")
VECTOR_BYTES = 16

C_TYPES: Mapping[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "int": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "u64": np.dtype(np.uint64),
}
C_NAMES = {dtype: name for name, dtype in C_TYPES.items()}
WORKING = {"float": "float", "double": "double", "float16": "float", "bfloat16": "float"}


@cache
def instantiations() -> Mapping[str, str]:
    """From a kernel's name, such as `activation<float, 4>`, to its file."""
    files = {}
    for stored, working in WORKING.items():
        for lanes in (1, VECTOR_BYTES // C_TYPES[stored].itemsize):
            if stored != working:
                files[f"convert<{working}, {stored}, {lanes}>"] = "elementwise.cu"
                files[f"convert<{stored}, {working}, {lanes}>"] = "elementwise.cu"
            for source in (stored, working):
                for is_max in ("false", "true"):
                    files[f"pool<{source}, {stored}, {lanes}, {is_max}>"] = "pool.cu"
            files[f"pool_grad<{stored}, {lanes}>"] = "pool.cu"
            files[f"activation<{stored}, {lanes}>"] = "elementwise.cu"
            files[f"combine<{stored}, {lanes}>"] = "elementwise.cu"
            files[f"copy_rows<{stored}, {lanes}>"] = "rows.cu"
        files[f"softmax<{stored}>"] = files[f"cross_entropy<{stored}>"] = "probabilities.cu"
        for cell in ("LstmForward", "LstmBackward", "GruForward", "GruBackward"):
            for path in ("stepwise", "persistent"):
                files[f"{path}<{working}, {cell}>"] = f"{path}.cu"
    return files


def files() -> list[str]:
    return sorted(set(instantiations().values()))


def kernels_in(file: str) -> list[str]:
    return [name for name, home in instantiations().items() if home == file]


def read_source(file: str, folder: Path = KERNEL_FOLDER, replaced: Mapping[str, Path] | None = None) -> str:
    """A file with each of its quoted includes pasted in once. Build caches then notice a changed header."""
    seen = set()

    def expand(path: Path) -> str:
        if path in seen:
            return ""
        seen.add(path)
        return re.sub(
            r'^#include "(.+)"$',
            lambda match: expand((replaced or {}).get(match[1], path.with_name(match[1]))),
            path.read_text(encoding="utf-8"),
            flags=re.MULTILINE,
        )

    return expand(folder / file)
