"""A part of `purity`, for a kernel that declares `batch_invariant`: a sequence gives the same bits in any batch."""

from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.execution.session import Session
from lodcheck.conformance.execution.verdict import Failure, Stop
from lodcheck.conformance.operators.case import Case, Tensors, differs, elements_of, widened
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Scope

DEPENDS_ON_THE_BATCH = "depends on the batch"
# Kernels choose their tiles and splits by the size of the batch, so one batch is far larger.
_MANY_SEQUENCES, _MOST_ELEMENTS = 130, 2_000_000


def check_invariance(session: Session, operator: Operator, case: Case, outputs: Tensors) -> None:
    """Checks that a sequence gives the same bits alone as in `outputs`, the case's own.

    Where an operator has no LoD, each row stands for a sequence.
    """
    first = rows_of(case.first)
    if not first.ndim or not len(first):
        return
    lengths = case.first.lengths if isinstance(case.first, LoDTensor) else np.ones(len(first), int)
    count, blanks = len(lengths), operator.blank_outputs(case)
    copies = min(-(-_MANY_SEQUENCES // count), _MOST_ELEMENTS // (elements_of(case) + 1)) or 1
    batches = {f"sequence {n} alone": [n] for n in (int(lengths.argmax()), count - 1)}
    batches[f"a batch of {count * copies:,} that repeats its sequences"] = [*range(count)[::-1]] * copies
    for title, order in batches.items():
        inputs = {name: _picked(operator, name, value, lengths, order) for name, value in case.inputs.items()}
        if any(value is None for value in inputs.values()):
            return
        try:
            others = session.forward(replace(case, inputs=inputs, grads={}))
        except Stop as stop:
            if isinstance(stop.verdict, Failure):
                raise
            continue
        for name in [name for name in outputs if name in others]:
            rows, blank = rows_of(outputs[name]), blanks[name]
            if rows.shape != rows_of(blank).shape or operator.tensors[name].scope is Scope.SHARED:
                continue  # a wrong shape is for `output` to report
            whole = blank.with_data(rows) if isinstance(blank, LoDTensor) else rows
            own, other = _picked(operator, name, whole, lengths, order), rows_of(others[name])
            if own is not None and rows_of(own).shape == other.shape and differs(own, other):
                gap = np.abs(widened(rows_of(own)) - widened(other)).max()
                message = (
                    f"batch_invariant is declared, but {name} has other bits for {title} than in the "
                    f"case's own batch; they differ by up to {gap:.3g}."
                )
                raise Stop(Failure("fail", "forward", DEPENDS_ON_THE_BATCH, message, tensors=(name,)))


def _picked(operator: Operator, name: str, value: Any, lengths: Array, order: list[int]) -> Any:
    """Those sequences of a tensor. None if its first axis runs over neither sequences nor rows."""
    if operator.tensors[name].scope is Scope.SHARED:
        return value
    if isinstance(value, LoDTensor):
        if len(value.lengths) != len(lengths):
            return None
        sequences = list(value.sequences())
        return LoDTensor.from_lengths(np.concatenate([sequences[n] for n in order]), [value.lengths[order]])
    if operator.tensors[name].scope is Scope.SEQUENCES:
        return value[order] if len(value) == len(lengths) else None
    if value.shape[:1] != (lengths.sum(),):
        return None
    return _picked(operator, name, LoDTensor.from_lengths(value, [lengths]), lengths, order).data
