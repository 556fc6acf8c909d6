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
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

VERSION: str = onnxruntime.__version__
CPU = "CPUExecutionProvider"
_OPSET = helper.make_opsetid("", 21)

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
    results: list[Array] = _session(provider, options, op_type, types, outputs, attributes).run(None, feed)
    return results


@lru_cache(maxsize=256)
def _session(
    provider: str, options: _Pairs, op_type: str, inputs: _Pairs, outputs: int, attributes: _Pairs
) -> Any:
    def declared(name: str, dtype: np.dtype[Any]) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape=None)

    output_names = [f"output{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, [name for name, _ in inputs], output_names, **dict(attributes))],
        op_type,
        [declared(name, dtype) for name, dtype in inputs if name],
        [declared(name, inputs[0][1]) for name in output_names],
    )
    model = helper.make_model(
        graph, opset_imports=[_OPSET], ir_version=helper.find_min_ir_version_for([_OPSET])
    )

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # or each cached session would own a pool of threads
    settings.enable_cpu_mem_arena = False  # and keep the memory of its largest case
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
