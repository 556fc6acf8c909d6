"""Values for any operator's inputs, from nothing but their declared dimensions and bounds."""

import math
from functools import partial
from typing import Any

import numpy as np

from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.values import OFFSET, OPPOSED, SPIKE, Values
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import Scope, Signature, Tensor
from lodcheck.reference.sizes import value_of

REGIMES = ("normal", "negative", "ties", "small", "large", "mixed", "zeros", OFFSET, SPIKE)
# For bounded inputs. A decay near 1 or near 0 is where a scan goes wrong.
NEAR_BOUNDS = ("near_upper_bound", "near_lower_bound")


def fill_declared(operator: Signature, values: Values) -> dict[str, Any]:
    """The inputs that the recipe gives, drawn by their declared dimensions and bounds."""
    inputs: dict[str, Any] = {}
    for tensor in operator.inputs:
        if tensor.axis and not values[tensor.axis]:
            continue
        lengths = lengths_of(values.recipe, tensor.lod)
        count = len(lengths) if operator.leader("").scope is Scope.ROWS else sum(lengths)
        leading = {Scope.ROWS: (sum(lengths),), Scope.SEQUENCES: (count,)}.get(tensor.scope, ())
        shape = (
            *leading,
            *(value_of(dim, values.recipe.choices) for dim in tensor.dims_in(values.recipe.choices)),
        )
        unbounded = partial(_unbounded, operator)
        draw = _integers if tensor.integer else _bounded if tensor.within else unbounded
        rows = np.asarray(draw(tensor, shape, values))
        inputs[tensor.name] = LoDTensor.from_lengths(rows, [lengths]) if tensor.scope is Scope.ROWS else rows
    return inputs


def free_inputs(operator: Signature) -> list[str]:
    """The required inputs that belong to sequences and may hold any number. Regimes are about these."""
    own = [t for t in operator.inputs if t.scope is not Scope.SHARED or t is operator.leader("")]
    return [tensor.name for tensor in own if not (tensor.integer or tensor.within or tensor.optional)]


def _unbounded(operator: Signature, tensor: Tensor, shape: Shape, values: Values) -> Array:
    regime, free = values["values"], free_inputs(operator)
    if tensor.scope is Scope.SHARED and tensor is not operator.leader(""):
        # Whichever axis of a matrix is summed over, results stay at the scale of the rows, and recurrences stable.
        return values.normal(tensor.name, *shape) / math.sqrt(max(*shape[-2:], 1) if len(shape) > 1 else 1)
    if regime == OPPOSED and tensor.name in free[:2]:  # their products are far below 0, as scores can be
        size = values.stream("opposed").choice([3.5] if values.recipe.dtype.endswith("16") else [3.5, 40])
        return np.asarray(
            values.normal(tensor.name, *shape, scale=1 / size) + size * (-1) ** free.index(tensor.name)
        )
    if regime == OFFSET and tensor.name != values.stream("target").choice(free or [""]):
        return values.normal(tensor.name, *shape)
    if (
        regime == SPIKE and tensor.name not in free[:2][-1:]
    ):  # the first agrees in sign with the second's spikes
        rows = values.normal(tensor.name, *shape)
        return np.abs(rows) if tensor.name in free[:1] else rows
    rows = values.rows(tensor.name, *shape, lengths=lengths_of(values.recipe, tensor.lod))
    return values.with_zeros(tensor.name, rows) if regime == "zeros" else rows


def _bounded(tensor: Tensor, shape: Shape, values: Values) -> Array:
    assert tensor.within
    (low, high), random, regime = tensor.within, values.stream(tensor.name), values["values"]
    share = random.integers(1, 4, shape) / 4 if regime == "ties" else random.uniform(0.001, 0.999, shape)
    if regime in NEAR_BOUNDS:
        distance = 10 ** random.uniform(-4, -1.5, shape)
        share = 1 - distance if regime == NEAR_BOUNDS[0] else distance
    if math.isinf(high):
        return np.asarray(low - np.log1p(-share))
    return np.asarray(high + np.log(share) if math.isinf(low) else low + share * (high - low))


def _integers(tensor: Tensor, shape: Shape, values: Values) -> Array:
    assert tensor.within
    low, high = (value_of(bound, values.recipe.choices) for bound in tensor.within)
    random = values.stream(tensor.name)
    ends = {NEAR_BOUNDS[0]: [high], NEAR_BOUNDS[1]: [low], "ties": [low, high]}.get(values["values"])
    drawn = random.integers(low, high, shape, endpoint=True)
    return np.where(random.random(shape) < 0.8, random.choice(ends, shape), drawn) if ends else drawn
