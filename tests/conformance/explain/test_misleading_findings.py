"""Kernels whose findings are easily got wrong. Two bands of sizes are in test_severity.py."""

import json
import os
import signal
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from calibration.subtle.faults import SmallFault, times
from lodcheck import reference
from lodcheck.conformance import run
from lodcheck.conformance.explain import trials
from lodcheck.conformance.known.writing import known_failures_text
from lodcheck.conformance.running import options
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.run import INTERMITTENT
from lodcheck.reports.render.terminal import render_finding
from tests.conformance.commands import quick_run, write_backend

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.parametrize("seed", [0, 1])]


def kernels(**members):
    return SimpleNamespace(**{"__name__": "kernels", "dtypes": ("float32",)} | members)


def findings(backend, op, seed, checks="output", **more):
    done = run(backend, ops=op, checks=checks, seed=seed, **{"profile": "quick", "cases_dir": None} | more)
    return [cause.finding for cause in causes(done.results)]


SHIFTED = """
from lodcheck.conformance import Rows, operator

@operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")}, attributes={"uses_shift": [False, True]})
def shifted(x, *, uses_shift=False):
    return x + uses_shift
"""


def test_an_attribute_is_named_as_it_is_however_it_is_spelt(seed):
    definition = write_backend(Path(), SHIFTED, "shifted.py")
    backend = kernels(shifted=lambda x, *, uses_shift: like(x, rows_of(x) + 1))
    (finding,) = findings(backend, "shifted", seed, define=definition)
    assert finding.explanation == "fails when uses_shift is False; passes when uses_shift is True"


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        ("output", {"outputs": times("out", 1.05)}),
        pytest.param("gradient", {"gradients": times("q", 1.05)}, marks=pytest.mark.slow),
    ],
)
def test_attention_that_is_5_percent_too_large_is_said_to_be_that(seed, check, fault):
    backend = SmallFault("sequence_attention", "kernel", **fault).load()
    few = {"window": [None], "softcap": [None], "G": [1, 2], "R": [1, 2], "K": [4, 16], "V": [4, 16]}
    backend.supports = {"sequence_attention": few}
    (finding,) = findings(backend, "sequence_attention", seed, check, dtypes="bfloat16")
    assert finding.severity == "major" and 4 <= float(finding.size_of_error.removesuffix("% too large")) <= 6
    # With one key or none, there is no gradient of q to get wrong.
    assert all(each.feature.startswith("keys_") for each in finding.conditions) and not finding.hints
    assert finding.counts.failed_inside > 0 == finding.counts.failed_outside


def test_a_softmax_that_pads_with_zeros_fails_when_the_width_is_no_power_of_two(seed):
    def softmax(x):
        rows = rows_of(x)
        spare = (1 << (rows.shape[-1] - 1).bit_length()) - rows.shape[-1]
        padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, spare)])
        return like(x, reference.softmax(padded)[..., : rows.shape[-1]])

    done = run(
        kernels(softmax=softmax), ops="softmax", checks="output", profile="quick", seed=seed, cases_dir=None
    )
    (cause,) = causes(done.results)
    assert cause.finding.when == "fails when D is not a power of two"
    assert "Counts: failed " in render_finding(cause.finding)
    Path("known.toml").write_text(known_failures_text(done))
    assert "power_of_two = false" in Path("known.toml").read_text()
    again = findings(kernels(softmax=softmax), "softmax", seed + 2, known_failures="known.toml")
    assert [each.known is not None for each in again] == [True]


STOPPED_ON_REPLAY = """
import os, signal
seen = set()
def relu(x):
    rows = x.data if isinstance(x, reference.LoDTensor) else x
    if rows.size and rows.tobytes() in seen and not os.path.exists("stopped"):
        open("stopped", "w").close()
        os.kill(os.getpid(), signal.SIGTERM)
    seen.add(rows.tobytes())
    return rows + 1
"""


def test_a_worker_that_is_stopped_while_a_failure_is_replayed_shows_no_race(seed):
    backend = write_backend(Path(), "from lodcheck import reference" + STOPPED_ON_REPLAY)
    found = findings(backend, "relu", seed, dtypes="float32", jobs=1, few_shapes=False)
    assert found and os.path.exists("stopped") and not any(INTERMITTENT in each.hints for each in found)


def test_an_interrupted_explanation_claims_nothing(seed):
    calls = count()

    def relu(x):
        if next(calls) == 30:
            signal.raise_signal(signal.SIGINT)
        return like(x, rows_of(x) + 1)

    (finding,) = findings(kernels(relu=relu), "relu", seed, few_shapes=False)
    assert (finding.explanation, finding.counts, finding.hints, finding.explained) == ("", None, [], False)


def test_an_explanation_stops_at_its_seconds_and_counts_only_what_it_saw(seed, monkeypatch):
    calls = []

    def relu(x):
        calls.append(x)
        return like(x, rows_of(reference.relu(x)) + (rows_of(x).shape[-1] > 4))

    monkeypatch.setattr(trials, "time", SimpleNamespace(monotonic=lambda: len(calls)))  # a second a call
    monkeypatch.setattr(options, "SECONDS_TO_EXPLAIN", 15.0)
    done = run(kernels(relu=relu), ops="relu", checks="output", profile="quick", seed=seed, cases_dir=None)
    (result,) = done.results
    for finding in result.findings:
        assert 0 < finding.counts.inside + finding.counts.outside <= 20 + result.cases
    assert result.findings and len(calls) < 200


def test_a_convolution_that_loses_history_is_one_finding_about_short_sequences(seed):
    def sequence_causal_conv(x, weight, history=None):
        out, last = reference.sequence_causal_conv(x, weight, history=history)
        return out, last if history is None else reference.sequence_causal_conv(x, weight)[1]

    backend = kernels(sequence_causal_conv=sequence_causal_conv)
    (finding,) = findings(backend, "sequence_causal_conv", seed, ["output", "extremes"])
    assert set(map(str, finding.conditions)) == {"history is given", "a sequence is shorter than history"}


def test_a_fault_that_most_seeds_escape_is_not_said_to_fail_every_time(seed):
    def tanh(x):
        rows = rows_of(x)
        return like(x, np.tanh(rows) + (rows.size and rows.tobytes()[0] % 10 == 7))

    for finding in findings(kernels(tanh=tanh), "tanh", seed, profile="standard"):
        assert finding.counts.share < 0.5 and f"{finding.counts.failed_inside} of " in finding.claim


def test_a_finding_says_nothing_of_a_marginal_case_that_it_does_not_show(seed):
    def tanh(x):
        rows = rows_of(x)
        return like(x, (np.tanh(rows) * (1 + 3e-6) + 1e30 * (rows.shape[-1] == 3)).astype(rows.dtype))

    found = findings(kernels(tanh=tanh, dtypes=("float32", "float64")), "tanh", seed, dtypes="float32")
    assert found and all(each.case.startswith("float32") and not each.hints for each in found)


WIDE_STATE = """
dtypes = ("bfloat16",)
def linear_attention(q, k, v):
    out, last = reference.linear_attention(*(each.with_data(each.data.astype("f4")) for each in (q, k, v)))
    return out.with_data(out.data.astype(q.data.dtype)), last
"""


def test_a_state_in_a_wider_dtype_gets_the_declaration_that_makes_it_right(seed):
    selection = f"--op linear_attention --check output --seed {seed} --json r.json"
    assert quick_run(WIDE_STATE, selection)[0] == 1
    ((hint,),) = (each["hints"] for each in json.loads(Path("r.json").read_text())["results"][0]["findings"])
    assert quick_run(WIDE_STATE + hint[hint.index("tensor_dtypes") : -1], selection)[0] == 0


def test_integer_inputs_are_shown(seed):
    def cross_entropy(x, label):
        return reference.cross_entropy(x, like(label, 0 * rows_of(label)))

    (finding,) = findings(kernels(cross_entropy=cross_entropy), "cross_entropy", seed)
    assert "label = [1]" in finding.case


def test_a_kernel_that_selects_its_padding_away_is_not_told_to_select(seed):
    def sequence_pool(x, lengths, *, pool_type):
        poisoned = x + 0 * x.sum(axis=1, keepdims=True)
        real = (np.arange(x.shape[1]) < lengths[:, None])[..., None]
        return np.where(real, poisoned, 0).sum(axis=1)

    limits = {"pool_type": ["sum"], "rank": [2], "lod_depth": [1], "pad_value": [0.0]}
    backend = kernels(sequence_pool=sequence_pool, batches="padded", supports={"sequence_pool": limits})
    (message,) = (
        f.message for f in findings(backend, "sequence_pool", seed, "extremes") if "padding" in f.symptom
    )
    assert "right with finite padding" in message and "Select instead" not in message


def test_a_crash_keeps_the_exception_that_caused_it(seed):
    def inner_kernel():
        raise IndexError("past the block")

    def relu(x):
        try:
            inner_kernel()
        except IndexError as error:
            raise RuntimeError("launch failed") from error

    (finding,) = findings(kernels(relu=relu), "relu", seed)
    assert "in inner_kernel" in finding.log and "IndexError: past the block" in finding.log
