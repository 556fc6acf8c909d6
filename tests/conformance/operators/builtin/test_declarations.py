"""The specs of the sequence and dense operators and of the model pass a correct kernel and catch a wrong one."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import load
from lodcheck.conformance import assert_conforms, make_case, replay, run
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import like, rows_of
from tests.conformance.builtin import OPERATORS

FURTHER = [
    *(f"sequence_{name}" for name in ("softmax", "reverse", "expand", "pad", "unpad")),
    *("embedding", "fc", "softmax", "cross_entropy", "add", "multiply", "stacked_lstm"),
]


def reference_with(**changes):
    members = {name: getattr(reference, name) for name in reference.__all__} | changes
    return SimpleNamespace(**{name: member for name, member in members.items() if member is not None})


def checked(backend, op, check, cases_dir=None):
    outcome = run(
        backend, ops=op, checks=check, dtypes="float32", profile="quick", jobs=1, cases_dir=cases_dir
    )
    (result,) = outcome.results
    return result


def test_every_operator_of_the_reference_has_a_spec():
    assert {name.removesuffix("_grad") for name in reference.__all__ if name.endswith("_grad")} < set(
        OPERATORS
    )


@pytest.mark.parametrize("op", FURTHER)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_reproducer_passes_on_a_correct_kernel(op, dtype):
    last_choices = {axis: values[-1] for axis, values in OPERATORS[op].axes.items()}
    for choices in ({}, last_choices):
        case = make_case(op, dtype, [2, 0, 3], upstream="all", **choices)
        assert_conforms(load("numpy"), op, **case.arguments, grads=case.grads)


def test_purity_with_a_padded_length_of_ones_own():
    assert_conforms(
        reference, "sequence_pad", LoDTensor([1.0, 2.0], [[0, 2]]), padded_length=5, checks="purity"
    )


def unstable_softmax(x):
    return x.with_data(np.concatenate([np.exp(rows) / np.exp(rows).sum() for rows in x.sequences()]))


def flipped(x):
    return like(x, rows_of(x)[::-1].copy())


def padding_by_a_mask(padded, lengths):
    """A NaN in the padding survives a multiplication by zero."""
    out = reference.sequence_unpad(padded, lengths)
    return out.with_data(out.data + 0 * padded.sum())


def embedding_grad_that_overwrites(grads, ids, table):
    d_table = np.zeros_like(table)
    d_table[rows_of(ids).ravel()] = grads["out"]
    return {"table": d_table}


def clamped_cross_entropy(x, label):
    return reference.cross_entropy(like(x, np.maximum(rows_of(x), np.float32(1e-7))), label)


FAULTS = [
    ("sequence_softmax", "extremes", unstable_softmax),
    ("sequence_reverse", "output", flipped),
    ("sequence_expand", "output", lambda x, **others: reference.sequence_expand(flipped(x), **others)),
    ("sequence_pad", "output", lambda x, **_: reference.sequence_pad(x)),
    ("sequence_unpad", "extremes", padding_by_a_mask),
    ("embedding_grad", "gradient", embedding_grad_that_overwrites),
    ("fc", "output", lambda x, weight, bias: reference.fc(x, weight)),
    ("softmax", "output", lambda x: reference.softmax(like(x, rows_of(x).astype(np.float16).astype("f")))),
    ("cross_entropy", "output", clamped_cross_entropy),
    ("add_grad", "gradient", lambda g, x, y: {"x": g["out"], "y": g["out"][: len(rows_of(y))].copy()}),
    ("multiply_grad", "gradient", reference.add_grad),
]


@pytest.mark.parametrize(("name", "check", "kernel"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_wrong_kernel_is_caught(name, check, kernel):
    result = checked(reference_with(**{name: kernel}), name.removesuffix("_grad"), check)
    assert result.status == "fail"


def test_zeros_do_not_pass_for_the_small_probabilities_of_a_long_sequence():
    x = LoDTensor(np.zeros((1000, 1), "bfloat16"), [[0, 1000]])
    backend = SimpleNamespace(sequence_softmax=lambda x: np.zeros_like(x.data), dtypes=["bfloat16"])
    with pytest.raises(AssertionError, match="FAIL"):
        assert_conforms(backend, "sequence_softmax", x)


def test_products_may_be_neither_stored_nor_added_in_16_bits():
    def summing_in(dtype):
        def multiply_grad(grads, x, y):
            total = functools.reduce(np.add, (grads["out"] * x).astype(dtype))
            return {"y": total[None].astype(x.dtype)}

        return SimpleNamespace(multiply=reference.multiply, multiply_grad=multiply_grad, dtypes=["bfloat16"])

    case = make_case("multiply", "bfloat16", [3], width=64, y_is_one_row=True, upstream="out")
    with pytest.raises(AssertionError, match="the gradient of y"):
        assert_conforms(summing_in(np.float32), "multiply", **case.arguments, grads=case.grads)
    ones = np.ones((1000, 1), "bfloat16")
    with pytest.raises(AssertionError, match="expected 1000, actual 256"):
        assert_conforms(summing_in("bfloat16"), "multiply", ones, ones[:1], grads={"out": ones})


def leaky_lstm(x, **arguments):
    return reference.lstm(x.with_data(x.data * np.float32(1.01)), **arguments)


def halved_pool_grad(grads, x, **attributes):
    return {"x": reference.sequence_pool_grad(grads, x, **attributes)["x"] / 2}


@pytest.mark.parametrize(
    ("changes", "check", "culprit"),
    [
        ({"lstm": leaky_lstm}, "output", "lstm (call 3 of 8)"),
        ({"sequence_pool_grad": halved_pool_grad}, "gradient", "the gradient of sequence_pool (call 8 of 8)"),
    ],
)
def test_a_failure_of_the_model_names_the_first_operator_that_diverges(changes, check, culprit, tmp_path):
    (finding,) = checked(reference_with(**changes), "stacked_lstm", check, tmp_path).findings
    assert finding.hints[0].startswith(f"The first operator that diverges is {culprit}: ")
    replay(finding.case_file, reference)
    with pytest.raises(AssertionError, match="FAIL"):
        replay(finding.case_file, reference_with(**changes))


def test_operators_that_fail_only_together():
    saved = {}

    def fc_vjp(x, weight, bias):
        saved["weight"] = weight  # one slot for all layers

        def pullback(grads):
            return reference.fc_grad(grads, x, np.resize(saved["weight"], weight.shape), bias)

        return reference.fc(x, weight, bias), pullback

    backend = reference_with(fc_vjp=fc_vjp, fc_grad=None)
    assert checked(backend, "fc", "gradient").status == "pass"
    assert "they fail only together" in checked(backend, "stacked_lstm", "gradient").findings[0].hints[0]


@pytest.mark.parametrize(
    ("changes", "forward", "backward"),
    [
        ({"softmax": None}, "unsupported", "unsupported"),
        ({"fc_grad": None}, "pass", "unsupported"),
        ({"supports": {"sequence_pool": {"pool_type": ["sum"]}}}, "unsupported", "unsupported"),
    ],
)
def test_the_model_is_checked_as_far_as_its_parts_go(changes, forward, backward):
    backend = reference_with(**changes)
    assert checked(backend, "stacked_lstm", "output").status == forward
    assert checked(backend, "stacked_lstm", "gradient").status == backward
