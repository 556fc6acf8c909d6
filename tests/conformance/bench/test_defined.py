"""Timing operators that a user has defined. Where it can, the worker runs in this process."""

import pickle
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from examples.linear_scan import my_kernels, scan
from lodcheck.conformance.bench import affording, checking, worker
from lodcheck.conformance.bench.checking import Checker
from lodcheck.conformance.bench.choosing import defined_workloads, read_wishes, width_of
from lodcheck.conformance.bench.process import Refusal
from lodcheck.conformance.cli import lodcheck
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reports.benchmark import read_benchmark
from tests.conformance.bench import specimens

REGISTRY = load_registry([scan, specimens])
LENGTHS = (3, 0, 40, 1, 30, 5)
SCAN = "my_kernels.py --define scan.py --lengths 4,0,9 --repeats 1 --threads 1 --reuse-processes"
scan_vjp = my_kernels.linear_scan_vjp


def workloads_of(op, *items, lengths=LENGTHS, dtype="float32"):
    operator = REGISTRY[op]
    return list(defined_workloads(operator, read_wishes(items, [operator])[op], dtype, lengths, seed=0))


@pytest.fixture(params=["every row", "some rows"])
def judge(request, monkeypatch):
    monkeypatch.setattr(worker, "WARM_UP_SECONDS", 1e-9)
    if request.param == "some rows":
        monkeypatch.setattr(checking, "affordable_sequences", lambda *_: np.array(LENGTHS) % 2 == 0)

    def verdict(backend, op, *items, backward=True, form=""):
        inside, (workload,) = worker.Worker(), workloads_of(op, *items)
        inside.load(backend)
        inside.warm_up(form, pickle.loads(pickle.dumps(workload)), backward, 1, {})
        process = SimpleNamespace(ask=lambda request, *arguments: getattr(inside, request)(*arguments))
        return Checker(workload, REGISTRY[op], backward, everything=False).judge(process)

    return verdict


@pytest.fixture
def wrap():
    pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    return wrap


@pytest.fixture
def run(tmp_path, monkeypatch):
    for module in (scan, my_kernels, specimens):
        shutil.copy(module.__file__, tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # loading a file adds its folder
    monkeypatch.chdir(tmp_path)
    return lambda words: CliRunner().invoke(lodcheck, ["bench", *words.split()], catch_exceptions=False)


def scan_with(outputs=lambda outputs: outputs, gradients=lambda gradients: gradients):
    def linear_scan_vjp(x, **arguments):
        returned, pullback = scan_vjp(x, **arguments)
        return outputs(returned), lambda grads: gradients(pullback(grads))

    return SimpleNamespace(linear_scan_vjp=linear_scan_vjp)


@pytest.mark.parametrize("items", [(), ("h0=false", "squash=true")])
def test_a_right_kernel_is_correct(judge, items):
    assert judge(scan_with(), "linear_scan", *items) == ("correct", "")


def test_every_output_is_checked(judge):
    status, detail = judge(scan_with(lambda both: (both[0], both[1] * 1.01)), "linear_scan", backward=False)
    assert status == "wrong" and "last_hidden at sequence" in detail


@pytest.mark.parametrize("name", ["log_decay", "gain", "h0"])
def test_the_gradients_of_rows_parameters_and_sequences_are_checked(judge, name):
    status, detail = judge(scan_with(gradients=lambda d: d | {name: d[name] * 1.01}), "linear_scan")
    assert status == "wrong" and f"the gradient of {name}" in detail


def test_leaving_out_an_output_or_a_gradient_is_not_equal_work(judge):
    with pytest.raises(NotImplementedError, match="it returns no last_hidden"):
        judge(scan_with(lambda both: {"hidden": both[0]}), "linear_scan")
    with pytest.raises(Refusal, match="leaves out the gradient of h0"):
        judge(scan_with(gradients=lambda d: d | {"h0": None}), "linear_scan")


def test_a_timed_form_gets_and_gives_dicts(judge):
    def prepare(task):
        def run():
            (hidden, last), pullback = scan_vjp(**task.inputs, **task.attributes)
            return {"hidden": hidden, "last_hidden": last}, pullback(task.upstream)

        return run, lambda results: results

    assert judge(SimpleNamespace(timed_forms={"own": prepare}), "linear_scan", form="own") == ("correct", "")


def test_integers_and_a_first_input_that_is_not_ragged(judge, wrap):
    def miscounting(table, ids, lengths, input_weight):
        return specimens.bag_kernel(table, ids, lengths, input_weight)[0], lengths.clamp(min=1)

    assert judge(wrap(weighted_bag=specimens.bag_kernel), "weighted_bag") == ("correct", "")
    status, detail = judge(wrap(weighted_bag=miscounting), "weighted_bag")
    assert status == "wrong" and "count at sequence" in detail


def test_two_lods_and_a_definition_in_pytorch(judge, wrap):
    def unscaled(q, k, lengths, keys_lengths, *, scale, order):
        return specimens.cross_kernel(q, k, lengths, keys_lengths, scale=1, order=order)

    items = "keys_lengths=other", "scale=0.25"
    assert judge(wrap(cross=specimens.cross_kernel), "cross", *items) == ("correct", "")
    assert judge(wrap(cross=unscaled), "cross", *items)[0] == "wrong"


def test_the_forms_of_pytorch_decline_a_defined_operator(judge, wrap):
    with pytest.raises(NotImplementedError, match="only for recurrent layers"):
        judge("torch", "linear_scan", form="padded")


def test_the_checked_sequences_follow_from_the_work_of_the_definition():
    operator = REGISTRY["linear_scan"]

    def checked(*lengths):
        (workload,) = workloads_of("linear_scan", lengths=lengths)
        return np.array(lengths)[affording.affordable_sequences(workload, operator)].tolist()

    assert checked(100, 0, 900) == [100, 0, 900]
    assert checked(10**6, 0, 900) == [0, 900]
    assert 1 < len(checked(*[900] * 500)) < 50
    (workload,) = workloads_of("linear_scan", lengths=(10**6, 0))
    status, detail = Checker(workload, operator, False, everything=False).judge(None)
    assert status == "unchecked" and "--check all" in detail


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_values_have_the_dtype_and_keep_to_their_bounds(dtype):
    (workload,) = workloads_of("linear_scan", "h0=false", dtype=dtype)
    task = workload.task(backward=True, threads=1)
    assert list(task.inputs) == ["x", "log_decay", "gain"] and task.attributes == {"squash": False}
    decay = task.inputs["log_decay"].data
    assert {array.dtype.name for array in (decay, task.inputs["gain"], *task.upstream.values())} == {dtype}
    assert -8 <= decay.min() < decay.max() <= 0


def test_the_width_is_the_last_size_of_the_rows():
    widths = {name: width_of(REGISTRY[name]) for name in REGISTRY.defined}
    assert widths == {"linear_scan": "D", "weighted_bag": "D", "cross": "D", "count_positive": None}


def test_each_combination_of_the_wishes_is_a_workload():
    found = workloads_of("cross", "order=1", "d=16", "D=64", "D=16")
    assert [(workload.name, workload.sizes) for workload in found] == [
        ("cross(order=1)", {"H": 4, "D": 16}),
        ("cross(order=1)", {"H": 4, "D": 64}),
    ]


def test_the_command_times_the_defined_operator_without_importing_it_in_a_worker(run):
    with open("scan.py", "a") as definition:
        definition.write("\nopen('imports', 'a').write('.')\n")
    result = run(f"{SCAN} --width 6 --set squash=true --json b.json")
    assert (
        result.exit_code == 0 and "linear_scan(squash=true) forward+backward, float32, D 6" in result.stdout
    )
    found = [(c.mode, c.checked_rows, c.timings[0].status) for c in read_benchmark("b.json").comparisons]
    assert found == [("forward", 13, "correct"), ("forward+backward", 13, "correct")]
    assert Path("imports").read_text() == "."


def test_an_operator_of_integers_has_only_a_forward_pass(run):
    result = run("specimens.py --define specimens.py --op count_positive --lengths 3,2 --repeats 1")
    assert result.exit_code == 0 and "correct" in result.stdout and "backward" not in result.stdout


def test_a_fault_of_the_definition_exits_2(run):
    source = Path("scan.py").read_text().replace(" if rows else x", "")
    Path("scan.py").write_text(source)
    result = run(f"{SCAN} --width 6")
    assert (
        result.exit_code == 2
        and f"scan.py, line {len(source.splitlines())}" in result.stderr
        and not result.stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{SCAN} --set D", "expected NAME=VALUE"),
        (f"{SCAN} --set sqash=true", "did you mean 'squash'?"),
        (f"{SCAN} --set squash=3", "squash is 3"),
        (f"{SCAN} --set D=0", "expected an integer of at least 1"),
        (f"{SCAN} --set D=8 --width 8", "--width does not go with --set D"),
        (f"{SCAN} --set D={10**30}", "the limit is 1,073,741,824"),
        (f"{SCAN} --op lstm --set D=8", "--set applies only to"),
        ("numpy --op linear_scan", "give --define FILE"),
        ("numpy --define absent.py", "there is no such .py file"),
        ("numpy --define specimens.py --op cross --width 5", "cross declares only [4, 16, 64]"),
        ("numpy --define specimens.py --op cross --set scale=nan", "scale is 'nan'"),
        ("numpy --define specimens.py --op count_positive --width 5", "--width does not apply"),
        ("numpy --define specimens.py --op count_positive --mode forward+backward", "no backward pass"),
    ],
)
def test_wrong_usage_exits_2(run, arguments, message):
    result = run(arguments)
    assert result.exit_code == 2 and message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ("my_kernels.py --json ./my_kernels.py", "my_kernels.py"),
        ("specimens:count_positive --json specimens.py", "specimens.py"),
        ("numpy --define scan.py --json scan.py", "scan.py"),
        ("numpy --lengths l.prof --json l.prof", "l.prof"),
        ("numpy --lengths l.prof --cprofile .", "l.prof"),
    ],
)
def test_no_output_replaces_an_input(run, arguments, victim):
    Path("l.prof").write_text("3 2")
    before = Path(victim).read_bytes()
    result = run(arguments)
    assert result.exit_code == 2 and "it is also an input" in result.stderr
    assert Path(victim).read_bytes() == before
