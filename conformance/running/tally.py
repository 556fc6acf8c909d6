"""Counts a check's verdicts into its result."""

import bisect
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from lodcheck.conformance.cases.features import COUNTS, bucket, length_features
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import CHECKS, EXTREMES
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.conditions import Features, all_hold
from lodcheck.reports.model.run import (
    BACKWARD_DECLINED,
    SHARE_EDGES,
    Accuracy,
    Flaw,
    KnownUse,
    Result,
    Signature,
    Ulps,
    first_status,
)

_MOST_REASONS = 20
_PARTLY_KNOWN = "A known failure covers only part of this. It does not cover: "
Covering = dict[Flaw, list[KnownFailure]]


class Tally:
    def __init__(self, backend: str, operator: Operator, cell: Cell, known: Iterable[KnownFailure]) -> None:
        place = backend, cell.op, cell.dtype, cell.check
        self.result = Result(*place, "unsupported", sizes=list(operator.sizes), family=operator.family)
        self.known = {
            entry: KnownUse(entry.number, entry.reason) for entry in known if entry.applies_to(*place)
        }
        self._backward_pending, self._ragged = CHECKS[cell.check].backward, operator.ragged
        self._failed: list[tuple[Signature, Features, Covering]] = []

    def known_as(self, trial: Trial) -> list[KnownFailure]:
        """The entries that cover a failure. None, unless together they cover every flaw of it."""
        covering = self._covering(trial).values()
        return list(dict.fromkeys(chain(*covering))) if all(covering) else []

    def add(self, trial: Trial) -> None:
        result, verdict, recipe = self.result, trial.verdict, trial.recipe
        if isinstance(verdict, Declined | Inconclusive):
            result.declined += isinstance(verdict, Declined)
            result.inconclusive += isinstance(verdict, Inconclusive)
            self._add_reason(verdict.reason)
            return
        result.cases += 1
        self._count(recipe, result.coverage)
        self._add_extents(trial)
        for each in verdict.ulps:
            self._add_ulps(each)
        if isinstance(verdict, Failure):
            self._add_failure(trial)
        else:
            for entry, use in self.known.items():
                use.cases += entry.was_tried_by(verdict) and all_hold(entry.conditions, trial.features)
            self._add_pass(verdict, recipe)

    def finish(self) -> Result:
        result = self.result
        for failed in self._failed:
            self._attribute(*failed)
        result.known_uses = [use for use in self.known.values() if use.cases]
        result.forward_only = self._backward_pending and result.cases > 0
        # If all that it passed has no row, what it declined or left undecided gives the status.
        passes = result.judged_a_row or (result.cases and not result.declined and not result.inconclusive)
        result.status = first_status(
            [
                *("known" if finding.known is not None else finding.kind for finding in result.findings),
                "pass" if passes else "inconclusive" if result.inconclusive else "unsupported",
            ]
        )
        return result

    def _covering(self, trial: Trial) -> Covering:
        if not isinstance(failure := trial.verdict, Failure):
            return {}
        return {
            flaw: [entry for entry in self.known if entry.covers(flaw, trial.features, failure.is_non_finite)]
            for flaw in failure.flaws
        }

    def _add_extents(self, trial: Trial) -> None:
        operator, recipe = trial.operator, trial.recipe
        extents = {"rows": recipe.rows} if operator.has_rows else {}
        if operator.ragged:
            extents |= {"sequences": len(recipe.lengths), "max_length": max(recipe.lengths, default=0)}
        for lod in operator.other_lods:
            if (leader := trial.case.inputs.get(operator.leader(lod).name)) is not None:
                extents[f"{lod}_max_length"] = int(leader.lengths.max(initial=0))
        extents |= {size: recipe[size] for size in operator.sizes if size in recipe.choices}
        for name, extent in extents.items():
            self.result.largest[name] = max(self.result.largest.get(name, 0), int(extent))

    def _add_ulps(self, new: Ulps) -> None:
        by_phase = {each.phase: each for each in self._accuracy().ulps}
        old = by_phase.get(new.phase, new)
        # Only the sweep reaches every stretch of the inputs.
        by_input = map(max, old.by_input, new.by_input) if CHECKS[self.result.check] is EXTREMES else ()
        worst = max(new, old, key=lambda each: each.ulps)
        by_phase[new.phase] = replace(
            worst, by_input=tuple(float(f"{min(ulps, 1e300):.2g}") for ulps in by_input)
        )
        self._accuracy().ulps = [by_phase[phase] for phase in sorted(by_phase, reverse=True)]

    def _add_reason(self, reason: str) -> None:
        reasons = self.result.reasons
        if reason in reasons or len(reasons) < _MOST_REASONS:
            reasons[reason] = reasons.get(reason, 0) + 1

    def _add_failure(self, trial: Trial) -> None:
        failure, covering = trial.failure, self._covering(trial)
        self._count(trial.recipe, self.result.failures)
        self._failed.append((failure.signature, dict(trial.features), covering))
        self._backward_pending &= failure.phase != "backward"
        if failure.mismatch:
            self._accuracy().histogram[-1] += 1
        for entry in set(chain(*covering.values())):
            self.known[entry].cases += 1
            self.known[entry].failures += 1

    def _attribute(self, signature: Signature, features: Features, covering: Covering) -> None:
        """Adds a case's flaws to the finding that stands for it, whose own small case may show only some."""
        new = [flaw for flaw, entries in covering.items() if not entries]
        reasons = [entry.reason for entry in chain(*covering.values())]
        finding = max(
            (each for each in self.result.findings if each.known in ([None] if new else reasons)),
            key=lambda each: (
                each.signature == signature,
                all_hold(each.conditions, features),
            ),
            default=None,
        )
        if finding is not None:
            finding.flaws = sorted({*finding.flaws, *covering})
            if new and reasons and not any(hint.startswith(_PARTLY_KNOWN) for hint in finding.hints):
                finding.hints = [*finding.hints, f"{_PARTLY_KNOWN}{'; '.join(map(str, new))}."]

    def _add_pass(self, verdict: Passed, recipe: Recipe) -> None:
        if verdict.declined or verdict.untried:
            self.result.declined += 1
            self._add_reason(verdict.untried or BACKWARD_DECLINED + verdict.declined)
        self._backward_pending &= not verdict.backward
        self.result.values += verdict.values
        self.result.undefined += verdict.undefined
        if verdict.scatter:
            self._accuracy().scattered += 1
            self._accuracy().scatter = max(self._accuracy().scatter, float(f"{verdict.scatter:.3g}"))
        self.result.unsupported = sorted({*self.result.unsupported, *verdict.unsupported})
        if verdict.share is not None and recipe.rows:
            accuracy, share = self._accuracy(), float(f"{verdict.share:.3g}")
            accuracy.histogram[bisect.bisect_left(SHARE_EDGES, share)] += 1
            accuracy.worst = max(accuracy.worst, share)
            if self._ragged:
                length = str(bucket(max(recipe.lengths)))
                accuracy.by_length[length] = max(accuracy.by_length.get(length, 0.0), share)

    def _accuracy(self) -> Accuracy:
        self.result.accuracy = self.result.accuracy or Accuracy()
        return self.result.accuracy

    def _count(self, recipe: Recipe, table: dict[str, dict[str, int]]) -> None:
        shape = length_features(recipe.lengths) if self._ragged else {"rows": recipe.rows}
        for feature, value in {**recipe.choices, **shape}.items():
            key = str(bucket(value) if feature in COUNTS else value)
            counts = table.setdefault(feature, {})
            counts[key] = counts.get(key, 0) + 1
