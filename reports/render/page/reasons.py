"""Why a cell is not a plain pass, in sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lodcheck.reports.compare.columns import Column, distinct, grouped
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.conditions import listed
from lodcheck.reports.model.run import BACKWARD_DECLINED, FAILING, NOT_REACHED, Result
from lodcheck.reports.model.verdicts import counted, label_of


@dataclass
class Reason:
    """Of the results of one operator and backend that have the same one."""

    label: str
    results: list[Result]
    causes: list[Cause]
    sentences: list[str]

    @property
    def place(self) -> str:
        """For example "output and gradient in float32; scale in float32 and float64"."""
        by_check = grouped(self.results, lambda result: result.check)
        by_dtypes = grouped(by_check, lambda check: listed([r.dtype for r in by_check[check]], "and"))
        return "; ".join(f"{listed(checks, 'and')} in {dtypes}" for dtypes, checks in by_dtypes.items())


def reasons_of(column: Column, op: str, causes: dict[int, list[Cause]]) -> list[Reason]:
    """`causes` has those of each result, by its `id`."""

    def kind(result: Result) -> tuple[object, ...]:
        counts = map(bool, (result.skipped, result.declined, result.inconclusive))
        own = map(id, causes.get(id(result), ()))
        return label_of([result]), *own, *counts, *_gaps(column, result)

    others = [result for result in column.by_op[op] if label_of([result]) != "pass"]
    return [
        Reason(label_of(own[:1]), own, causes.get(id(own[0]), []), [*_gaps(column, own[0]), *_left_out(own)])
        for own in grouped(others, kind).values()
    ]


def _gaps(column: Column, result: Result) -> Iterator[str]:
    if result.status == NOT_REACHED:
        yield "The run's budget of time ended before the first case."
    elif result.cut_short:
        yield "The run's budget of time ended before the last case."
    elif result.status == "unsupported" and not result.declined:
        if result.op in column.absent:
            yield "The backend does not have this operator."
        elif not any(r.cases or r.declined for r in column.by_op[result.op] if r.dtype == result.dtype):
            yield "The backend does not offer the operator in this dtype."
        elif result.check == "gradient":
            yield "The backend has no backward pass for this operator."
        else:
            yield "The backend's declared limits leave no case for this check."
    elif result.status in (*FAILING, "known") and not result.findings:
        yield "The result file gives no details of the failure."
    if result.forward_only and result.status == "pass":
        yield "Only the forward pass was judged: the backend gave no gradient."
    if result.status == "pass" and result.left_much_out and not result.inconclusive:
        yield "Most of its values were undefined, as beside an overflow, so that anything was right there."
    if result.unsupported:
        yield f"The backend does not return {listed(result.unsupported, 'or')}, so that was not judged."


def _left_out(results: Sequence[Result]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(result.reasons if result.declined or result.inconclusive else {})
    for reason, count in counts.most_common():
        what = (
            f"The backward pass of {counted(count, 'case')} was"
            if reason.startswith(BACKWARD_DECLINED)
            else ""
        )
        what = what or f"{counted(count, 'case')} {'was' if count == 1 else 'were'}"
        yield f"{what} not judged: {reason.removeprefix(BACKWARD_DECLINED).rstrip('.')}."
    if not counts and (left := sum(result.declined + result.inconclusive for result in results)):
        yield f"Of its cases, {left:,} could not be judged."
    if skipped := sum(result.skipped for result in results):
        yield f"The search skipped {counted(skipped, 'case')} that would only have repeated a finding."


def dtypes_of(cause: Cause) -> list[str]:
    return distinct(result.dtype for result, _ in cause.members)
