"""vLLM's convolution on a pool of states. It needs a GPU, and has not been run on one.

lodcheck run vllm_convolution.py:backend
"""

from typing import Any

from vllm.model_executor.layers.mamba.ops.causal_conv1d import causal_conv1d_fn

from lodcheck.backends.torch_backend import wrap


def convolution(
    x: Any, weight: Any, bias: Any, history: Any, activation: str, offsets: Any, slots: Any, has_state: Any
) -> Any:
    # A transpose is a view, so the kernel's writes reach the pool.
    batch = {"query_start_loc": offsets.int(), "cache_indices": slots, "has_initial_state": has_state}
    silu = "silu" if activation == "silu" else None
    return causal_conv1d_fn(x.T, weight.T.contiguous(), bias, history.mT, **batch, activation=silu).T


backend = wrap(
    sequence_causal_conv=convolution,
    pools={"sequence_causal_conv": {"history": "last_history"}},
    padding_slot=0,
    supports={"sequence_causal_conv": {"W": [2, 3, 4], "empty_sequences": [False]}},
    device="cuda",
    dtypes=["float32", "bfloat16"],
)
