from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import find, given, settings

from lodcheck import reference
from lodcheck.conformance import UsageError, assert_conforms, strategies
from lodcheck.conformance.cases.files import check_arguments
from lodcheck.conformance.search.drawing import examples
from tests.conformance.builtin import OPERATORS


def test_lengths_put_empty_sequences_in_every_position_unless_told_not_to():
    batches = examples(strategies.lengths(), 1000, 0)
    assert any(each[0] == 0 < each[-1] for each in batches) and any(
        each[0] > 0 == each[-1] for each in batches
    )
    assert any(not any(each) for each in batches) and any(max(each) > 15 for each in batches)
    assert any(0 in each and max(each) > 64 for each in batches)
    assert any(len(each) > 32 and max(each) > 32 for each in batches)
    assert all(map(all, examples(strategies.lengths(allow_empty=False), 100, 0)))


@pytest.mark.parametrize("seed", range(5))
def test_lod_tensors_shrink_to_the_smallest(seed):
    def wanted(x):
        return 0 in x.lengths and x.lengths.max() >= 3 and x.data.shape[1] > 4

    own = settings(max_examples=1000, derandomize=False)
    x = find(strategies.lod_tensors(), wanted, random=Random(seed), settings=own)
    assert (sorted(x.lengths), x.data.shape[1]) == ([0, 3], 5)


def test_lod_tensors_have_the_width_and_dtype_asked_for():
    for x in examples(strategies.lod_tensors(width=3, dtype=np.float16, allow_empty=False), 10, 0):
        assert x.data.shape == (x.offsets[-1], 3) and x.data.dtype == np.float16 and x.lengths.all()


@pytest.mark.parametrize("op", OPERATORS)
def test_cases_are_valid_calls_with_gradients_on_returned_outputs(op):
    for case in examples(strategies.cases(op, "bfloat16"), 4, 0):
        check_arguments(OPERATORS[op], case)
        assert case.dtype == "bfloat16" and case.grads and set(case.grads) <= set(OPERATORS[op].returned)


def test_cases_keep_to_their_choices():
    strategy = strategies.cases(
        "gru", width=range(5, 7), activation="ReLU", has_h0=True, upstream=None, allow_empty=False
    )
    drawn = examples(strategy, 20, 0)
    assert {len(case.inputs["weight"]) for case in drawn} == {5, 6}
    for case in drawn:
        assert case.attributes["activation"] == "relu" and "h0" in case.inputs
        assert all(case.lengths) and not case.grads
    assert len(repr(strategy)) < 100


def test_hypothesis_finds_and_shrinks_a_fault():
    backend = SimpleNamespace(
        sequence_pool=lambda x, pool_type, pad_value: reference.sequence_pool(
            x, pool_type="first", pad_value=pad_value
        )
    )

    @settings(max_examples=20, report_multiple_bugs=False)
    @given(
        strategies.cases("sequence_pool", pool_type="last", pad_value=0, values="normal", rank=2, lod_depth=1)
    )
    def conforms(case):
        assert_conforms(backend, case)

    with pytest.raises(AssertionError, match="D = 1,"):
        conforms()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: strategies.cases("sequence_pol"), "did you mean 'sequence_pool'"),
        (lambda: strategies.cases("sequence_pool", pool_type=["sum", "maximum"]), "did you mean 'max'"),
        (lambda: strategies.cases("sequence_pool", pool_type=[]), "no values"),
        (lambda: strategies.cases("sequence_pool", rank=1, width=3), "do not go together"),
        (lambda: strategies.cases("lstm", bias=True), "did you mean 'has_bias'"),
        (lambda: strategies.lod_tensors(width=-1), "at least 1"),
        (lambda: strategies.lod_tensors(dtype=np.int32), "unknown dtype 'int32'"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_drawn(make, message):
    with pytest.raises(UsageError, match=message):
        make()
