"""liger-kernel's RMSNorm and cross entropy, with leave to overwrite what they do by design.

lodcheck run liger_in_place.py:backend --define liger_definitions.py
"""

from typing import Any

from lodcheck.backends.torch_backend import interpret_triton, wrap

interpret_triton()

from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction  # noqa: E402
from liger_kernel.ops.rms_norm import LigerRMSNormFunction  # noqa: E402


def _rms_norm(x: Any, weight: Any) -> Any:
    return LigerRMSNormFunction.apply(x, weight, 1e-6)


def _token_losses(logits: Any, labels: Any) -> Any:
    return LigerCrossEntropyFunction.apply(logits, labels, None, -100, 0.0, 0.0, "none")[0]


backend = wrap(
    rms_norm=_rms_norm,
    token_losses=_token_losses,
    overwrites={"rms_norm": ["grads"], "token_losses": ["logits"]},
    dtypes=["float32", "float16"],  # the interpreter has no bfloat16, and both compute float64 in float32
)
