"""The gated delta rule of flash-linear-attention (fla-core 0.6.2) under the suite.

lodcheck run gated_delta_rule.py:chunked                         # needs a GPU, and has not been run on one
TRITON_INTERPRET=1 lodcheck run gated_delta_rule.py:recurrent --budget 300    # on a CPU; forward only
"""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.utils import IS_NVIDIA_HOPPER, TRITON_ABOVE_3_4_0, TRITON_ABOVE_3_7_1
from triton.runtime.autotuner import Autotuner

from lodcheck.backends.torch_backend import wrap

# The library raises a RuntimeError here, which would count as a crash.
REFUSES_BACKWARD = (
    IS_NVIDIA_HOPPER and TRITON_ABOVE_3_4_0 and not (TRITON_ABOVE_3_7_1 or find_spec("tilelang"))
)

# Tuning compiles dozens of configurations for each new shape, which could pass for a hang. Only the first is checked.
_allowed_configs = Autotuner.prune_configs
Autotuner.prune_configs = lambda tuner, arguments: _allowed_configs(tuner, arguments)[:1]


def delta_rule(
    kernel: Any, q: Any, k: Any, v: Any, log_decay: Any, beta: Any, h0: Any, scale: Any, offsets: Any
) -> Any:
    if REFUSES_BACKWARD and torch.is_grad_enabled():
        raise NotImplementedError("on Hopper, the gated backward pass needs Triton 3.7.1 or tilelang")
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
