"""The measure of explanations tells true conditions from false ones."""

from dataclasses import replace

from calibration.explanations import MISPREDICTS, PREDICTS, Prediction, Score, predictions, score
from calibration.faults import FAULTS
from lodcheck.conformance import run
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.reports.model.causes import causes
from tests.conformance.builtin import OPERATORS

BY_NAME = {fault.name: fault for fault in FAULTS}


def test_true_conditions_predict():
    scored = score(BY_NAME["relu of NaN is 0"], "quick", seed=0, cases=20)
    (finding,) = scored.findings
    assert scored.outcome == PREDICTS and len(finding.inside) == len(finding.outside) == 10


def test_a_fault_scores_as_its_worst_finding():
    right, wrong = (Prediction("", True, [fails] * 10, [True] * 10, []) for fails in (True, False))
    assert Score(FAULTS[0], [right, wrong], 0).outcome == Score(FAULTS[0], [], 0).outcome == MISPREDICTS


def test_conditions_that_leave_one_out_do_not(tmp_path):
    backend = BY_NAME["max seeded with 0"].load(tmp_path)
    options = {"dtypes": "float32", "checks": "output", "profile": "quick", "cases_dir": None}
    (cause,) = causes(run(backend, ops="sequence_pool", **options).results)
    session = InProcessSession(backend, OPERATORS)
    assert all(predictions(session, cause, True, 20, 0))
    cause.finding = replace(cause.finding, conditions=cause.finding.conditions[1:])
    assert not all(predictions(session, cause, True, 20, 0))
