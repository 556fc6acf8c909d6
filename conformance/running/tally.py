"""Counts a check's verdicts into its result."""

import bisect
from collections.abc import Iterable

from lodcheck.conformance.cases.features import COUNTS, bucket, length_features
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.execution.verdict import Declined, Failure, Inconclusive, Passed
from lodcheck.conformance.explain.trials import Trial
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.operators.declaration import Operator
from lodcheck.conformance.search.planning import Cell
from lodcheck.reports.model.conditions import all_hold
from lodcheck.reports.model.run import SHARE_EDGES, Accuracy, KnownUse, Result, first_status

_MOST_REASONS = 20


class Tally:
    def __init__(self, backend: str, operator: Operator, cell: Cell, known: Iterable[KnownFailure]) -> None:
        place = backend, cell.op, cell.dtype, cell.check
        self.result = Result(*place, "unsupported", sizes=list(operator.sizes))
        self.known = {
            entry: KnownUse(entry.number, entry.reason) for entry in known if entry.applies_to(*place)
        }
        self._backward_pending, self._ragged = CHECKS[cell.check].backward, operator.ragged

    def known_as(self, trial: Trial) -> list[KnownFailure]:
        failed = isinstance(trial.verdict, Failure)
        return [entry for entry in self.known if failed and entry.covers(trial.failure, trial.features)]

    def add(self, trial: Trial) -> None:
        result, verdict, recipe = self.result, trial.verdict, trial.recipe
        if isinstance(verdict, Declined | Inconclusive):
            result.declined += isinstance(verdict, Declined)
            result.inconclusive += isinstance(verdict, Inconclusive)
            if verdict.reason in result.reasons or len(result.reasons) < _MOST_REASONS:
                result.reasons[verdict.reason] = result.reasons.get(verdict.reason, 0) + 1
            return
        result.cases += 1
        self._cover(recipe)
        if isinstance(verdict, Failure):
            self._backward_pending &= verdict.phase != "backward"
            if verdict.mismatch:
                self._accuracy().histogram[-1] += 1
            for entry in self.known_as(trial):
                self.known[entry].cases += 1
                self.known[entry].failures += 1
        else:
            for entry, use in self.known.items():
                use.cases += entry.was_tried_by(verdict) and all_hold(entry.conditions, trial.features)
            self._add_pass(verdict, recipe)

    def finish(self) -> Result:
        result = self.result
        result.known_uses = [use for use in self.known.values() if use.cases]
        result.forward_only = self._backward_pending and result.cases > 0
        result.status = first_status(
            [
                *("known" if finding.known is not None else finding.kind for finding in result.findings),
                "pass" if result.cases else "inconclusive" if result.inconclusive else "unsupported",
            ]
        )
        return result

    def _add_pass(self, verdict: Passed, recipe: Recipe) -> None:
        self._backward_pending &= not verdict.backward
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

    def _cover(self, recipe: Recipe) -> None:
        shape = length_features(recipe.lengths) if self._ragged else {"rows": recipe.rows}
        for feature, value in {**recipe.choices, **shape}.items():
            key = str(bucket(value) if feature in COUNTS else value)
            counts = self.result.coverage.setdefault(feature, {})
            counts[key] = counts.get(key, 0) + 1
