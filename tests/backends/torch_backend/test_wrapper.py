import inspect

import ml_dtypes
import numpy as np
import pytest

from lodcheck.backends import BackendError
from lodcheck.reference import LoDTensor
from tests.backends.framework_cases import assert_agrees

torch = pytest.importorskip("torch")

from lodcheck.backends.torch_backend import wrap  # noqa: E402


class SumPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, rows, lengths, pool_type):
        ctx.save_for_backward(lengths)
        return torch.stack([part.sum(0) for part in rows.split(lengths.tolist())])

    @staticmethod
    def backward(ctx, d_out):
        return d_out.repeat_interleave(*ctx.saved_tensors, dim=0), None, None


class TanhWithWrongGradient(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.tanh()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, d_out):
        return d_out


@pytest.mark.parametrize("function", [SumPool, SumPool.apply])
def test_an_autograd_function_becomes_a_backend(function):
    assert_agrees(wrap(sequence_pool=function), "sequence_pool-sum", "float64", 1e-12)


@pytest.mark.parametrize("function", [torch.tanh, torch.nn.Tanh(), lambda rows: rows.tanh()])
def test_any_callable_becomes_a_backend(function):
    assert_agrees(wrap(tanh=function), "tanh", "float64", 1e-12)


def test_gradients_come_from_the_functions_own_backward():
    _, pullback = wrap(tanh=TanhWithWrongGradient).tanh_vjp(torch.ones(2))
    assert pullback({"out": torch.tensor([3.0, 4.0])})["x"].tolist() == [3, 4]


def test_the_signature_is_the_functions_without_context_and_lod():
    backend = wrap(sequence_pool=SumPool, gru=lambda x, offsets, weight, h_0=None: x)
    assert list(inspect.signature(backend.sequence_pool_vjp).parameters) == ["x", "pool_type"]
    assert list(inspect.signature(backend.gru).parameters) == ["x", "weight", "h_0"]


def test_each_part_of_a_lod_can_be_asked_for():
    def expand(x, y, offsets, *, y_lengths, y_lod):
        return offsets, y_lengths.tolist(), [level.tolist() for level in y_lod]

    y = LoDTensor(np.zeros(3), [[0, 2], [0, 1, 3]])
    assert wrap(sequence_expand=expand).sequence_expand(np.zeros(2), y=y) == (
        None,
        [1, 2],
        [[0, 2], [0, 1, 3]],
    )


def test_lengths_is_the_operators_own_argument_where_it_has_one():
    backend = wrap(sequence_unpad=lambda padded, lengths: lengths)
    assert backend.sequence_unpad(np.zeros((2, 3)), lengths=np.array([3, 1])).tolist() == [3, 1]


def test_the_function_sees_the_callers_memory_and_strides():
    view = torch.zeros(2, 6)[:, ::2]
    outputs, _ = wrap(identity=lambda x: x).identity_vjp(view)
    assert (outputs.data_ptr(), outputs.stride()) == (view.data_ptr(), view.stride())
    assert not view.requires_grad and not outputs.requires_grad


def test_gradients_alias_nothing_and_default_to_zeros():
    upstream = torch.ones(2)
    _, pullback = wrap(add=torch.add).add_vjp(torch.ones(2), y=torch.ones(2))
    assert len({tensor.data_ptr() for tensor in [upstream, *pullback({"out": upstream}).values()]}) == 3
    assert pullback({})["y"].tolist() == [0, 0]


def test_a_function_outside_autograd_declines_gradients():
    _, pullback = wrap(tanh=lambda x: x.detach().tanh()).tanh_vjp(torch.ones(2))
    with pytest.raises(NotImplementedError, match="did not record"):
        pullback({"out": torch.ones(2)})


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64])
def test_the_hooks_copy_and_keep_the_dtype(dtype):
    backend, array = wrap(tanh=torch.tanh), np.arange(4).astype(dtype)
    tensor = backend.to_device(array)
    back = backend.to_host(tensor)
    tensor.zero_()
    assert back.dtype == dtype and back.tolist() == array.tolist() == [0, 1, 2, 3]


def test_declarations_are_passed_on():
    backend = wrap(tanh=torch.tanh, dtypes=["float16"], supports={"tanh": {"rank": [2]}})
    assert (backend.dtypes, backend.supports) == (["float16"], {"tanh": {"rank": [2]}})


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ({"sequence_pol": SumPool}, "did you mean 'sequence_pool'"),
        ({"tanh": 3}, "expected a function"),
        ({"tanh": lambda: 3}, "expected x first"),
        ({}, "no operator"),
    ],
)
def test_mistakes_are_named(operators, message):
    with pytest.raises(BackendError, match=message):
        wrap(**operators)
