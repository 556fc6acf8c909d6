"""`compare` and `assert_matches`."""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from lodcheck.backends.convert.tensors import as_tensor
from lodcheck.conformance import checks
from lodcheck.conformance.assertions import NotJudged
from lodcheck.conformance.cases.affording import ORDINARY_WORK, work_of
from lodcheck.conformance.cases.choices import whole_number
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.cases.dtypes import PRECISIONS
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.comparing.declaring import NAME, Declaration
from lodcheck.conformance.comparing.inference import PROBED_LENGTHS, Inference
from lodcheck.conformance.comparing.outcome import Comparison, FailingCall, inferred_in_words
from lodcheck.conformance.comparing.pair import Pair
from lodcheck.conformance.comparing.sides import NOT_FINITE, UNLIKE, PairSession
from lodcheck.conformance.comparing.whole_call import REFUSED
from lodcheck.conformance.errors import UsageError, chosen
from lodcheck.conformance.execution.session import Overdue
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.running.cells import Search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import Cell
from lodcheck.conformance.search.profiles import STANDARD, Profile
from lodcheck.reports.model.run import Finding

DEFAULT_BUDGET = 10.0  # seconds
_CASES_A_SECOND, _WORK_A_SECOND = 5, 4e6  # of the budget: for each pass, and for the example
_TO_PROBE, _TO_SEARCH, _TO_FINISH, _TO_STOP = 0.2, 0.75, 0.9, 0.93  # shares of the budget
_TO_EXPLAIN = 0.9  # of what is left
_SHARES = {"output": 1.0, "gradient": 1.5, "scale": 0.7, "purity": 0.15}
_NO_CALLS = {each.reason for each in (REFUSED, NOT_FINITE, UNLIKE)}  # no kernel could be asked for these


def compare(
    kernel: Any,
    reference: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    budget: float = DEFAULT_BUDGET,
    seed: int = 0,
    shapes: Mapping[str, str] | None = None,
    vary: bool = True,
    precision: str | None = None,
) -> Comparison:
    """Searches for a call like the example on which the kernel and the reference differ by more than rounding.

    Args:
        kernel, reference: Functions or modules that take whole batches. The reference also runs in float64.
        args, kwargs: One example: PyTorch tensors or numpy arrays, and anything else, nested in any way.
        budget: Seconds, beyond the kernel's first call. The search ends at its first finding.
        shapes: Corrects what is inferred, as in `{"x": "T D", "gates": "T 4*D", "table": "fixed"}`.
        vary: False keeps the example's shapes.
        precision: A lower one that the kernel uses within, such as "tf32".

    Raises `UsageError` if the reference raises on the example, or is not repeatable.
    """
    return compare_pair(
        Pair(kernel, reference, args, kwargs),
        budget=budget,
        seed=seed,
        shapes=shapes,
        vary=vary,
        precision=precision,
    )


def assert_matches(
    kernel: Any, reference: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """As `compare`. Raises `AssertionError`, or its subclass `NotJudged`, with `findings` and `comparison`."""
    __tracebackhide__ = True
    comparison = compare(kernel, reference, args, kwargs, **options)
    if not comparison.ok:
        error = (AssertionError if comparison.findings else NotJudged)(str(comparison))
        vars(error).update(findings=comparison.findings, comparison=comparison)
        raise error


def compare_pair(
    pair: Pair,
    budget: float = DEFAULT_BUDGET,
    seed: int = 0,
    shapes: Mapping[str, str] | None = None,
    vary: bool = True,
    precision: str | None = None,
) -> Comparison:
    if not (isinstance(budget, Real) and 0 < budget < math.inf):
        raise UsageError(f"budget is {budget!r:.60}; expected a positive number of seconds")
    seed, started = whole_number("seed", seed), time.monotonic()
    precision = precision and chosen("precision", precision, PRECISIONS)[0]
    inference = Inference(pair, _TO_PROBE * budget)
    declaration = Declaration(pair, inference, inference.infer(shapes, vary))
    session, beginning = PairSession(declaration, precision), started + inference.warm_up
    session.deadline = beginning + _TO_FINISH * budget

    session.most_work = max(_WORK_A_SECOND * budget / 4, 2 * ORDINARY_WORK)
    work = work_of(declaration.operator, declaration.example)
    is_affordable = (
        work <= max(_WORK_A_SECOND * budget, session.most_work) or not declaration.structure.varies
    )
    first = list(_beside_the_example(declaration))
    if is_affordable:  # a fault of every size shows sooner in a small case
        first.insert(int(work > session.most_work and declaration.structure.varies), declaration.example)
    profile = Profile("compare", math.ceil(_CASES_A_SECOND * budget), STANDARD, pool=6)
    if declaration.dtype.endswith("16") and not declaration.operator.ragged:
        profile = replace(profile, cases=4 * profile.cases)  # no wider dtype is tried beside it
    options = Options(profile, seed, most_faults=1, share_to_explain=_TO_EXPLAIN)
    needed = [checks.OUTPUT, *[checks.GRADIENT] * bool(declaration.whole.tracked)]
    searches = {
        check.name: Search(
            session, Cell(NAME, declaration.dtype, check.name), options, first if check in needed else ()
        )
        for check in (*needed, checks.PURITY, *[checks.SCALE] * declaration.structure.varies)
    }
    owed = first.index(declaration.example) + 1 if is_affordable else 1
    for search in [searches[check.name] for check in needed] * owed:  # however long these take
        if not any(each.has_failed for each in searches.values()):
            search.step()
    session.cut_off = declaration.whole.cut_off = beginning + _TO_STOP * budget
    with suppress(Overdue):
        _take_turns(searches, beginning + _TO_SEARCH * budget)

    results = {name: search.result() for name, search in searches.items()}
    findings = [
        _failing_call(declaration, finding, case)
        for name, search in searches.items()
        for finding, case in zip(results[name].findings, search.failing_cases, strict=True)
    ]
    reasons = sum((Counter(result.reasons) for result in results.values()), Counter[str]())
    is_judged = not declaration.lacks_gradients and all(
        4 * results[check.name].cases > results[check.name].inconclusive for check in needed
    )
    notes = [*pair.notes, *declaration.notes]
    if declaration.lacks_gradients:
        notes.append("To judge the forward pass alone, compare under torch.no_grad().")
    if not is_affordable:
        notes.append("The example is too large for the budget, so only smaller cases were judged.")
    return Comparison(
        "fail" if findings else "pass" if is_judged else "not judged",
        findings,
        inferred_in_words(declaration),
        {name: result.cases for name, result in results.items()},
        {reason: count for reason, count in reasons.items() if not is_judged or reason not in _NO_CALLS},
        notes,
        round(time.monotonic() - started, 2),
    )


def _beside_the_example(declaration: Declaration) -> Iterator[Recipe]:
    """One size moves at a time, so a kernel that declines most sizes of one axis is still tried on the others."""
    base, example = declaration.inferred.base, declaration.structure.sizes
    domain, lengths = Domain.of(declaration.operator, {}), PROBED_LENGTHS[0]
    yield declaration.recipe(base, lengths)
    for regime in declaration.operator.regimes[1:]:
        yield declaration.recipe(base, lengths).choosing(values=regime)
    for wanted in (None, 1, 67):
        for name in base:
            size = domain.nearest(name, wanted or example[name] + (example[name] == base[name]))
            yield declaration.recipe(base | {name: size}, lengths)


def _take_turns(searches: Mapping[str, Search], deadline: float) -> None:
    """Advances the searches in turn, until the first finding."""
    while time.monotonic() < deadline and not any(search.has_failed for search in searches.values()):
        if not (waiting := [name for name, search in searches.items() if not search.is_finished]):
            return
        # In cases and not in seconds, so that a seed gives the same order on every machine.
        name = min(waiting, key=lambda name: (searches[name].steps + 1) / _SHARES[name])
        searches[name].step()


def _failing_call(declaration: Declaration, finding: Finding, case: Case) -> FailingCall:
    pair, translation = declaration.pair, declaration.translation
    given = pair.given_for(translation.in_call(case.inputs))
    for name in pair.differentiated:
        given[name].requires_grad_()
    args, kwargs = pair.example.call_with(given)
    grads = case.grads if finding.phase == "backward" else {}
    shapes = {name: str(list(given[name].shape)) for name in pair.arguments}
    return FailingCall(
        **vars(
            replace(finding, reproducer="", recipe=None, shapes=shapes, log=_without_own_frames(finding.log))
        ),
        args=args,
        kwargs=kwargs,
        parameters={
            name.removeprefix("self."): given[name]
            for name, each in pair.arguments.items()
            if each.is_parameter
        },
        grads={name: as_tensor(translation.restored(name, rows)) for name, rows in grads.items()},
    )


def _without_own_frames(log: str) -> str:
    frames = re.split(r"(?m)^(?=  File )", log)
    return "".join(frame for frame in frames if os.path.dirname(__file__) not in frame).rstrip()
