import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import convert
from lodcheck.reference import LoDTensor


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def batch(lengths, dtype=np.float32):
    return LoDTensor.from_lengths(np.arange(2 * sum(lengths)).reshape(-1, 2).astype(dtype), [lengths])


def contents(x):
    return [rows.tolist() for rows in x.sequences()]


def test_importing_needs_no_framework():
    script = (
        "import sys, lodcheck.backends.convert; sys.exit(len({'torch', 'onnx', 'paddle'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("lengths", [[2, 0, 3], [0], []])
def test_padding_is_the_references_and_can_be_undone(lengths, batch_first):
    x = batch(lengths)
    padded, found = convert.to_padded(x, pad_value=-1, padded_length=4, batch_first=batch_first)
    expected, _ = reference.sequence_pad(x, pad_value=-1, padded_length=4)
    np.testing.assert_array_equal(padded, expected if batch_first else expected.swapaxes(0, 1))
    assert contents(convert.from_padded(padded, found, batch_first=batch_first)) == contents(x)


def test_lengths_that_do_not_fit_are_named():
    with pytest.raises(ValueError, match="padded_length is 2; expected at least 3"):
        convert.to_padded(batch([3]), padded_length=2)
    with pytest.raises(ValueError, match=r"lengths\[1\] is 4"):
        convert.from_padded(np.zeros((2, 3)), [1, 4])


@pytest.mark.parametrize("dtype", [np.float64, np.int64, ml_dtypes.bfloat16])
def test_pytorch_unpacks_what_was_packed(torch, dtype):
    x = batch([2, 4, 1, 4], dtype)
    assert [rows.tolist() for rows in torch.nn.utils.rnn.unpack_sequence(convert.to_packed(x))] == contents(x)


@pytest.mark.parametrize(("lengths", "is_sorted"), [([2, 4, 1, 4], False), ([3, 3, 1], True)])
def test_reads_what_pytorch_packed(torch, lengths, is_sorted):
    x = batch(lengths)
    packed = torch.nn.utils.rnn.pack_sequence([torch.tensor(rows) for rows in x.sequences()], is_sorted)
    assert contents(convert.from_packed(packed)) == contents(x)


@pytest.mark.usefixtures("torch")
def test_an_empty_sequence_cannot_be_packed():
    with pytest.raises(ValueError, match="sequence 1 of x is empty"):
        convert.to_packed(batch([2, 0]))


def test_jagged_tensors_hold_the_same_sequences(torch):
    x = batch([2, 0, 3])
    nested = convert.to_jagged(x)
    assert [rows.tolist() for rows in nested.unbind()] == contents(x)
    assert nested.to_padded_tensor(0).shape == (3, 3, 2)
    built = torch.nested.nested_tensor([torch.tensor(rows) for rows in x.sequences()], layout=torch.jagged)
    assert contents(convert.from_jagged(built)) == contents(x)


def test_the_gaps_of_a_jagged_view_are_left_out(torch):
    starts, lengths = torch.tensor([1, 0]), torch.tensor([2, 3])
    view = torch.nested.narrow(torch.arange(8.0).reshape(2, 4, 1), 1, starts, lengths, layout=torch.jagged)
    assert contents(convert.from_jagged(view)) == [[[1], [2]], [[4], [5], [6]]]


def test_other_tensors_are_refused(torch):
    with pytest.raises(TypeError, match="jagged"):
        convert.from_jagged(torch.zeros(2))
    with pytest.raises(ValueError, match="dimension 1"):
        convert.from_jagged(convert.to_jagged(batch([1, 2])).transpose(1, 2))
    with pytest.raises(TypeError, match="PackedSequence"):
        convert.from_packed(torch.zeros(2))


@pytest.mark.parametrize("form", ["packed", "jagged"])
def test_gradients_flow_through(torch, form):
    rows, upstream = torch.zeros(3, 1, requires_grad=True), torch.tensor([[1.0], [2.0], [3.0]])
    there = getattr(convert, f"to_{form}")(LoDTensor(rows, [[0, 1, 3]]))
    getattr(convert, f"from_{form}")(there).data.backward(upstream)
    assert rows.grad.tolist() == upstream.tolist()
