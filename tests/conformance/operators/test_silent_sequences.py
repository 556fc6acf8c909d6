"""To leave out the sequences that have no upstream gradient changes no gradient."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import make_case
from tests.conformance.builtin import OPERATORS

OPS = ["lstm", "gru", "lstm_layer", "rnn_layer", "sequence_attention", "linear_attention"]


@pytest.mark.parametrize("op", [*OPS, "sequence_causal_conv", "grouped_matmul", "state_space_scan"])
def test_the_gradients_are_those_of_the_whole_batch(op):
    choices = dict.fromkeys(OPERATORS[op].optional_axes, True)
    choices |= {"keys_lengths": "some_empty"} if op == "sequence_attention" else {}
    case = make_case(
        op, "float64", [2, 0, 3, 1] * 100, upstream="all", upstream_values="few_sequences", **choices
    )
    whole = getattr(reference, f"{op}_grad")(case.grads, **case.arguments)
    found = OPERATORS[op].run_backward(case)
    assert found.keys() == whole.keys() and any(np.any(gradient) for gradient in whole.values())
    for name, gradient in whole.items():
        np.testing.assert_allclose(found[name], gradient, rtol=1e-12, atol=1e-14)
