"""The fast CPU backend, in pure numpy. This module is the backend.

Recurrent operators sort the sequences by length and run time-major batches. Attention runs in tiles, and linear
attention in chunks. It shares only its argument checks with the reference. 16-bit types are computed in float32 and
rounded once at the end.
"""

import numpy as np

from lodcheck.backends.derived import forward_of, gradient_of

from .activations import (
    elu_vjp,
    gelu_vjp,
    hard_sigmoid_vjp,
    identity_vjp,
    leaky_relu_vjp,
    relu6_vjp,
    relu_vjp,
    sigmoid_vjp,
    silu_vjp,
    softplus_vjp,
    softsign_vjp,
    tanh_vjp,
)
from .attention import sequence_attention_vjp
from .causal_conv import sequence_causal_conv_vjp
from .dense_ops import add_vjp, cross_entropy_vjp, embedding_vjp, fc_vjp, multiply_vjp, softmax_vjp
from .grouped_product import grouped_matmul_vjp
from .gru_op import gru_vjp
from .layers import gru_layer_vjp, lstm_layer_vjp, rnn_layer_vjp
from .linear_attention_op import linear_attention_vjp
from .lstm_op import lstm_vjp
from .pool_op import sequence_pool as sequence_pool
from .pool_op import sequence_pool_vjp
from .sequence_ops import (
    sequence_expand_vjp,
    sequence_pad_vjp,
    sequence_reverse_vjp,
    sequence_softmax_vjp,
    sequence_unpad_vjp,
)
from .state_space import state_space_scan_vjp

dtypes = ("float32", "float64", "float16", "bfloat16")

identity, identity_grad = forward_of(identity_vjp), gradient_of(identity_vjp)
sigmoid, sigmoid_grad = forward_of(sigmoid_vjp), gradient_of(sigmoid_vjp)
tanh, tanh_grad = forward_of(tanh_vjp), gradient_of(tanh_vjp)
relu, relu_grad = forward_of(relu_vjp), gradient_of(relu_vjp)
gelu, gelu_grad = forward_of(gelu_vjp), gradient_of(gelu_vjp)
silu, silu_grad = forward_of(silu_vjp), gradient_of(silu_vjp)
softplus, softplus_grad = forward_of(softplus_vjp), gradient_of(softplus_vjp)
softsign, softsign_grad = forward_of(softsign_vjp), gradient_of(softsign_vjp)
relu6, relu6_grad = forward_of(relu6_vjp), gradient_of(relu6_vjp)
elu, elu_grad = forward_of(elu_vjp), gradient_of(elu_vjp)
leaky_relu, leaky_relu_grad = forward_of(leaky_relu_vjp), gradient_of(leaky_relu_vjp)
hard_sigmoid, hard_sigmoid_grad = forward_of(hard_sigmoid_vjp), gradient_of(hard_sigmoid_vjp)
lstm_layer, lstm_layer_grad = forward_of(lstm_layer_vjp), gradient_of(lstm_layer_vjp)
gru_layer, gru_layer_grad = forward_of(gru_layer_vjp), gradient_of(gru_layer_vjp)
rnn_layer, rnn_layer_grad = forward_of(rnn_layer_vjp), gradient_of(rnn_layer_vjp)
lstm, lstm_grad = forward_of(lstm_vjp), gradient_of(lstm_vjp)
gru, gru_grad = forward_of(gru_vjp), gradient_of(gru_vjp)
sequence_attention = forward_of(sequence_attention_vjp)
sequence_attention_grad = gradient_of(sequence_attention_vjp)
sequence_causal_conv = forward_of(sequence_causal_conv_vjp)
sequence_causal_conv_grad = gradient_of(sequence_causal_conv_vjp)
linear_attention = forward_of(linear_attention_vjp)
linear_attention_grad = gradient_of(linear_attention_vjp)
state_space_scan = forward_of(state_space_scan_vjp)
state_space_scan_grad = gradient_of(state_space_scan_vjp)
grouped_matmul = forward_of(grouped_matmul_vjp)
grouped_matmul_grad = gradient_of(grouped_matmul_vjp)
sequence_pool_grad = gradient_of(sequence_pool_vjp)
sequence_expand, sequence_expand_grad = forward_of(sequence_expand_vjp), gradient_of(sequence_expand_vjp)
sequence_pad, sequence_pad_grad = forward_of(sequence_pad_vjp), gradient_of(sequence_pad_vjp)
sequence_reverse, sequence_reverse_grad = forward_of(sequence_reverse_vjp), gradient_of(sequence_reverse_vjp)
sequence_softmax, sequence_softmax_grad = forward_of(sequence_softmax_vjp), gradient_of(sequence_softmax_vjp)
sequence_unpad, sequence_unpad_grad = forward_of(sequence_unpad_vjp), gradient_of(sequence_unpad_vjp)
embedding, embedding_grad = forward_of(embedding_vjp), gradient_of(embedding_vjp)
fc, fc_grad = forward_of(fc_vjp), gradient_of(fc_vjp)
softmax, softmax_grad = forward_of(softmax_vjp), gradient_of(softmax_vjp)
cross_entropy, cross_entropy_grad = forward_of(cross_entropy_vjp), gradient_of(cross_entropy_vjp)
add, add_grad = forward_of(add_vjp), gradient_of(add_vjp)
multiply, multiply_grad = forward_of(multiply_vjp), gradient_of(multiply_vjp)


def info() -> dict[str, str]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return {
        "numpy": np.__version__,
        "blas": f"{blas['name']} {blas.get('version', '')}".strip(),
        "device": "cpu",
    }
