"""sequence_causal_conv."""

from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.operators.builtin.declaring import built_in, for_each_row
from lodcheck.conformance.operators.defining.definition import operator
from lodcheck.reference.causal_conv import INPUTS, OUTPUTS, filtered


def _right(
    x: Any,
    weight: Any,
    bias: Any = None,
    history: Any = None,
    dilation: int = 1,
    activation: str = "identity",
) -> Any:
    before = np.zeros(((len(weight) - 1) * dilation, x.shape[1])) if history is None else history
    rows = np.concatenate([before, x])
    return getattr(reference, activation)(filtered(rows, weight, bias, dilation)), rows[len(x) :]


def _newest_first(x: Any, history: Any = None, **rest: Any) -> Any:
    out, last = _right(x, history=None if history is None else history[::-1], **rest)
    return out, last[::-1]


@operator(
    inputs=INPUTS,
    outputs=OUTPUTS,
    attributes={"dilation": [1, 2, 3], "activation": ["identity", "silu"]},
    sizes={"W": [1, 2, 3, 4, 5, 8]},
    real_values={"D": [768, 1536, 1792, 4096, 5120, 8192], "W": [4, 2, 3], "dilation": [4, 8]},
    mistakes={
        "the filter flipped, where its last row should weigh the newest row of x": (
            lambda weight, **rest: _right(weight=weight[::-1], **rest)
        ),
        "the history stored newest row first, where the oldest should come first": _newest_first,
        "last_history made from x alone, without the older rows that a short sequence keeps": (
            lambda history=None, **rest: (_right(history=history, **rest)[0], _right(**rest)[1])
        ),
    },
)
def sequence_causal_conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    history: Any = None,
    dilation: int = 1,
    activation: str = "identity",
) -> Any:
    return _right(x, weight, bias, history, dilation, activation)


SEQUENCE_CAUSAL_CONV = built_in(
    sequence_causal_conv,
    effort=0.5,
    # Mamba-2 130M
    real_choices={"D": 1792, "W": 4, "activation": "silu", "has_bias": True, "has_history": True},
    operations=for_each_row(lambda c: 2 * c["W"] * c["D"]),
)
