"""JAX's attention, on padded batches, and its ragged product."""

from functools import partial
from typing import Any

import jax
import numpy as np


def sequence_attention(
    q: Any,
    k: Any,
    v: Any,
    lengths: Any,
    keys_lengths: Any,
    causal: bool = False,
    scale: float | None = None,
    window: Any = None,
) -> Any:
    if (causal or window) and not np.array_equal(lengths, keys_lengths):
        raise NotImplementedError("JAX's masks align the starts of the queries and the keys, not their ends")
    reach = window and tuple(2**20 if bound is None else bound for bound in window)
    return _attention(q, k, v, lengths, keys_lengths, causal, scale, reach)


@partial(jax.jit, static_argnums=(5, 6, 7))
def _attention(q: Any, k: Any, v: Any, lengths: Any, keys: Any, causal: bool, scale: Any, window: Any) -> Any:
    return jax.nn.dot_product_attention(
        q,
        k,
        v,
        scale=scale,
        is_causal=causal,
        query_seq_lengths=lengths.astype(np.int32),
        key_value_seq_lengths=keys.astype(np.int32),
        local_window_size=window,
    )


def grouped_matmul(x: Any, lengths: Any, weight: Any) -> Any:
    return jax.lax.ragged_dot(x, weight, lengths.astype(np.int32))
