"""ONNX Runtime's nodes for attention, linear attention and the causal convolution."""

from typing import Any

import numpy as np

from lodcheck.backends.onnx_backend.backend import Run
from lodcheck.backends.onnx_backend.graph import Graph
from lodcheck.backends.onnxruntime_backend.runner import require_version
from lodcheck.reference.lod_tensor import LoDTensor

_DOMAIN = "com.microsoft"
_RULES = {
    (False, False): "linear",
    (True, False): "gated",
    (False, True): "delta",
    (True, True): "gated_delta",
}
LIMITS: dict[str, dict[str, Any]] = {
    "sequence_attention": {},
    "linear_attention": {"empty_sequences": (False,)},
    "sequence_causal_conv": {"empty_sequences": (False,)},
}
FLOAT32 = {"linear_attention": dict.fromkeys(("log_decay", "beta", "h0", "last_state"), "float32")}


class AttentionNodes:
    _run: Run

    def sequence_attention(
        self,
        q: Any,
        k: Any,
        v: Any,
        keys_lengths: Any,
        lengths: Any,
        *,
        causal: bool = False,
        scale: float | None = None,
        softcap: float | None = None,
    ) -> Any:
        """ONNX's `Attention`, on padded batches. It takes the keys' lengths, and aligns the ends."""
        require_version((1, 25), "Attention does not take the keys' lengths")
        if causal:
            require_version(
                (1, 28), "a causal Attention aligns the starts of queries and keys, and not their ends"
            )
        if not (q.shape[1] and k.shape[1]):
            raise NotImplementedError("Attention needs a query and a key, if only of padding")
        places = np.arange(q.shape[1]) - (q.shape[1] - lengths)[:, None]  # it has no lengths for the queries
        graph, batch = Graph(q.dtype), np.arange(len(q))[:, None]
        inputs = [
            graph.input(name, rows.swapaxes(1, 2))
            for name, rows in zip("QKV", (q[batch, places], k, v), strict=True)
        ]
        inputs += ["", "", "", graph.input("nonpad_kv_seqlen", keys_lengths.astype(np.int64))]
        graph.node("Attention", inputs, ["Y"], is_causal=int(causal), scale=scale, softcap=softcap)
        (rows,) = self._run(
            graph.proto({"Y": (len(q), q.shape[2], q.shape[1], v.shape[3])}, 24), graph.inputs
        )
        out = np.empty_like(rows.swapaxes(1, 2))
        out[batch, places] = rows.swapaxes(1, 2)
        return out

    def linear_attention(
        self,
        q: LoDTensor,
        k: LoDTensor,
        v: LoDTensor,
        *,
        log_decay: LoDTensor | None = None,
        beta: LoDTensor | None = None,
        h0: Any = None,
        scale: float | None = None,
    ) -> tuple[Any, Any]:
        """`GatedDeltaNet`, whose state is V x K."""
        graph, (_, heads, size) = Graph(q.data.dtype), q.data.shape
        given = {"query": q.data, "key": k.data, "value": v.data, "cu_seqlens": q.offsets.astype(np.int32)}
        given |= {
            name: None if rows is None else rows.data for name, rows in (("decay", log_decay), ("beta", beta))
        }
        given["initial_state"] = None if h0 is None else h0.mT
        shapes = {"output": v.data.shape, "final_state": (len(q.lengths), heads, v.data.shape[2], size)}
        inputs, rule = (
            [graph.input(*pair) for pair in given.items()],
            _RULES[log_decay is not None, beta is not None],
        )
        graph.node("GatedDeltaNet", inputs, list(shapes), domain=_DOMAIN, update_rule=rule, scale=scale)
        out, state = self._run(graph.proto(shapes, final_state=np.dtype(np.float32)), graph.inputs)
        return q.with_data(out), state.mT

    def sequence_causal_conv(
        self,
        x: LoDTensor,
        weight: Any,
        bias: Any = None,
        *,
        history: Any = None,
        dilation: int = 1,
        activation: str = "identity",
    ) -> tuple[Any, Any]:
        """`VarlenCausalConvWithState`, whose weights and state have the channels first."""
        graph, shape = Graph(x.data.dtype), (len(x.lengths), x.data.shape[1], (len(weight) - 1) * dilation)
        given = {
            "input": x.data,
            "weight": weight.T[:, None],
            "offsets": x.offsets.astype(np.int32),
            "bias": bias,
        }
        given["initial_state"] = np.zeros(shape, graph.dtype) if history is None else history.mT
        shapes = {"output": x.data.shape, "final_state": shape}
        graph.node(
            "VarlenCausalConvWithState",
            [graph.input(*pair) for pair in given.items()],
            list(shapes),
            domain=_DOMAIN,
            dilation=dilation,
            activation="none" if activation == "identity" else activation,
        )
        out, state = self._run(graph.proto(shapes), graph.inputs)
        return x.with_data(out), state.mT
