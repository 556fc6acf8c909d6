"""Each operator as a call of PyTorch's own kernel, in the form that `wrap` takes."""

import warnings
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils import rnn

from lodcheck.backends.convert import from_jagged, from_packed, gates, to_jagged, to_packed
from lodcheck.backends.convert.projection import decline_unless_projectable
from lodcheck.backends.convert.tensors import as_tensor
from lodcheck.backends.torch_backend.layers import layer_function
from lodcheck.reference.arguments import read_choice
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.pool_op import POOL_TYPES
from lodcheck.reference.recurrent_shapes import check_gru_shapes, check_lstm_shapes
from lodcheck.reference.sequence_shapes import check_expand_shapes

REDUCTIONS = {"sum": "sum", "average": "mean", "max": "max", "min": "min"}
LAYERS = {"lstm_layer": torch.nn.LSTM, "gru_layer": torch.nn.GRU, "rnn_layer": torch.nn.RNN}


def lstm(
    x: Any, lod: Any, weight: Any, bias: Any = None, h0: Any = None, c0: Any = None, is_reverse: bool = False
) -> dict[str, Any]:
    width = check_lstm_shapes(LoDTensor(x, lod), weight, bias, h0, c0, use_peepholes=False)
    parameters = [_identity(x), weight.T]
    if bias is not None:
        parameters += [bias.reshape(-1), x.new_zeros(4 * width)]
    order = as_tensor(gates.reordering(gates.LSTM, "lodcheck", "torch", width), x.device)
    outputs = _layer(torch.lstm, LoDTensor(x, lod), [p[order] for p in parameters], [h0, c0], is_reverse)
    return dict(zip(("hidden", "last_hidden", "last_cell"), outputs, strict=True))


def gru(
    x: Any,
    lod: Any,
    weight: Any,
    bias: Any = None,
    h0: Any = None,
    recurrent_bias: Any = None,
    is_reverse: bool = False,
    origin_mode: bool = False,
    reset_after: bool = False,
) -> dict[str, Any]:
    width = check_gru_shapes(LoDTensor(x, lod), weight, bias, h0, recurrent_bias, reset_after)
    if not reset_after:
        raise NotImplementedError("PyTorch's GRU has only the form reset_after=True")
    signs = as_tensor(gates.update_signs(width, origin_mode), x.device)
    w_ur, w_c = weight.reshape(-1).split([2 * width * width, width * width])
    w_hh = torch.cat([w_ur.reshape(width, -1), w_c.reshape(width, -1)], dim=1)
    parameters = [_identity(x) * signs[:, None], (w_hh * signs).T]
    if bias is not None or recurrent_bias is not None:
        zeros = x.new_zeros(3 * width)
        parameters += [
            zeros if bias is None else bias.reshape(-1) * signs,
            zeros if recurrent_bias is None else torch.cat([zeros[width:], recurrent_bias.reshape(-1)]),
        ]
    order = as_tensor(gates.reordering(gates.GRU, "lodcheck", "torch", width), x.device)
    outputs = _layer(torch.gru, LoDTensor(x, lod), [p[order] for p in parameters], [h0], is_reverse)
    return dict(zip(("hidden", "last_hidden"), outputs, strict=True))


def _identity(x: Any) -> Any:
    return torch.eye(x.shape[1], dtype=x.dtype, device=x.device)


def _layer(
    kernel: Any, x: LoDTensor, parameters: list[Any], initial: list[Any], is_reverse: bool
) -> list[Any]:
    """Calls `kernel` as `torch.nn.LSTM` and `GRU` do. Returns the hidden rows, then each final state."""
    if not (len(x.lengths) and x.lengths.all()):
        raise NotImplementedError("a PackedSequence cannot hold an empty sequence")
    decline_unless_projectable(x.data)
    packed, width, has_bias = to_packed(x), parameters[1].shape[1], len(parameters) == 4
    zeros = x.data.new_zeros(len(x.lengths), width)
    states = [zeros if state is None else state[packed.sorted_indices] for state in initial]
    if is_reverse:  # it exists only as the second half of a bidirectional layer, whose first half idles
        parameters = [torch.zeros_like(p) for p in parameters] + parameters
    states = [torch.stack([zeros, state] if is_reverse else [state]) for state in states]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part")  # cuDNN then copies them
        rows, *final = kernel(
            packed.data,
            packed.batch_sizes,
            states if len(states) > 1 else states[0],
            parameters,
            has_biases=has_bias,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=bool(is_reverse),
        )
    hidden = from_packed(packed._replace(data=rows[:, -width:])).data
    return [hidden, *(state[-1][packed.unsorted_indices] for state in final)]


def sequence_pool(x: Any, offsets: Any, pool_type: str) -> Any:
    reduction = REDUCTIONS.get(read_choice("pool_type", pool_type, POOL_TYPES))
    if reduction is None:
        raise NotImplementedError(f"segment_reduce has no {pool_type}")
    # `initial` is no pad_value: it would enter every maximum. An empty mean is NaN without it.
    return torch.segment_reduce(
        x, reduction, offsets=offsets, initial=None if reduction in ("max", "min") else 0
    )


def sequence_softmax(x: Any, lod: Any) -> Any:
    return from_jagged(torch.softmax(to_jagged(LoDTensor(x, lod)), dim=1)).data


def sequence_expand(x: Any, lod: Any, y: Any, y_lod: Any, ref_level: int = -1) -> Any:
    if lod is not None:
        raise NotImplementedError("repeat_interleave repeats rows, not sequences")
    repeats = check_expand_shapes(x, LoDTensor(y, y_lod), ref_level).repeats
    return torch.repeat_interleave(x, as_tensor(repeats, x.device), dim=0)


def sequence_pad(x: Any, lengths: Any, pad_value: float = 0.0) -> dict[str, Any]:
    if not len(lengths):
        raise NotImplementedError("pad_sequence needs at least one sequence")
    return {"padded": rnn.pad_sequence(x.split(lengths.tolist()), batch_first=True, padding_value=pad_value)}


def embedding(ids: Any, table: Any) -> Any:
    return functional.embedding(ids.reshape(-1), table)


def fc(x: Any, weight: Any, bias: Any = None) -> Any:
    return functional.linear(x, weight.T, None if bias is None else bias.reshape(-1))


def softmax(x: Any) -> Any:
    return torch.softmax(x, dim=-1)


def gelu(x: Any, approximate: bool = False) -> Any:
    return functional.gelu(x, approximate="tanh" if approximate else "none")


def hard_sigmoid(x: Any, alpha: float = 0.2) -> Any:
    if alpha != 1 / 6:
        raise NotImplementedError("PyTorch's hardsigmoid has only the slope 1/6")
    return functional.hardsigmoid(x)


OPERATORS = {
    **{op: layer_function(op, layer) for op, layer in LAYERS.items()},
    "lstm": lstm,
    "gru": gru,
    "identity": torch.clone,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "gelu": gelu,
    "silu": lambda x: functional.silu(x),
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "relu6": lambda x: functional.relu6(x),
    "elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "leaky_relu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "hard_sigmoid": hard_sigmoid,
    "sequence_pool": sequence_pool,
    "sequence_softmax": sequence_softmax,
    "sequence_expand": sequence_expand,
    "sequence_pad": sequence_pad,
    "embedding": embedding,
    "fc": fc,
    "softmax": softmax,
    "add": torch.add,
    "multiply": torch.mul,
}
