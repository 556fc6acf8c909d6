"""Prints whether each planted fault is one finding, and whether its conditions predict fresh cases."""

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

import click
import numpy as np
from tabulate import tabulate

from calibration.faults import FAULTS, PlantedFault
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.features import features_of, length_features
from lodcheck.conformance.cases.recipe import Lengths, Recipe
from lodcheck.conformance.checks import CHECKS, GRADIENT, OUTPUT, SCALE
from lodcheck.conformance.execution.session import InProcessSession, Session
from lodcheck.conformance.execution.verdict import Failure, Passed
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.search.planning import PROFILES, planned, search_space
from lodcheck.reports.compare.columns import grouped
from lodcheck.reports.model.causes import Cause, causes
from lodcheck.reports.model.conditions import Condition, all_hold
from lodcheck.reports.model.run import Finding

CASES, LARGE_CASES = 200, 20
LEAST_RIGHT, LEAST_SINGLE = 0.95, 0.9
_DRAWS_PER_CASE, _LARGE_ROWS, _LARGE_SIZE = 15, 5000, 500


@dataclass(frozen=True)
class Score:
    fault: PlantedFault
    findings: list[str]  # the explanation of each
    has_conditions: bool  # the first, as in the rest of the fields
    inside: list[bool]  # for each fresh case that meets them: whether it fails
    certain: list[bool]  # likewise, for those in which the finding says that it always does
    outside: list[bool]  # for each that does not: whether it passes
    seconds: float  # of processor time, for the run

    @property
    def predicts(self) -> bool:
        return self._is_right(self.inside)

    @property
    def predicts_in_scope(self) -> bool:
        return self.predicts or self._is_right(self.certain)

    def _is_right(self, inside: list[bool]) -> bool:
        right = inside + self.outside
        return bool(inside and self.outside) and sum(right) >= LEAST_RIGHT * len(right)


def score(fault: PlantedFault, profile: str, seed: int, cases: int = CASES) -> Score:
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="ignore"):
        session, started = InProcessSession(fault.load(Path(folder)), load_registry()), time.process_time()
        found = _run(session, fault.op, profile, seed)
        if not found and profile == "quick":
            found = _run(session, fault.op, "standard", seed)
        seconds = time.process_time() - started
        said = [f"{cause.result.check}: {cause.finding.explanation}" for cause in found]
        if not found:
            return Score(fault, said, False, [], [], [], seconds)
        with session.in_haste():
            inside, outside = (
                predictions(session, found[0], side, cases // 2, seed) for side in (True, False)
            )
            scored = Score(fault, said, bool(found[0].finding.conditions), inside, [], outside, seconds)
            if scored.has_conditions and not scored.predicts and (first := found[0].finding).certain_when:
                found[0].finding = replace(first, conditions=first.conditions + first.certain_when)
                return replace(scored, certain=predictions(session, found[0], True, cases // 2, seed))
    return scored


def _run(session: Session, op: str, profile: str, seed: int) -> list[Cause]:
    cells = selected_cells(session.operators, op, None, None)
    return causes([search(session, cell, Options(PROFILES[profile], seed)) for cell in cells])


def predictions(session: Session, cause: Cause, inside: bool, count: int, seed: int) -> list[bool]:
    """For fresh cases on one side of the conditions, whether each does as they say."""
    finding, check = cause.finding, CHECKS[cause.result.check]
    operator, right = session.operators[cause.result.op], list[bool]()
    if not (inside or finding.conditions):
        return right
    sizes = [_number(finding, size) for size in operator.sizes]
    if _number(finding, "rows") > _LARGE_ROWS or max(sizes, default=0) > _LARGE_SIZE:
        count = min(count, LARGE_CASES // 2)
    for recipe in islice(_fresh(session, cause, inside, seed), _DRAWS_PER_CASE * count):
        if inside and not recipe.rows and finding.features["rows"]:
            continue  # conditions take it for granted that there is something to compute
        case = build(operator, recipe)
        if all_hold(finding.conditions, features_of(operator, case)) != inside:
            continue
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
    seen = [each for each in cause.seen_in[cause.result.check] if all_hold(on_dtype, {"dtype": each})]
    dtypes = seen or [cause.result.dtype] if inside else check.dtypes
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


def _row(each: Score) -> str:
    verdict = (
        "predicts" if each.predicts else "predicts in scope" if each.predicts_in_scope else "MISPREDICTS"
    )
    verdict = verdict if each.has_conditions else "no conditions"
    counts = {"in": each.inside, "in scope": each.certain, "out": each.outside}
    sides = ", ".join(f"{side} {sum(right)}/{len(right)}" for side, right in counts.items() if right)
    heading = f"{each.fault.op}, {each.fault.name}: {verdict} ({sides}), {each.seconds:.1f} s"
    return "\n    ".join([heading, *each.findings])


def _by_kind(scores: Sequence[Score]) -> str:
    groups = grouped(scores, lambda each: each.fault.kind)
    rows = [
        [
            kind,
            len(group),
            sum(len(each.findings) == 1 for each in group),
            sum(each.has_conditions and each.predicts for each in group),
            sum(each.has_conditions and each.predicts_in_scope and not each.predicts for each in group),
            sum(each.has_conditions and not each.predicts_in_scope for each in group),
            sum(not each.has_conditions for each in group),
        ]
        for kind, group in (groups | {"All": list(scores)}).items()
    ]
    return tabulate(
        rows,
        ["Kind", "Faults", "One finding", "Predict", "Only in scope", "Do not", "No conditions"],
        "github",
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
    single = sum(len(each.findings) == 1 for each in scores) >= LEAST_SINGLE * len(scores)
    sys.exit(0 if scores and single and all(each.predicts for each in scores if each.has_conditions) else 1)


if __name__ == "__main__":
    main()
