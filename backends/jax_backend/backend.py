"""JAX's activations, segment operations and attention, and Flax's layers."""

from functools import partial
from typing import Any

import flax
import jax
import numpy as np

from lodcheck.backends.jax_backend.attention import grouped_matmul, sequence_attention
from lodcheck.backends.jax_backend.layers import LAYERS
from lodcheck.backends.jax_backend.wrapper import Wrapped

_SEGMENTS = {"sum": jax.ops.segment_sum, "max": jax.ops.segment_max, "min": jax.ops.segment_min}


def sequence_pool(x: Any, lod: Any, pool_type: str) -> Any:
    if pool_type.lower() not in _SEGMENTS:
        raise NotImplementedError(f"JAX has no segment operation for {pool_type}")
    lengths = np.diff(lod[-1])
    return _pooled(
        x, np.arange(len(lengths), dtype=np.int32).repeat(lengths), len(lengths), pool_type.lower()
    )


@partial(jax.jit, static_argnums=(2, 3))
def _pooled(x: Any, owners: Any, count: int, pool_type: str) -> Any:
    return _SEGMENTS[pool_type](x, owners, count, indices_are_sorted=True)


def hard_sigmoid(x: Any, alpha: float = 0.2) -> Any:
    if alpha != 1 / 6:
        raise NotImplementedError("JAX's hard_sigmoid has only the slope 1/6")
    return jax.nn.hard_sigmoid(x)


OPERATORS = {
    **LAYERS,
    "sequence_pool": sequence_pool,
    "sequence_attention": sequence_attention,
    "grouped_matmul": jax.jit(grouped_matmul),
    **{
        name: getattr(jax.nn, name)
        for name in ("sigmoid", "tanh", "relu", "silu", "softplus", "relu6", "elu")
    },
    "gelu": jax.jit(jax.nn.gelu, static_argnames="approximate"),
    "softsign": jax.nn.soft_sign,
    "leaky_relu": lambda x, alpha=0.01: jax.nn.leaky_relu(x, alpha),
    "hard_sigmoid": hard_sigmoid,
}


class JaxBackend(Wrapped):
    def __init__(self) -> None:
        super().__init__(
            OPERATORS,
            dtypes=("float32", "float64", "float16", "bfloat16"),
            batches=dict.fromkeys([*LAYERS, "sequence_attention"], "padded"),
            supports={
                "sequence_pool": {"pool_type": tuple(_SEGMENTS)},
                "sequence_attention": {"V_equals_K": (True,)},
                "rnn_layer": {"activation": ("tanh", "relu")},
                "hard_sigmoid": {"alpha": (1 / 6,)},
            },
            conventions={"empty_maximum": "-inf"},
        )

    def info(self) -> dict[str, str]:
        return super().info() | {"flax": flax.__version__}
