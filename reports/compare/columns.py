"""A report's columns: each backend's results, under a label of its own."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from lodcheck.reports.model.causes import Cause, causes
from lodcheck.reports.model.conditions import Condition, Value
from lodcheck.reports.model.run import FAILING, SEVERITIES, BackendInfo, Result, Run, Severity, gravity
from lodcheck.reports.model.verdicts import counted, largest_judged, title_of

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
Task = tuple[str, str, str]  # operator, dtype, check


@dataclass
class Source:
    """A run, and the file or files that it came from."""

    name: str
    run: Run
    notes: list[str] = field(default_factory=list)  # what merging its shards found


@dataclass
class Column:
    """One backend at one version. Runs that checked different parts of it share a column."""

    label: str
    backend: BackendInfo
    sources: list[Source]
    by_task: dict[Task, Result]

    @cached_property
    def results(self) -> list[Result]:
        return list(self.by_task.values())

    @cached_property
    def by_op(self) -> dict[str, list[Result]]:
        return grouped(self.results, lambda result: result.op)

    @cached_property
    def causes(self) -> list[Cause]:
        return causes(self.results)

    @cached_property
    def dtypes(self) -> list[str]:
        return distinct(result.dtype for result in self.results)

    @property
    def failing(self) -> list[Result]:
        return [result for result in self.results if result.status in FAILING]

    @property
    def undetailed(self) -> list[Result]:
        """Failures for which the file holds no finding."""
        return [r for r in self.results if r.status in (*FAILING, "known") and not r.findings]

    @cached_property
    def absent(self) -> list[str]:
        """The operators that the backend does not have."""
        return [
            op
            for op, results in self.by_op.items()
            if all(result.status == "unsupported" and not result.declined for result in results)
        ]

    @property
    def is_whole(self) -> bool:
        return all(source.run.complete and not source.run.is_split for source in self.sources)

    @cached_property
    def is_as_asked(self) -> bool:
        """Whether its runs are whole, and judged all that they were asked for by name."""
        if any(result.cut_short for result in self.results):
            return False
        return self.is_whole and not any(self.backend.name in source.run.unchecked for source in self.sources)

    @cached_property
    def standing(self) -> str:
        if self.failing:
            return "does not conform"
        if not any(result.judged_a_row for result in self.results):
            return "was not checked"
        if not self.is_as_asked:
            return "was checked only in part"
        if any(result.status == "known" for result in self.results):
            return "has only known failures"
        return "conforms in what was judged"

    @property
    def fail_on(self) -> Severity:
        return max((source.run.fail_on for source in self.sources), key=gravity)

    @cached_property
    def by_severity(self) -> dict[Severity, list[Cause]]:
        """Its new findings, as far as they were rated."""
        rated = grouped((c for c in self.causes if c.finding.known is None), lambda cause: cause.severity)
        return {severity: rated[severity] for severity in SEVERITIES if severity in rated}

    @property
    def tally(self) -> str:
        """For example "3 major, 9 edge, 1 known failure"; empty if nothing is wrong."""
        rated = [f"{len(own):,} {severity}" for severity, own in self.by_severity.items()]
        return ", ".join(filter(None, [*rated, self.unrated_tally]))

    @property
    def unrated_tally(self) -> str:
        counts = {
            "finding": sum(c.finding.known is None and c.severity is None for c in self.causes),
            "failing check": sum(result.status in FAILING for result in self.undetailed),
            "known failure": sum(cause.finding.known is not None for cause in self.causes),
        }
        return ", ".join(counted(count, noun) for noun, count in counts.items() if count)

    @property
    def verdict(self) -> str:
        return f"{self.standing}: {self.tally}" if self.tally else self.standing

    @property
    def about(self) -> str:
        return facts(self.backend.info)

    @property
    def precision_notes(self) -> list[str]:
        return [
            f"Judged at its declared {low} precision in {of}." for of, low in self.backend.precision.items()
        ]

    @property
    def declarations(self) -> list[str]:
        """All that changed how it was called or judged."""
        checked = {result.op for result in self.results}
        forms = grouped(
            (op for op in self.backend.batches if op in checked), self.backend.batches.__getitem__
        )
        followed = [f"{name} = {value}" for name, value in self.backend.conventions.items()]
        few = [op for op, results in self.by_op.items() if any(result.few_shapes for result in results)]
        which = "" if len(few) + len(self.absent) == len(self.by_op) else f" of {', '.join(few)}"
        return [
            *([f"The cases{which} share few shapes, as for a kernel that compiles for each."] if few else []),
            *self.precision_notes,
            *([f"Judged by its declared conventions: {', '.join(followed)}."] if followed else []),
            *(f"Given {form} batches for {', '.join(ops)}." for form, ops in forms.items()),
        ]

    def limits(self, op: str) -> str:
        """What the backend declared of an operator, such as "D is 16 or 32; no sequence is empty"."""
        both = [limit_in_words(*limit) for limit in self.backend.supports.get(op, {}).items()]
        backward = [limit_in_words(*limit) for limit in self.backend.backward_supports.get(op, {}).items()]
        return "; ".join([*both, *(f"in the backward pass, {words}" for words in backward)])

    @property
    def limited(self) -> list[str]:
        """The operators on which it has limits."""
        return distinct([*self.backend.supports, *self.backend.backward_supports])

    @cached_property
    def largest(self) -> dict[str, str]:
        """Operator -> the largest sizes that were judged, in words."""
        return {op: words for op, results in self.by_op.items() if (words := largest_judged(results))}

    def not_returned(self, op: str) -> list[str]:
        return sorted({name for result in self.by_op[op] for name in result.unsupported})

    def reasons(self, op: str) -> list[tuple[str, int]]:
        """Why cases were declined or inconclusive, the commonest first."""
        counts: Counter[str] = Counter()
        for result in self.by_op[op]:
            if result.declined or result.inconclusive:
                counts.update(result.reasons)
        return counts.most_common()


def columns_of(sources: Sequence[Source]) -> list[Column]:
    columns: list[Column] = []
    for source in sources:
        described = {backend.name: backend for backend in source.run.backends}
        by_backend = grouped(source.run.results, lambda result: result.backend)
        for name in distinct([*described, *by_backend]):
            backend = described.get(name, BackendInfo(name))
            by_task = {(r.op, r.dtype, r.check): r for r in by_backend.get(name, [])}
            for column in columns:
                if column.backend == backend and column.by_task.keys().isdisjoint(by_task):
                    column.sources.append(source)
                    column.by_task |= by_task
                    break
            else:
                columns.append(Column(name, backend, [source], by_task))
    by_name = grouped(columns, lambda column: column.backend.name)
    for namesakes in by_name.values():
        if len(namesakes) > 1:
            for column, mark in zip(namesakes, _marks(namesakes), strict=True):
                column.label += f" ({mark})"
    return [column for namesakes in by_name.values() for column in namesakes]


def _marks(namesakes: list[Column]) -> list[str]:
    """What tells columns of one name apart: versions if they do, else settings, else files."""
    keys = distinct(key for column in namesakes for key in column.backend.info)
    sources = [column.sources[0] for column in namesakes]
    for marks in (
        *([column.backend.info.get(key, f"no {key}") for column in namesakes] for key in keys),
        [f"seed {source.run.seed}" for source in sources],
        [source.run.profile for source in sources],
        [source.name for source in sources],
    ):
        if len(set(marks)) == len(marks):
            return marks
    return [str(number) for number in range(1, len(namesakes) + 1)]


def limit_in_words(feature: str, allowed: list[Value]) -> str:
    if not allowed:
        return f"no value of {feature} is supported"
    name = "has_empty" if feature == "empty_sequences" else feature
    # A limit is on an attribute or a size, unless it says whether an input is given or two sizes are equal.
    is_attribute = not name.startswith("has_") and "_equals_" not in name
    return str(Condition(name, tuple(allowed), is_attribute=is_attribute))


def places(cause: Cause) -> str:
    """For example "output in float32, float64; gradient in float32"."""
    by_dtypes = grouped(cause.seen_in.items(), lambda place: ", ".join(sorted(place[1])))
    return "; ".join(f"{', '.join(check for check, _ in seen)} in {of}" for of, seen in by_dtypes.items())


def title(cause: Cause) -> str:
    return title_of(cause.result.op, cause.finding, cause.gravest.rating)


def facts(values: dict[str, str]) -> str:
    return ", ".join(f"{key}: {value}" for key, value in values.items())


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def distinct(items: Iterable[K]) -> list[K]:
    return list(dict.fromkeys(items))
