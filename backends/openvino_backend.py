"""OpenVINO's kernels as a backend, through its reader of ONNX models."""

import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np

from lodcheck.backends.onnx_backend.backend import OnnxBackend
from lodcheck.reference.lod_tensor import Array

# With this package at hand, importing OpenVINO sends an event to its makers. Without it, it uses a stand-in.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["OpenVinoBackend"]

_MOST_CACHED_BYTES = 2**20


@cache
def _core() -> Any:
    """It is never freed. Its CPU plugin gives the thread a stack for signals, without which the next one crashes."""
    return openvino.Core()


class OpenVinoBackend(OnnxBackend):
    """Forward only, in float32: by default OpenVINO would compute in bfloat16 on a CPU that has it."""

    few_shapes = True

    def __init__(self, device: str = "CPU") -> None:
        super().__init__(self._infer)
        self._device, self._core = device, _core()
        self._cached = lru_cache(maxsize=64)(self._compiled)
        self.conventions = {"empty_last_state": "zeros"}

    def info(self) -> dict[str, str]:
        return {"openvino": openvino.get_version().partition("-")[0], "device": self._device}

    def _infer(self, model: Any, inputs: dict[str, Array]) -> list[Array]:
        content = model.SerializeToString()
        compiled = (self._cached if len(content) < _MOST_CACHED_BYTES else self._compiled)(content)
        # By position: it renames an input that is also an output.
        return [np.array(rows) for rows in compiled(list(inputs.values())).to_tuple()]

    def _compiled(self, content: bytes) -> Any:
        settings = {"INFERENCE_PRECISION_HINT": "f32"} | (
            {"INFERENCE_NUM_THREADS": "1"} if self._device == "CPU" else {}
        )
        try:
            model = self._core.read_model(content, b"")
        except Exception as error:
            if "No conversion rule found" in str(error):
                raise NotImplementedError("OpenVINO's reader of ONNX does not know this node") from error
            raise
        return self._core.compile_model(model, self._device, settings)
