"""What changed since an earlier run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from lodcheck.reports.compare import drift, growth
from lodcheck.reports.compare.columns import Column, distinct, grouped, limit_in_words, places
from lodcheck.reports.model.causes import Cause
from lodcheck.reports.model.conditions import all_hold, listed
from lodcheck.reports.model.files import FileError
from lodcheck.reports.model.identity import identity_of, is_side_of, may_show_as
from lodcheck.reports.model.run import FAILING, NOT_REACHED, Finding, Flaw, Result, Run, gravity
from lodcheck.reports.model.verdicts import counted

ChangeKind = Literal["newly failing", "no longer supported", "less accurate", "fixed"]
Seen = tuple[Result, Finding]
# These see faults that no other check can, so their findings say nothing of another check's.
_CHECKS_APART = ("purity", "layout")
# A seed gives the same cases only with the same versions of these.
_DRAWING = ("lodcheck", "hypothesis", "numpy")
_MOST_NAMED = 6


@dataclass
class Change:
    kind: ChangeKind
    column: Column
    op: str  # empty if it concerns the whole backend
    detail: str
    cause: Cause | None = None

    @property
    def is_regression(self) -> bool:
        return self.kind != "fixed"

    @property
    def fails(self) -> bool:
        """Whether it fails the run, which may let milder findings pass."""
        least = self.column.fail_on
        if self.cause:
            return gravity(self.cause.severity) <= gravity(least)
        if self.kind == "newly failing":
            return any(result.fails_at(least) for result in self.column.by_op[self.op])
        return self.is_regression

    @property
    def place(self) -> str:
        return f"{self.column.label} {self.op}".rstrip()


@dataclass
class Changes:
    baseline: str
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.is_regression]

    @property
    def by_kind(self) -> dict[ChangeKind, list[Change]]:
        groups = grouped(self.changes, lambda change: change.kind)
        return {kind: groups[kind] for kind in get_args(ChangeKind) if kind in groups}

    @property
    def summary(self) -> str:
        fixed = len(self.changes) - len(self.regressions)
        worse = counted(len(self.regressions), "regression") if self.regressions else "no regression"
        return f"{worse}, {fixed} fixed" if fixed else worse


def counterparts(baseline: Sequence[Column], names: Sequence[str]) -> dict[str, Column]:
    """Backend name -> its column in the baseline. One backend on each side matches under any name."""
    files = listed(distinct(source.name for column in baseline for source in column.sources), "and")
    by_name = {column.backend.name: column for column in baseline}
    if len(by_name) < len(baseline):
        raise FileError(f"the baseline {files} holds the same backend more than once")
    if len(baseline) == len(set(names)) == 1:
        return {names[0]: baseline[0]}
    if names and by_name.keys().isdisjoint(names):
        raise FileError(
            f"the baseline {files} has no results of {listed(distinct(names), 'or')}: "
            f"it has those of {listed(by_name, 'and')}"
        )
    return by_name


def compare(baseline: Sequence[Column], columns: Sequence[Column]) -> Changes:
    olds = counterparts(baseline, [column.backend.name for column in columns])
    sources = [source for column in baseline for source in column.sources]
    found = Changes(listed(distinct(source.name for source in sources), "and"))
    if not all(source.run.complete for source in sources):
        found.notes.append("The baseline is incomplete.")
    for new in columns:
        old = olds.get(new.backend.name) or replace(new, sources=[], by_task={})
        step = _Step(old, new)
        found.changes += [*step.newly_failing(), *step.lost(), *step.less_accurate(), *step.fixed()]
        found.notes += step.notes()
    if left := [name for name in olds if all(column.backend.name != name for column in columns)]:
        found.notes.append(f"In the baseline but not in this run: {', '.join(left)}.")
    return found


class _Step:
    """One backend, from the baseline to now."""

    def __init__(self, old: Column, new: Column) -> None:
        self.old, self.new = old, new
        pairs = [(old.by_task[task], result) for task, result in new.by_task.items() if task in old.by_task]
        pairs = [pair for pair in pairs if all(result.status != NOT_REACHED for result in pair)]
        if not any(source.run.selection for source in old.sources):  # nor did such files count these
            pairs = [(before, drift.without_backward_declines(after)) for before, after in pairs]
        self.pairs = grouped(pairs, lambda pair: (pair[1].op, pair[1].dtype))
        drawings = [_drawing(source.run) for source in (*old.sources, *new.sources)]
        self.differences = [key for key in drawings[0] if len({each[key] for each in drawings}) > 1]
        self.same_cases = not self.differences

    def notes(self) -> Iterator[str]:
        label = self.new.label
        if not self.pairs:
            yield f"The baseline has none of these checks of {label}: any failure counts as new."
            return
        if not self.same_cases:
            yield (
                f"The baseline of {label} has another {listed(self.differences, 'and')}, and so other cases: "
                "a rare failure may look new, or fixed."
            )
        if added := len(self.new.by_task.keys() - self.old.by_task.keys()):
            yield f"Not in the baseline, so a failure there may count as new: {counted(added, 'check')} of {label}."
        if unmatched := len(self.old.by_task.keys() - self.new.by_task.keys()):
            yield f"Not run again, so not compared: {counted(unmatched, 'check')} of {label}."

    def newly_failing(self) -> Iterator[Change]:
        changes = list(self._new_faults())
        yield from changes
        # A second fault can look so like the first that one finding stands for both.
        for op in distinct(op for op, _ in self.pairs if all(change.op != op for change in changes)):
            if detail := next(self._widenings(op), None):
                yield Change("newly failing", self.new, op, detail)

    def _widenings(self, op: str) -> Iterator[str]:
        for result in self.new.by_op[op]:
            if before := _counterpart(self.old, result):
                for feature, value in growth.newly_failing_values((before, result), self.same_cases):
                    yield f"now also fails where {feature} is {value} ({_place(result)})"

    def _new_faults(self) -> Iterator[Change]:
        for cause in self.new.causes:
            if cause.finding.known is not None:
                continue
            # Another seed may show an old fault in more places. The same seed should not.
            members = cause.members
            if not self._failed_before(members[0]):
                yield Change("newly failing", self.new, cause.result.op, _in_brief(cause), cause)
            elif self.same_cases and (spread := [seen for seen in members if self._has_spread_to(seen)]):
                detail = _in_brief(Cause(*spread[0], spread[1:]))
                yield Change("newly failing", self.new, cause.result.op, detail, cause)
            elif flaws := self._new_flaws(cause):
                named = [*map(str, flaws[:_MOST_NAMED]), *["..."] * (len(flaws) > _MOST_NAMED)]
                detail = f"now also {'; '.join(named)} ({places(cause)})"
                yield Change("newly failing", self.new, cause.result.op, detail, cause)
            elif milder := self._milder_before(cause):
                detail = f"was {milder}, and is now {_in_brief(cause)}"
                yield Change("newly failing", self.new, cause.result.op, detail, cause)
        for result in self.new.undetailed:
            before = _counterpart(self.old, result)
            if result.status in FAILING and not (before and before.status in (result.status, "known")):
                yield Change("newly failing", self.new, result.op, f"{result.status}: {_place(result)}")

    def _before(self, cause: Cause) -> list[Cause]:
        """The baseline's causes that it continues."""
        return [
            old
            for old in self.old.causes
            if old.result.op == cause.result.op
            and any(_accounts_for(earlier, later) for earlier in old.members for later in cause.members)
        ]

    def _milder_before(self, cause: Cause) -> str | None:
        """The severity that a major fault had. Other cases may show a larger error by chance."""
        before = min((old.severity for old in self._before(cause)), key=gravity, default=None)
        return before if self.same_cases and cause.severity == "major" and before != "major" else None

    def _new_flaws(self, cause: Cause) -> list[Flaw]:
        olds = [finding for old in self._before(cause) for _, finding in old.members]
        news = [finding for _, finding in cause.members] if olds else []
        return distinct(flaw for finding in news for flaw in growth.new_flaws(olds, finding))

    def _failed_before(self, seen: Seen) -> bool:
        before = _counterpart(self.old, seen[0])
        if before and not before.findings and before.status in (seen[0].status, "known"):
            return True
        return any(
            _accounts_for(earlier, seen) and self._within(earlier[1], seen[1])
            for earlier in _findings(self.old, seen[0].op)
        )

    def _within(self, old: Finding, new: Finding) -> bool:
        """Whether the new case meets the old conditions. A fault that has widened is a regression."""
        for condition in old.conditions:
            value = new.features.get(condition.feature)
            # Where a threshold is put depends on the values drawn.
            if isinstance(value, float) or not self.same_cases:
                condition = condition.loosened()
            if not condition.holds(new.features):
                return old.conditions == new.conditions
        return True

    def _has_spread_to(self, seen: Seen) -> bool:
        before = _counterpart(self.old, seen[0])
        return before is not None and (
            before.status == "pass" or (seen[1].explained and not self._failed_before(seen))
        )

    def fixed(self) -> Iterator[Change]:
        # Declining the case does not fix it.
        narrowed = {change.op for change in self.lost()}
        for cause in self.old.causes:
            op, members = cause.result.op, cause.members
            now = _counterpart(self.new, cause.result)
            if op in narrowed or not (now and now.cases):
                continue
            persists = any(_may_persist(seen, later) for seen in members for later in _findings(self.new, op))
            if not persists and (now.findings or now.status == "pass"):
                yield Change("fixed", self.new, op, _in_brief(cause))
        for result in self.old.undetailed:
            if (now := _counterpart(self.new, result)) and now.status == "pass":
                yield Change("fixed", self.new, result.op, f"{result.status}: {_place(result)}")

    def lost(self) -> Iterator[Change]:
        old, new = self.old.backend, self.new.backend
        for dtype in self.old.dtypes:
            if dtype in old.dtypes and new.dtypes and dtype not in new.dtypes:
                yield Change("no longer supported", self.new, "", dtype)
        losses = [
            (op, loss, dtype)
            for (op, dtype), pairs in self.pairs.items()
            for loss in _losses(pairs, self._same_draws(op))
        ]
        for (op, loss), same in grouped(losses, lambda each: each[:2]).items():
            yield Change(
                "no longer supported", self.new, op, f"{loss}, in {', '.join(each[2] for each in same)}"
            )
        for op in distinct(op for op, _ in self.pairs):
            for limit in self._new_limits(op):
                yield Change("no longer supported", self.new, op, limit)

    def _same_draws(self, op: str) -> bool:
        """The search draws within a backend's limits."""
        return self.same_cases and self.old.limits(op) == self.new.limits(op)

    def _new_limits(self, op: str) -> Iterator[str]:
        for feature, allowed in self.new.backend.backward_supports.get(op, {}).items():
            judged = [r.coverage.get(feature, {}) for r in self.old.by_op[op] if r.check == "gradient"]
            if not {value for each in judged for value in each} <= set(map(str, allowed)):
                yield f"its backward pass now needs that {limit_in_words(feature, allowed)}"
        declared = self.old.backend.supports.get(op, {})
        coverages = [result.coverage for result in self.old.by_op[op] if result.coverage]
        for feature, allowed in self.new.backend.supports.get(op, {}).items() if coverages else ():
            before = declared.get(feature) or [value for each in coverages for value in each.get(feature, {})]
            if not before or not set(map(str, before)) <= set(map(str, allowed)):
                yield f"now declares that {limit_in_words(feature, allowed)}"

    def less_accurate(self) -> Iterator[Change]:
        old, new = self.old.backend, self.new.backend
        # A declared precision widens the allowance, so the shares alone would not show it.
        for dtype, low in new.precision.items():
            if _bits(low) < _bits(old.precision.get(dtype, dtype)):
                yield Change("less accurate", self.new, "", f"now declares {low} precision in {dtype}")
        for (op, dtype), pairs in self.pairs.items():
            same_limits = old.supports.get(op) == new.supports.get(op)
            if not same_limits or old.precision.get(dtype) != new.precision.get(dtype):
                continue
            # What a backend has gained or repaired may well round more than the rest.
            if drift.newly_declined([(after, before) for before, after in pairs]):
                continue
            alike = [pair for pair in pairs if _extent(pair[0]) == _extent(pair[1])]
            if drift.errors_grew(alike, self.same_cases):
                before, after = (drift.worst_share(side) for side in zip(*alike, strict=True))
                detail = (
                    f"errors grew in {dtype}: the worst from {before:.2g} to {after:.2g} of the allowance"
                )
                yield Change("less accurate", self.new, op, detail)


def _drawing(run: Run) -> dict[str, object]:
    """What decides a run's cases."""
    versions = {f"version of {name}": run.versions.get(name) for name in _DRAWING}
    # The search has changed since the files that record no selection.
    cases = {
        "budget": tuple(r.cases for r in run.results if r.cut_short),
        "use of few shapes": any(r.few_shapes for r in run.results),
    }
    return {"seed": run.seed, "profile": run.profile, **versions, **cases, "search": run.selection is None}


def _losses(pairs: list[drift.Pair], same_cases: bool) -> Iterator[str]:
    """What was judged of one operator in one dtype, and no longer is."""
    if gone := [new for old, new in pairs if old.cases and not new.cases and not _unlucky(old, new)]:
        everything = len(pairs) > 1 and not any(new.cases for _, new in pairs)
        checks = "every check" if everything else listed((result.check for result in gone), "and")
        yield f"{checks} now {listed(distinct(result.status for result in gone), 'or')}"
    # A check that fails stops short of some outputs, and of the backward pass.
    passing = [(old, new) for old, new in pairs if old.status == new.status == "pass"]
    if not gone and any(
        new.forward_only and not old.forward_only and not new.declined for old, new in passing
    ):
        yield "gradients no longer judged"
    whole = [(old, new) for old, new in passing if new.check in ("output", "gradient")]
    absent_before = {name for old, _ in pairs for name in old.unsupported}
    if tensors := sorted({name for _, new in whole for name in new.unsupported} - absent_before):
        yield f"no longer returns {listed(tensors, 'and')}"
    reasons = drift.newly_declined([(old, new) for old, new in pairs if old.cases and new.cases])
    if same_cases and not reasons:  # chance has no part in it
        worse = [new for old, new in passing if new.declined > old.declined and _extent(old) == _extent(new)]
        reasons = distinct(reason for new in worse for reason in new.reasons)
    if reasons:
        yield f"now declines more cases ({'; '.join(reasons[:3])})"


def _unlucky(old: Result, new: Result) -> bool:
    """Whether a check of few cases may have judged none by chance alone."""
    unjudged = old.declined + old.inconclusive
    tried = new.declined + new.inconclusive
    return tried > 0 and (unjudged / (unjudged + old.cases)) ** tried > drift.CHANCE


def _accounts_for(earlier: Seen, later: Seen) -> bool:
    (old_result, old), (result, new) = earlier, later
    same_check = old_result.check == result.check
    if not same_check and (old_result.check in _CHECKS_APART or not old.explained):
        return False
    if not old.explained and old_result.dtype != result.dtype:
        return False
    if identity_of(old) == identity_of(new) or is_side_of(new, old):
        return True
    # Another seed may put a fault's bounds elsewhere, and so give it another name.
    loosened = (condition.loosened() for condition in old.conditions)
    return may_show_as(old, new.signature) and all_hold(loosened, new.features)


def _may_persist(earlier: Seen, later: Seen) -> bool:
    """Whether a finding of today is the old one, or could hide it."""
    hides = earlier[0].check == later[0].check and all_hold(later[1].conditions, earlier[1].features)
    return hides or _accounts_for(earlier, later)


def _findings(column: Column, op: str) -> list[Seen]:
    return [(result, finding) for result in column.by_op.get(op, []) for finding in result.findings]


def _counterpart(column: Column, result: Result) -> Result | None:
    return column.by_task.get((result.op, result.dtype, result.check))


def _extent(result: Result) -> tuple[object, ...]:
    return result.status, result.unsupported, result.forward_only, len(result.findings)


def _bits(precision: str) -> int:
    return {"float64": 53, "float32": 24, "tf32": 11, "float16": 11, "bfloat16": 8}.get(precision, 0)


def _place(result: Result) -> str:
    return f"{result.check} in {result.dtype}"


def _in_brief(cause: Cause) -> str:
    finding = cause.finding
    when = f": {finding.claim}" if finding.when else ""
    severity = f"{cause.severity}: " if cause.severity else ""
    return f"{severity}{finding.phase}, {finding.symptom}{when} ({places(cause)})"
