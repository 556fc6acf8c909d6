"""The measure of explanations tells true conditions from false ones."""

from dataclasses import replace

from calibration.explanations import Prediction, predictions, score
from calibration.faults import FAULTS
from calibration.triggers import TRIGGERS, names_trigger
from lodcheck.conformance import run
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.run import Counts
from tests.conformance.builtin import OPERATORS
from tests.reports.made_up import EMPTY, WIDE, finding

BY_NAME = {fault.name: fault for fault in FAULTS}


def test_true_conditions_predict():
    scored = score(BY_NAME["relu of NaN is 0"], "quick", seed=0, cases=20)
    (tried,) = scored.findings
    assert scored.is_true and scored.names_trigger and len(tried.inside) == len(tried.outside) == 10


def test_counts_that_fresh_cases_contradict_on_either_side_are_false():
    claim, mixed = finding(WIDE, counts=Counts(32, 32, 0, 12)), [True, False] * 5
    sides = [([True] * 10, [True] * 10), (mixed, [True] * 10), ([True] * 10, mixed)]
    assert [Prediction(claim, "output", *each).is_true for each in sides] == [True, False, False]


def test_every_planted_fault_has_a_trigger_and_another_condition_does_not_name_it():
    assert TRIGGERS.keys() == BY_NAME.keys()
    named = [names_trigger("only the first 128 units computed", finding(each)) for each in (WIDE, EMPTY)]
    assert named == [True, False] and not names_trigger("PyTorch's gate order", finding(WIDE))


def test_conditions_that_leave_one_out_do_not(tmp_path):
    backend = BY_NAME["max seeded with 0"].load(tmp_path)
    options = {"dtypes": "float32", "checks": "output", "profile": "quick", "cases_dir": None}
    (cause,) = causes(run(backend, ops="sequence_pool", **options).results)
    session = InProcessSession(backend, OPERATORS)
    assert all(predictions(session, cause, True, 20, 0))
    cause.finding = replace(cause.finding, conditions=cause.finding.conditions[1:])
    assert not all(predictions(session, cause, True, 20, 0))
