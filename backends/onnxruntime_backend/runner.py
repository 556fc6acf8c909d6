"""Runs ONNX models on one execution provider, and on no other."""

import os
from functools import lru_cache
from typing import Any

from lodcheck.backends.errors import BackendUnavailable
from lodcheck.reference.lod_tensor import Array

# Otherwise importing ONNX Runtime starts a thread that reports every session to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

VERSION: str = onnxruntime.__version__
Settings = onnxruntime.SessionOptions
CPU = "CPUExecutionProvider"
_OF_THE_GPU_PACKAGE = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_MOST_CACHED_BYTES = 2**20
_NOT_THERE = (
    "fallback to CPU EP has been explicitly disabled",
    "is not a registered function/op",
    "Unsupported model IR version",  # this and the next: the model is newer than the runtime
    "only *guarantees* support for models stamped with official released onnx opset",
)

_Pairs = tuple[tuple[str, Any], ...]


def require_version(least: tuple[int, int], lacking: str) -> None:
    """Declines a call that an earlier release would answer, but by another specification."""
    if tuple(map(int, VERSION.split(".")[:2])) < least:
        raise NotImplementedError(f"before ONNX Runtime {least[0]}.{least[1]}, {lacking}")


def check_available(provider: str) -> None:
    available = onnxruntime.get_available_providers()
    if provider not in available:
        remedy = ". Install onnxruntime-gpu in place of onnxruntime" * (provider in _OF_THE_GPU_PACKAGE)
        raise BackendUnavailable(
            f"ONNX Runtime {VERSION} has no {provider}; it has {', '.join(available)}{remedy}"
        )


def run_model(provider: str, options: _Pairs, model: Any, inputs: dict[str, Array]) -> list[Array]:
    content = model.SerializeToString()
    opened = _cached_session if len(content) < _MOST_CACHED_BYTES else _lean_session
    results: list[Array] = opened(provider, options, content).run(None, inputs)
    return results


def _lean_session(provider: str, options: _Pairs, content: bytes) -> Any:
    settings = Settings()
    settings.intra_op_num_threads = 1  # or each cached session would own a pool of threads
    settings.enable_cpu_mem_arena = False  # and keep the memory of its largest case
    return open_session(provider, options, content, settings)


_cached_session = lru_cache(maxsize=64)(_lean_session)


def open_session(provider: str, options: _Pairs, content: bytes, settings: Any) -> Any:
    settings.log_severity_level = 4  # errors arrive as exceptions
    if provider != CPU:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = onnxruntime.InferenceSession(
            content, settings, providers=[(provider, dict(options))], enable_fallback=False
        )
    except Exception as error:
        if isinstance(error, NoKernel) or any(words in str(error) for words in _NOT_THERE):
            graph = onnx.load_from_string(content).graph
            dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.output[0].type.tensor_type.elem_type)
            raise NotImplementedError(f"{provider} does not run this {graph.name} in {dtype}") from error
        raise
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise BackendUnavailable(f"ONNX Runtime could not start its {provider}")
    return session
