import copy
import pickle
import re

import numpy as np
import pytest
from hypothesis import given

from lodcheck.reference import LoDTensor
from tests.reference.calls import tensors

ROWS = np.arange(9.0)


def test_offsets_lengths_and_sequences_describe_the_same_batch():
    sequences = [[0.0, 1.0], [], [2.0, 3.0, 4.0, 5.0], [6.0, 7.0, 8.0]]
    for x in (
        LoDTensor(ROWS, [[0, 2, 2, 6, 9]]),
        LoDTensor.from_lengths(ROWS, [[2, 0, 4, 3]]),
        LoDTensor.from_sequences(iter(sequences)),
    ):
        assert x.offsets.tolist() == [0, 2, 2, 6, 9]
        assert x.lengths.tolist() == [2, 0, 4, 3]
        assert [sequence.tolist() for sequence in x.sequences()] == sequences


def test_nested_levels_count_the_items_of_the_next():
    x = LoDTensor.from_lengths(ROWS, [[2, 0, 1], [2, 4, 3]])
    assert [level.tolist() for level in x.lod] == [[0, 2, 2, 3], [0, 2, 6, 9]]
    assert repr(x) == "LoDTensor(shape=(9,), dtype=float64, lengths=[[2, 0, 1], [2, 4, 3]])"


@given(tensors())
def test_lengths_round_trip(x):
    again = LoDTensor.from_lengths(x.data, [np.diff(level) for level in x.lod])
    assert [level.tolist() for level in again.lod] == [level.tolist() for level in x.lod]


def test_no_rows_and_no_sequences():
    assert LoDTensor(np.zeros((0, 3)), [[0]]).sequences() == []
    assert LoDTensor.from_lengths(np.zeros((0, 3)), [[]]).offsets.tolist() == [0]
    assert LoDTensor.from_sequences([[], np.zeros((0, 3))]).data.shape == (0, 3)


def test_a_bare_empty_list_does_not_change_the_dtype():
    assert LoDTensor.from_sequences([[], np.ones((2, 3), np.float32)]).data.dtype == np.float32
    assert LoDTensor.from_sequences([[], [1, 2]]).data.dtype.kind == "i"


@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_levels_are_read_only_int64(duplicate):
    offsets = np.array([0, 4, 9], np.uint8)
    x = duplicate(LoDTensor(ROWS, [offsets]))
    offsets[1] = 5
    assert x.offsets.tolist() == [0, 4, 9]
    assert all(level.dtype == np.int64 and not level.flags.writeable for level in (*x.lod, x.lengths))


def test_data_is_not_copied():
    assert LoDTensor(ROWS, [[0, 9]]).data is ROWS


def test_the_repr_of_a_large_batch_is_short():
    assert repr(LoDTensor.from_lengths(np.zeros(1000), [[1] * 1000])).endswith("1, ... 992 more]])")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: LoDTensor(ROWS, [[2, 4, 3]]), "These look like lengths: use LoDTensor.from_lengths"),
        (lambda: LoDTensor.from_lengths(ROWS, [[0, 2, 6, 9]]), "These look like offsets"),
        (lambda: LoDTensor(ROWS, [[1, 9]]), "lod[0] is [1, 9]; expected offsets that start at 0"),
        (lambda: LoDTensor(ROWS, [[0, 5, 3, 9]]), "expected offsets that never decrease"),
        (lambda: LoDTensor(ROWS, [[0, 8]]), "lod[0] ends at 8; expected 9, the number of rows"),
        (lambda: LoDTensor(ROWS, [[0, 3], [0, 4, 9]]), "ends at 3; expected 2, the number of sequences"),
        (lambda: LoDTensor(ROWS, [0, 9]), "lod is [0, 9]; expected a list of levels"),
        (lambda: LoDTensor(ROWS, []), "lod is []; expected a list of levels"),
        (lambda: LoDTensor(ROWS, None), "lod is None; expected a list of levels"),
        (lambda: LoDTensor(ROWS, [[0.0, 9.0]]), "lod[0] has dtype float64; expected integers"),
        (lambda: LoDTensor(1.0, [[0, 1]]), "data is a scalar"),
        (lambda: LoDTensor([[1.0], [2.0, 3.0]], [[0, 2]]), "use LoDTensor.from_sequences"),
        (lambda: LoDTensor(LoDTensor(ROWS, [[0, 9]]), [[0, 9]]), "data is a LoDTensor"),
        (lambda: LoDTensor.from_lengths(ROWS, [[10, -1]]), "expected no negative length"),
        (lambda: LoDTensor.from_lengths(ROWS, [[2, 3]]), "lengths[0] adds up to 5; expected 9"),
        (lambda: LoDTensor.from_sequences([]), "sequences is empty"),
        (lambda: LoDTensor.from_sequences([[[1.0]], [[1.0, 2.0]]]), "sequences[1] has rows of shape (2,)"),
        (lambda: LoDTensor.from_sequences([1.0, 2.0]), "sequences[0] is a scalar"),
        (lambda: LoDTensor(ROWS, [[0, 9]]).with_data(ROWS[1:]), "data has 8 rows; expected 9"),
    ],
)
def test_errors_name_the_cause(build, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        build()
