"""sequence_attention."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lodcheck import reference
from lodcheck.conformance.operators.builtin.conventions import EMPTY_LSE, LSE_BASE
from lodcheck.conformance.operators.builtin.declaring import Choices, built_in
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import POSITIVE
from lodcheck.conformance.operators.defining.definition import operator
from lodcheck.reference.attention import INPUTS, OUTPUTS, attend, scale_of, visible
from lodcheck.reference.lod_tensor import Array

_WINDOWS = [None, (0, 0), (1, 0), (2, 1), (3, None), (None, 2), (15, 0), (16, 16), (64, 0)]
_HEAD_WIDTHS = (64, 128, 256, 80, 96, 192)
_ATTRIBUTES: dict[str, list[Any]] = {
    "causal": [False, True],
    "scale": [None, 0.3],
    "window": _WINDOWS,
    "softcap": [None, 1.5],
}
_SIGNATURE = reference.SIGNATURES["sequence_attention"]


def _aligned_at_the_start(
    q: Any, k: Any, v: Any, causal: bool = False, window: Any = None, **rest: Any
) -> Any:
    size = max(len(q), len(k))
    return _masked(q, k, v, visible(size, size, causal, window)[: len(q), : len(k)], **rest)


def _without_the_diagonal(
    q: Any, k: Any, v: Any, causal: bool = False, window: Any = None, **rest: Any
) -> Any:
    own = visible(len(q), len(k), causal, (0, 0)) & causal
    return _masked(q, k, v, visible(len(q), len(k), causal, window) & ~own, **rest)


def _window_moved(by: tuple[int, int], q: Any, k: Any, v: Any, window: Any = None, **rest: Any) -> Any:
    moved = window and tuple(
        None if bound is None else bound + step for bound, step in zip(window, by, strict=True)
    )
    return _right(q, k, v, window=moved, **rest)


def _heads_in_turn(q: Any, k: Any, v: Any, **rest: Any) -> Any:
    heads = np.arange(q.shape[1]) % k.shape[1]
    return _right(q, k[:, heads], v[:, heads], **rest)


def _masked(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    scale: Any = None,
    softcap: Any = None,
    sinks: Any = None,
    lse_base: float = math.e,
    empty_lse: str = "-inf",
) -> Any:
    out, lse = attend(q, k, v, mask, scale_of(scale, q), softcap, sinks)
    return out, _by_convention(lse, lse_base, empty_lse)


def _by_convention(lse: Any, base: float, empty: str) -> Any:
    lse = lse if base == math.e else lse / math.log(base)
    return lse if empty == "-inf" else np.where(lse == -math.inf, math.inf, lse)


def _right(q: Any, k: Any, v: Any, causal: bool = False, window: Any = None, **rest: Any) -> Any:
    return _masked(q, k, v, visible(len(q), len(k), causal, window), **rest)


@operator(
    inputs=INPUTS,
    outputs={name: tensor.but(derived=False) for name, tensor in OUTPUTS.items()},
    attributes=_ATTRIBUTES | {"lse_base": [math.e], "empty_lse": ["-inf"]},  # conventions set these two
    sizes={"G": [1, 2, 3, 4, 8], "R": [1, 2, 3, 4]},
    equal_sizes={"V": "K"},
    real_values={
        "G": [8, 1, 2, 4, 12, 16, 32, 64],
        "R": [1, 4, 8, 2, 5, 6, 7, 16],
        **dict.fromkeys("KV", _HEAD_WIDTHS),
        "scale": [0.0625, 1.0],
        "softcap": [30.0, 50.0],
        "window": [(127, 0), (128, 0), (128, 128), (256, 256), (511, 0), (1024, 0), (2047, 0), (4095, 0)],
    },
    mistakes={
        "the mask aligned at the start of the sequences, where the last query should stand at the last key": (
            _aligned_at_the_start
        ),
        "a causal mask that hides a query's own position": _without_the_diagonal,
        **{
            f"a window that is one key too {extent} on {side}": partial(
                _window_moved, (sign * left, sign * right)
            )
            for side, left, right in (("the left", 1, 0), ("the right", 0, 1), ("both sides", 1, 1))
            for extent, sign in (("short", -1), ("long", 1))
        },
        "query head h reads key head h % G, where it should read h // R": _heads_in_turn,
        "the sinks left out": lambda sinks, **rest: _right(**rest),
        "the sinks left out of lse": lambda sinks, **rest: (
            _right(sinks=sinks, **rest)[0],
            _right(**rest)[1],
        ),
        "the sinks multiplied by the scale, which only the keys' scores should be": (
            lambda q, sinks, scale=None, **rest: _right(
                q, sinks=sinks * scale_of(scale, q), scale=scale, **rest
            )
        ),
        "the scale left out": lambda scale=None, **rest: _right(scale=1.0, **rest),
        "the default scale taken from V, not from K": (
            lambda q, k, v, scale=None, **rest: _right(q, k, v, scale=scale_of(scale, v), **rest)
        ),
    },
)
def sequence_attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: Any = None,
    window: Any = None,
    softcap: Any = None,
    sinks: Any = None,
    lse_base: float = math.e,
    empty_lse: str = "-inf",
) -> Any:
    mask = visible(len(q), len(k), causal, window)
    return _masked(q, k, v, mask, scale, softcap, sinks, lse_base, empty_lse)


def _forward(*inputs: Any, lse_base: float = math.e, empty_lse: str = "-inf", **arguments: Any) -> Any:
    out, lse = reference.attention_with_lse(*inputs, **arguments)
    return out, lse.with_data(_by_convention(lse.data, lse_base, empty_lse))


def _backward(
    grads: Mapping[str, Array], lse_base: float = math.e, empty_lse: str = "-inf", **arguments: Any
) -> dict[str, Array]:
    natural = {"lse": grads["lse"] / math.log(lse_base)} if "lse" in grads and lse_base != math.e else {}
    return reference.sequence_attention_grad({**grads, **natural}, **arguments)


def _unseen_keys(case: Case, name: str) -> Iterable[int]:
    """Those before the window of their sequence's first query, and all of a sequence without queries."""
    if name == "q":
        return ()
    queries, keys = case.inputs["q"].lengths, case.inputs["k"].lengths
    left = (case.attributes.get("window") or (None, None))[0]
    unseen = np.where(queries == 0, keys, 0 if left is None else np.maximum(keys - queries - left, 0))
    starts = case.inputs["k"].offsets.tolist()
    return (
        row
        for start, count in zip(starts, unseen.tolist(), strict=False)
        for row in range(start, start + count)
    )


def _operations(c: Choices, queries: Array, keys: Array) -> float:
    """Two products for each key that a query sees."""
    left, right = (np.inf if bound is None else bound for bound in c["window"] or (None, None))
    ends = np.repeat(keys, queries)
    positions = np.concatenate(
        [np.arange(end - count, end) for count, end in zip(queries, keys, strict=True)]
    )
    last = np.minimum(positions + (0 if c["causal"] else right), ends - 1)
    pairs = np.maximum(last - np.maximum(positions - left, 0) + 1, 0).sum()
    return float(2 * pairs * c["G"] * c["R"] * (c["K"] + c["V"]))


_DECLARED = built_in(
    sequence_attention,
    forward=_forward,
    backward=_backward,
    attribute_values={name: sequence_attention.declaration.attribute_values[name] for name in _ATTRIBUTES},
    attribute_ranges={"softcap": POSITIVE},
    conventions=LSE_BASE + EMPTY_LSE,
    unseen_rows=_unseen_keys,
    real_choices={"G": 8, "R": 4, "K": 128, "V": 128, "causal": True},  # Llama 3 8B
    operations=_operations,
)
# The definition also takes the conventions as attributes, which no kernel is given.
SEQUENCE_ATTENTION = replace(
    _DECLARED, outputs=_SIGNATURE.outputs, attributes=_SIGNATURE.attributes, defaults=_SIGNATURE.defaults
)
