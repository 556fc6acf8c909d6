"""The small faults. Each kernel works in float32 or wider, and rounds its results to bfloat16 once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from calibration.subtle import definitions
from lodcheck.backends import numpy_backend
from lodcheck.conformance.operators.case import Tensors, map_floats
from lodcheck.reference import SIGNATURES
from lodcheck.reference.lod_tensor import like, rows_of

Change = Callable[[Tensors, Tensors], Tensors]  # from some tensors and the call's arguments, those to replace


def _nothing(tensors: Tensors, arguments: Tensors) -> Tensors:
    return {}


@dataclass(frozen=True)
class SmallFault:
    op: str
    name: str
    arguments: Change = _nothing
    outputs: Change = _nothing
    gradients: Change = _nothing
    set_aside: bool = False

    @property
    def phase(self) -> str:
        return "forward" if self.gradients is _nothing else "backward"

    def load(self, dtype: str = "bfloat16") -> Any:
        definition = getattr(definitions, self.op, None)
        signature = definition.signature if definition else SIGNATURES[self.op]

        def vjp(first: Any, **others: Any) -> Any:
            given = {name: value for name, value in others.items() if value is not None}
            given[signature.inputs[0].name] = first
            given |= _cast({name: given[name] for name in given if name in signature.tensors}, "float32")
            call = given | self.arguments(given, given)
            if definition:
                results, pullback = definition(**call), partial(definition.grad, **call)
            else:
                results, pullback = getattr(numpy_backend, f"{self.op}_vjp")(**call)
            results = results if isinstance(results, tuple) else (results,)
            outputs = dict(zip(signature.returned, results, strict=True))

            def backward(grads: Tensors) -> Tensors:
                gradients = pullback(_cast(grads, "float32"))
                return _cast(gradients | self.gradients(gradients, given), rows_of(first).dtype)

            return _cast(outputs | self.outputs(outputs, given), rows_of(first).dtype), backward

        asked = {t.name: [True] for t in signature.inputs if t.opt_in and t.name == self.name}
        return SimpleNamespace(
            __name__=self.name, dtypes=(dtype,), supports={self.op: asked}, **{f"{self.op}_vjp": vjp}
        )


def _cast(tensors: Tensors, dtype: Any) -> Tensors:
    return map_floats(tensors, lambda rows: rows.astype(dtype))


def changing(name: str, function: Callable[[Any, Tensors], Any]) -> Change:
    def change(tensors: Tensors, arguments: Tensors) -> Tensors:
        if name not in tensors:
            return {}
        return {name: like(tensors[name], function(rows_of(tensors[name]), arguments).astype(np.float32))}

    return change


def times(name: str, factor: float, where: Callable[[Any, Tensors], Any] = lambda *_: True) -> Change:
    return changing(name, lambda rows, arguments: np.where(where(rows, arguments), rows * factor, rows))


def _last_head(rows: Any, arguments: Tensors) -> Any:
    return (np.arange(rows.shape[1]) == rows.shape[1] - 1)[:, None] & (rows.shape[1] > 1)


def _from_step(step: int, rows: Any, arguments: Tensors) -> Any:
    first = arguments["q"]
    steps = np.arange(len(rows)) - np.repeat(first.offsets[:-1], first.lengths)
    return (steps >= step).reshape(-1, *[1] * (rows.ndim - 1))


def _last_of_several(rows: Any, arguments: Tensors) -> Any:
    return (np.arange(len(rows)) >= arguments["x"].offsets[-2])[:, None] & (len(arguments["x"].lengths) > 2)


def _without_the_tail(rows: Any, arguments: Tensors) -> Any:
    return np.where(rows < 0.02 * rows.max(-1, keepdims=True), 0, rows)


def _zero_below(edge: float, rows: Any, arguments: Tensors) -> Any:
    return np.where(rows_of(arguments["x"]) < edge, 0, rows)


def _quick_gelu(rows: Any, arguments: Tensors) -> Any:
    x = rows_of(arguments["x"])
    return np.where(np.abs(x) < 10, x / (1 + np.exp(-1.702 * x)), rows)


def _unbiased_variance(rows: Any, arguments: Tensors) -> Any:
    """Only in wide rows, where it is at most 1.6% off."""
    width, shift = rows.shape[1], arguments["shift"]
    return (rows - shift) * np.sqrt(1 - (width >= 32) / width) + shift


_A, _L, _C, _G = "sequence_attention", "linear_attention", "sequence_causal_conv", "grouped_matmul"
_aside = partial(SmallFault, set_aside=True)
FAULTS = (
    SmallFault(_A, "the output is 2% too large", outputs=times("out", 1.02)),
    SmallFault(_A, "the scores are 2% too large", arguments=times("q", 1.02)),
    SmallFault(_A, "the gradient of q is 1.5% too large", gradients=times("q", 1.015)),
    SmallFault(_L, "the last state is 1.5% too small", outputs=times("last_state", 0.985)),
    SmallFault(_L, "the gradient of beta is 1.5% too large", gradients=times("beta", 1.015)),
    SmallFault(_C, "the gradient of the filter is 1.5% too small", gradients=times("weight", 0.985)),
    SmallFault(
        _G, "the last of several groups is 2% too large", outputs=times("out", 1.02, _last_of_several)
    ),
    SmallFault("softmax", "what is under 2% of the peak is 0", outputs=changing("out", _without_the_tail)),
    SmallFault("gelu", "it is 0 below -2.5", outputs=changing("out", partial(_zero_below, -2.5))),
    SmallFault("lstm_layer", "hidden is 1.5% too large", outputs=times("hidden", 1.015)),
    SmallFault(
        "lstm_layer", "the gradient of weight_hh is 1.5% too large", gradients=times("weight_hh", 1.015)
    ),
    SmallFault("layer_norm", "the gradient of x is 1.5% too small", gradients=times("x", 0.985)),
    _aside(_A, "the last of several heads is 2% too small", outputs=times("out", 0.98, _last_head)),
    _aside(_A, "the gradient of k is 1.5% too small", gradients=times("k", 0.985)),
    _aside(_L, "the decay is 4% too fast", arguments=times("log_decay", 1.04)),
    _aside(_L, "rows from the 64th on are 2% too large", outputs=times("out", 1.02, partial(_from_step, 64))),
    _aside(_C, "the bias counts 3% too much", arguments=times("bias", 1.03)),
    _aside(_G, "the gradient of x is 1.5% too large", gradients=times("x", 1.015)),
    _aside("softmax", "the gradient is 1.5% too large", gradients=times("x", 1.015)),
    _aside("gelu", "it is x * sigmoid(1.702 x)", outputs=changing("out", _quick_gelu)),
    _aside("gru_layer", "the gradient of h0 is 1.5% too small", gradients=times("h0", 0.985)),
    _aside("layer_norm", "the variance divides by D - 1", outputs=changing("out", _unbiased_variance)),
    _aside("rms_norm", "the gradient of the gain is 1.5% too large", gradients=times("gain", 1.015)),
    _aside("mamba_scan", "dt is 1.5% too large", arguments=times("dt", 1.015)),
)
