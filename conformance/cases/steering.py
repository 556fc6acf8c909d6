"""Changes to a recipe's values that show which of them a fault needs."""

import numpy as np

from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.case import Tensors, float_arrays
from lodcheck.reference.lod_tensor import like
from lodcheck.reference.signature import Scope, Signature


def own_inputs(operator: Signature, inputs: Tensors) -> list[str]:
    """The float inputs that belong to sequences, or else all."""
    floats = list(float_arrays(inputs))
    return [name for name in floats if operator.tensors[name].scope is not Scope.SHARED] or floats


def steered(operator: Signature, inputs: Tensors, values: Values) -> Tensors:
    """The inputs, brought into the recipe's span of values and scaled by its gain."""
    recipe, arrays = values.recipe, {name: np.array(rows) for name, rows in float_arrays(inputs).items()}
    if recipe.span and arrays:
        name, (low, high) = next(iter(arrays)), sorted(np.log(np.abs(recipe.span)))
        drawn = np.exp(values.stream("span").uniform(low, high, arrays[name].shape))
        arrays[name] = np.asarray(np.copysign(drawn, recipe.span[0]))
    with np.errstate(over="ignore", invalid="ignore"):
        for name in own_inputs(operator, inputs):
            arrays[name] *= recipe.gain
    return inputs | {name: like(inputs[name], rows) for name, rows in arrays.items()}
