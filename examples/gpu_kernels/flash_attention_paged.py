"""FlashAttention 2 on a paged cache. It needs a GPU, and has not been run on one.

lodcheck run flash_attention_paged.py:backend
"""

from typing import Any

from flash_attn import flash_attn_varlen_func

from lodcheck.backends.torch_backend import wrap


def attention(q: Any, k: Any, v: Any, offsets: Any, keys_offsets: Any, block_table: Any, causal: bool) -> Any:
    longest = (int(each.diff().max()) for each in (offsets, keys_offsets))
    bounds = offsets.int(), keys_offsets.int()
    return flash_attn_varlen_func(q, k, v, *bounds, *longest, causal=causal, block_table=block_table)


limits = {"K": "8..256:8", "V_equals_K": [True], "page_size": [256, 512]}
backend = wrap(
    sequence_attention=attention,
    pages={"sequence_attention": ["k", "v"]},
    supports={"sequence_attention": limits},
    device="cuda",
    dtypes=["float16", "bfloat16"],
)
