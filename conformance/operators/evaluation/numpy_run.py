"""Running a definition that is written with numpy."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import EXACT
from lodcheck.backends.tape.graph import Node, Origin, propagate
from lodcheck.backends.tape.storage import Storage
from lodcheck.backends.tape.traced import Trace, joined
from lodcheck.backends.tape.variable import Variable, origin_of
from lodcheck.conformance.operators.evaluation.noise import NoisyArithmetic, NoisyConstants
from lodcheck.conformance.operators.evaluation.outcome import Outcome
from lodcheck.conformance.operators.evaluation.reference_calls import call_reference
from lodcheck.conformance.operators.evaluation.traced_numpy import Rebinder
from lodcheck.reference.interception import intercepted_by
from lodcheck.reference.lod_tensor import Array


def run_numpy(
    function: Callable[..., Any],
    inputs: Mapping[str, Array],
    attributes: Mapping[str, Any],
    differentiate: Collection[str],
    noises: tuple[NoisyArithmetic, NoisyConstants] | None,
    count_work: bool,
) -> Outcome:
    if not (differentiate or noises or count_work):
        with intercepted_by(None):
            return Outcome(function(**inputs, **attributes), _to_array, lambda seeds: {})

    trace = Trace(*noises or (EXACT, EXACT))
    origins = {name: Origin(Node(), 0, inputs[name].shape, inputs[name].dtype) for name in differentiate}
    traced = {
        name: trace.wrap(rows, rows.dtype.kind == "f", origins.get(name)) for name, rows in inputs.items()
    }
    with intercepted_by(partial(call_reference, trace)):
        returned = Rebinder(trace, function)(function)(**traced, **attributes)

    def pullback(upstream: Sequence[tuple[Any, Array]]) -> dict[str, Array]:
        seeds = [(origin, Storage(d)) for value, d in upstream if (origin := _origin(value))]
        with intercepted_by(None):
            reached = propagate(seeds, trace.arithmetic)
        return {
            name: reached[origin.node].host.copy()
            for name, origin in origins.items()
            if origin.node in reached
        }

    return Outcome(returned, _to_array, pullback, trace.steps, trace.elements)


def _to_array(value: Any) -> Array:
    value = joined(value)
    return value.numpy() if isinstance(value, Variable) else np.array(value)


def _origin(value: Any) -> Origin | None:
    return origin_of(joined(value))
