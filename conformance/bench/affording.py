"""Which of a workload's sequences the reference can take in a few seconds."""

from dataclasses import replace

import numpy as np

from lodcheck.conformance.bench.built_in import GATES, MODEL, BuiltInWorkload
from lodcheck.conformance.bench.defined import DefinedWorkload
from lodcheck.conformance.bench.workload import Workload
from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array

# The reference of a recurrent operator takes a row at a time.
MAX_ROWS = 8000
MAX_PRODUCTS = 3 * 10**8  # rows x D x D
MAX_WORK = 30 * ORDINARY_WORK  # of a definition
_OVERDRAFT = 10  # how many times that one sequence may cost, where the other choice is to check nothing


def affordable_sequences(workload: Workload, operator: Operator) -> Array:
    """A mask of them: the longest first, then short ones. It is empty if a definition can take not even one."""
    lengths = np.array(workload.lengths)
    if isinstance(workload, DefinedWorkload):
        work = {n: work_of(operator, replace(workload.recipe, lengths=(n,))) for n in set(workload.lengths)}
        costs = np.array([work[length] for length in workload.lengths])
        if costs[lengths > 0].min() > _OVERDRAFT * MAX_WORK:
            return np.zeros(len(lengths), bool)
        return _within(MAX_WORK, costs, lengths)
    if isinstance(workload, BuiltInWorkload) and workload.op in (*GATES, MODEL):
        return _within(min(MAX_ROWS, MAX_PRODUCTS // workload.width**2) // workload.layers, lengths, lengths)
    return np.ones(len(lengths), bool)


def _within(budget: float, costs: Array, lengths: Array) -> Array:
    order = np.argsort(lengths, kind="stable")
    if costs[order[-1]] <= budget:
        order = np.roll(order, 1)
    chosen = np.zeros(len(lengths), bool)
    chosen[order[costs[order].cumsum() <= budget]] = True
    chosen[order[lengths[order] > 0][0]] = True  # never only empty ones
    return chosen
