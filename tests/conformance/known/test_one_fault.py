"""An entry or a baseline covers one fault, by symptom and tensor, and no other."""

import json
from pathlib import Path

import pytest

from tests.conformance.builtin import load_known_failures
from tests.conformance.commands import quick_run

pytestmark = pytest.mark.usefixtures("scratch")

POOL = """
supports = {"sequence_pool": {"pool_type": ["sum", "max"], "rank": [2], "lod_depth": [1], "width": [1, 2]}}
sequence_pool = reference.sequence_pool
def sequence_pool_grad(grads, x, *, pool_type):
    g = reference.sequence_pool_grad(grads, x, pool_type=pool_type)["x"]
    g = getattr(g, "data", g) if isinstance(g, reference.LoDTensor) else g
    if pool_type == "max":
        g = 2 * g
    CHANGE
    return {"x": g}
"""
FC = """
supports = {"fc": {"bias": [True], "width": [1, 2], "output_width": [2, 3]}}
fc = reference.fc
def fc_grad(grads, x, weight, bias):
    g = reference.fc_grad(grads, x, weight, bias)
    FIRST
    CHANGE
    return g
"""
TANH = """
supports = {"tanh": {"width": [1, 2], "rank": [2]}}
def tanh(x):
    x = x.data if isinstance(x, reference.LoDTensor) else x
    out = np.tanh(x)
    FIRST
    CHANGE
    return out
"""
WRITES = """
supports = {"add": {"width": [2], "rank": [2], "lod_depth": [0]}}
def add(x, y):
    out = x + y
    x[...] = 7
    CHANGE
    return out
"""
DOUBLED_BIAS = FC.replace("FIRST", "g['bias'] = 2 * g['bias']")
NEGATED_X = "g['x'] = -g['x']"
EMPTY_MAX = "if pool_type == 'max' and 0 in x.lengths: g = "
GRADIENT_OF_POOL, GRADIENT_OF_FC = "--op sequence_pool --check gradient", "--op fc --check gradient"
RECORD = "--write-known-failures known.toml --json old.json"
EXCUSES = ("--known-failures known.toml", "--baseline old.json")
SECOND_FAULTS = {
    "shape": (POOL, EMPTY_MAX + "np.zeros((1, 1, 1, 1), g.dtype)", GRADIENT_OF_POOL),
    "dtype": (POOL, EMPTY_MAX + "g.astype('float64')", GRADIENT_OF_POOL),
    "another attribute": (POOL, "if pool_type == 'sum': g = 2 * g", GRADIENT_OF_POOL),
    "another tensor": (DOUBLED_BIAS, NEGATED_X, GRADIENT_OF_FC),
    "a later tensor": (FC.replace("FIRST", NEGATED_X), "g['bias'] *= 2", "--op fc --check numeric_gradient"),
    "behind a shape": (FC.replace("FIRST", "g['bias'] = g['bias'][:0]"), NEGATED_X, GRADIENT_OF_FC),
    "behind a dtype": (
        TANH.replace("FIRST", "out = out.astype('float64')"),
        "out = out / 2",
        "--op tanh --check output",
    ),
    "another input changed": (WRITES, "y[...] = 7", "--op add --check purity"),
    "another input read-only": (WRITES, "y[...] = 7", "--op add --check layout"),
}


@pytest.mark.parametrize(("source", "change", "selection"), SECOND_FAULTS.values(), ids=SECOND_FAULTS)
def test_a_second_fault_is_not_covered(source, change, selection):
    before, after = source.replace("CHANGE", "pass"), source.replace("CHANGE", change)
    assert quick_run(before, f"{selection} {RECORD}")[0] == 1
    for source, status in ((before, 0), (after, 1)):
        options = f"{selection} --known-failures known.toml --seed {1 - status}"
        assert quick_run(source, options)[0] == status
    assert quick_run(after, f"{selection} --baseline old.json")[0] == 1


def test_what_is_new_is_named():
    quick_run(DOUBLED_BIAS.replace("CHANGE", "pass"), f"{GRADIENT_OF_FC} {RECORD}")
    assert [entry.tensors for entry in load_known_failures("known.toml")] == [("bias",)]
    known, baseline = (
        quick_run(DOUBLED_BIAS.replace("CHANGE", NEGATED_X), f"{GRADIENT_OF_FC} {excuse} --seed 2")[1]
        for excuse in EXCUSES
    )
    assert "It does not cover: backward, wrong values (x)." in known and "Stale" not in known
    assert "now also backward, wrong values (x)" in baseline


def test_a_baseline_without_flaws_still_tells_tensors_apart():
    quick_run(DOUBLED_BIAS.replace("CHANGE", "pass"), f"{GRADIENT_OF_FC} {RECORD}")
    document = json.loads(Path("old.json").read_text())
    del document["selection"], document["results"][0]["failures"]
    del document["results"][0]["findings"][0]["flaws"]
    Path("old.json").write_text(json.dumps(document))
    statuses = [
        quick_run(DOUBLED_BIAS.replace("CHANGE", change), f"{GRADIENT_OF_FC} --baseline old.json")[0]
        for change in ("pass", NEGATED_X)
    ]
    assert statuses == [0, 1]


def test_a_known_crash_hides_no_wrong_value():
    Path("known.toml").write_text('[[known]]\nreason = "why"\nop = "tanh"\nkind = "crash"')
    source = TANH.replace("FIRST", "assert x.shape[-1] != 2")
    options = "--op tanh --check output --known-failures known.toml"
    assert [quick_run(source.replace("CHANGE", c), options)[0] for c in ("pass", "out = -out")] == [0, 1]


@pytest.mark.parametrize("fault", ["tanh = reference.sigmoid", "tanh_grad = reference.sigmoid_grad"])
def test_finite_differences_show_the_same_fault_and_no_other(fault):
    source = f"tanh, tanh_grad = reference.tanh, reference.tanh_grad\n{fault}"
    phase = "backward" if "grad" in fault else "forward"
    entry = f'[[known]]\nreason = "why"\nop = "tanh"\nsymptom = "wrong values"\nphase = "{phase}"'
    options = "--op tanh --check numeric_gradient --known-failures known.toml"
    Path("known.toml").write_text(entry)
    status, output = quick_run(source, options)
    assert status == 0 and "known: tanh" in output
    Path("known.toml").write_text(entry.replace(phase, "forward" if "grad" in fault else "backward"))
    assert quick_run(source, options)[0] == 1


@pytest.mark.slow
def test_it_holds_for_a_defined_operator():
    example = Path(__file__).parents[3] / "examples" / "linear_scan"
    kernel = (
        example / "my_kernels.py"
    ).read_text() + "supports = {'linear_scan': {'D': [1], 'lod_depth': [1]}}"
    first = kernel.replace('"gain": (', '"gain": 2 * (')
    options = f"--define {example / 'scan.py'} --op linear_scan --check gradient --known-failures known.toml"
    Path("known.toml").write_text('[[known]]\nreason = "why"\nop = "linear_scan"\ntensor = "gain"')
    assert quick_run(first, options)[0] == 0
    assert quick_run(first.replace('"h0": d_h', '"h0": -d_h'), options)[0] == 1
