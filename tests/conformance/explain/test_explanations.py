"""Shrinking, conditions and hints, on faults whose cause is known."""

import shutil
from pathlib import Path

import pytest

from calibration.edits import Edited
from calibration.faults import FAULTS
from lodcheck.backends import numpy_backend
from lodcheck.conformance import run
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.run import AFTER_ANOTHER_CALL

BY_NAME = {fault.name: fault for fault in FAULTS}


def findings(backend, op, checks, dtypes="float32", profile="quick", seed=0, **options):
    outcome = run(
        backend, ops=op, dtypes=dtypes, checks=checks, profile=profile, seed=seed, cases_dir=None, **options
    )
    return [cause.finding for cause in causes(outcome.results)]


@pytest.mark.parametrize(
    ("name", "check", "explanation", "hint"),
    [
        (
            "float32 gradients wrong when D is a multiple of 8",
            "gradient",
            "fails in float32 when D is a multiple of 8; passes at D = 7, 9 and in float64",
            "",
        ),
        (
            "only the first 128 units computed",
            "scale",
            "fails when D is at least 129; passes at D = 127, 128",
            "",
        ),
        ("PyTorch's gate order", "output", "fails", "gate order input, forget, candidate, output (PyTorch's"),
        ("origin_mode ignored", "output", "fails when origin_mode is True", "the other GRU variant"),
        ("h0 dropped", "output", "fails when h0 is given", "h0 ignored"),
        (
            "cell_activation has no effect",
            "output",
            "fails when cell_activation is",
            "cell_activation ignored",
        ),
        ("weight split by columns", "output", "fails when", "weight split by columns"),
        (
            "upstream gradient of cell ignored",
            "gradient",
            "fails when cell has an upstream gradient",
            "of cell ignored",
        ),
        (
            "raises with fewer rows than sequences",
            "output",
            "crashes when there are fewer rows than sequences",
            "",
        ),
        ("sigmoid clamped at 13", "output", "the largest input of a sigmoid is at least 13", ""),
    ],
)
def test_one_fault_is_one_finding_with_its_conditions(tmp_path, name, check, explanation, hint):
    fault, dtype = BY_NAME[name], "float64" if "clamped" in name else "float32"
    (finding,) = findings(fault.load(tmp_path), fault.op, check, dtype)
    assert explanation in finding.explanation
    assert hint in " ".join(finding.hints) and bool(hint) == any(
        "known mistake" in each for each in finding.hints
    )


def test_a_narrow_fault_gets_all_three_of_its_conditions(tmp_path):
    (finding,) = findings(
        BY_NAME["reverse with an initial state and an empty sequence"].load(tmp_path), "gru", "output"
    )
    assert {condition.feature for condition in finding.conditions} == {"is_reverse", "has_h0", "has_empty"}


@pytest.mark.slow
def test_one_fault_does_not_hide_the_next_and_each_is_shown_once(tmp_path):
    names = [
        "upstream gradient of cell ignored",
        "float32 gradients wrong when D is a multiple of 8",
        "gradient of h0 shifted by an empty sequence",
    ]
    backend = Edited("three", sum((BY_NAME[name].edits for name in names), ())).load(tmp_path)
    found = findings(backend, "lstm", ["gradient", "numeric_gradient"], ["float32", "float64"])
    features = sorted(sorted(condition.feature for condition in finding.conditions) for finding in found)
    assert len(features) == 3 and ["dtype", "width"] in features and ["upstream_cell"] in features


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("first call's weights stay cached", "steps_from_a_state"),
        ("scratch not cleared when there is no bias", "has_bias"),
    ],
)
def test_a_stateful_fault_is_one_finding_with_the_earlier_call_that_it_needs(tmp_path, name, needs):
    backend, op = str(BY_NAME[name].write(tmp_path)), BY_NAME[name].op
    (cause,) = causes(
        run(
            backend,
            ops=op,
            dtypes="float32",
            checks=["output", "purity"],
            profile="standard" if needs == "has_bias" else "quick",  # it needs a call with a bias first
            jobs=1,
            cases_dir=None,
        ).results
    )
    assert list(cause.seen_in) == ["output", "purity"] and AFTER_ANOTHER_CALL in cause.finding.hints
    assert [condition.feature for condition in cause.finding.conditions] == [needs]


def test_a_row_that_is_never_written_gets_no_condition_from_the_calls_before(tmp_path):
    path = BY_NAME["output row never written"].write(tmp_path)
    # With any other value, the zeros that a new process starts with are wrong too.
    path.write_text(path.read_text() + "\nsupports = {'sequence_pool': {'pad_value': [0.0]}}")
    found = findings(str(path), "sequence_pool", ["output", "extremes"], jobs=1)
    (stale,) = [finding for finding in found if AFTER_ANOTHER_CALL in finding.hints]
    assert stale.explanation.startswith("fails when a sequence is empty;")


def test_an_intermittent_fault_is_said_to_be_one(tmp_path):
    (finding,) = findings(
        BY_NAME["one call in 50 is corrupted"].load(tmp_path), "gru", "output", profile="standard"
    )
    assert "The same case also passed" in finding.hints[0] and not finding.explanation


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("old", "new", "check"),
    [
        ("initial[self.schedule.order]", "initial", "output"),
        ("d_states[self.schedule.slots]", "d_states[: self.sequences]", "gradient"),
    ],
)
def test_a_numpy_backend_that_forgets_to_reorder_h0_shrinks_to_two_sequences(
    tmp_path, monkeypatch, old, new, check, seed
):
    package = f"forgetful_{check}"
    packing = Path(shutil.copytree(Path(numpy_backend.__file__).parent, tmp_path / package)) / "packing.py"
    assert packing.read_text().count(old) == 1
    packing.write_text(packing.read_text().replace(old, new))
    monkeypatch.syspath_prepend(tmp_path)
    (finding,) = findings(package, "lstm", check, seed=seed, in_process=True)
    assert len(finding.lengths) == 2
    assert "the lengths are not in falling order" in finding.explanation
    assert "length-sorted order" in finding.hints[0]
