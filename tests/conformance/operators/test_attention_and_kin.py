"""What the suite needs for attention and its kin, and offers to every definition."""

from functools import wraps
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from calibration.tiled.faults import FAULTS
from lodcheck import reference
from lodcheck.backends import BackendError, numpy_backend
from lodcheck.conformance import Rows, UsageError, assert_conforms, checks, make_case, operator, replay, run
from lodcheck.conformance.cases.domain import Domain
from lodcheck.conformance.search.planning import PROFILES, planned
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.causes import causes
from tests.conformance.builtin import OPERATORS

QUICK = {"profile": "quick", "dtypes": "float32", "cases_dir": None}


def kernels(**members):
    return SimpleNamespace(__name__="k", **members)


def planted(name, folder):
    return next(fault for fault in FAULTS if fault.name == name).load(folder)


@pytest.mark.parametrize(
    ("fault", "hint"),
    [
        ("the causal mask is aligned at the start", "the mask aligned at the start"),
        ("the window is one key short", "one key too short on the left"),
        ("query heads take the key heads in turn", "reads key head h % G"),
        ("the scale is left out", "the scale left out"),
        ("a square state is read transposed", "h0 read as V x K"),
        ("the filter is flipped", "the filter flipped"),
        ("the decay comes after the update", "the decay applied after the update"),
    ],
)
def test_a_usual_mistake_is_named(fault, hint, tmp_path):
    found = causes(run(planted(fault, tmp_path), checks="output", **QUICK).results)
    assert hint in (found[0].finding.mistake or "")


def test_a_window_survives_its_case_file(tmp_path):
    backend = planted("the window is one key short", tmp_path)
    (cause, *_) = causes(run(backend, checks="output", **QUICK | {"cases_dir": tmp_path}).results)
    with pytest.raises(AssertionError, match=r"window=\("):
        replay(cause.finding.case_file, backend)
    replay(cause.finding.case_file, numpy_backend)


def test_offsets_fall_on_and_beside_tile_edges_and_heads_have_the_usual_sizes():
    domain = Domain.of(OPERATORS["sequence_attention"], {})
    recipes = list(islice(planned(domain, checks.OUTPUT, "float32", PROFILES["standard"], 0), 240))
    offsets = {int(offset) for recipe in recipes for offset in np.cumsum(recipe.lengths[:-1])}
    assert offsets >= {edge + beside for edge in (16, 64, 128) for beside in (-1, 0, 1)}
    assert {recipe["K"] for recipe in recipes if recipe["V"] == recipe["K"]} >= {48, 64, 128}
    assert any(0 in recipe.lengths and recipe.rows > 64 for recipe in recipes)


def test_a_kernel_may_ask_for_equal_sizes_and_certain_windows():
    seen = set()

    def sequence_attention(q, k, v, window=None):
        seen.add((k.data.shape == v.data.shape, window))
        return reference.sequence_attention(q, k, v, window=window)

    supports = {"sequence_attention": {"V_equals_K": [True], "window": [None, (16, 16)]}}
    assert run(kernels(sequence_attention=sequence_attention, supports=supports), **QUICK).exit_status == 0
    assert seen == {(True, None), (True, (16, 16))}


def test_a_state_that_does_not_carry_fails_purity_and_is_one_finding(tmp_path):
    backend = planted("a sequence shorter than the filter forgets its history", tmp_path)
    done = run(
        backend, ops="sequence_causal_conv", checks=["output", "purity"], **QUICK | {"profile": "standard"}
    )
    (cause,) = causes(done.results)
    in_parts = done.results[1].findings[0]
    assert cause.result.check == "output" and "Run in two parts" in in_parts.message


@pytest.mark.parametrize(
    ("op", "choices"), [("gru_layer", {"direction": "reverse"}), ("linear_attention", {})]
)
def test_a_returned_state_must_be_fit_to_be_passed_back(op, choices):
    right, returned = getattr(reference, op), []

    @wraps(right)
    def kernel(*args, h0=None, **kwargs):
        out, last = right(*args, h0=None if any(h0 is each for each in returned) else h0, **kwargs)
        returned.append(last)
        return out, last

    case = make_case(op, "float64", [3, 1, 5], **choices)
    assert_conforms(kernels(**{op: right}), case, checks="purity")
    with pytest.raises(AssertionError, match="Run in two parts"):
        assert_conforms(kernels(**{op: kernel}), case, checks="purity")


WIDE = dict.fromkeys(["log_decay", "h0", "last_state"], "float32")


def with_float32_states(q, k, v, log_decay=None, h0=None):
    given = {"q": q, "k": k, "v": v, "log_decay": log_decay, "h0": h0}
    dtypes = {name: rows_of(value).dtype for name, value in given.items() if value is not None}
    assert all((dtype == np.float32) == (name in WIDE) for name, dtype in dtypes.items())
    wide = {name: like(given[name], rows_of(given[name]).astype("f4")) for name in dtypes}
    (out, last), pullback = numpy_backend.linear_attention_vjp(**wide)

    def backward(grads):
        found = pullback({name: d.astype("f4") for name, d in grads.items()})
        return {name: found[name].astype(dtype) for name, dtype in dtypes.items()}

    return (out.data.astype(q.data.dtype), last), backward


def test_states_may_be_float32_in_a_16_bit_call_if_that_is_declared():
    def backend(declared):
        return kernels(
            linear_attention_vjp=with_float32_states,
            dtypes=["bfloat16"],
            tensor_dtypes={"linear_attention": declared},
        )

    assert run(backend(WIDE), profile="quick", cases_dir=None).exit_status == 0
    with pytest.raises(AssertionError, match="last_state has dtype float32; expected bfloat16"):
        assert_conforms(backend({}), make_case("linear_attention", "bfloat16", [2]), checks="output")
    with pytest.raises(BackendError, match="did you mean 'last_state'"):
        run(backend({"last_stat": "float32"}))


def test_a_wrong_gradient_where_none_is_expected_fails(tmp_path):
    backend = planted("the gradient of an empty group's weights is left unwritten", tmp_path)
    with pytest.raises(AssertionError, match="FAIL"):
        assert_conforms(backend, make_case("grouped_matmul", "float32", [0, 2], upstream="out"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"equal_sizes": {"D": "E"}}, "Give another size"),
        ({"mistakes": {"wrong": 3}}, "descriptions to functions"),
        ({"adjust": lambda inputs: {"x": inputs["x"][:, :0]}}, "adjust returned x"),
        ({"attributes": {"span": [(1.5, 2)]}}, "tuples of integers"),
        ({"outputs": {"out": Rows(["D"])}}, "last axis of out is optional"),
    ],
)
def test_a_wrong_option_of_a_definition_is_refused(options, message):
    def doubled(x, span=None):
        return 2 * x

    with pytest.raises(UsageError, match=message):
        make_case(
            operator(**{"inputs": {"x": Rows("D")}, "outputs": {"out": Rows("D")}} | options)(doubled),
            "float32",
            [1],
        )
