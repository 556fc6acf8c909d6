"""The errors of a kernel that adds an input up along the sequence, and takes differences of those sums."""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.evaluation import StepNoise
from lodcheck.conformance.operators.evaluation.terms import finite
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import Scope, Signature, Tensor

_CHUNK = 64  # rows, after which such a sum starts again


def through_sums(
    tensors: Iterable[Tensor], inputs: dict[str, Array], noise: StepNoise | None
) -> dict[str, Array]:
    """One sequence's inputs, as they come back from sums that were rounded in the accumulator."""
    for name in (tensor.name for tensor in tensors if tensor.running_sum and noise):
        assert noise
        sums = np.cumsum(finite(np.abs(inputs[name])), axis=0)
        sums[_CHUNK:] -= sums[:-_CHUNK].copy()
        errors = sums * _draw(noise, noise.accumulator_epsilon, sums)
        inputs = inputs | {name: inputs[name] + np.diff(errors, axis=0, prepend=0)}
    return inputs


def with_cancellation(
    tensors: Iterable[Tensor], inputs: dict[str, Array], gradients: dict[str, Array], noise: StepNoise | None
) -> dict[str, Array]:
    """The gradient of such an input is a running sum of other inputs times their gradients, which mostly cancel."""
    ragged = [tensor for tensor in tensors if tensor.scope is Scope.ROWS and inputs[tensor.name].size]
    for name in (tensor.name for tensor in ragged if tensor.running_sum and noise):
        assert noise
        own, size = inputs[name], 0.0
        for other in (tensor.name for tensor in ragged if not tensor.running_sum):
            terms = finite(np.abs(inputs[other] * gradients[other]))
            count = min(len(own), _CHUNK) * max(terms.size / own.size, 1)
            size = max(size, float(terms.max()), math.sqrt(count) * float(terms.mean()))
        gradients = gradients | {name: gradients[name] + size * _draw(noise, noise.epsilon, own)}
    return gradients


def past_the_state(
    operator: Signature, given: dict[str, Array], results: dict[str, Array], noise: StepNoise
) -> dict[str, Array]:
    """A chunk hands a state or its gradient on whole, less what its rows erase. Little may be left of that."""
    entering, leaving = (
        [
            name
            for name, array in named.items()
            if operator.tensors[name].scope is Scope.SEQUENCES and array is not None
        ]
        for named in (given, results)
    )
    for source, name in product(entering, leaving):
        if (whole := finite(given[source])).shape == results[name].shape and not operator.tensors[
            name
        ].integer:
            results = results | {name: results[name] + whole * _draw(noise, noise.epsilon, whole)}
    return results


def overflowing(operator: Signature, case: Case, largest: float) -> list[Array]:
    """The sequences in which a product of two inputs leaves the range. A chunked kernel stores such products."""
    ragged = {
        name: value for name, value in case.inputs.items() if operator.tensors[name].scope is Scope.ROWS
    }
    if len(ragged) < 2 or not any(tensor.running_sum for tensor in operator.inputs):
        return []
    peaks = [Grouping.of(Scope.ROWS, value).largest(finite(np.abs(value.data))) for value in ragged.values()]
    *_, second, first = np.sort(peaks, axis=0)
    return [beyond] if (beyond := 2 * first * second > largest).any() else []


def _draw(noise: StepNoise, epsilon: float, like: Array) -> Array:
    return noise.random.uniform(-0.5, 0.5, like.shape) * epsilon * noise.loudness
