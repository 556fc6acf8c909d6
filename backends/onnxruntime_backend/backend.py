"""ONNX Runtime as a runtime of the ONNX backend, and `lstm` and `gru` through its layers."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

import numpy as np

from lodcheck.backends.convert import GruWeights, LstmWeights, from_padded, to_padded
from lodcheck.backends.convert.projection import decline_unless_projectable
from lodcheck.backends.onnx_backend.backend import OnnxBackend, activation_limits
from lodcheck.backends.onnx_backend.graph import Graph
from lodcheck.backends.onnx_backend.layers import ACTIVATIONS, activation_attributes
from lodcheck.backends.onnxruntime_backend import attention, runner
from lodcheck.backends.onnxruntime_backend.forms import prepare_session
from lodcheck.backends.timed import Prepare
from lodcheck.reference.arguments import check_ragged
from lodcheck.reference.layer_shapes import GATES
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.recurrent_shapes import check_gru_shapes, check_lstm_shapes


class OnnxRuntimeBackend(OnnxBackend, attention.AttentionNodes):
    """ONNX Runtime's nodes on one execution provider, forward only.

    A node that the provider cannot run is declined, and never handed to another provider.
    """

    dtypes = ("float32", "float64", "float16")

    def __init__(self, provider: str = runner.CPU, options: Mapping[str, str] | None = None) -> None:
        runner.check_available(provider)
        exact = (
            {"use_tf32": "0"} if provider == "CUDAExecutionProvider" else {}
        )  # by default it rounds to TF32
        self._provider, self._options = provider, tuple((exact | dict(options or {})).items())
        super().__init__(partial(runner.run_model, provider, self._options))
        self.supports = activation_limits(ACTIVATIONS, (*GATES, "lstm", "gru")) | deepcopy(attention.LIMITS)
        self.batches["sequence_attention"], self.tensor_dtypes = "padded", attention.FLOAT32
        for limits in self.supports.values():
            limits["dtype"] = ("float32", "float16")
        if provider == runner.CPU:
            narrow = ("softplus", "softsign", "elu", "leaky_relu", "hard_sigmoid")
            self.supports |= {op: {"dtype": ("float32", "float16")} for op in narrow}
        self.conventions = {"empty_last_state": "zeros"}
        if provider == "CUDAExecutionProvider" and str(dict(self._options)["use_tf32"]).lower() not in (
            "0",
            "false",
        ):
            self.precision = {"float32": "tf32"}

    @cached_property
    def timed_forms(self) -> Mapping[str, Prepare]:
        # On another provider a session's inputs would be uploaded in the timed part, so nothing is gained.
        return {"session": prepare_session} if self._provider == runner.CPU else {}

    def info(self) -> dict[str, str]:
        options = {f"provider.{name}": str(value) for name, value in self._options}
        return {"onnxruntime": runner.VERSION, "provider": self._provider} | options

    def lstm(
        self,
        x: LoDTensor,
        weight: Any,
        bias: Any = None,
        *,
        h0: Any = None,
        c0: Any = None,
        use_peepholes: bool = False,
        is_reverse: bool = False,
        gate_activation: str = "sigmoid",
        cell_activation: str = "tanh",
        candidate_activation: str = "tanh",
    ) -> dict[str, Any]:
        check_ragged("x", x)
        check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
        weights = LstmWeights(_identity(x), weight, bias).to_onnx()
        activations = activation_attributes("LSTM", (gate_activation, candidate_activation, cell_activation))
        return self._layer("LSTM", x, weights, {"hidden": h0, "cell": c0}, is_reverse, **activations)

    def gru(
        self,
        x: LoDTensor,
        weight: Any,
        bias: Any = None,
        *,
        h0: Any = None,
        recurrent_bias: Any = None,
        is_reverse: bool = False,
        gate_activation: str = "sigmoid",
        activation: str = "tanh",
        origin_mode: bool = False,
        reset_after: bool = False,
    ) -> dict[str, Any]:
        check_ragged("x", x)
        check_gru_shapes(x, weight, bias, h0, recurrent_bias, reset_after)
        attributes = activation_attributes("GRU", (gate_activation, activation))
        if not origin_mode and gate_activation.lower() != "sigmoid":
            raise NotImplementedError("ONNX has only origin_mode=True; the other mode needs sigmoid gates")
        weights = GruWeights(_identity(x), weight, bias, recurrent_bias, origin_mode, reset_after).to_onnx()
        attributes["linear_before_reset"] = int(reset_after)
        return self._layer("GRU", x, weights, {"hidden": h0}, is_reverse, **attributes)

    def _layer(
        self,
        op_type: str,
        x: LoDTensor,
        weights: dict[str, Array],
        initial: dict[str, Any],
        is_reverse: bool,
        **attributes: Any,
    ) -> dict[str, Any]:
        decline_unless_projectable(x.data)
        padded, lengths = to_padded(x, batch_first=False)
        inputs = {"X": padded, "W": weights["W"], "R": weights["R"], "B": weights.get("B")}
        inputs["sequence_lens"] = lengths.astype(np.int32)
        inputs |= {name: None if state is None else state[None] for name, state in initial.items()}
        if "P" in weights:
            inputs["P"] = weights["P"]
        attributes |= {
            "hidden_size": weights["R"].shape[2],
            "direction": "reverse" if is_reverse else "forward",
        }
        graph, shape = Graph(padded.dtype), (1, len(lengths), attributes["hidden_size"])
        shapes = {"Y": (len(padded), *shape)} | {f"last_{name}": shape for name in initial}
        graph.node(op_type, [graph.input(*pair) for pair in inputs.items()], list(shapes), **attributes)
        rows, *final = self._run(graph.proto(shapes), graph.inputs)
        hidden = x.with_data(from_padded(rows[:, 0], lengths, batch_first=False).data)
        return {"hidden": hidden} | {
            f"last_{name}": state[0] for name, state in zip(initial, final, strict=True)
        }


def _identity(x: LoDTensor) -> Array:
    return np.eye(x.data.shape[1], dtype=x.data.dtype)
