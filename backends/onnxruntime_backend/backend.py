"""Each operator as one ONNX node."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.convert import GruWeights, LstmWeights, from_padded, to_padded
from lodcheck.backends.convert.projection import decline_unless_projectable
from lodcheck.backends.onnxruntime_backend import runner
from lodcheck.backends.onnxruntime_backend.forms import prepare_session
from lodcheck.backends.timed import Prepare
from lodcheck.reference.arguments import check_ragged, read_choice
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.recurrent_shapes import check_gru_shapes, check_lstm_shapes

_ACTIVATIONS = {"identity": "Affine", "sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


class OnnxRuntimeBackend:
    """ONNX Runtime's nodes on one execution provider, forward only.

    A node that the provider cannot run is declined, and never handed to another provider.
    """

    dtypes = ("float32", "float64", "float16")

    def __init__(self, provider: str = runner.CPU, options: Mapping[str, str] | None = None) -> None:
        runner.check_available(provider)
        self._provider, self._options = provider, tuple((options or {}).items())
        self.supports = {op: {"dtype": ("float32", "float16")} for op in ("lstm", "gru")}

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
        activations = _activations(
            gate_activation=gate_activation,
            candidate_activation=candidate_activation,
            cell_activation=cell_activation,
        )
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
        attributes = _activations(gate_activation=gate_activation, activation=activation)
        if not origin_mode and attributes["activations"][0] != "Sigmoid":
            raise NotImplementedError("ONNX has only origin_mode=True; the other mode needs sigmoid gates")
        weights = GruWeights(_identity(x), weight, bias, recurrent_bias, origin_mode, reset_after).to_onnx()
        attributes["linear_before_reset"] = int(reset_after)
        return self._layer("GRU", x, weights, {"hidden": h0}, is_reverse, **attributes)

    def identity(self, x: Any) -> Any:
        return self._rowwise("Identity", x)

    def sigmoid(self, x: Any) -> Any:
        return self._rowwise("Sigmoid", x)

    def tanh(self, x: Any) -> Any:
        return self._rowwise("Tanh", x)

    def relu(self, x: Any) -> Any:
        return self._rowwise("Relu", x)

    def softmax(self, x: Any) -> Any:
        return self._rowwise("Softmax", x)

    def add(self, x: Any, y: Any) -> Any:
        return self._rowwise("Add", x, y)

    def multiply(self, x: Any, y: Any) -> Any:
        return self._rowwise("Mul", x, y)

    def fc(self, x: Any, weight: Any, bias: Any = None) -> Any:
        return self._rowwise("Gemm", x, weight, bias)

    def embedding(self, ids: Any, table: Any) -> Any:
        return like(ids, self._run("Gather", {"data": table, "indices": np.reshape(rows_of(ids), -1)})[0])

    def sequence_reverse(self, x: LoDTensor) -> LoDTensor:
        padded, lengths = to_padded(x, batch_first=False)
        (out,) = self._run("ReverseSequence", {"input": padded, "sequence_lens": lengths})
        return x.with_data(from_padded(out, lengths, batch_first=False).data)

    def _run(
        self, op_type: str, inputs: Mapping[str, Any], outputs: int = 1, **attributes: Any
    ) -> list[Array]:
        pairs = tuple(attributes.items())
        return runner.run_node(self._provider, self._options, op_type, inputs, outputs, pairs)

    def _rowwise(self, op_type: str, *inputs: Any) -> Any:
        (out,) = self._run(op_type, {f"input{n}": rows_of(value) for n, value in enumerate(inputs)})
        return like(inputs[0], out)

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
        rows, *final = self._run(op_type, inputs, 1 + len(initial), **attributes)
        outputs: dict[str, Any] = {
            "hidden": x.with_data(from_padded(rows[:, 0], lengths, batch_first=False).data)
        }
        # ONNX does not define the final state of an empty sequence. ONNX Runtime gives zeros.
        if lengths.all() or initial["hidden"] is None:
            outputs |= {f"last_{name}": state[0] for name, state in zip(initial, final, strict=True)}
        return outputs


def _identity(x: LoDTensor) -> Array:
    return np.eye(x.data.shape[1], dtype=x.data.dtype)


def _activations(**chosen: str) -> dict[str, Any]:
    """The node's attributes for these activations, which are in the node's order."""
    names = tuple(_ACTIVATIONS[read_choice(name, value, _ACTIVATIONS)] for name, value in chosen.items())
    if "Affine" not in names:
        return {"activations": names}
    # One value per activation serves a provider that reads them by position, and one that reads them in turn.
    return {
        "activations": names,
        "activation_alpha": (1.0,) * len(names),
        "activation_beta": (0.0,) * len(names),
    }
