"""The gated delta rule of flash-linear-attention (fla-core 0.6.2) under the suite.

lodcheck run gated_delta_rule.py:chunked                         # needs a GPU, and has not been run on one
TRITON_INTERPRET=1 lodcheck run gated_delta_rule.py:recurrent --budget 300    # on a CPU; forward only
"""

from functools import partial
from typing import Any

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

from lodcheck.backends.torch_backend import wrap


def delta_rule(
    kernel: Any, q: Any, k: Any, v: Any, log_decay: Any, beta: Any, h0: Any, scale: Any, offsets: Any
) -> Any:
    options = {"scale": scale, "initial_state": h0, "output_final_state": True, "cu_seqlens": offsets}
    out, last_state = kernel(q[None], k[None], v[None], g=log_decay[None], beta=beta[None], **options)
    return out[0], last_state


def backend_of(kernel: Any, dtypes: list[str]) -> Any:
    limits = {"log_decay": [True], "log_decay_by_K": [False], "beta": [True], "K": {"max": 256}}
    return wrap(
        linear_attention=partial(delta_rule, kernel),
        device="cuda" if torch.cuda.device_count() else "cpu",
        dtypes=dtypes,
        supports={"linear_attention": limits},
        tensor_dtypes={"linear_attention": dict.fromkeys(["log_decay", "h0", "last_state"], "float32")},
    )


chunked = backend_of(chunk_gated_delta_rule, ["bfloat16"])
recurrent = backend_of(fused_recurrent_gated_delta_rule, ["float32", "float16"])
