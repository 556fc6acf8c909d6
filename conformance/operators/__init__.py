"""Every operator that the suite checks."""

from lodcheck.conformance.operators.activations import IDENTITY, RELU, SIGMOID, TANH
from lodcheck.conformance.operators.gru import GRU
from lodcheck.conformance.operators.lstm import LSTM
from lodcheck.conformance.operators.pool import SEQUENCE_POOL

OPERATORS = {
    operator.name: operator for operator in (LSTM, GRU, SEQUENCE_POOL, SIGMOID, TANH, RELU, IDENTITY)
}
