"""A large batch made of copies of a few sequences, so that the reference has to compute only those."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lodcheck.conformance.cases.every_value import EVERY_VALUE
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.operators.case import Case, Tensors, float_arrays
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope

MOST_DISTINCT = 200  # sequences. A batch of more repeats some.
_VARIANTS = 2  # of each length. They come in no order, so that an offset which wraps reads other values.
_RANDOM_SINGLES = 2


class Repetition(NamedTuple):
    distinct: Recipe
    sources: Array  # for each sequence of the batch, its place among the distinct ones
    singles: Array  # the batch's sequences that have no copy: the first, the last and a few between


def repetition_of(operator: Operator, recipe: Recipe) -> Repetition | None:
    """How a large batch repeats a few sequences. None if every sequence has values of its own."""
    lengths = recipe.lengths if operator.ragged else (1,) * recipe.rows
    is_sweep = recipe.choices.get("values") == EVERY_VALUE
    if not operator.by_sequence or is_sweep or len(lengths) <= MOST_DISTINCT:
        return None
    distinct, sources, singles = _classes(lengths, recipe.seed)
    return Repetition(
        replace(recipe, lengths=distinct if operator.ragged else (len(distinct),)), sources, singles
    )


def repeated(operator: Operator, distinct: Case, repetition: Repetition) -> Case:
    """Where a parameter adds up all sequences' gradients, only the singles keep their upstream ones."""
    case, outputs = sequences_of(operator, distinct, repetition.sources), operator.blank_outputs(distinct)
    if not has_parameters(operator, case):
        return case
    is_single = np.isin(np.arange(len(repetition.sources)), repetition.singles)
    for name, gradient in case.grads.items():
        gradient[~is_single.repeat(lengths_in(outputs[name])[repetition.sources])] = 0
    return case


def has_parameters(operator: Operator, case: Case) -> bool:
    return any(operator.tensors[name].scope is Scope.SHARED for name in float_arrays(case.inputs))


def sequences_of(operator: Operator, case: Case, chosen: Array) -> Case:
    """A batch of these sequences, in this order, with one level of LoD."""
    outputs = operator.blank_outputs(case) if case.grads else {}
    grads = {name: rows_of(rows) for name, rows in picked(operator, case.grads, outputs, chosen).items()}
    return replace(case, inputs=picked(operator, case.inputs, case.inputs, chosen), grads=grads)


def picked(operator: Operator, tensors: Tensors, forms: Tensors, chosen: Array) -> Tensors:
    """The chosen sequences of each tensor, whose rows are divided as those of its namesake in `forms`."""
    own = {}
    for name in [name for name in tensors if name in forms]:
        if operator.tensors[name].scope is Scope.SHARED:
            own[name] = tensors[name]
            continue
        lengths = lengths_in(forms[name])
        rows = rows_of(tensors[name])[rows_of_sequences(lengths, chosen)]
        is_ragged = isinstance(forms[name], LoDTensor)
        own[name] = LoDTensor.from_lengths(rows, [lengths[chosen]]) if is_ragged else rows
    return own


def rows_of_sequences(lengths: Array, chosen: Array) -> Array:
    starts, own = np.cumsum(lengths) - lengths, lengths[chosen]
    return np.asarray((starts[chosen] - (np.cumsum(own) - own)).repeat(own) + np.arange(own.sum()))


def lengths_in(value: Any) -> Array:
    """Each sequence's number of rows in a tensor that is not shared."""
    return value.lengths if isinstance(value, LoDTensor) else np.ones(len(value), np.int64)


@lru_cache(16)  # each estimate of a recipe's work asks again
def _classes(batch: Lengths, seed: int) -> tuple[Lengths, Array, Array]:
    random, lengths = np.random.default_rng(seed), np.array(batch)
    filled = np.flatnonzero(lengths) if lengths.any() else np.arange(len(lengths))
    singles = np.unique([filled[0], filled[-1], *random.choice(filled, _RANDOM_SINGLES)])
    keys = lengths * _VARIANTS + random.integers(_VARIANTS, size=len(lengths))
    keys[singles] = -1 - np.arange(len(singles))
    _, firsts, sources = np.unique(keys, return_index=True, return_inverse=True)
    return tuple(lengths[firsts].tolist()), sources, singles
