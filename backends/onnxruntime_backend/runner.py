"""Runs single ONNX nodes on one execution provider, and on no other."""

import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from lodcheck.backends.errors import BackendUnavailable
from lodcheck.reference.lod_tensor import Array

# Otherwise importing ONNX Runtime starts a thread that reports every session to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

VERSION: str = onnxruntime.__version__
Settings = onnxruntime.SessionOptions
CPU = "CPUExecutionProvider"

_Pairs = tuple[tuple[str, Any], ...]


def check_available(provider: str) -> None:
    available = onnxruntime.get_available_providers()
    if provider not in available:
        raise BackendUnavailable(f"ONNX Runtime {VERSION} has no {provider}; it has {', '.join(available)}")


def run_node(
    provider: str, options: _Pairs, op_type: str, inputs: Mapping[str, Any], outputs: int, attributes: _Pairs
) -> list[Array]:
    """`inputs` are in the node's order, with None for those omitted."""
    feed = {name: np.asarray(value, order="C") for name, value in inputs.items() if value is not None}
    types = tuple((name, feed[name].dtype) if name in feed else ("", None) for name in inputs)
    session = _cached_session(provider, options, op_type, types, outputs, attributes)
    results: list[Array] = session.run(None, feed)
    return results


@lru_cache(maxsize=256)
def _cached_session(
    provider: str, options: _Pairs, op_type: str, inputs: _Pairs, outputs: int, attributes: _Pairs
) -> Any:
    settings = Settings()
    settings.intra_op_num_threads = 1  # or each cached session would own a pool of threads
    settings.enable_cpu_mem_arena = False  # and keep the memory of its largest case
    return open_session(provider, options, op_type, inputs, outputs, dict(attributes), settings)


def open_session(
    provider: str,
    options: _Pairs,
    op_type: str,
    inputs: _Pairs,
    outputs: int,
    attributes: Mapping[str, Any],
    settings: Any,
) -> Any:
    """Of one node. `inputs` pairs each name with its dtype, or with an array if it is a constant."""

    def declared(name: str, dtype: np.dtype[Any]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape=None)

    output_names = [f"output{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, [name for name, _ in inputs], output_names, **attributes)],
        op_type,
        [declared(name, kind) for name, kind in inputs if isinstance(kind, np.dtype)],
        [declared(name, inputs[0][1]) for name in output_names],
        [numpy_helper.from_array(value, name) for name, value in inputs if isinstance(value, np.ndarray)],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
    settings.log_severity_level = 4  # errors arrive as exceptions
    if provider != CPU:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), settings, providers=[(provider, dict(options))], enable_fallback=False
        )
    except Exception as error:
        if isinstance(error, NoKernel) or "fallback to CPU EP has been explicitly disabled" in str(error):
            raise NotImplementedError(f"{provider} does not run this {op_type} in {inputs[0][1]}") from error
        raise
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise BackendUnavailable(f"ONNX Runtime could not start its {provider}")
    return session
