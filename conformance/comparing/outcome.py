"""What `compare` returns, and how it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal

from lodcheck.conformance.comparing.declaring import Declaration
from lodcheck.conformance.comparing.structure import longest
from lodcheck.reports.model.run import Finding
from lodcheck.reports.render.terminal import printable, render_finding

_MOST_REASONS = 3


@dataclass
class FailingCall(Finding):
    """A finding with its smallest call: `kernel(*args, **kwargs)`."""

    args: tuple[Any, ...] = field(default=(), repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    parameters: dict[str, Any] = field(
        default_factory=dict, repr=False
    )  # of modules, by the reference's names
    grads: dict[str, Any] = field(default_factory=dict, repr=False)  # upstream gradients, by result


@dataclass(repr=False)
class Comparison:
    status: Literal["pass", "fail", "not judged"]
    findings: list[FailingCall] = field(default_factory=list)
    inferred: list[str] = field(default_factory=list)
    cases: dict[str, int] = field(default_factory=dict)  # judged, by check
    not_judged: dict[str, int] = field(default_factory=dict)  # cases, by reason
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def ok(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        title = {
            "pass": "The kernel matches the reference.",
            "fail": "The kernel and the reference are not close!",
            "not judged": "The kernel was not judged, which is not a pass.",
        }[self.status]
        judged = ", ".join(f"{count} {check}" for check, count in self.cases.items() if count) or "none"
        reasons = sorted(self.not_judged.items(), key=lambda pair: -pair[1])
        left = [f"  {count} x {reason}" for reason, count in reasons[:_MOST_REASONS]]
        if others := sum(count for _, count in reasons[_MOST_REASONS:]):
            left.append(f"  {others} for other reasons")
        summary = [f"Cases judged: {judged}.", *["Not judged:"] * bool(left), *left, *self.notes]
        inferred = "\n  ".join(["Inferred from the example:", *self.inferred]) if self.inferred else ""
        parts = [title, *map(_in_words, self.findings), inferred, "\n".join(summary)]
        return printable("\n\n".join(filter(None, parts)))


def _in_words(finding: Finding) -> str:
    rating = f" ({finding.rating})" if finding.rating else ""
    lines = [f"{finding.phase.capitalize()}, {finding.symptom}{rating}. In the smallest case found:"]
    if wrong := finding.mismatch:
        tensor = f"{'the gradient of ' * (finding.phase == 'backward')}{wrong.tensor}"
        lines += [
            f"Mismatched elements: {wrong.wrong} / {wrong.size} ({wrong.wrong / wrong.size:.1%}) of {tensor}",
            f"Greatest absolute difference: {wrong.error:.4g} at index {tuple(wrong.index)} "
            f"(up to {wrong.allowance:.3g} allowed)",
        ]
    return "\n".join([*lines, render_finding(finding)])


def inferred_in_words(declaration: Declaration) -> list[str]:
    structure, drawing, lines = declaration.structure, declaration.drawing, []
    for name, argument in declaration.pair.arguments.items():
        part, values = structure.parts.get(name), drawing.floats.get(name) or drawing.integers.get(name)
        words = [
            f"{argument.dtype} [{', '.join(map(str, structure.dims[name]))}]",
            "fixed"
            if name in structure.kept
            else f"{part.kind} of {part.rows}"
            if part
            else values.words
            if values
            else "",
            "written in place" * (name in declaration.translation.written),
            "with gradient" * (name in declaration.pair.differentiated),
        ]
        lines.append(f"{name}: {', '.join(filter(None, words))}")
    for name, dim in structure.followers.items():
        meaning = "the longest length" if dim in map(longest, structure.batch) else dim
        lines.append(f"{name}: {'at least ' * (name in structure.floors)}{meaning}")
    return [*lines, *declaration.inferred.remarks]
