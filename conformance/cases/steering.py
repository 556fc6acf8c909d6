"""Changes to a recipe's values that show which of them a fault needs."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lodcheck.conformance.cases.recipe import Trigger
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.case import Tensors, float_arrays
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope, Signature


def own_inputs(operator: Signature, inputs: Tensors) -> list[str]:
    """The float inputs that belong to sequences, or else all."""
    floats = list(float_arrays(inputs))
    return [name for name in floats if operator.tensors[name].scope is not Scope.SHARED] or floats


def steered(operator: Signature, inputs: Tensors, values: Values) -> Tensors:
    """With the recipe's span, triggers and gain."""
    recipe, arrays = values.recipe, {name: np.array(rows) for name, rows in float_arrays(inputs).items()}
    if recipe.span and arrays:
        name, (low, high) = next(iter(arrays)), sorted(np.log(np.abs(recipe.span)))
        drawn = np.exp(values.stream("span").uniform(low, high, arrays[name].shape))
        arrays[name] = np.asarray(np.copysign(drawn, recipe.span[0]))
    for trigger in recipe.triggers:
        if trigger.input in arrays and (rows := arrays[trigger.input]).size:
            rows.flat[_place(operator, inputs[trigger.input], trigger)] = trigger.value
    with np.errstate(over="ignore"):
        for name in own_inputs(operator, inputs):
            arrays[name] *= recipe.gain
    return inputs | {name: like(inputs[name], rows) for name, rows in arrays.items()}


def as_triggers(operator: Signature, inputs: Tensors) -> Iterator[Trigger]:
    """Every value of the inputs that belong to sequences."""
    for name in own_inputs(operator, inputs):
        if not (rows := np.atleast_1d(rows_of(inputs[name]))).size:
            continue
        table = rows.reshape(len(rows), -1).astype(np.float64)
        for sequence, (start, length) in enumerate(
            zip(*_sequences(operator, name, inputs[name]), strict=True)
        ):
            for (step, column), value in np.ndenumerate(table[start : start + length]):
                yield Trigger(name, sequence, step, (column + 0.5) / table.shape[1], float(value))


def _sequences(operator: Signature, name: str, value: Any) -> tuple[Array, Array]:
    """The first row and the length of each that is not empty."""
    count = len(np.atleast_1d(rows_of(value)))
    if isinstance(value, LoDTensor):
        offsets = value.offsets
    else:
        offsets = (
            np.arange(count + 1) if operator.tensors[name].scope is Scope.SEQUENCES else np.array([0, count])
        )
    lengths = np.diff(offsets)
    return offsets[:-1][lengths > 0], lengths[lengths > 0]


def _place(operator: Signature, value: Any, trigger: Trigger) -> int:
    """At its step, in the nearest sequence that is long enough; or else at the end of the longest."""
    starts, lengths = _sequences(operator, trigger.input, value)
    step = min(trigger.step, int(lengths.max()) - 1)
    fitting = np.flatnonzero(lengths > step)
    sequence = fitting[np.abs(fitting - trigger.sequence).argmin()]
    columns = rows_of(value).size // int(lengths.sum())
    return int((starts[sequence] + step) * columns + int(trigger.across * columns))
