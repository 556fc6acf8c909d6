"""Right kernels for flat batches that may have slack rows after the last offset."""

from typing import Any

import numpy as np

from lodcheck.backends import numpy_backend
from lodcheck.reference import LoDTensor

batches, slack_rows = "flat", True


def _ragged(rows: Any, offsets: Any) -> Any:
    return None if rows is None else LoDTensor(rows[: offsets[-1]], [offsets])


def _filled(rows: Any, like: Any) -> Any:
    whole = np.zeros((len(like), *rows.shape[1:]), rows.dtype)
    whole[: len(rows)] = rows
    return whole


def _flat(op: str, ragged: dict[str, tuple[Any, Any]], **rest: Any) -> Any:
    """`ragged` has each input's rows and offsets. `out` has those of the first."""
    first = next(iter(ragged.values()))[0]
    outputs, pullback = getattr(numpy_backend, f"{op}_vjp")(
        **{name: _ragged(*pair) for name, pair in ragged.items()}, **rest
    )
    out, *states = outputs if isinstance(outputs, tuple) else [outputs]

    def backward(grads: dict[str, Any]) -> dict[str, Any]:
        found = pullback({name: d[: len(out.data)] if name == "out" else d for name, d in grads.items()})
        return {name: _filled(d, ragged[name][0]) if name in ragged else d for name, d in found.items()}

    return (_filled(out.data, first), *states), backward


def sequence_attention_vjp(
    q: Any, k: Any, v: Any, offsets: Any, keys_offsets: Any, causal: bool = False, window: Any = None
) -> Any:
    ragged = {"q": (q, offsets), "k": (k, keys_offsets), "v": (v, keys_offsets)}
    return _flat("sequence_attention", ragged, causal=causal, window=window)


def linear_attention_vjp(q: Any, k: Any, v: Any, offsets: Any, log_decay: Any = None, h0: Any = None) -> Any:
    given = {"q": q, "k": k, "v": v, "log_decay": log_decay}
    return _flat("linear_attention", {name: (rows, offsets) for name, rows in given.items()}, h0=h0)


def sequence_causal_conv_vjp(x: Any, offsets: Any, weight: Any, bias: Any = None, history: Any = None) -> Any:
    outputs, backward = _flat(
        "sequence_causal_conv", {"x": (x, offsets)}, weight=weight, bias=bias, history=history
    )
    return outputs, backward


def grouped_matmul_vjp(x: Any, offsets: Any, weight: Any) -> Any:
    return _flat("grouped_matmul", {"x": (x, offsets)}, weight=weight)
