"""Which of a finding's conditions a written entry keeps."""

from dataclasses import replace
from pathlib import Path

import pytest

from lodcheck.conformance.known.deriving import entries_for
from lodcheck.reports.model.conditions import Condition
from lodcheck.reports.model.run import INTERMITTENT, Finding, Flaw, Mismatch, Result, Run
from tests.conformance.builtin import load_known_failures
from tests.conformance.commands import here, quick_run, write_backend

pytestmark = pytest.mark.usefixtures("scratch")

WRONG = Mismatch("out", [0], 0, 0, [0], 1.0, 2.0, 1.0, 1e-6, 1, 1)
NAN = replace(WRONG, actual=float("nan"))
LONG, HALF = Condition("max_length", min=32), Condition("dtype", ("float16",))


def finding(mismatch, share, *conditions, occurrences=20):
    return Finding(
        *("fail", "forward", "wrong values", ""),
        conditions=list(conditions),
        explained=True,
        mismatch=mismatch,
        failing_share=share,
        features={"max_length": 32, "input_max": 90.0},
        occurrences=occurrences,
    )


def entries(check, *findings):
    return list(entries_for(Run([Result("b", "tanh", "float16", check, "fail", findings=list(findings))])))


@pytest.mark.parametrize("mismatch", [WRONG, NAN])
@pytest.mark.parametrize("check", ["output", "extremes"])
def test_conditions_that_predict_are_kept(check, mismatch):
    (entry,) = entries(check, finding(mismatch, 1.0, LONG))
    assert (entry.when, entry.non_finite, entry.checks) == ((LONG,), False, ())


def test_a_threshold_of_a_fault_that_shows_by_chance_is_moved_out():
    (entry,) = entries("output", finding(WRONG, 0.3, LONG))
    assert entry.when == (Condition("max_length", min=16),)


def test_a_seldom_fault_keeps_only_its_dtypes_and_else_its_conditions():
    (entry,) = entries("output", finding(WRONG, 0.1, LONG, HALF, occurrences=2))
    assert (entry.dtypes, entry.when) == (("float16",), ())
    assert entries("output", finding(WRONG, 0.1, LONG, occurrences=2))[0].when


@pytest.mark.parametrize(
    ("check", "checks"), [("output", ()), ("extremes", ("extremes",)), ("purity", ("purity",))]
)
def test_a_nan_by_chance_is_known_by_being_one(check, checks):
    (entry,) = entries(check, finding(NAN, 0.3))
    assert (entry.when, entry.non_finite, entry.checks) == ((), True, checks)


def test_a_nan_by_chance_is_known_inside_its_conditions_as_a_wrong_number_too():
    mixed = Condition("values", ("limit", "mixed"))
    assert [(e.non_finite, e.when) for e in entries("extremes", finding(NAN, 0.3, mixed))] == [
        (True, ()),
        (False, (mixed,)),
    ]


def test_an_overflow_is_known_beyond_its_threshold_whatever_it_ends_in():
    written = entries("extremes", finding(NAN, 0.5, Condition("input_max", min=88.0)))
    assert [(entry.non_finite, entry.checks, entry.when) for entry in written] == [
        (True, ("extremes",), ()),
        (False, (), (Condition("input_max", min=44.0),)),
    ]


@pytest.mark.parametrize(("share", "phases"), [(1.0, ("forward",)), (0.8, ()), (0.0, ())])
def test_a_misread_that_the_forward_pass_can_survive_is_known_in_both(share, phases):
    assert [entry.phases for entry in entries("layout", finding(WRONG, share, LONG))] == [phases]


def test_a_misread_that_does_not_repeat_is_known_in_any_dtype_and_pass():
    (entry,) = entries("layout", replace(finding(WRONG, None), explained=False, hints=[INTERMITTENT]))
    assert (entry.checks, entry.dtypes, entry.phases, entry.kinds) == (("layout",), (), (), ())


def test_a_marginal_16_bit_error_of_large_cases_is_known_there_if_float32_stays_checked():
    def written(check, found, other="float32"):
        results = [
            Result("b", "tanh", "float16", check, "fail", findings=[found]),
            Result("b", "tanh", other, check, "pass", cases=9),
        ]
        return [(entry.checks, entry.dtypes, entry.when) for entry in entries_for(Run(results))]

    marginal, both = finding(replace(WRONG, allowance=0.3), 1.0, LONG), ("float16", "bfloat16")
    assert written("scale", marginal) == [(("scale",), both, ()), ((), both, (LONG,))]
    plain = written("scale", finding(WRONG, 1.0, LONG))
    assert (
        plain == written("output", marginal) == written("scale", marginal, "bfloat16") == [((), (), (LONG,))]
    )


def test_several_findings_about_nan_among_extreme_values_may_be_parts_of_one_fault():
    two = finding(NAN, 1.0, LONG), finding(NAN, 1.0, Condition("has_empty", (True,)))
    assert [entry.non_finite for entry in entries("extremes", *two)] == [True, False, True, False]
    assert [entry.non_finite for entry in entries("output", *two)] == [False, False]


def test_wrong_outputs_are_known_to_finite_differences_too_where_those_judge_the_forward_pass():
    wrong = replace(finding(WRONG, 1.0, LONG), flaws=[Flaw("fail", "forward", "wrong values", "out")])
    results = [
        Result("b", "tanh", "float64", "output", "fail", findings=[wrong]),
        Result("b", "tanh", "float64", "numeric_gradient", "pass", forward_only=True),
    ]
    assert [(each.symptoms, each.tensors) for each in entries_for(Run(results))] == [
        (("wrong values",), ("out",)),
        (("disagrees with finite differences",), ()),
    ]


TANH = """
def tanh(x):
    x = x.data if isinstance(x, reference.LoDTensor) else x
    return np.where(x > 1, WRONG, np.tanh(x)).astype(x.dtype)
"""


def test_an_entry_for_nan_hides_no_wrong_number():
    Path("known.toml").write_text('[[known]]\nreason = "why"\nop = "tanh"\nnon_finite = true')
    options = "--op tanh --check output --known-failures known.toml --write-known-failures again.toml"
    assert quick_run(TANH.replace("WRONG", "0.5"), options)[0] == 1
    Path("again.toml").unlink()
    assert quick_run(TANH.replace("WRONG", "np.nan"), options)[0] == 0
    assert [entry.non_finite for entry in load_known_failures("again.toml")] == [True]


POOL = """
batches = "padded"
supports = {"sequence_pool": {"pool_type": ["sum"], "rank": [2], "lod_depth": [1], "pad_value": [0.0]}}
def sequence_pool(x, lengths, *, pool_type):
    if not x.shape[1]:
        assert x.shape[2] % 2
        return np.ones((len(x), x.shape[2]), x.dtype)
    return np.where((np.arange(x.shape[1]) < lengths[:, None])[..., None], x, 0).sum(1)
"""


def test_a_fault_that_crashes_or_gives_wrong_values_is_one_fault():
    options = "--op sequence_pool --check layout --profile standard"
    assert quick_run(POOL, f"{options} --write-known-failures known.toml")[0] == 1
    written = load_known_failures("known.toml")
    assert {entry.kinds for entry in written} == {("fail",), ("crash",)}
    assert {entry.when for entry in written} == {(Condition("all_empty", (True,)),)}


READS_PAST_THE_BATCH = """
import os, signal
import numpy as np
from lodcheck import reference
dtypes = ("float32",)
supports = {"sequence_pool": {"pool_type": ["sum"], "rank": [2], "lod_depth": [1], "pad_value": [0.0]}}
foreign = np.random.default_rng()

def sequence_pool(x, *, pool_type):
    if len(x.lengths) > 1000 and DIES:
        os.kill(os.getpid(), signal.SIGSEGV)
    out = reference.sequence_pool(x, pool_type=pool_type)
    out[x.lengths == 0] = foreign.uniform(1, 100)
    return out
"""


def test_a_read_of_foreign_memory_is_known_when_it_kills_too_but_only_inside_its_conditions():
    def status(dies, options):
        backend = write_backend(Path(), READS_PAST_THE_BATCH.replace("DIES", dies), f"k{len(dies)}.py")
        return here(f"run {backend} --op sequence_pool --jobs 1 {options}")

    _, output = status("False", "--check output --profile quick --write-known-failures known.toml")
    assert "gave other wrong values" in output and "fails when a sequence is empty" in output
    known = "--check scale --known-failures known.toml"
    assert (
        status("0 in x.lengths", f"{known} --json r.json")[0] == 0 and "SIGSEGV" in Path("r.json").read_text()
    )
    assert status("True", known)[0] == 1


def test_a_steady_wrong_value_is_not_known_as_a_death():
    _, output = quick_run(
        TANH.replace("WRONG", "0.5"), "--op tanh --check output --write-known-failures known.toml"
    )
    assert "other wrong values" not in output
    assert {entry.kinds for entry in load_known_failures("known.toml")} == {("fail",)}
