"""The choices that pages and pools add to an operator's own, and the values that they call for."""

from dataclasses import replace
from typing import TypeVar

from lodcheck.backends.storage import PAGE_SIZE, Storage, pageable, poolable
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.conformance.operators.declaration import Operator, Outline
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.signature import Signature
from lodcheck.reports.model.conditions import Value

SHARED_PREFIX, ZERO_STATES = "shared_prefix", "zero_states"
PAGE_SIZES = (1, 2, 3, 4, 8, 16, 32, 64, 256)
PAGE_FEATURES = ("several_pages", "full_last_page", "partial_last_page")
Declared = TypeVar("Declared", bound=Outline)


def possible_axes(operator: Signature) -> dict[str, tuple[Value, ...]]:
    """The axes that some backend's storage may add, and that a case or a known failure may therefore name."""
    paged = {PAGE_SIZE: PAGE_SIZES, SHARED_PREFIX: (False, True)} if pageable(operator) else {}
    return {**paged, **({ZERO_STATES: (False, True)} if poolable(operator) else {})}


def stored_as(operator: Declared, storage: Storage) -> Declared:
    if storage == operator.storage:
        return operator
    flags = [*[SHARED_PREFIX] * bool(storage.pages), *[ZERO_STATES] * storage.has_state]
    return replace(
        operator,
        storage=storage,
        sizes={**({PAGE_SIZE: PAGE_SIZES} if storage.pages else {}), **operator.sizes},
        variants={**operator.variants, **dict.fromkeys(flags, (False, True))},
    )


def for_storage(operator: Operator, inputs: Tensors, recipe: Recipe) -> Tensors:
    """Every other sequence begins as the longest does, so that they share pages, or has a state of zeros."""
    changed: Tensors = {}
    if recipe.choices.get(SHARED_PREFIX):
        ragged = [name for name in pageable(operator) if name in inputs]
        for name in [name for name in ragged if operator.tensors[name].lod] or ragged:
            changed[name] = _with_shared_prefix(inputs[name])
    for name in poolable(operator).keys() & inputs.keys() if recipe.choices.get(ZERO_STATES) else ():
        changed[name] = inputs[name].copy()
        changed[name][recipe.seed % 2 :: 2] = 0
    return changed


def page_features(operator: Operator, case: Case) -> dict[str, Value]:
    paged = [case.inputs[name] for name in operator.storage.pages if name in case.inputs]
    if not paged or not isinstance(size := case.choices.get(PAGE_SIZE), int):
        return {}
    lengths = paged[0].lengths[paged[0].lengths > 0]
    facts = lengths > size, lengths % size == 0, lengths % size > 0
    return {name: bool(fact.any()) for name, fact in zip(PAGE_FEATURES, facts, strict=True)}


def _with_shared_prefix(value: LoDTensor) -> LoDTensor:
    shared = value.with_data(value.data.copy())
    sequences = list(shared.sequences())
    longest = max(sequences, key=len)
    for rows in [each for each in sequences if each is not longest][::2]:
        count = len(rows) - len(rows) // 4
        rows[:count] = longest[:count]
    return shared
