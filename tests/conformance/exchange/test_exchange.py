import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

from lodcheck.conformance.cases.files import DTYPE_CODES, flattened
from lodcheck.conformance.cli import lodcheck
from lodcheck.conformance.exchange.manifest import load_manifest
from lodcheck.conformance.exchange.recording import Recording
from lodcheck.reports import load_run
from tests.conformance.builtin import OPERATORS, decode_case, load_case

C_KERNEL = Path(__file__).parents[3] / "examples" / "c_kernel"
SAMPLE = Path(__file__).parents[1] / "samples" / "export-v1"
RELU = ("--op", "relu", "--check", "output", "--check", "gradient")
FOLDER = Path("kernel")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words):
    """The exit status, and the output on one line."""
    result = CliRunner().invoke(lodcheck, list(map(str, words)), catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def export(*options):
    status, output = command("export", FOLDER, "--profile", "quick", *options)
    assert status == 0, output
    return load_manifest(FOLDER).entries


def verify(*options):
    return command("verify", FOLDER, "--json", "result.json", *options)


def case_of(entry):
    return decode_case((FOLDER / entry.case_file).read_bytes(), entry.case_file)[0]


def answer(entries, change=lambda case, tensors: tensors, **metadata):
    """Plays the user's program, with the reference as its kernel."""
    for entry in entries:
        case, operator = case_of(entry), OPERATORS[entry.op]
        with np.errstate(all="ignore"):
            tensors = flattened("output", operator.run_forward(case))
            tensors |= flattened("gradient", operator.run_backward(case) if case.grads else {})
        tensors = change(case, {name: tensors[name] for name in entry.wanted})
        safetensors.numpy.save_file(tensors, FOLDER / entry.result_file, {"token": entry.token} | metadata)


def wrong_at_eight(case, tensors):
    return {name: rows + (case.choices["width"] % 8 == 0) for name, rows in tensors.items()}


@pytest.fixture
def answered():
    entries = export(*RELU)
    answer(entries)
    return entries


def findings():
    return [finding for result in load_run("result.json").results for finding in result.findings]


@pytest.mark.parametrize("op", OPERATORS)
def test_the_manifest_describes_each_file_and_right_results_pass(op):
    entries = export(
        "--op",
        op,
        "--dtype",
        "float64",
        "--check",
        "output",
        "--check",
        "gradient",
        "--limit",
        "empty_sequences=true,false",
        *(["--limit", "width=1..9"] if "width" in OPERATORS[op].axes else []),
    )
    answer(entries)
    for entry in entries:
        content = (FOLDER / entry.case_file).read_bytes()
        stored, results = (
            safetensors.numpy.load(content),
            safetensors.numpy.load_file(FOLDER / entry.result_file),
        )
        for kind, name, *words in map(str.split, entry.lines):
            if kind == "tensor":
                shape = tuple(map(int, words[3:]))
                rows = np.frombuffer(content, DTYPE_CODES[words[0]], int(np.prod(shape)), int(words[1]))
                np.testing.assert_array_equal(rows.reshape(shape), stored.pop(name), strict=True)
            elif kind == "result":
                assert results[name].dtype == DTYPE_CODES[words[0]]
                assert [results[name].ndim, *results[name].shape] == list(map(int, words[1:]))
        assert not stored
    status, output = verify("--strict")
    assert status == 0, output


def test_sixteen_bit_types_go_through_every_recorded_check():
    answer(export("--op", "sequence_reverse", "--dtype", "bfloat16", "--dtype", "float16"))
    assert verify("--strict")[0] == 0
    assert {result.check for result in load_run("result.json").results} == {
        "output",
        "gradient",
        "extremes",
        "scale",
    }


def test_cases_stay_within_the_limits():
    limits = [
        "Width=8..64",
        "width.multiple_of=8",
        "is_reverse=false",
        "h0=true",
        "empty_sequences=false",
        "activation=tanh,relu",
    ]
    options = [word for limit in limits for word in ("--limit", limit)]
    for entry in export("--op", "gru", "--forward-only", "--output", "last_hidden", *options):
        case = case_of(entry)
        assert len(case.inputs["weight"]) in range(8, 65, 8) and "h0" in case.inputs and 0 not in case.lengths
        assert not case.attributes["is_reverse"] and case.attributes["activation"] in ("tanh", "relu")
        assert entry.wanted == ["output.last_hidden"] and not case.grads


def test_a_kernel_with_some_outputs_and_gradients_passes_only_in_part():
    chosen = "--output", "hidden", "--output", "last_cell", "--gradient", "x", "--limit", "width=2"
    entries = export("--op", "lstm", "--check", "gradient", "--check", "extremes", *chosen)
    assert {name for entry in entries for name in case_of(entry).grads} == {"hidden", "last_cell"}
    answer(entries)
    status, output = verify()
    assert status == 0 and "pass in part" in output and "the gradient of weight" in output
    assert verify("--strict")[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--limit pooltype=sum", "did you mean 'pool_type'"),
        ("--limit pool_type=mean", "expected one of sum, average"),
        ("--limit pool_type", "expected KEY=VALUE"),
        ("--limit width=300000..300900", "from 1 to 262,144"),
        ("--limit width=9..8", "FIRST..LAST"),
        ("--limit rank=1 --limit width=8", "no case of sequence_pool"),
        ("--check purity", "cannot be judged from files"),
        ("--check gradient --forward-only", "needs a backward pass"),
        ("--output hidden", "unknown output 'hidden'"),
    ],
)
def test_a_bad_selection_is_named(options, message):
    status, output = command("export", FOLDER, "--op", "sequence_pool", *options.split())
    assert status == 2 and message in output
    assert not list(FOLDER.glob("*"))


def test_a_fault_is_shown_on_its_smallest_case_with_its_conditions():
    entries = export("--op", "relu", "--check", "output", "--profile", "standard")
    answer(entries, wrong_at_eight)
    status, output = verify("--junit", "junit.xml", "--markdown", "summary.md")
    assert status == 1 and "fails when D is a multiple of 8" in output
    (finding,) = findings()
    failing = [
        case.first.size
        for case in map(case_of, entries)
        if case.first.size and case.choices["width"] % 8 == 0
    ]
    assert finding.occurrences == len(failing) and finding.case_file in output
    assert load_case(finding.case_file)[0].first.size == min(failing)
    assert "<failure" in Path("junit.xml").read_text() and "multiple of 8" in Path("summary.md").read_text()


def test_written_known_failures_cover_that_fault_alone_and_go_stale():
    entries = export("--op", "relu", "--check", "output", "--profile", "standard")
    answer(entries, wrong_at_eight)
    assert verify("--write-known-failures", "known.toml")[0] == 1
    assert verify("--known-failures", "known.toml")[0] == 0
    assert load_run("result.json").results[0].status == "known"
    answer(entries, lambda case, tensors: {name: rows + 1 for name, rows in tensors.items()})
    assert verify("--known-failures", "known.toml")[0] == 1
    answer(entries)
    status, output = verify("--known-failures", "known.toml")
    assert status == 0 and "Stale" in output


def test_a_declined_case_is_counted_and_is_no_pass(answered):
    answer(answered[:1], lambda case, tensors: {}, declined="too wide")
    status, output = verify()
    assert status == 0 and "too wide (1)" in output
    assert verify("--strict")[0] == 1
    answer(answered, lambda case, tensors: {}, declined="")
    assert verify()[0] == 3


def test_a_declared_precision_is_allowed_for_and_shown():
    answer(
        export("--op", "tanh", "--check", "output"),
        lambda case, tensors: {name: rows.astype("f2").astype("f4") for name, rows in tensors.items()},
    )
    assert verify()[0] == 1
    status, output = verify("--precision", "float32=tf32", "--name", "mine")
    assert status == 0 and "tf32" in output and "mine conforms" in output
    assert verify("--precision", "tf32")[0] == 2


def rewritten(change, **metadata):
    return lambda entry, path: answer(
        [entry], lambda case, tensors: change(tensors["output.out"]), **metadata
    )


def linked_outside(entry, path):
    path.symlink_to(path.rename("elsewhere").resolve())


SPOILT = {
    "missing": (lambda entry, path: path.unlink(), "does not exist"),
    "empty": (lambda entry, path: path.write_bytes(b""), "cut short"),
    "truncated": (lambda entry, path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
    "oversized": (lambda entry, path: os.truncate(path, 2**28 + 1), "limit of 256 MiB"),
    "a pipe": (lambda entry, path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
    "a link": (linked_outside, "leads out of"),
    "no token": (lambda entry, path: safetensors.numpy.save_file({}, path), 'no "token"'),
    "no tensor": (rewritten(lambda out: {}), "lacks output.out"),
    "misnamed": (rewritten(lambda out: {"out": out}), "lacks output.out"),
    "wrong shape": (rewritten(lambda out: {"output.out": out[None]}), "wrong shape"),
    "wrong dtype": (rewritten(lambda out: {"output.out": out.astype("f8")}), "wrong dtype"),
    "bad LoD": (
        rewritten(lambda out: {"output.out": out, "output.out.lod.0": np.array([3, 1])}),
        "output.out:",
    ),
}


@pytest.mark.parametrize(("spoil", "message"), SPOILT.values(), ids=SPOILT)
def test_a_spoilt_result_is_named_and_fails(answered, spoil, message):
    spoil(answered[1], FOLDER / answered[1].result_file)
    status, output = verify()
    assert status == 1 and message in output and answered[1].result_file in output
    assert [result.status for result in load_run("result.json").results] == ["fail", "pass"]


def test_no_known_failure_excuses_a_missing_result(answered):
    for entry in answered[-2:]:
        (FOLDER / entry.result_file).unlink()
    Path("known.toml").write_text('[[known]]\nreason = "anything"\nop = "relu"')
    status, output = verify("--known-failures", "known.toml", "--write-known-failures", "new.toml")
    assert status == 1 and all(entry.result_file in output for entry in answered[-2:])
    assert "missing" not in Path("new.toml").read_text()


def test_results_of_an_earlier_export_are_stale_even_for_the_same_cases(answered):
    before = (FOLDER / answered[0].case_file).read_bytes()
    again = export(*RELU)
    assert (FOLDER / again[0].case_file).read_bytes() == before
    assert verify()[0] == 1 and {finding.symptom for finding in findings()} == {"stale result"}
    answer(again)
    assert verify()[0] == 0


def test_export_replaces_only_its_own_case_files(answered):
    (FOLDER / "notes.txt").write_text("mine")
    edited = FOLDER / answered[0].case_file
    edited.write_text("mine too")
    before = {path: path.read_bytes() for path in FOLDER.iterdir()}
    status, output = command("export", FOLDER, "--profile", "quick", *RELU)
    assert status == 2 and edited.name in output
    assert {path: path.read_bytes() for path in FOLDER.iterdir()} == before

    new = export("--op", "identity", "--check", "output")
    kept = {"manifest.txt", "notes.txt", edited.name, *(entry.result_file for entry in answered)}
    assert {path.name for path in FOLDER.iterdir()} == kept | {entry.case_file for entry in new}


@pytest.mark.parametrize("name", ["notes.txt", "manifest.txt"])
def test_export_refuses_someone_elses_folder(name):
    FOLDER.mkdir()
    (FOLDER / name).write_text("mine")
    status, output = command("export", FOLDER, *RELU)
    assert status == 2 and "a new or an empty folder" in output
    assert [path.read_text() for path in FOLDER.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "not a lodcheck manifest"),
        (lambda text: text.replace("manifest 1", "manifest 5"), "upgrade lodcheck"),
        (lambda text: text[: text.rindex("end")], "no line 'end'"),
        (lambda text: text[: text.rindex("case ")], "cut short"),
        (lambda text: text.replace("case relu-", "case ../relu-"), "may hold only letters"),
        (lambda text: text.replace("case relu-", "case /tmp/relu-"), "may hold only letters"),
        (lambda text: text.replace("-0002", "-0001"), "listed twice"),
        (lambda text: text.replace(" relu ", " rellu "), "manifest.txt: unknown operator"),
        (lambda text: text.replace(" relu ", " tanh "), "says otherwise"),
        (lambda text: text.replace("result ", "other "), "no line 'result output.NAME"),
        (lambda text: text.replace("seed 0", "seed x"), "'seed N'"),
    ],
)
def test_a_bad_manifest_is_refused(answered, change, message):
    manifest = FOLDER / "manifest.txt"
    manifest.write_text(change(manifest.read_text()))
    status, output = verify()
    assert status == 2 and message in output


def test_a_changed_case_a_linked_one_and_an_oversized_manifest_are_refused(answered):
    case = FOLDER / answered[0].case_file
    linked_outside(answered[0], case)
    assert "leads out of" in verify()[1]
    case.unlink()
    case.write_bytes((FOLDER / answered[1].case_file).read_bytes())
    assert "has changed since it was exported" in verify()[1]
    os.truncate(FOLDER / "manifest.txt", 2**26 + 1)
    assert verify() == (2, "Error: kernel/manifest.txt is larger than the limit of 64 MiB")


@pytest.mark.parametrize("resave", [bytes, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])
def test_an_export_of_version_1_verifies(resave):
    manifest = shutil.copytree(SAMPLE, FOLDER) / "manifest.txt"
    manifest.write_bytes(resave(manifest.read_bytes()))
    assert verify()[0] == 0
    results = json.loads(Path("result.json").read_text())["results"]
    assert [(each["check"], each["cases"], each["declined"]) for each in results] == [
        ("output", 1, 1),
        ("gradient", 1, 0),
    ]


def test_the_c_example_conforms_and_a_fault_in_it_is_found():
    if not shutil.which("cc"):
        pytest.skip("no C compiler")

    def run_program(source):
        Path("pool.c").write_text(source)
        flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-I", C_KERNEL]
        subprocess.run(["cc", *flags, "-o", "pool", "pool.c", "-lm"], check=True)
        subprocess.run(["./pool", FOLDER], check=True)

    source = (C_KERNEL / "pool.c").read_text()
    export("--op", "sequence_pool", "--limit", "pool_type=sum,average,max,first")
    run_program(source)
    status, output = verify()
    assert status == 0 and "only sum, average and max" in output
    assert [result.cases > 0 for result in load_run("result.json").results] == [True] * 4

    run_program(source.replace("value = pad_value;", "value = 0 * pad_value;"))
    status, output = verify()
    assert status == 1 and "fails when a sequence is empty" in output


def test_a_baseline_excuses_only_the_very_results_that_it_lacked(answered):
    (FOLDER / answered[0].result_file).unlink()
    assert command("verify", FOLDER, "--json", "old.json")[0] == 1
    assert verify("--baseline", "old.json")[0] == 0
    (FOLDER / answered[1].result_file).unlink()
    status, output = verify("--baseline", "old.json")
    assert status == 1 and f"now also forward, missing result ({answered[1].result_file})" in output
    answer(answered[:1])
    assert verify("--baseline", "old.json")[0] == 1


def test_an_entry_covers_only_its_own_tensor():
    entries = export("--op", "add", "--check", "gradient")
    answer(entries, lambda case, tensors: tensors | {"gradient.y": tensors["gradient.y"] + 1})
    assert verify("--write-known-failures", "known.toml")[0] == 1
    assert verify("--known-failures", "known.toml")[0] == 0
    answer(entries, lambda case, tensors: {name: rows + 1 for name, rows in tensors.items()})
    assert verify("--known-failures", "known.toml")[0] == 1


def test_an_operator_that_was_exported_by_name_and_declined_throughout_is_not_exit_0():
    entries = export("--op", "relu", "--op", "tanh", "--check", "output")
    answer(entries)
    answer([entry for entry in entries if entry.op == "tanh"], declined="some day")
    status, output = verify()
    assert status == 3 and "asked for by name: op tanh." in output


def test_ctrl_c_keeps_what_was_verified(monkeypatch):
    entries = export(*RELU)
    answer(entries, lambda case, tensors: {name: rows + 1 for name, rows in tensors.items()})

    def verdict(self, entry, case, real=Recording.verdict):
        if entry.name == entries[3].name:
            raise KeyboardInterrupt
        return real(self, entry, case)

    monkeypatch.setattr(Recording, "verdict", verdict)
    status, output = verify()
    assert status == 1 and "INCOMPLETE" in output and load_run("result.json").results[0].cases == 3
