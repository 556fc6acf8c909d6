"""Which of a workload's sequences the reference can take in a few seconds."""

from dataclasses import replace

import numpy as np

from lodcheck.conformance.bench.built_in import GATES, MODEL, BuiltInWorkload
from lodcheck.conformance.bench.defined import DefinedWorkload
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.lods import relation_axis, up_to
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array

# The reference of a recurrent operator takes a row at a time.
MAX_ROWS = 8000
MAX_PRODUCTS = 3 * 10**8  # rows x D x D
MAX_VALUES, MAX_OPERATIONS = 2 * 10**6, 2 * 10**9  # of another built-in operator
MAX_WORK = 30 * ORDINARY_WORK  # of a definition
_OVERDRAFT = 10  # how many times that one sequence may cost, where the other choice is to check nothing


def affordable_sequences(workload: Workload, operator: Operator) -> Array:
    """A mask of the sequences to check: the longest first, then short ones.

    It is empty if a definition can take not even one.
    """
    lengths = np.array(workload.lengths)
    if isinstance(workload, DefinedWorkload) and not operator.work:
        if any(tensor.lod_only for tensor in operator.inputs):  # its sequences are those of another input
            return np.ones(len(lengths), bool)
        operations = workload.count_operations(operator) or 0
        share = min(MAX_VALUES / workload.count_values(), MAX_OPERATIONS / max(operations, 1))
        return _within(share * workload.rows, lengths, lengths)
    if isinstance(workload, DefinedWorkload):
        extents = workload.context or workload.lengths
        work = {n: _work(workload, operator, n) for n in set(extents)}
        costs = np.array([work[length] for length in extents])
        if costs[lengths > 0].min() > _OVERDRAFT * MAX_WORK:
            return np.zeros(len(lengths), bool)
        return _within(MAX_WORK, costs, lengths)
    if isinstance(workload, BuiltInWorkload) and workload.op in (*GATES, MODEL):
        return _within(min(MAX_ROWS, MAX_PRODUCTS // workload.width**2) // workload.layers, lengths, lengths)
    return np.ones(len(lengths), bool)


def _work(workload: DefinedWorkload, operator: Operator, length: int) -> float:
    """A definition's tape may be too large for any sequence. A built-in recurrence needs none for its results."""
    work = work_of(operator, _alone(workload, length))
    if np.isinf(work) and operator.real_choices and not operator.other_lods:
        by_rows = length * work_of(operator, _alone(workload, 1))
        return by_rows if by_rows <= MAX_WORK else work
    return work


def _alone(workload: DefinedWorkload, length: int) -> Recipe:
    if not workload.context:
        return replace(workload.recipe, lengths=(length,))
    relations = dict.fromkeys(map(relation_axis, workload.outline.other_lods), up_to(length))
    return replace(workload.recipe, lengths=(1,)).choosing(**relations)


def _within(budget: float, costs: Array, lengths: Array) -> Array:
    order = np.argsort(lengths, kind="stable")
    if costs[order[-1]] <= budget:
        order = np.roll(order, 1)
    chosen = np.zeros(len(lengths), bool)
    chosen[order[costs[order].cumsum() <= budget]] = True
    chosen[order[lengths[order] > 0][0]] = True  # never only empty ones
    return chosen
