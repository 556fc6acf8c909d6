"""Known failures: conditions under which a failure is expected, each with its reason."""

from dataclasses import dataclass, field

from lodcheck.conformance.execution.verdict import Passed
from lodcheck.conformance.search.precedents import Precedent
from lodcheck.reports.model.conditions import Condition, Features, all_hold
from lodcheck.reports.model.run import Flaw


@dataclass(frozen=True)
class KnownFailure:
    """One entry of a known-failures file. An empty tuple matches anything."""

    number: int  # its place in the file, from 1
    reason: str
    ops: tuple[str, ...]
    backends: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    phases: tuple[str, ...] = ()
    symptoms: tuple[str, ...] = ()
    when: tuple[Condition, ...] = ()
    example: Precedent | None = field(default=None, compare=False)  # a case that shows it, to run first
    tensors: tuple[str, ...] = ()
    non_finite: bool = False  # only where the wrong value, or the right one, is NaN or infinite

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (Condition("dtype", self.dtypes), *self.when) if self.dtypes else self.when

    def applies_to(self, backend: str, op: str, dtype: str, check: str) -> bool:
        # A backend in a file is the same backend from whichever folder its path starts.
        named = not self.backends or any(
            f"/{backend}".lower().endswith(f"/{name}".lower()) for name in self.backends
        )
        return named and _matches((self.ops, op), (self.dtypes, dtype), (self.checks, check))

    def covers(self, flaw: Flaw, features: Features, non_finite: bool = False) -> bool:
        return (
            (non_finite or not self.non_finite)
            and _matches((self.kinds, flaw.kind), (self.phases, flaw.phase))
            and (not self.tensors or flaw.tensor in self.tensors)  # a definition may have both `a` and `A`
            and any(_matches((self.symptoms, each.symptom)) for each in (flaw, flaw.in_essence))
            and all_hold(self.conditions, features)
        )

    def was_tried_by(self, passed: Passed) -> bool:
        """A forward pass alone says nothing of an entry about gradients."""
        return passed.backward or self.phases != ("backward",)


def _matches(*pairs: tuple[tuple[str, ...], str]) -> bool:
    return all(not allowed or value.lower() in map(str.lower, allowed) for allowed, value in pairs)
