"""FlashAttention 2 under the suite. It needs a GPU, and has not been run on one.

lodcheck run flash_attention.py:backend
"""

from typing import Any

from flash_attn import flash_attn_varlen_func

from lodcheck.backends.torch_backend import wrap


def attention(
    q: Any,
    k: Any,
    v: Any,
    offsets: Any,
    keys_offsets: Any,
    causal: bool,
    scale: Any,
    window: Any,
    softcap: Any,
) -> Any:
    if len(offsets) == 1:
        raise NotImplementedError("there is no sequence to call the kernel on")
    longest = (int(each.diff().max()) for each in (offsets, keys_offsets))
    sides = tuple(-1 if side is None else side for side in window or (None, None))
    options = {"softmax_scale": scale, "causal": causal, "window_size": sides, "softcap": softcap or 0.0}
    return flash_attn_varlen_func(q, k, v, offsets.int(), keys_offsets.int(), *longest, **options)


limits = {"sequence_attention": {"K": {"max": 256}, "V_equals_K": [True]}}
backend = wrap(sequence_attention=attention, device="cuda", dtypes=["float16", "bfloat16"], supports=limits)
