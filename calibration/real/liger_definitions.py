"""The two operators that liger-kernel computes in place."""

from typing import Any

import numpy as np

from lodcheck.conformance import Rows, Shared, operator


@operator(inputs={"x": Rows("D"), "weight": Shared("D")}, outputs={"out": Rows("D")})
def rms_norm(x: Any, weight: Any) -> Any:
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * weight


@operator(
    inputs={"logits": Rows("V"), "labels": Rows(integer=True, within=(0, "V-1"))}, outputs={"out": Rows()}
)
def token_losses(logits: Any, labels: Any) -> Any:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.log(np.exp(shifted).sum(axis=-1)) - shifted[np.arange(len(labels)), labels]
