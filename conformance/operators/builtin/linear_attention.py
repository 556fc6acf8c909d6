"""linear_attention."""

from typing import Any

import numpy as np

from lodcheck.conformance.operators.builtin.declaring import built_in, for_each_row
from lodcheck.conformance.operators.defining.definition import operator
from lodcheck.reference.attention import scale_of
from lodcheck.reference.linear_attention_op import INPUTS, OUTPUTS, decays, steps
from lodcheck.reference.lod_tensor import Array


def _right(
    q: Any, k: Any, v: Any, log_decay: Any = None, beta: Any = None, h0: Any = None, scale: Any = None
) -> Any:
    states = [np.zeros((*q.shape[1:], v.shape[2])) if h0 is None else h0]
    states += [state for *_, state in steps(k, v, log_decay, beta, states[0])]
    return _outputs(q, v, states[1:], scale), states[-1]


def _outputs(q: Any, v: Any, states: list[Any], scale: Any) -> Any:
    return scale_of(scale, q) * (q[:, :, None] @ np.stack(states))[:, :, 0] if states else v


def _decay_after_the_update(
    q: Any, k: Any, v: Any, log_decay: Any, beta: Any = None, h0: Any = None, scale: Any = None
) -> Any:
    states = [_right(q[:0], k[:0], v[:0], h0=h0)[1]]
    for t, kept in enumerate(decays(log_decay)):
        row = slice(t, t + 1)
        states.append(
            kept * next(steps(k[row], v[row], None, None if beta is None else beta[row], states[-1]))[-1]
        )
    return _outputs(q, v, states[1:], scale), states[-1]


def _transposed(h0: Any = None, reads: bool = True, writes: bool = True, **rest: Any) -> Any:
    def flipped(state: Any) -> Any:
        return state.reshape(len(state), *state.shape[:0:-1]).mT

    out, last = _right(h0=flipped(h0) if reads and h0 is not None else h0, **rest)
    return out, last.mT.reshape(last.shape) if writes else last


def _with_short_keys(inputs: dict[str, Array]) -> dict[str, Array]:
    """The delta rule is stable only for keys of length at most about 1."""
    if "beta" not in inputs:
        return {}
    return {"k": inputs["k"] / np.maximum(np.linalg.norm(inputs["k"], axis=-1, keepdims=True), 1)}


@operator(
    inputs=INPUTS,
    outputs=OUTPUTS,
    attributes={"scale": [None, 0.3]},
    sizes={"H": [1, 2, 3, 4, 8]},
    equal_sizes={"V": "K"},
    real_values={"H": [4, 8, 16, 32, 64], **dict.fromkeys("KV", (64, 128, 256, 96, 192)), "scale": [1.0]},
    adjust=_with_short_keys,
    mistakes={
        "the state transposed: V x K, where it should be K x V": _transposed,
        "h0 read as V x K, where it is K x V": lambda **given: _transposed(writes=False, **given),
        "last_state written as V x K, where it should be K x V": lambda **given: _transposed(
            reads=False, **given
        ),
        "the decay applied after the update, where it should come before": _decay_after_the_update,
        "the scale left out": lambda scale=None, **rest: _right(scale=1.0, **rest),
        "beta only scales v: what the state recalls is not taken off": (
            lambda v, beta, **rest: _right(v=v * beta[..., None], **rest)
        ),
    },
)
def linear_attention(
    q: Any, k: Any, v: Any, *, log_decay: Any = None, beta: Any = None, h0: Any = None, scale: Any = None
) -> Any:
    return _right(q, k, v, log_decay, beta, h0, scale)


# Kernels add log_decay up along a chunk, so one vast value would cost the rest of the chunk all its digits.
LINEAR_ATTENTION = built_in(
    linear_attention,
    effort=0.6,
    without_extremes=("log_decay",),
    # The gated delta rule, with the key heads of Qwen3-Next
    real_choices={"H": 16, "K": 128, "V": 128, "has_log_decay": True, "has_beta": True, "has_h0": True},
    operations=for_each_row(
        lambda c: c["H"] * c["K"] * c["V"] * (4 + c["has_log_decay"] + 2 * c["has_beta"])
    ),
)
