"""Pallas's paged attention, from JAX. It has run in Pallas's interpreter, and not on a GPU.

lodcheck run pallas_paged_attention.py:backend
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.gpu.paged_attention import paged_attention

from lodcheck.backends.jax_backend import wrap


@jax.jit
def attention(q: Any, k: Any, v: Any, lengths: Any, block_table: Any, keys_lengths: Any) -> Any:
    # It decodes one query for each row of the table, has the heads before the pages, and does not scale.
    owners = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(q))
    table = jnp.pad(block_table, ((0, 0), (0, -block_table.shape[1] % 2)))[owners]
    k, v = (jnp.moveaxis(cache, 2, 0) for cache in (k, v))
    blocks = {"pages_per_compute_block": 1, "k_splits": 2, "interpret": jax.default_backend() == "cpu"}
    return paged_attention(
        q * q.shape[2] ** -0.5, k, v, table, keys_lengths[owners].astype("int32"), **blocks
    )


limits = {"K": [16, 32, 64, 128], "V_equals_K": [True], "page_size": [16, 32], "empty_sequences": [False]}
backend = wrap(
    sequence_attention=attention,
    pages={"sequence_attention": ["k", "v"]},
    supports={"sequence_attention": limits},
    dtypes=["float32", "float16", "bfloat16"],  # it raises in float64
)
