import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.conformance.cases.features import activation_pairs, feature_samples
from lodcheck.conformance.cli import lodcheck
from lodcheck.conformance.known.entries import KnownFailure
from lodcheck.conformance.known.writing import known_failures_text
from lodcheck.conformance.search.planning import Cell
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reports import FileError, Finding, Result, Run
from lodcheck.reports.model.conditions import Condition
from tests.conformance.builtin import OPERATORS, load_known_failures

SAMPLE = Path(__file__).parents[1] / "samples" / "known-failures-v1.toml"
PAGE = Path(__file__).parents[3] / "docs/guides/known-failures.md"
ENTRY = '[[known]]\nreason = "why"\nop = "sequence_pool"\n'
EMPTY_AVERAGE = f'{ENTRY}when.pool_type = "average"\nwhen.has_empty = true\n'


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "known.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def nan_for_an_empty_average(x, *, pool_type):
    return reference.sequence_pool(x, pool_type=pool_type, pad_value=np.nan if pool_type == "average" else 0)


def with_a_second_fault(x, *, pool_type):
    return nan_for_an_empty_average(x, pool_type="first" if pool_type == "last" else pool_type)


def raising_there(x, *, pool_type):
    assert pool_type != "average" or x.lengths.all()
    return reference.sequence_pool(x, pool_type=pool_type)


def checked(kernel, known, seed=0):
    backend = SimpleNamespace(sequence_pool=kernel)
    selection = {"ops": "sequence_pool", "dtypes": "float32", "checks": "output", "profile": "quick"}
    return run(backend, known_failures=known, seed=seed, cases_dir=None, **selection)


def test_a_file_of_version_1_reads():
    assert load_known_failures(SAMPLE) == (
        KnownFailure(
            1,
            "An empty sequence's average is NaN",
            ("sequence_pool",),
            phases=("forward",),
            when=(Condition("pool_type", ("average", "sqrt")), Condition("has_empty", (True,))),
        ),
        KnownFailure(
            2,
            'The "vector" path faults # at D = 8, 16, ...',
            ("lstm", "gru"),
            ("my_kernels.py",),
            ("float32",),
            ("output", "scale"),
            ("crash",),
            symptoms=("SIGSEGV",),
            when=(Condition("width", min=8, multiple_of=8), Condition("input_min", max=-40.5)),
        ),
    )


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(),
        lambda text: (
            text.replace("[[known]]", "[[Known]]", 1).replace("when.has", "When.Has").replace("true", "True")
        ),
        lambda text: text.replace('"average"', '" Average "').replace("op =", '"OP" ='),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, resave):
    assert load_known_failures(saved(resave(SAMPLE.read_text()))) == load_known_failures(SAMPLE)


def test_a_file_of_version_2_reads():
    entry, other = load_known_failures(SAMPLE.with_name("known-failures-v2.toml"))
    assert (entry.tensors, other.tensors) == ((), ("bias",))
    assert (entry.non_finite, other.non_finite) == (False, True)
    assert entry.when == (Condition("has_h0", (True,)), Condition("width", min=8, max=64, multiple_of=8))
    assert entry.example.cell == Cell("gru", "float32", "gradient")
    assert entry.example.source.items() >= {"lengths": [2, 0], "seed": 7, "width": 8, "has_h0": True}.items()


def test_a_file_in_capitals_means_the_same(saved):
    for loud, clean in zip(
        load_known_failures(saved(SAMPLE.read_text().upper())), load_known_failures(SAMPLE), strict=True
    ):
        assert loud == replace(clean, reason=clean.reason.upper(), backends=loud.backends)
    assert loud.applies_to("/work/my_kernels.py", "gru", "float32", "scale")
    assert not loud.applies_to("not_my_kernels.py", "gru", "float32", "scale")


@pytest.mark.parametrize("quoted", ['"""A "True"\n# B"""', "'''A \"True\"\n# B'''", r'"A \"True\"\n# B"'])
def test_a_reason_keeps_its_letters(saved, quoted):
    (entry,) = load_known_failures(saved(f"# It's here\n[[KNOWN]]\nReason = {quoted}\nOp = 'relu'"))
    assert entry.reason == 'A "True"\n# B'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('dtpye = "float32"', "unknown key 'dtpye'; did you mean 'dtype'?"),
        ("when.has_emtpy = true", "unknown key 'has_emtpy'; did you mean 'has_empty'?"),
        ("when.width = { mn = 3 }", "unknown key 'mn'; did you mean 'min'?"),
        ("widht = 8", "did you mean 'when.width'?"),
        ("width = 8", "belongs under 'when'"),
        ("when.is_reverse = true", "the cases of sequence_pool have no feature 'is_reverse'"),
        ('when.pool_type = "avrage"', "did you mean 'average'?"),
        ('check = "gradients"', "did you mean 'gradient'?"),
        ('tensor = "outt"', "did you mean 'out'?"),
        ("dtype = []", "expected text"),
        ('when.has_empty = "yes"', "expected true or false"),
        ('when.width = "eight"', "expected a number"),
        ("when.width = { min = nan }", "expected a number"),
        ("when.width = {}", "expected a number"),
        ("when.width = { min = 9, max = 8 }", "its min is above its max"),
        ("when.width = { multiple_of = 0 }", "a positive integer"),
        ("example = { lengths = [1], widht = 2 }", "did you mean 'width'"),
        ("example.width = 2", "lengths is None"),
        ('non_finite = "yes"', "expected true or false"),
        ("when = 3", "where a table"),
        ("example.lengths = [1_000_000_000]", "the example is too large: its sequences times"),
        ("example = { lengths = [1], width = 1_000_000_000 }", "its x has more than the limit of"),
        ("example = { lengths = [0], width = 1_000_000_000 }", "its x has more than the limit of"),
    ],
)
def test_a_mistake_names_its_entry_and_the_way_out(saved, line, message):
    with pytest.raises(FileError, match=r"known.toml, entry 2 \('why'\): .*" + re.escape(message)):
        load_known_failures(saved(f"{ENTRY}{ENTRY}{line}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[[known]]\nop = "relu"', "entry 1: it needs a reason"),
        ('[[known]]\nreason = "why"', "it needs an op"),
        ('[[knwon]]\nreason = "why"', "did you mean 'known'"),
        ("version = 3", "reads version = 1 to 2"),
        (ENTRY + 'phase = "forw', "not valid TOML"),
        (ENTRY + "when.width = " + "9" * 5000, "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ('"""' + '\\"' * 100_000, "not valid TOML"),
        (ENTRY.encode("utf-16"), "save it as UTF-8"),
        (ENTRY + "a." * 200_000 + "a = 1", "line 4: a dotted key has more than the limit of 8 parts"),
        ("[" + '"a" . ' * 100_000 + "a]", "line 1: a dotted key"),
        ('"""' + '\\"""\n' * 100_000 + "\\", "not valid TOML"),
        (ENTRY + "a" * 400_000 + " = 1", r"unknown key 'a{59}; expected"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused(saved, content, message):
    with pytest.raises(FileError, match=message):
        load_known_failures(saved(content))


def test_an_example_is_refused_if_its_reference_would_not_fit_in_memory(saved):
    entry = '[[known]]\nreason = "why"\nop = "sequence_attention"\nexample.lengths = [{}]'
    assert load_known_failures(saved(entry.format(3000)))
    with pytest.raises(FileError, match="the example is too large"):
        load_known_failures(saved(entry.format(60_000)))


def test_an_oversized_file_is_refused(saved):
    os.truncate(path := saved(""), 2**30)
    with pytest.raises(FileError, match=r"known.toml is larger than the limit of 1 MiB$"):
        load_known_failures(path)


def test_a_matching_failure_is_known_and_any_other_still_fails(saved):
    known = saved(EMPTY_AVERAGE + 'kind = "fail"')
    outcome = checked(nan_for_an_empty_average, known)
    assert (outcome.exit_status, outcome.results[0].status, outcome.stale) == (0, "known", [])

    outcome = checked(with_a_second_fault, known)
    new = [finding for finding in outcome.results[0].findings if finding.known is None]
    assert outcome.exit_status == 1 and [finding.features["pool_type"] for finding in new] == ["last"]
    assert checked(raising_there, known).results[0].status == "crash"


def test_an_entry_is_stale_only_if_its_cases_were_tried_and_passed(saved):
    untried = f'{ENTRY}phase = "backward"\n{ENTRY}dtype = "float16"\n{ENTRY}when.width = 1000\n'
    outcome = checked(reference.sequence_pool, saved(untried + EMPTY_AVERAGE))
    assert outcome.exit_status == 0 and [use.entry for use in outcome.stale] == [4]


def test_a_written_file_covers_the_fault_on_other_seeds_and_no_new_fault(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def exit_status(kernel, *options):
        Path("kernels.py").write_text(
            f"from tests.conformance.known.test_known_failures import {kernel} as sequence_pool"
        )
        words = ["run", "kernels.py", "--op", "sequence_pool", "--dtype", "float32", "--check", "output"]
        words += ["--profile", "quick", "--in-process", *options]
        return CliRunner().invoke(lodcheck, words, catch_exceptions=False).exit_code

    assert exit_status("nan_for_an_empty_average", "--write-known-failures", "known.toml") == 1
    for seed in "123":
        assert exit_status("nan_for_an_empty_average", "--known-failures", "known.toml", "--seed", seed) == 0
    both = "--known-failures", "known.toml", "--write-known-failures", "known.toml"
    assert exit_status("with_a_second_fault", *both) == 1
    assert len(load_known_failures("known.toml")) == 2
    assert exit_status("with_a_second_fault", *both) == 0


def written(*findings):
    return known_failures_text(
        Run([Result("b", "sequence_pad", "float32", "layout", "crash", findings=list(findings))])
    )


def test_odd_findings_are_written_faithfully(saved):
    when = (Condition("input_max", min=1.79e308), Condition("padded_length", (None, "longer")))
    symptom = 'a "quoted"\n\\ \x7f Érror'
    (entry,) = load_known_failures(
        saved(written(Finding("crash", "forward", symptom, "", conditions=list(when))))
    )
    assert (set(entry.when), entry.symptoms) == (set(when), (symptom,))


def test_an_unexplained_finding_is_known_only_where_it_was_seen(saved):
    (entry,) = load_known_failures(saved(written(Finding("crash", "forward", "SIGSEGV", ""))))
    assert (entry.dtypes, entry.checks) == (("float32",), ("layout",))


def test_the_page_lists_every_feature_and_its_examples_read(saved):
    page = PAGE.read_text(encoding="utf-8")
    for operator in OPERATORS.values():
        patterned = {f"upstream_{tensor.name}" for tensor in operator.outputs} | {
            t.axis for t in operator.inputs
        }
        patterned |= {*operator.attributes, *operator.sizes, *activation_pairs(operator)} | {
            pattern.format(kind)
            for kind in ACTIVATIONS
            for pattern in ("uses_{}", "{}_input_max", "{}_input_min", "{}_input_abs_max")
        }
        assert not [
            name for name in feature_samples(operator) if f"`{name}`" not in page and name not in patterned
        ]
    for example in re.findall(r"^```toml\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        assert load_known_failures(saved(example))
