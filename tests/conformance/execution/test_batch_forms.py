"""A kernel is checked in the form that it has, with hostile padding."""

from types import SimpleNamespace

import numpy as np
import pytest

from calibration.faults import FAULTS
from calibration.variants import VARIANTS
from lodcheck import reference
from lodcheck.backends import BackendError
from lodcheck.backends.convert import from_padded, to_padded
from lodcheck.backends.tape import Tape
from lodcheck.conformance import assert_conforms, make_case, run
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import rows_of
from lodcheck.reports.model.causes import causes
from lodcheck.reports.model.conditions import describe

QUICK = {"profile": "quick", "dtypes": "float32", "cases_dir": None}


def findings(backend, op, checks=None):
    outcome = run(backend, ops=op, checks=checks, **QUICK)
    assert any(result.cases for result in outcome.results)
    return [cause.finding for cause in causes(outcome.results)]


@pytest.mark.parametrize(
    ("name", "check", "said"),
    [
        ("lengths ignored", "output", "the lengths ignored: the padding taken for data"),
        ("masks by multiplying", "extremes", "NaN survives a product with 0"),
        ("the reverse pass starts in the padding", "output", "a reverse pass that starts in it"),
        ("h0 dropped unless c0 is given", "output", "h0 is given and c0 is omitted"),
        ("ONNX's gate order", "output", "the gate order input, output, forget, candidate (ONNX's)"),
        ("directions swapped in the last state", "output", "the two directions swapped in the last states"),
        ("bias_hh dropped", "output", "bias_hh ignored"),
        ("the mean's gradient spread over the padding", "gradient", "which is padding; expected 0"),
        ("the last step lost where there is no spare padding", "layout", "With no more padding than"),
    ],
)
def test_a_porting_mistake_is_caught_by_quick_and_explained(name, check, said, tmp_path):
    fault = next(each for each in FAULTS if each.name == name)
    first = findings(fault.load(tmp_path), fault.op, check)[0]
    assert said in " ".join([first.message, describe(first.conditions), *first.hints])


def test_a_zero_padded_sum_that_ignores_its_lengths_fails():
    backend = SimpleNamespace(
        batches="padded",
        supports={"sequence_pool": {"pool_type": ["sum"]}},
        sequence_pool=lambda x, lengths, *, pool_type: x.sum(1),
    )
    assert findings(backend, "sequence_pool", "output")[0].symptom == "wrong values"


def reversing(form, slack=False, spoil=lambda rows: rows):
    def mirror(x, lengths, offsets):
        by_sequence = x.swapaxes(0, 1) if form == "padded_time_major" else x
        out = np.zeros_like(by_sequence)
        for n, length in enumerate(lengths):
            own = slice(offsets[n], offsets[n + 1]) if form == "flat" else (n, slice(length))
            out[own] = by_sequence[own][::-1]
        return out.swapaxes(0, 1) if form == "padded_time_major" else out

    return SimpleNamespace(
        batches={"sequence_reverse": form},
        slack_rows=slack,
        sequence_reverse=mirror,
        sequence_reverse_grad=lambda grads, x, lengths, offsets: {
            "x": spoil(mirror(grads["out"], lengths, offsets))
        },
    )


@pytest.mark.parametrize(
    ("form", "slack"), [("flat", False), ("flat", True), ("padded", False), ("padded_time_major", False)]
)
def test_each_form_passes_and_runs_on_the_tape(form, slack):
    backend = reversing(form, slack)
    assert findings(backend, "sequence_reverse") == []
    x = LoDTensor.from_lengths(np.arange(4.0), [[2], [1, 3]])
    done = Tape(backend).run(
        lambda p: (reference.sequence_reverse(p["x"]).data * np.arange(4.0)).sum(), {"x": x}
    )
    assert (done.loss, done.gradients()["x"].tolist()) == (10, [0, 3, 2, 1])


def test_slack_rows_come_only_if_they_are_allowed():
    def leaking(rows):
        return np.where(rows == 0, rows.dtype.type(1e-30), rows)

    case = make_case("sequence_reverse", "float32", [2, 1], upstream="out")
    assert_conforms(reversing("flat", False, leaking), case)
    with pytest.raises(AssertionError, match=r"at index \[3, 0\], which is padding"):
        assert_conforms(reversing("flat", True, leaking), case)


@pytest.mark.parametrize(
    "op", ["sequence_expand", "sequence_pad", "sequence_unpad", "sequence_softmax", "lstm", "fc"]
)
def test_every_operator_has_a_padded_form(op):
    signature = reference.SIGNATURES[op]

    def kernel(first, lengths=None, y_lengths=None, **others):
        if op == "sequence_unpad":
            others["lengths"] = lengths
        elif lengths is not None:
            first = from_padded(first, lengths)
        if y_lengths is not None:
            others["y"] = from_padded(others["y"], y_lengths)
        outputs = getattr(reference, op)(first, **others)
        pairs = zip(signature.returned, outputs if isinstance(outputs, tuple) else [outputs], strict=True)
        return {name: to_padded(out)[0] if isinstance(out, LoDTensor) else out for name, out in pairs}

    plain = lambda first, lengths=None, **others: kernel(first, lengths, **others)  # noqa: E731
    backend = SimpleNamespace(batches="padded", **{op: kernel if op == "sequence_expand" else plain})
    assert findings(backend, op, "output") == []


def test_a_result_that_is_not_padded_is_named():
    backend = SimpleNamespace(batches="padded", sequence_reverse=lambda x, lengths: x[0])
    with pytest.raises(
        AssertionError, match=r"out has shape \(5, 1\); with batches = 'padded', expected \(2, 3, ...\)"
    ):
        assert_conforms(backend, make_case("sequence_reverse", "float32", [3, 1]))


def test_from_padded_is_not_blamed_for_the_outer_levels():
    def sequence_reverse(x):
        return from_padded(*to_padded(reference.sequence_reverse(x)))

    assert findings(SimpleNamespace(sequence_reverse=sequence_reverse), "sequence_reverse", "output") == []


def test_a_layer_is_judged_on_a_lone_infinity(tmp_path):
    case = make_case("lstm_layer", "float32", [3, 2], values="inf", input_size=4, width=2)
    assert np.isinf(rows_of(case.first)).sum() == 1
    assert_conforms(VARIANTS[-2].load(tmp_path), case, checks="extremes")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"batches": "paded"}, "batches names 'paded'; did you mean 'padded'"),
        ({"batches": {"sequence_revers": "flat"}}, "did you mean 'sequence_reverse'"),
        ({}, 'a kernel that takes plain arrays declares batches = "flat"'),
    ],
)
def test_a_wrong_declaration_is_named(members, message):
    with pytest.raises(BackendError, match=message):
        run(SimpleNamespace(sequence_reverse=lambda x, lengths: x, **members), **QUICK)


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize("masked", [True, False])
def test_automatic_gradients_of_a_padded_function(library, masked):
    """What it leaves in its output's padding is its own affair."""
    xp = pytest.importorskip({"jax": "jax.numpy"}.get(library, library))
    wrap = pytest.importorskip(f"lodcheck.backends.{library}_backend").wrap

    def sequence_softmax(x, lengths):
        real = (xp.arange(x.shape[1]) < lengths[:, None])[..., None]
        shares = xp.exp(x) / xp.where(real, xp.exp(x), 0).sum(1)[:, None]
        return xp.where(real, shares, 0) if masked else shares

    backend = wrap(sequence_softmax=sequence_softmax, batches="padded")
    assert_conforms(backend, make_case("sequence_softmax", "float64", [2, 3], upstream="out"))


def test_a_fault_is_explained_beside_one_that_spoils_every_case_with_nan_padding():
    def sequence_pool(x, lengths, pool_type):
        real = (np.arange(x.shape[1]) < lengths[:, None]).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
        return (np.where(np.isinf(x), 0, x) * real).sum(axis=1)

    supports = {"sequence_pool": {"pool_type": ["sum"]}}
    backend = SimpleNamespace(__name__="k", sequence_pool=sequence_pool, batches="padded", supports=supports)
    outcome = run(backend, ops="sequence_pool", checks="extremes", dtypes="float32", cases_dir=None)
    said = {cause.finding.symptom: cause.finding.when for cause in causes(outcome.results)}
    assert said.keys() == {"reads NaN from the padding", "wrong values"}
    assert said["wrong values"] == "fails when an input is infinite"
