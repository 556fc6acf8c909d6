"""Values for any operator's inputs, from nothing but their declared dimensions and bounds."""

import math
from functools import partial
from typing import Any

import numpy as np

from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.values import Values
from lodcheck.reference.arguments import Shape
from lodcheck.reference.lod_tensor import Array, LoDTensor
from lodcheck.reference.signature import Scope, Signature, Tensor
from lodcheck.reference.sizes import value_of

REGIMES = ("normal", "negative", "ties", "small", "large", "mixed", "zeros")
# For bounded inputs. A decay near 1 or near 0 is where a scan goes wrong.
NEAR_BOUNDS = ("near_upper_bound", "near_lower_bound")


def fill_declared(operator: Signature, values: Values) -> dict[str, Any]:
    """Those that the recipe gives."""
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
        unbounded = partial(_unbounded, tensor.scope is Scope.SHARED and tensor is not operator.leader(""))
        draw = _integers if tensor.integer else _bounded if tensor.within else unbounded
        rows = np.asarray(draw(tensor, shape, values))
        inputs[tensor.name] = LoDTensor.from_lengths(rows, [lengths]) if tensor.scope is Scope.ROWS else rows
    return inputs


def _unbounded(is_parameter: bool, tensor: Tensor, shape: Shape, values: Values) -> Array:
    if is_parameter:
        # Whichever axis of a matrix is summed over, results stay at the scale of the rows, and recurrences stable.
        return values.normal(tensor.name, *shape) / math.sqrt(max(*shape[-2:], 1) if len(shape) > 1 else 1)
    rows = values.rows(tensor.name, *shape)
    return values.with_zeros(tensor.name, rows) if values["values"] == "zeros" else rows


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
