"""What a finding says holds for cases other than those it was drawn from."""

import zlib
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from calibration.faults import FAULTS
from lodcheck import reference
from lodcheck.backends import load
from lodcheck.conformance import Rows, operator, run
from lodcheck.conformance.explain import trials
from lodcheck.conformance.known.writing import known_failures_text
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import all_hold

BY_NAME = {fault.name: fault for fault in FAULTS}
SCAN = Path(__file__).parents[3] / "examples/linear_scan"


def kernels(**functions):
    return SimpleNamespace(
        __name__="kernels", dtypes=("float32", "float64", "float16", "bfloat16"), **functions
    )


def checked(backend, op, checks, dtypes="float32", profile="quick", **options):
    return run(backend, ops=op, dtypes=dtypes, checks=checks, profile=profile, cases_dir=None, **options)


def findings(*arguments, **options):
    return [cause.finding for cause in causes(checked(*arguments, **options).results)]


def conditions(finding):
    return {condition.feature: condition for condition in finding.conditions}


def pooling(kind, pool):
    """`pool(x)` is a row for each sequence, of which those of empty ones are not used."""

    def sequence_pool(x, *, pool_type, pad_value=0.0):
        out = np.array(pool(x), x.data.dtype).reshape(len(x.lengths), *x.data.shape[1:])
        out[x.lengths == 0] = pad_value
        return out

    return kernels(sequence_pool=sequence_pool, supports={"sequence_pool": {"pool_type": [kind]}})


def by_sequence(function):
    return lambda x: [function(rows) if len(rows) else np.zeros(rows.shape[1:]) for rows in x.sequences()]


@pytest.mark.parametrize("seed", range(2))
def test_a_threshold_is_found_where_the_fault_begins(tmp_path, seed):
    (finding,) = findings(
        BY_NAME["sigmoid clamped at 13"].load(tmp_path), "gru", "output", "float64", seed=seed
    )
    assert 13 <= conditions(finding)["sigmoid_input_max"].min < 13.3


def test_a_band_of_values_has_both_its_ends():
    def tanh(x):
        wrong = (abs(x) > 8.25) & (abs(x) < 9) & (x.view("u4") % 3 == 0)
        return np.where(wrong, np.sign(x) * np.float32(1.0000001), np.tanh(x))

    backend = kernels(tanh=lambda x: tanh(x) if x.dtype == np.float32 else np.tanh(x))
    (finding,) = findings(backend, "tanh", "output", profile="standard")
    band = conditions(finding)["some_input_abs"]
    assert 8.1 < band.min <= 8.25 and 9 <= band.max < 9.2
    assert finding.counts.failed_outside == 0 and band.holds(finding.features)


def test_a_band_of_sizes_has_both_its_ends_and_its_parity():
    def softmax(x):
        out = reference.softmax(x)
        rows = getattr(out, "data", out) if isinstance(out, reference.LoDTensor) else out
        if 101 <= rows.shape[-1] <= 201 and rows.shape[-1] % 2:
            rows[..., -1] = 0
        return out

    (finding,) = findings(kernels(softmax=softmax), "softmax", "output", profile="standard")
    widths = [width for width in range(1, 500) if all(c.holds({"width": width}) for c in finding.conditions)]
    assert widths == list(range(101, 202, 2))


def test_a_choice_that_hides_the_fault_in_the_smallest_case_is_no_condition():
    def gru(x, weight, h0=None, *, gate_activation="sigmoid"):
        hidden = reference.gru(x, weight, h0=h0, gate_activation=gate_activation)
        hides = gate_activation == "relu" and len(weight) == 1 and len(x.data) < 3
        return hidden.with_data(hidden.data + (h0 is not None and 0 in x.lengths and not hides))

    (finding,) = findings(kernels(gru=gru), "gru", "output")
    assert set(conditions(finding)) == {"has_h0", "has_empty"} and "relu" not in finding.explanation


@pytest.mark.parametrize("checks", [["scale"], ["gradient", "scale"]])
def test_sums_in_16_bits_are_one_finding_whatever_the_vocabulary(checks):
    def embedding_grad(grads, ids, table):
        gradient = np.zeros_like(table)
        np.add.at(gradient, (ids.data if isinstance(ids, reference.LoDTensor) else ids).ravel(), grads["out"])
        return {"table": gradient}

    backend = kernels(embedding=reference.embedding, embedding_grad=embedding_grad)
    (finding,) = findings(backend, "embedding", checks, ["float16", "bfloat16"], "standard")
    assert set(conditions(finding)["dtype"].one_of) == {"float16", "bfloat16"}
    assert "vocabulary" not in finding.explanation


def test_a_nan_stays_in_place_while_the_lengths_vary(tmp_path):
    backend = pooling(
        "max", by_sequence(lambda rows: np.where(np.isnan(rows[0]), np.nan, np.fmax.reduce(rows)))
    )
    outcome = checked(backend, "sequence_pool", "extremes", profile="standard")
    (cause,) = causes(outcome.results)
    assert cause.finding.when == "fails when a column starts with a number and holds a NaN"
    (known := tmp_path / "known.toml").write_text(known_failures_text(outcome))
    for seed in range(3):
        again = checked(
            backend, "sequence_pool", "extremes", profile="standard", seed=seed, known_failures=known
        )
        assert again.results[0].status == "known"


def test_a_difference_of_prefix_sums_is_one_sequence_changing_another():
    def differences(x):
        totals = np.cumsum(np.concatenate([np.zeros((1, *x.data.shape[1:]), x.data.dtype), x.data]), axis=0)
        return np.diff(totals[x.offsets], axis=0)

    backend = pooling("sum", differences)
    (finding,) = findings(backend, "sequence_pool", ["output", "extremes"], ["float32", "float64"])
    assert finding.lengths == [1, 1] and finding.features["width"] == 1
    assert "An earlier sequence changes a later one" in finding.hints[0]
    assert set(conditions(finding)) <= {"sequences", "rows", "dtype"}


def test_a_leak_in_a_defined_operator():
    right = load(str(SCAN / "my_kernels.py"))

    def linear_scan(x, log_decay, gain, h0=None, *, squash=False):
        hidden, last = right.linear_scan_vjp(x, log_decay, gain, h0, squash=squash)[0]
        return hidden, last + np.concatenate([last[1:], 0 * last[:1]])

    (finding,) = findings(kernels(linear_scan=linear_scan), "linear_scan", "output", define=SCAN / "scan.py")
    assert "the number of sequences is at least 2" in finding.when
    assert "A later sequence changes an earlier one" in finding.hints[0]


@pytest.mark.parametrize(
    ("spoil", "hint"),
    [
        (lambda rows: rows.astype(ml_dtypes.bfloat16), "fit bfloat16 arithmetic"),
        (lambda rows: rows.astype(np.float16), "fit tf32 or float16 arithmetic"),
        (lambda rows: rows * 1.002, ""),  # as small, but no rounding
    ],
)
def test_a_lower_precision_is_named(spoil, hint):
    def lstm(x, weight):
        return reference.lstm(
            x.with_data(spoil(x.data).astype(weight.dtype)), spoil(weight).astype(weight.dtype)
        )

    (finding,) = findings(kernels(lstm=lstm), "lstm", "output")
    assert [hint in each for each in finding.hints if "precision = " in each] == [True] * bool(hint)


def test_a_case_that_is_only_wrong_does_not_crash():
    def wrong(x):
        if x.lengths.tolist() == [0]:
            raise ZeroDivisionError
        return by_sequence(lambda rows: rows.sum(axis=0) + 1)(x)

    found = findings(pooling("sum", wrong), "sequence_pool", "output", profile="standard")
    (crash,) = (finding for finding in found if finding.kind == "crash")
    assert set(map(str, crash.conditions)) == {
        "every sequence is empty",
        "the number of sequences is at most 1",
    }
    assert "[1]" not in crash.explanation  # which does not pass either


@pytest.mark.parametrize("check", ["output", "scale"])
def test_a_stalling_sum_shrinks_to_one_sequence_of_one_column(check):
    backend = pooling("sum", by_sequence(lambda rows: np.cumsum(rows, axis=0)[-1]))
    (finding,) = findings(backend, "sequence_pool", check, "bfloat16", "standard")
    assert len(finding.lengths) == 1 and finding.features["width"] == 1
    assert "sums that are kept in 16 bits" in finding.hints[0]


def test_a_cell_finds_the_same_conditions_alone_and_after_others(tmp_path):
    backend = BY_NAME["remainder rows lost from length 9"].load(tmp_path)
    after, alone = (
        checked(backend, "sequence_pool", "output", dtypes).results[-1]
        for dtypes in (["float32", "float64"], "float64")
    )
    assert after.findings and [f.conditions for f in after.findings] == [f.conditions for f in alone.findings]


@pytest.mark.parametrize(
    ("name", "check", "words"),
    [
        ("gradient of h0 sorted twice", "gradient", "the order by length differs from its inverse"),
        (
            "cell and candidate activations swapped",
            "output",
            "cell_activation differs from candidate_activation",
        ),
        ("weight split by columns", "output", "a step starts from an earlier step's or a given state"),
        ("rows of zeros taken for padding", "output", "a row of the input is all zeros"),
    ],
)
def test_a_condition_that_takes_an_or_or_a_comparison(tmp_path, name, check, words):
    (finding,) = findings(BY_NAME[name].load(tmp_path), BY_NAME[name].op, check)
    assert words in finding.when


def test_where_rounding_hides_a_fault_the_counts_say_so(tmp_path):
    backend = BY_NAME["no peephole term in the gradient of c0"].load(tmp_path)
    (finding,) = findings(backend, "lstm", "gradient")
    assert set(conditions(finding)) == {"use_peepholes", "has_h0"}
    assert 0 < finding.counts.failed_inside < finding.counts.inside and finding.counts.failed_outside == 0


def test_a_shift_by_the_batch_s_maximum_needs_a_gap_between_sequences(tmp_path):
    backend = BY_NAME["the batch's maximum subtracted, not the sequence's"].load(tmp_path)
    (finding,) = findings(backend, "sequence_softmax", "extremes", profile="standard")
    assert list(conditions(finding)) == ["input_gap_max"] and 80 < finding.conditions[0].min < 105


def test_a_softmax_without_a_shift_overflows_and_underflows(tmp_path):
    backend = BY_NAME["softmax overflows on large scores"].load(tmp_path)
    found = findings(backend, "sequence_softmax", "extremes", profile="standard")
    for overflow in (
        {"input_max": 100.0, "input_peak_min": 0.0},
        {"input_max": 0.0, "input_peak_min": -120.0},
    ):
        assert any(all_hold(each.conditions, overflow | {"input_abs_max": 120.0}) for each in found)
    assert not any(all_hold(each.conditions, dict.fromkeys(each.features, 80.0)) for each in found)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_repeat_is_listed_under_the_finding_that_explained_it(tmp_path, seed):
    """The forward pass leaves the range in float32 alone, yet 16-bit gradients of the wrong sign are that fault."""
    backend = BY_NAME["sigmoid leaves [0, 1] by one bit"].load(tmp_path)
    (cause,) = causes(checked(backend, "sigmoid", None, None, seed=seed).results)
    assert cause.finding.phase == "forward" and "bfloat16" in cause.seen_in["extremes"]
    assert not cause.finding.repeats and all(each.repeats for _, each in cause.repeats)


def test_a_fault_that_shows_by_luck_gets_no_condition_on_the_shape():
    def sequence_reverse(x):
        """Loses a NaN in the batch's very first place, where one lands more seldom the more rows there are."""
        rows = x.data.copy()
        rows.reshape(-1)[:1] = np.nan_to_num(rows.reshape(-1)[:1], posinf=np.inf, neginf=-np.inf)
        return reference.sequence_reverse(x.with_data(rows))

    backend = kernels(sequence_reverse=sequence_reverse)
    (finding,) = findings(backend, "sequence_reverse", "extremes", profile="standard", seed=1)
    assert conditions(finding).keys() - {"dtype"} in ({"has_nan"}, {"has_non_finite"})


def test_a_variation_that_meets_a_fault_of_another_dtype_says_nothing_of_this_one():
    def tanh(x):
        return np.tanh(x) * np.where((x.dtype == np.float32) | (x > 13), 0.5, 1).astype(x.dtype)

    backend = SimpleNamespace(tanh=tanh, dtypes=("float32", "float64"), supports={"tanh": {"rank": [2]}})
    found = findings(backend, "tanh", "output", None, profile="standard")
    assert [each.when for each in found] == [
        "fails in float32",
        "fails when the largest input is at least 13",
    ]


def test_a_fault_of_float64_on_large_values_is_not_taken_for_one_of_float32_on_any():
    def tanh(x):
        is_wrong = x.shape[-1] % 8 == 0 if x.dtype == np.float32 else abs(x) > 13
        return np.tanh(x) * np.where(is_wrong, 0.5, 1).astype(x.dtype)

    backend = SimpleNamespace(tanh=tanh, dtypes=("float32", "float64"), supports={"tanh": {"rank": [2]}})
    narrow, wide = findings(backend, "tanh", "output", None, profile="standard")
    assert conditions(narrow)["width"].multiple_of == 8 and conditions(narrow)["dtype"].one_of == ("float32",)
    assert conditions(wide)["dtype"].one_of == ("float64",)


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_result_that_turns_up_while_a_crash_is_explained_is_reported_too(seed):
    def sequence_pool(x, *, lengths, pool_type, pad_value=0.0):
        has_no_steps = not x.shape[1]
        assert not (has_no_steps and pool_type == "sum")
        rows = reference.LoDTensor.from_sequences(
            [own[:length] for own, length in zip(x, lengths, strict=True)]
        )
        return reference.sequence_pool(rows, pool_type=pool_type, pad_value=pad_value) + (
            has_no_steps and x.ndim == 4
        )

    supports = {"sequence_pool": {"pool_type": ["sum", "max"]}}
    backend = kernels(sequence_pool=sequence_pool, batches="padded", supports=supports)
    found = findings(backend, "sequence_pool", "layout", profile="standard", seed=seed)
    assert [finding.kind for finding in found] == ["fail", "crash"]


def test_a_size_with_few_drawn_values_gets_a_threshold_too():
    def fc(x, weight, bias=None):
        out = reference.fc(x, weight, bias)
        return like(out, rows_of(out) + (min(weight.shape) >= 200))

    (finding,) = findings(kernels(fc=fc), "fc", "scale", profile="standard")
    assert {name: each.min for name, each in conditions(finding).items()} == {
        "width": 200,
        "output_width": 200,
    }


def test_a_fault_beside_a_long_cache_of_keys_is_covered_by_the_entry_that_it_gives(tmp_path):
    def sequence_attention(q, k, v):
        out = reference.sequence_attention(q, k, v)
        return out.with_data(out.data + (q.lengths.max() == 1 and k.lengths.max() > 1024))

    limits = {"G": [1], "R": [1], "K": [64], "V": [64]}
    backend = kernels(sequence_attention=sequence_attention, supports={"sequence_attention": limits})
    first = checked(backend, "sequence_attention", "scale", profile="standard")
    (known := tmp_path / "known.toml").write_text(known_failures_text(first))
    again = checked(backend, "sequence_attention", "scale", profile="standard", seed=1, known_failures=known)
    assert (first.exit_status, again.exit_status) == (1, 0)


def test_a_lost_nan_and_an_overflow_are_two_findings():
    def softplus(x):
        rows = rows_of(x)
        return like(x, np.log1p(np.exp(np.where(np.isnan(rows), np.zeros_like(rows), rows))))

    found = findings(kernels(softplus=softplus), "softplus", "extremes", profile="standard")
    assert sorted((each.severity, *conditions(each)) for each in found) == [
        ("edge", "has_nan"),
        ("major", "input_max"),
    ]


def test_a_fault_that_needs_two_sizes_equal_says_so():
    @operator(inputs={"a": Rows("K"), "b": Rows("V")}, outputs={"out": Rows("V")}, equal_sizes={"V": "K"})
    def scaled(a, b):
        return a.sum(axis=1, keepdims=True) * b

    def kernel(a, b):
        is_square = a.data.shape == b.data.shape
        return a.data * b.data if is_square else a.data.sum(axis=1, keepdims=True) * b.data

    backend = SimpleNamespace(scaled=kernel, dtypes=("float32",))
    for seed in (0, 1):
        (result,) = run(backend, ops=scaled, checks="output", seed=seed, cases_dir=None).results
        (finding,) = result.findings
        assert "V_equals_K" in [each.feature for each in finding.conditions]
        assert finding.features["K"] == finding.features["V"] == 2


def test_a_bound_is_found_where_a_recurrence_grows_through_its_weights():
    pytest.importorskip("onnxruntime")
    (result,) = run("onnxruntime", ops="lstm", dtypes="float32", checks="output", cases_dir=None).results
    bounds = [c.min for each in result.findings for c in each.conditions if c.feature == "softplus_input_max"]
    assert bounds and all(88 < bound < 92 for bound in bounds)  # exp overflows from 88.7


@pytest.mark.parametrize("seed", range(3))
def test_when_the_budget_ends_passes_by_luck_give_no_list_of_values(monkeypatch, seed):
    monkeypatch.setattr(trials, "BUDGET", 60)
    kinds = {name: [f"{name}{number}" for number in range(12)] for name in "abc"}

    @operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")}, attributes=kinds)
    def twice(x, *, a="a0", b="b0", c="c0"):
        return 2 * x

    def kernel(x, *, a, b, c):
        is_lucky = zlib.crc32(rows_of(x).tobytes() + (a + b + c).encode()) % 5 == 0
        return like(x, rows_of(x) * (2 if is_lucky else 3))

    found = findings(kernels(twice=kernel), twice, "output", seed=seed)
    assert found and not any(finding.conditions for finding in found)


def test_one_failure_that_no_variation_repeats_is_not_described_as_a_rule(monkeypatch):
    monkeypatch.setattr(trials, "BUDGET", 30)
    unlucky = []

    def sequence_reverse(x):
        case = x.data.tobytes(), x.data.shape, str(x.lod)
        unlucky.extend([case] * (len(x.data) > 20))
        assert case not in unlucky[:1]
        return reference.sequence_reverse(x)

    (finding,) = findings(kernels(sequence_reverse=sequence_reverse), "sequence_reverse", "output")
    assert not finding.conditions and "no condition was found" in finding.when
