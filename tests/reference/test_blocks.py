import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lodcheck.reference import LoDTensor, dynamic_rnn, if_else, sequence_expand, sequence_pool

X = LoDTensor.from_sequences([[1.0], [], [2.0, 3.0, 4.0], [5.0, 6.0]])
START = np.array([10.0, 20.0, 30.0, 40.0])


def running_sum(inputs, memories, statics):
    total = memories[0] + inputs[0]
    return [total], [total]


def never(*inputs):
    raise AssertionError("this block has no instances")


@pytest.mark.parametrize(
    ("is_reverse", "expected"), [(False, [11, 32, 35, 39, 45, 51]), (True, [11, 39, 37, 34, 51, 46])]
)
def test_outputs_and_final_memories_are_in_the_callers_order(is_reverse, expected):
    (sums,), (totals,) = dynamic_rnn(running_sum, [X], [START], is_reverse=is_reverse)
    assert (sums.data.tolist(), sums.lod, totals.tolist()) == (expected, X.lod, [11, 20, 39, 51])


def test_the_block_sees_only_running_sequences():
    seen = []

    def step(inputs, memories, statics):
        seen.append((inputs[0].tolist(), statics[0].tolist(), statics[1].lengths.tolist()))
        return [], []

    assert dynamic_rnn(step, [X], [], [START, X]) == ([], [])
    assert seen == [([1, 2, 5], [10, 30, 40], [1, 3, 2]), ([3, 6], [30, 40], [3, 2]), ([4], [30], [3])]


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_a_batch_without_rows_still_has_outputs(lengths):
    x, start = LoDTensor.from_lengths(np.zeros((0, 3)), [lengths]), np.ones((len(lengths), 3))

    def step(inputs, memories, statics):
        return if_else(inputs[0][:, 0] > 0, lambda x: [x[:, :2]], never, inputs[0]), memories

    (out,), (final,) = dynamic_rnn(step, [x], [start])
    assert (out.data.shape, out.lengths.tolist(), final.tolist()) == ((0, 2), lengths, start.tolist())


def test_a_block_may_write_to_what_it_gets():
    def step(inputs, memories, statics):
        statics[0] *= 2
        inputs[0] += statics[0]
        memories[0] += inputs[0]
        return memories, memories

    x, start, static = X.with_data(X.data.copy()), START.copy(), np.ones(4)
    (sums,), _ = dynamic_rnn(step, [x], [start], [static])
    assert sums.data.tolist() == [13, 34, 39, 45, 47, 55]
    assert (x.data.tolist(), start.tolist(), static.tolist()) == (X.data.tolist(), START.tolist(), [1] * 4)


def test_a_closed_over_matrix_is_not_split_in_a_batch_of_its_size():
    rng = np.random.default_rng(0)
    matrix, rows = rng.standard_normal((2, 20, 20))
    (out,) = if_else(rows[:, 0] > 0, lambda x: [x @ matrix], lambda x: [-x @ matrix], rows)
    assert_allclose(out, np.sign(rows[:, :1]) * (rows @ matrix), atol=1e-12)

    lengths = np.arange(20) % 3
    x = LoDTensor.from_lengths(np.zeros(lengths.sum()), [lengths])
    _, (final,) = dynamic_rnn(lambda _, memories, __: ([], [memories[0] @ matrix]), [x], [rows])
    expected = [row @ np.linalg.matrix_power(matrix, n) for row, n in zip(rows, lengths, strict=True)]
    assert_allclose(final, expected, atol=1e-12)


def test_a_block_without_instances_is_not_called():
    assert if_else([True] * 4, lambda x: [x + 1], never, START)[0].tolist() == [11, 21, 31, 41]
    assert if_else([[False]] * 4, never, lambda x: [x - 1], START)[0].tolist() == [9, 19, 29, 39]


def test_sequences_are_instances_and_may_change_their_lengths():
    nested = LoDTensor(X.data, [[0, 1, 4], X.offsets])

    def keep(x, start):
        return [x, start]

    def total(x, start):
        sums = sequence_pool(x, pool_type="sum")
        return [LoDTensor.from_lengths(sums, [[1] * len(sums)]), -start]

    sequences, starts = if_else([True, False, False, True], keep, total, nested, START)
    assert [rows.tolist() for rows in sequences.sequences()] == [[1], [0], [9], [5, 6]]
    assert (sequences.lod[0].tolist(), starts.tolist()) == ([0, 1, 4], [10, -20, -30, 40])


def test_blocks_nest():
    def add_the_even(inputs, memories, statics):
        total = if_else(inputs[0] % 2 == 0, lambda x, m: [m + x], lambda x, m: [m], inputs[0], memories[0])
        return [], total

    def totals(x, start):
        return dynamic_rnn(add_the_even, [x], [start])[1]

    (out,) = if_else(X.lengths > 1, totals, lambda x, start: [-start], X, START)
    assert out.tolist() == [-10, -20, 36, 46]


def test_a_step_can_attend_to_a_ragged_static_input():
    def step(inputs, memories, statics):
        products = statics[0].data * sequence_expand(inputs[0], statics[0])
        return [sequence_pool(statics[0].with_data(products), pool_type="sum")], []

    assert dynamic_rnn(step, [X], [], [X])[0][0].data.tolist() == [1, 18, 27, 36, 55, 66]


def rnn(step=running_sum, inputs=(X,), memories=(START,), statics=()):
    return lambda: dynamic_rnn(step, inputs, memories, statics)


def branch(condition=(True, False, True, True), true_block=lambda x: [x], inputs=(START,)):
    return lambda: if_else(condition, true_block, lambda x: [x], *inputs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (rnn(inputs=[X, LoDTensor(X.data, [[0, 2, 2, 4, 6]])]), "step_inputs[1] is LoDTensor(shape=(6,)"),
        (rnn(inputs=[X, LoDTensor(X.data, [[0, 4], X.offsets])]), "expected the LoD of step_inputs[0]"),
        (rnn(inputs=[X, X.data]), "step_inputs[1] is of type ndarray; expected a LoDTensor"),
        (rnn(inputs=X), "step_inputs is of type LoDTensor; expected a list"),
        (rnn(inputs=[]), "step_inputs is empty"),
        (rnn(memories=START), "memories is of type ndarray; expected a list"),
        (rnn(memories=[START[:3]]), "memories[0] has shape (3,); expected 4 rows: one per sequence"),
        (rnn(memories=[X]), "memories[0] is a LoDTensor"),
        (rnn(statics=[START, np.ones((2, 4))]), "static_inputs[1] has shape (2, 4); expected 4 rows"),
        (rnn(step=None), "step is of type NoneType; expected a function"),
        (rnn(lambda x, m, s: x), "step did not return a pair"),
        (rnn(lambda x, m, s: (x[0], m)), "at step 0, outputs is of type ndarray; expected a list"),
        (rnn(lambda x, m, s: ([START], m)), "at step 0, outputs[0] has shape (4,); expected 3 rows"),
        (
            rnn(lambda x, m, s: ([np.eye(len(x[0]))], m)),
            "at step 1, outputs[0] is an array with rows of shape",
        ),
        (rnn(lambda x, m, s: (x, [])), "the new memories has 0 items; expected 1"),
        (
            rnn(lambda x, m, s: (x, [m[0][:, None]])),
            "memories[0] is an array with rows of shape (1,); expected",
        ),
        (branch(condition=[1, 0, 1, 1]), "condition has dtype int64; expected booleans"),
        (branch(condition=np.ones((4, 2), bool)), "condition has shape (4, 2)"),
        (branch(inputs=[START[:3]]), "inputs[0] has shape (3,); expected 4 rows"),
        (branch(condition=[True] * 6, inputs=[X]), "inputs[0] has 4 sequences; expected 6"),
        (branch(true_block=lambda x: x), "true_block's outputs is of type ndarray; expected a list"),
        (branch(true_block=lambda x: [START]), "true_block's outputs[0] has shape (4,); expected 3 rows"),
        (branch(true_block=lambda x: [x, x]), "false_block's outputs has 1 items; expected 2"),
        (
            branch(true_block=lambda x: [x[:, None]]),
            "false_block's outputs[0] is an array with rows of shape ()",
        ),
    ],
)
def test_errors_name_the_input(call, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        call()
