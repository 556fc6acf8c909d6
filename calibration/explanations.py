"""Prints each planted fault's findings, and whether they are true of fresh cases and name its trigger."""

import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random
from types import ModuleType

import click
import numpy as np
from tabulate import tabulate

from calibration.faults import FAULTS, PlantedFault
from calibration.triggers import names_trigger
from lodcheck.conformance import run
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of, length_features
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.checks import CHECKS, GRADIENT, OUTPUT, SCALE
from lodcheck.conformance.execution.session import InProcessSession, Session
from lodcheck.conformance.execution.verdict import Failure, Passed
from lodcheck.conformance.explain.varying import earlier_calls
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.search.planning import PROFILES, planned, search_space
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.causes import Cause, causes
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import AFTER_ANOTHER_CALL, Finding

CASES, LARGE_CASES = 200, 20
LEAST_NAMED = 0.75
# Fresh cases are drawn otherwise than a finding's own, so their shares may differ by this much from its counts.
SLACK_INSIDE, SLACK_OUTSIDE = 0.25, 0.05
_DRAWS_PER_CASE, _LARGE_ROWS, _LARGE_SIZE = 15, 5000, 500


@dataclass(frozen=True)
class Prediction:
    """How one finding fares on fresh cases."""

    finding: Finding
    check: str
    inside: list[bool]  # for each fresh case that meets its conditions: whether it fails
    outside: list[bool]  # for each that meets those of no finding: whether it passes

    @property
    def is_true(self) -> bool:
        """Whether fresh cases fail about as often inside as its counts say, or more, and no more often outside."""
        if (counts := self.finding.counts) is None:
            return True
        inside, outside = counts.failed_inside / counts.inside, counts.failed_outside / max(counts.outside, 1)
        slack = max(SLACK_INSIDE, counts.inside**-0.5)  # a count of three large cases promises little
        holds_inside = sum(self.inside) >= (inside - slack) * len(self.inside)
        return holds_inside and self.outside.count(False) <= (outside + SLACK_OUTSIDE) * len(self.outside)


@dataclass(frozen=True)
class Score:
    fault: PlantedFault
    findings: list[Prediction]
    seconds: float  # of the run

    @property
    def is_true(self) -> bool:
        return all(each.is_true for each in self.findings)

    @property
    def names_trigger(self) -> bool:
        return any(names_trigger(self.fault.name, each.finding) for each in self.findings)


def score(fault: PlantedFault, profile: str, seed: int, cases: int = CASES) -> Score:
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        # What earlier calls leave behind can be studied only in a process that can be replaced.
        backend = str(fault.write(Path(folder))) if fault.outlasts_a_call else fault.load(Path(folder))
        started = time.monotonic()
        found = _run(backend, fault.op, profile, seed)
        if not found and profile == "quick":
            found = _run(backend, fault.op, "standard", seed)
        seconds = time.monotonic() - started
        session = InProcessSession(fault.load(Path(folder)), load_registry())
        with session.with_few_runs():
            return Score(fault, [_tried(session, each, found, cases // 2, seed) for each in found], seconds)


def _tried(session: Session, cause: Cause, found: list[Cause], count: int, seed: int) -> Prediction:
    others = [each.finding for each in found if each is not cause]
    inside, outside = (predictions(session, cause, side, count, seed, others) for side in (True, False))
    return Prediction(cause.finding, cause.result.check, inside, outside)


def _run(backend: ModuleType | str, op: str, profile: str, seed: int) -> list[Cause]:
    return causes(run(backend, ops=op, profile=profile, seed=seed, jobs=1, cases_dir=None).results)


def predictions(
    session: Session, cause: Cause, inside: bool, count: int, seed: int, others: Sequence[Finding] = ()
) -> list[bool]:
    """For fresh cases on one side of the conditions, whether each does as they say."""
    finding, check = cause.finding, CHECKS[cause.result.check]
    operator, right = session.operators[cause.result.op], list[bool]()
    if not (inside or finding.conditions):
        return right
    domain = search_space(operator, session.support(operator.name), check)
    sizes = [_number(finding, size) for size in operator.sizes]
    if _number(finding, "rows") > _LARGE_ROWS or max(sizes, default=0) > _LARGE_SIZE:
        count = min(count, LARGE_CASES // 2)
    for recipe in islice(_fresh(session, cause, inside, seed), _DRAWS_PER_CASE * count):
        if inside and not recipe.rows and finding.features["rows"]:
            continue  # conditions take it for granted that there is something to compute
        case = build(operator, recipe)
        features = features_of(operator, case)
        if all_hold(finding.conditions, features) != inside:
            continue
        if not inside and any(each.conditions and all_hold(each.conditions, features) for each in others):
            continue  # another finding says that it fails
        for earlier in earlier_calls(domain, recipe) if AFTER_ANOTHER_CALL in finding.hints else ():
            check.judge(session, build(operator, earlier))
        if isinstance(verdict := check.judge(session, case), Passed | Failure):
            right.append(isinstance(verdict, Failure) == inside)
        if len(right) == count:
            break
    return right


def _number(finding: Finding, feature: str) -> int:
    return int(finding.features.get(feature) or 0)


def _fresh(session: Session, cause: Cause, inside: bool, seed: int) -> Iterator[Recipe]:
    """From the search's plan for another seed, which shares no code with what draws cases for an explanation."""
    finding, check, random = cause.finding, CHECKS[cause.result.check], Random(f"{seed} {inside}")
    if check is SCALE:  # its own cases are fixed
        check = GRADIENT if finding.phase == "backward" else OUTPUT
    domain = search_space(session.operators[cause.result.op], session.support(cause.result.op), check)
    on_dtype = [each for each in finding.conditions if each.feature == "dtype"]
    allowed = [each for each in check.dtypes if all_hold(on_dtype, {"dtype": each})]
    seen = [each for each in cause.seen_in[cause.result.check] if each in allowed]
    dtypes = seen or allowed if inside else check.dtypes
    plans = [planned(domain, check, dtype, PROFILES["standard"], seed + 1000) for dtype in dtypes]
    batches: list[Lengths] = []
    while True:
        recipe = next(random.choice(plans))
        batches.append(recipe.lengths)
        # Outside, every other case is a near miss: all conditions but one are aimed at.
        aims = list(finding.conditions)
        if not inside:
            aims = random.sample(aims, random.choice([0, len(aims) - 1]))
        recipe = _aimed(domain, recipe, finding, aims, batches, random)
        if domain.contains(recipe):
            yield recipe


def _aimed(
    domain: Domain,
    recipe: Recipe,
    finding: Finding,
    aims: list[Condition],
    batches: list[Lengths],
    random: Random,
) -> Recipe:
    """Changed as little as it takes to have a chance of meeting these conditions."""
    wishes = {}
    on_lengths = [aim for aim in aims if aim.feature in length_features([])]
    for aim in aims:
        if (axis := aim.feature) in domain.axes:
            own = [each for each in aims if each.feature == axis]
            values = [*domain.axes[axis], finding.features[axis]]
            if axis in domain.operator.free_sizes:
                values += [_number(finding, axis) + step for step in (1, 2, 8, 31)]
            allowed = [value for value in values if all_hold(own, {axis: value})]
            wishes[axis] = recipe[axis] if recipe[axis] in allowed else random.choice(allowed or values)
        elif axis.startswith("upstream_") and "upstream" in domain.axes:
            wishes["upstream"] = random.choice(domain.axes["upstream"])
        elif aim not in on_lengths and axis != "dtype" and "values" not in wishes and random.random() < 0.5:
            wishes["values"] = finding.features["values"]
    if not all_hold(on_lengths, length_features(recipe.lengths)):
        rows, sequences = _number(finding, "rows"), _number(finding, "sequences") or 1
        large = tuple(rows // sequences + random.randrange(3) for _ in range(sequences + random.randrange(3)))
        others = [*random.choices(batches, k=50), (*finding.lengths, *recipe.lengths[:3]), large]
        others += [tuple(n * times for n in each) * times for times in (2, 4, 8, 16) for each in others[:5]]
        fitting = (each for each in others if all_hold(on_lengths, length_features(each)))
        recipe = replace(recipe, lengths=next(fitting, tuple(finding.lengths)))
    rest = {axis: value for axis, value in recipe.choices.items() if axis not in wishes}
    return replace(recipe, choices=domain.simplest(**wishes, **rest) or recipe.choices)


def _row(scored: Score) -> str:
    remarks = ["FALSE"] * (not scored.is_true) + ["TRIGGER NOT NAMED"] * (not scored.names_trigger)
    lines = [", ".join([f"{scored.fault.op}, {scored.fault.name}: {scored.seconds:.1f} s", *remarks])]
    for each in scored.findings:
        inside, outside = (
            f"{sum(each.inside)}/{len(each.inside)}",
            f"{each.outside.count(False)}/{len(each.outside)}",
        )
        lines.append(f"{each.check}: {each.finding.claim}. Fresh: {inside} inside, {outside} outside")
    return "\n    ".join(lines)


def _by_kind(scores: Sequence[Score]) -> str:
    groups = grouped(scores, lambda each: each.fault.kind)
    rows = [
        [
            kind,
            len(group),
            sum(len(each.findings) == 1 for each in group),
            sum(each.is_true for each in group),
            sum(each.names_trigger for each in group),
        ]
        for kind, group in (groups | {"All": list(scores)}).items()
    ]
    return tabulate(
        rows, ["Kind", "Faults", "One finding", "True on fresh cases", "Names the trigger"], "github"
    )


@click.command(help=__doc__)
@click.option("--profile", default="quick", show_default=True, type=click.Choice(["quick", "standard"]))
@click.option("--seed", default=0, show_default=True, help="Of the runs, the fresh cases and the sample.")
@click.option("--cases", default=CASES, show_default=True, type=click.IntRange(2), help="For each fault.")
@click.option("--jobs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--match", multiple=True, help="Only the faults whose name, kind or operator holds this text.")
@click.option("--sample", type=click.IntRange(1), help="Only so many of them, picked by the seed.")
def main(profile: str, seed: int, cases: int, jobs: int, match: tuple[str, ...], sample: int | None) -> None:
    faults = [f for f in FAULTS if any(text in f"{f.name} {f.kind} {f.op}" for text in match or [""])]
    if sample:
        faults = sorted(Random(seed).sample(faults, min(sample, len(faults))), key=FAULTS.index)
    scores = []
    with ProcessPoolExecutor(jobs) as pool:
        for each in pool.map(partial(score, profile=profile, seed=seed, cases=cases), faults):
            click.echo(_row(each))
            scores.append(each)
    click.echo(f"\n{_by_kind(scores)}\n\nThe runs took {sum(each.seconds for each in scores):.0f} s.")
    named = sum(each.names_trigger for each in scores) >= LEAST_NAMED * len(scores)
    sys.exit(0 if scores and named and all(each.is_true for each in scores) else 1)


if __name__ == "__main__":
    main()
