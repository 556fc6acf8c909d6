"""A wrong argument is named, with what it was and what was expected, by an operator and by its gradient."""

import re

import numpy as np
import pytest
from numpy import ones

from lodcheck import reference
from lodcheck.backends.tape import Tape
from lodcheck.reference import LoDTensor


def batch(*row_shape, dtype=np.float64):
    return LoDTensor(ones((5, *row_shape), dtype), [[0, 2, 2, 5]])


VALID = {
    "lstm": {"x": batch(8), "weight": ones((2, 8))},
    "gru": {"x": batch(6), "weight": ones((2, 6))},
    "tanh": {"x": ones(2)},
    "sequence_pool": {"x": batch(2), "pool_type": "sum"},
    "sequence_softmax": {"x": batch(1)},
    "sequence_reverse": {"x": batch(1)},
    "sequence_expand": {"x": ones((3, 2)), "y": batch(1)},
    "sequence_pad": {"x": batch(2)},
    "sequence_unpad": {"padded": ones((2, 3)), "lengths": [1, 3]},
    "embedding": {"ids": [0, 2], "table": ones((3, 2))},
    "fc": {"x": ones((5, 2)), "weight": ones((2, 3))},
    "softmax": {"x": ones((5, 2))},
    "cross_entropy": {"x": ones((2, 3)), "label": [0, 2]},
    "add": {"x": ones((5, 2)), "y": ones((1, 2))},
    "multiply": {"x": ones((5, 2)), "y": ones((1, 2))},
}

WRONG_VALUES = [
    ("lstm", {"x": batch(7)}, "x has shape (5, 7); expected (T, 4D)"),
    ("lstm", {"weight": ones((8, 2))}, "weight has shape (8, 2); expected (2, 8)"),
    ("lstm", {"weight": [[1.0] * 8, [1.0]]}, "weight has rows of different sizes"),
    ("lstm", {"bias": ones(14)}, "bias has shape (14,); expected (1, 8) or (8,): 4D values, or 7D with"),
    ("lstm", {"bias": ones(8), "use_peepholes": True}, "bias has shape (8,); expected (1, 14)"),
    ("lstm", {"use_peepholes": True}, "bias is None; expected shape (1, 14)"),
    ("lstm", {"h0": ones((3, 2))}, "h0 was given without c0"),
    ("lstm", {"c0": ones((3, 2))}, "c0 was given without h0"),
    ("lstm", {"h0": ones((2, 2)), "c0": ones((3, 2))}, "h0 has shape (2, 2); expected (3, 2): one row per"),
    ("lstm", {"cell_activation": "swish"}, "cell_activation is 'swish'; expected one of identity, sigmoid"),
    ("gru", {"x": batch(8)}, "x has shape (5, 8); expected (T, 3D)"),
    ("gru", {"recurrent_bias": ones(2)}, "recurrent_bias was given with reset_after=False"),
    (
        "gru",
        {"recurrent_bias": ones(6), "reset_after": True},
        "recurrent_bias has shape (6,); expected (1, 2)",
    ),
    ("gru", {"h0": ones(2)}, "h0 has shape (2,); expected (3, 2)"),
    ("sequence_pool", {"pool_type": "mean"}, "pool_type is 'mean'; expected one of sum, average"),
    ("sequence_softmax", {"x": batch(2)}, "x has shape (5, 2); expected (T, 1) or (T,)"),
    ("sequence_expand", {"x": ones((2, 2))}, "x has 2 rows; expected 3: one per item of level 0 of y"),
    ("sequence_expand", {"x": LoDTensor(ones(3), [[0, 3]])}, "x has 1 sequences; expected 3"),
    ("sequence_expand", {"ref_level": 1}, "ref_level is 1; expected -1 to 0"),
    ("sequence_pad", {"padded_length": 2}, "padded_length is 2; expected at least 3"),
    ("sequence_unpad", {"lengths": [1, 4]}, "lengths[1] is 4; expected 0 to 3"),
    ("sequence_unpad", {"lengths": [-1, 2]}, "lengths[0] is -1; expected 0 to 3"),
    ("sequence_unpad", {"lengths": [1]}, "lengths has shape (1,); expected (2, 1) or (2,)"),
    ("sequence_unpad", {"padded": ones(2)}, "padded has shape (2,); expected (N, L, ...)"),
    ("embedding", {"ids": [0, 3]}, "ids[1] is 3; expected 0 to 2"),
    ("embedding", {"ids": [-1]}, "ids[0] is -1; expected 0 to 2"),
    ("embedding", {"ids": [[0, 1]]}, "ids has shape (1, 2); expected (T, 1) or (T,)"),
    ("embedding", {"table": ones(3)}, "table has shape (3,); expected (V, E)"),
    ("fc", {"weight": ones((3, 2))}, "weight has shape (3, 2); expected (2, M)"),
    ("fc", {"bias": ones((5, 3))}, "bias has shape (5, 3); expected (1, 3) or (3,)"),
    ("fc", {"x": ones(2)}, "x has shape (2,); expected (T, K)"),
    ("softmax", {"x": batch()}, "use sequence_softmax"),
    ("softmax", {"x": 1.0}, "x is a scalar"),
    ("cross_entropy", {"label": [0, 3]}, "label[1] is 3; expected 0 to 2"),
    ("cross_entropy", {"label": [0]}, "label has shape (1,); expected (2, 1) or (2,)"),
    ("add", {"y": ones(2)}, "y has shape (2,); expected (5, 2), the shape of x, or (1, 2)"),
    ("multiply", {"y": ones((5, 1))}, "y has shape (5, 1); expected (5, 2)"),
]

WRONG_TYPES = [
    ("lstm", {"x": ones((5, 8))}, "x is of type ndarray; expected a LoDTensor"),
    ("lstm", {"x": batch(8, dtype=np.int64)}, "x has dtype int64; expected one of float16"),
    ("lstm", {"weight": ones((2, 8), np.float32)}, "weight has dtype float32; expected float64, as x has"),
    ("lstm", {"weight": None}, "weight is None; expected an array of real numbers"),
    ("lstm", {"is_reverse": "no"}, "is_reverse is 'no'; expected True or False"),
    ("gru", {"origin_mode": 1}, "origin_mode is 1; expected True or False"),
    ("gru", {"activation": np.tanh}, "or an Activation(function, derivative)"),
    ("tanh", {"x": ["a"]}, "x is of dtype <U1; expected an array of real numbers"),
    ("tanh", {"x": [1j]}, "x is of dtype complex128"),
    ("sequence_pool", {"pad_value": "0"}, "pad_value is '0'; expected a real number"),
    ("sequence_reverse", {"x": [[1.0]]}, "x is of type list; expected a LoDTensor"),
    ("sequence_expand", {"y": ones(3)}, "y is of type ndarray; expected a LoDTensor"),
    ("sequence_pad", {"padded_length": 4.0}, "padded_length is 4.0; expected an integer"),
    ("sequence_pad", {"pad_value": None}, "pad_value is None; expected a real number"),
    ("sequence_unpad", {"lengths": [1.0, 2.0]}, "lengths has dtype float64; expected integers"),
    ("embedding", {"ids": [True]}, "ids has dtype bool; expected integers"),
    ("cross_entropy", {"label": ones(2)}, "label has dtype float64; expected integers"),
]

WRONG = [(ValueError, *case) for case in WRONG_VALUES] + [(TypeError, *case) for case in WRONG_TYPES]


@pytest.mark.parametrize(("error", "op", "change", "message"), WRONG, ids=[case[-1] for case in WRONG])
def test_wrong_arguments(error, op, change, message):
    arguments = VALID[op] | change
    with pytest.raises(error, match=re.escape(message)):
        getattr(reference, op)(**arguments)
    with pytest.raises(error, match=re.escape(message)):
        getattr(reference, f"{op}_grad")({}, **arguments)
    with pytest.raises(error, match=re.escape(re.sub(r"of type \w+", "of type Variable", message))):
        Tape().run(lambda _: getattr(reference, op)(**arguments), {})


@pytest.mark.parametrize("op", VALID)
def test_wrong_upstream_gradients(op):
    gradient = getattr(reference, f"{op}_grad")
    output = {"lstm": "hidden", "gru": "hidden", "sequence_pad": "padded"}.get(op, "out")
    with pytest.raises(TypeError, match="grads is of type ndarray; expected a dict"):
        gradient(ones(2), **VALID[op])
    with pytest.raises(ValueError, match=f"grads names 'result'; expected only outputs: {output}"):
        gradient({"result": ones(2)}, **VALID[op])
    with pytest.raises(ValueError, match=re.escape(f"grads[{output!r}] has shape (7,); expected")):
        gradient({output: ones(7)}, **VALID[op])


def test_helpers_check_their_shapes():
    with pytest.raises(ValueError, match=re.escape("w_c has shape (2, 4); expected (2, 2)")):
        reference.pack_gru_weight(ones((2, 4)), ones((2, 4)))
    with pytest.raises(ValueError, match=re.escape("weight has shape (2, 4); expected (2, 6)")):
        reference.unpack_gru_weight(ones((2, 4)))
    with pytest.raises(ValueError, match=re.escape("initial has shape (1, 2); expected (3, 2)")):
        reference.last_state(batch(2), ones((1, 2)))
