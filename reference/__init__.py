"""The operators as plain numpy equations. They define the numerics that backends are checked against.

Every operator `op` has `op_grad(grads, x, ...)`, where `grads` maps output names to upstream gradients.
"""

from lodcheck.reference.activations import (
    Activation,
    identity,
    identity_grad,
    relu,
    relu_grad,
    sigmoid,
    sigmoid_grad,
    tanh,
    tanh_grad,
)
from lodcheck.reference.blocks import dynamic_rnn, if_else
from lodcheck.reference.dense_ops import (
    add,
    add_grad,
    cross_entropy,
    cross_entropy_grad,
    embedding,
    embedding_grad,
    fc,
    fc_grad,
    multiply,
    multiply_grad,
    softmax,
    softmax_grad,
)
from lodcheck.reference.gru_op import gru, gru_grad, pack_gru_weight, unpack_gru_weight
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.lstm_op import lstm, lstm_grad
from lodcheck.reference.pool_op import sequence_pool, sequence_pool_grad
from lodcheck.reference.recurrence import last_state
from lodcheck.reference.sequence_ops import (
    sequence_expand,
    sequence_expand_grad,
    sequence_pad,
    sequence_pad_grad,
    sequence_reverse,
    sequence_reverse_grad,
    sequence_softmax,
    sequence_softmax_grad,
    sequence_unpad,
    sequence_unpad_grad,
)
from lodcheck.reference.signature import Signature

# As a backend, the reference takes every dtype that the suite knows.
dtypes = ("float32", "float64", "float16", "bfloat16")

__all__ = [
    "Activation",
    "LoDTensor",
    "add",
    "add_grad",
    "cross_entropy",
    "cross_entropy_grad",
    "dynamic_rnn",
    "embedding",
    "embedding_grad",
    "fc",
    "fc_grad",
    "gru",
    "gru_grad",
    "identity",
    "identity_grad",
    "if_else",
    "last_state",
    "lstm",
    "lstm_grad",
    "multiply",
    "multiply_grad",
    "pack_gru_weight",
    "relu",
    "relu_grad",
    "sequence_expand",
    "sequence_expand_grad",
    "sequence_pad",
    "sequence_pad_grad",
    "sequence_pool",
    "sequence_pool_grad",
    "sequence_reverse",
    "sequence_reverse_grad",
    "sequence_softmax",
    "sequence_softmax_grad",
    "sequence_unpad",
    "sequence_unpad_grad",
    "sigmoid",
    "sigmoid_grad",
    "softmax",
    "softmax_grad",
    "tanh",
    "tanh_grad",
    "unpack_gru_weight",
]

SIGNATURES: dict[str, Signature] = {
    name: globals()[name].signature for name in __all__ if hasattr(globals()[name], "signature")
}
