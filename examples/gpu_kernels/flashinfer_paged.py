"""FlashInfer's paged prefill. It needs a GPU, and has not been run on one.

lodcheck run flashinfer_paged.py:backend
"""

from typing import Any

import torch
from flashinfer import BatchPrefillWithPagedKVCacheWrapper

from lodcheck.backends.torch_backend import wrap


def attention(
    q: Any, k: Any, v: Any, offsets: Any, block_table: Any, keys_lengths: Any, causal: bool, out: Any
) -> None:
    _, page_size, groups, size = k.shape
    counts, last = (keys_lengths - 1) // page_size + 1, (keys_lengths - 1) % page_size + 1
    owned = block_table[torch.arange(block_table.shape[1], device=q.device) < counts[:, None]]
    pages = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int(), owned, last.int()
    prefill = BatchPrefillWithPagedKVCacheWrapper(q.new_zeros(2**27, dtype=torch.uint8), "NHD")
    prefill.plan(
        offsets.int(), *pages, q.shape[1], groups, size, page_size, causal=causal, q_data_type=q.dtype
    )
    prefill.run(q, (k, v), out=out)


limits = {"K": [64, 128, 256], "V_equals_K": [True], "empty_sequences": [False]}
backend = wrap(
    sequence_attention=attention,
    pages={"sequence_attention": ["k", "v"]},
    supports={"sequence_attention": limits},
    device="cuda",
    dtypes=["float16", "bfloat16"],
)
