"""The operators as plain numpy equations. They define the numerics that backends are checked against.

Every operator `op` has `op_grad(grads, x, ...)`, where `grads` maps output names to upstream gradients.
"""

from lodcheck.reference.activations import (
    Activation,
    elu,
    elu_grad,
    gelu,
    gelu_grad,
    hard_sigmoid,
    hard_sigmoid_grad,
    identity,
    identity_grad,
    leaky_relu,
    leaky_relu_grad,
    relu,
    relu6,
    relu6_grad,
    relu_grad,
    sigmoid,
    sigmoid_grad,
    silu,
    silu_grad,
    softplus,
    softplus_grad,
    softsign,
    softsign_grad,
    tanh,
    tanh_grad,
)
from lodcheck.reference.attention import attention_with_lse, sequence_attention, sequence_attention_grad
from lodcheck.reference.blocks import dynamic_rnn, if_else
from lodcheck.reference.causal_conv import sequence_causal_conv, sequence_causal_conv_grad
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
from lodcheck.reference.grouped_product import grouped_matmul, grouped_matmul_grad
from lodcheck.reference.gru_op import gru, gru_grad, pack_gru_weight, unpack_gru_weight
from lodcheck.reference.layers import (
    gru_layer,
    gru_layer_grad,
    lstm_layer,
    lstm_layer_grad,
    rnn_layer,
    rnn_layer_grad,
)
from lodcheck.reference.linear_attention_op import linear_attention, linear_attention_grad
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
from lodcheck.reference.state_space import state_space_scan, state_space_scan_grad

# As a backend, the reference takes every dtype that the suite knows.
dtypes = ("float32", "float64", "float16", "bfloat16")

__all__ = [
    "Activation",
    "LoDTensor",
    "add",
    "add_grad",
    "attention_with_lse",
    "cross_entropy",
    "cross_entropy_grad",
    "dynamic_rnn",
    "elu",
    "elu_grad",
    "embedding",
    "embedding_grad",
    "fc",
    "fc_grad",
    "gelu",
    "gelu_grad",
    "grouped_matmul",
    "grouped_matmul_grad",
    "gru",
    "gru_grad",
    "gru_layer",
    "gru_layer_grad",
    "hard_sigmoid",
    "hard_sigmoid_grad",
    "identity",
    "identity_grad",
    "if_else",
    "last_state",
    "leaky_relu",
    "leaky_relu_grad",
    "linear_attention",
    "linear_attention_grad",
    "lstm",
    "lstm_grad",
    "lstm_layer",
    "lstm_layer_grad",
    "multiply",
    "multiply_grad",
    "pack_gru_weight",
    "relu",
    "relu6",
    "relu6_grad",
    "relu_grad",
    "rnn_layer",
    "rnn_layer_grad",
    "sequence_attention",
    "sequence_attention_grad",
    "sequence_causal_conv",
    "sequence_causal_conv_grad",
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
    "silu",
    "silu_grad",
    "softmax",
    "softmax_grad",
    "softplus",
    "softplus_grad",
    "softsign",
    "softsign_grad",
    "state_space_scan",
    "state_space_scan_grad",
    "tanh",
    "tanh_grad",
    "unpack_gru_weight",
]

SIGNATURES: dict[str, Signature] = {
    name: globals()[name].signature for name in __all__ if hasattr(globals()[name], "signature")
}
