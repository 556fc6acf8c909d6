"""From a recipe to a case."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.backends.limits import as_argument
from lodcheck.conformance.cases.bounds import within_bounds
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.every_value import EVERY_VALUE, sorted_stretch, stretch
from lodcheck.conformance.cases.filling import fill_declared
from lodcheck.conformance.cases.grouping import Grouping
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.repeating import repeated, repetition_of
from lodcheck.conformance.cases.steering import own_inputs, steered
from lodcheck.conformance.cases.stored import for_storage
from lodcheck.conformance.cases.values import EDGE_SEEDS, STEEP, Values
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.conformance.operators.declaration import MASKS, Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope

UPSTREAM_VALUES = ("normal", "large", "small", "zeros", "positive")  # sums of one sign stall in 16 bits
NON_FINITE_UPSTREAM = ("inf", "nan")  # in one row
# Only the first and the last sequence get a gradient. No search draws it, but stored recipes name it.
FEW_SEQUENCES = "few_sequences"


def build(operator: Operator, recipe: Recipe) -> Case:
    if repetition := repetition_of(operator, recipe):
        return _nested(repeated(operator, build(operator, repetition.distinct), repetition), recipe)
    values = Values(recipe)
    filled = operator.fill(values) if operator.fill else fill_declared(operator, values)
    inputs = {
        tensor.name: filled[tensor.name]
        for tensor in operator.inputs
        if tensor.axis is None or recipe[tensor.axis]
    }
    inputs |= for_storage(operator, inputs, recipe)
    if values["values"] == EVERY_VALUE:
        inputs |= _with_every_value(operator, inputs, recipe)
    elif values["values"] == STEEP:
        own = {name: inputs[name] for name in own_inputs(operator, inputs)}
        inputs |= {name: like(value, values.extreme(rows_of(value), False)) for name, value in own.items()}
    elif values["values"] in operator.extremes:
        inputs |= _with_extremes(operator, inputs, values)
    if recipe != recipe.plain:
        inputs = steered(operator, inputs, values)
    attributes = {name: filled.get(name, as_argument(recipe[name])) for name in operator.attributes}
    case = Case(recipe.op, recipe.dtype, inputs, attributes, choices=recipe.choices)
    with np.errstate(all="ignore"):
        if recipe.choices.get("upstream"):
            case = replace(case, grads=upstream_gradients(operator, case, values))
        rounded = case.map_floats(lambda array: np.asarray(array, DTYPES[recipe.dtype], order="C"))
        return within_bounds(operator, rounded)


def _nested(case: Case, recipe: Recipe) -> Case:
    """The case with the recipe's outer levels of LoD."""
    if recipe.choices.get("lod_depth", 1) == 1:
        return case
    ragged = {name: value for name, value in case.inputs.items() if isinstance(value, LoDTensor)}
    return case.with_inputs(**{name: Values(recipe).ragged(value.data) for name, value in ragged.items()})


def upstream_gradients(operator: Operator, case: Case, values: Values) -> dict[str, Array]:
    """Signed random gradients for the output that the recipe names as "upstream", or "all", or "returned"."""
    wanted, regime = values.recipe["upstream"], values.recipe.choices.get("upstream_values", "normal")
    outputs = operator.blank_outputs(case)
    grads = {}
    for name, rows in float_arrays(outputs).items():
        if wanted not in (name, "all") and not (wanted == "returned" and name in operator.returned):
            continue
        scale = {"large": values.large, "small": values.small}.get(str(regime), 1.0)
        grads[name] = values.normal(f"upstream {name}", *rows.shape, scale=scale)
        if regime == "zeros" and rows.ndim:
            grads[name] = values.with_zeros(f"upstream {name}", grads[name])
        elif regime == "positive":
            grads[name] = np.abs(grads[name])
        elif regime in NON_FINITE_UPSTREAM and rows.size:
            np.atleast_1d(grads[name])[values.stream("overflow").integers(len(np.atleast_1d(rows)))] = float(
                str(regime)
            )
        elif regime == FEW_SEQUENCES:
            grouping = Grouping.of(operator.tensors[name].scope, outputs[name])
            kept = grouping.gather([])
            if kept.ndim == 1 and kept.size:
                kept[[0, -1, *values.stream("few").integers(len(kept), size=min(len(kept) // 100, 60))]] = 1
                grads[name] *= grouping.spread(kept)
    return grads


def _with_every_value(operator: Operator, inputs: Tensors, recipe: Recipe) -> dict[str, Any]:
    name = own_inputs(operator, inputs)[0]
    tensor, value = operator.tensors[name], inputs[name]
    walk = stretch if tensor.scope is Scope.ELEMENTS else sorted_stretch
    rows = walk(recipe.dtype, recipe.seed, rows_of(value).shape)
    return {name: like(value, np.where(np.isnan(rows), 0.0, rows) if tensor.within else rows)}


def _with_extremes(operator: Operator, inputs: Tensors, values: Values) -> dict[str, Any]:
    """Extremes go into the first input that belongs to sequences, and a NaN now and then into another."""
    names, random = own_inputs(operator, inputs), values.stream("target")
    if operator.confines_extremes:
        return _in_one_sequence(operator, {name: inputs[name] for name in names}, values)
    anywhere = values["values"] == "nan" and values.recipe.seed not in EDGE_SEEDS and random.random() < 0.5
    name = names[random.integers(len(names))] if anywhere else names[0]
    stands_alone = operator.tensors[name].scope is Scope.ELEMENTS
    return {name: like(inputs[name], values.extreme(rows_of(inputs[name]), stands_alone))}


def _in_one_sequence(operator: Operator, inputs: Tensors, values: Values) -> dict[str, Any]:
    """Puts the extreme values into one sequence of any input.

    A bounded input ends up on its bounds, and never holds a NaN.
    """
    random, regime = values.stream("target"), values["values"]
    names = [name for name in inputs if not ("nan" in regime and operator.tensors[name].within)]
    names = [name for name in names if name not in operator.without_extremes] or names
    if regime in MASKS:
        names = [name for name in names if name in operator.masked_inputs()] or names
    name = names[random.integers(len(names))]
    value, rows = inputs[name], np.array(rows_of(inputs[name]))
    offsets = value.offsets if isinstance(value, LoDTensor) else np.arange(len(rows) + 1)
    if len(filled := np.flatnonzero(np.diff(offsets))):
        sequence = filled[values.place(random.random() * len(filled))]
        own = slice(offsets[sequence], offsets[sequence + 1])
        # The float64 reference has to stay in range itself, whatever it multiplies.
        rows[own] = values.extreme(rows[own], stands_alone=False, ceiling=float(np.finfo(np.float32).max))
    return {name: like(value, rows)}
