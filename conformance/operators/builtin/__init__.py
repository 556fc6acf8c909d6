"""The operators that ship with lodcheck. Like a user's, they use the engine, and it does not import them."""

from dataclasses import replace

from lodcheck.conformance.operators.builtin.activations import (
    ELU,
    GELU,
    HARD_SIGMOID,
    IDENTITY,
    LEAKY_RELU,
    RELU,
    RELU6,
    SIGMOID,
    SILU,
    SOFTPLUS,
    SOFTSIGN,
    TANH,
)
from lodcheck.conformance.operators.builtin.attention import SEQUENCE_ATTENTION
from lodcheck.conformance.operators.builtin.causal_conv import SEQUENCE_CAUSAL_CONV
from lodcheck.conformance.operators.builtin.dense import ADD, CROSS_ENTROPY, EMBEDDING, FC, MULTIPLY, SOFTMAX
from lodcheck.conformance.operators.builtin.grouped_product import GROUPED_MATMUL
from lodcheck.conformance.operators.builtin.gru import GRU
from lodcheck.conformance.operators.builtin.layers import GRU_LAYER, LSTM_LAYER, RNN_LAYER
from lodcheck.conformance.operators.builtin.linear_attention import LINEAR_ATTENTION
from lodcheck.conformance.operators.builtin.lstm import LSTM
from lodcheck.conformance.operators.builtin.pooling import SEQUENCE_POOL
from lodcheck.conformance.operators.builtin.sequence import (
    SEQUENCE_EXPAND,
    SEQUENCE_PAD,
    SEQUENCE_REVERSE,
    SEQUENCE_SOFTMAX,
    SEQUENCE_UNPAD,
)
from lodcheck.conformance.operators.builtin.stacked_lstm import STACKED_LSTM
from lodcheck.conformance.operators.builtin.state_space import STATE_SPACE_SCAN

_FAMILIES = {
    "Recurrent": (LSTM, GRU, LSTM_LAYER, GRU_LAYER, RNN_LAYER),
    "Pooling": (SEQUENCE_POOL,),
    "Attention, convolution and grouped products": (
        *(SEQUENCE_ATTENTION, LINEAR_ATTENTION, STATE_SPACE_SCAN, SEQUENCE_CAUSAL_CONV, GROUPED_MATMUL),
    ),
    "Activations": (
        SIGMOID,
        TANH,
        RELU,
        IDENTITY,
        GELU,
        SILU,
        SOFTPLUS,
        SOFTSIGN,
        RELU6,
        ELU,
        LEAKY_RELU,
        HARD_SIGMOID,
    ),
    "Other sequence operators": (
        SEQUENCE_SOFTMAX,
        SEQUENCE_REVERSE,
        SEQUENCE_EXPAND,
        SEQUENCE_PAD,
        SEQUENCE_UNPAD,
    ),
    "Dense": (EMBEDDING, FC, SOFTMAX, CROSS_ENTROPY, ADD, MULTIPLY),
    "Models": (STACKED_LSTM,),
}
OPERATORS = tuple(replace(operator, family=family) for family, own in _FAMILIES.items() for operator in own)
