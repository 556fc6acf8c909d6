"""The fast CPU backend, in pure numpy. This module is the backend.

Recurrent operators sort the sequences by length and run time-major batches; the others are vectorised
over the whole batch. It shares only its argument checks with the reference. 16-bit types are computed in
float32 and rounded once at the end.
"""

import numpy as np

from .activations import identity_vjp, relu_vjp, sigmoid_vjp, tanh_vjp
from .calling import forward_of, gradient_of
from .gru_op import gru_vjp
from .lstm_op import lstm_vjp
from .pool_op import sequence_pool, sequence_pool_vjp

dtypes = ("float32", "float64", "float16", "bfloat16")

identity, identity_grad = forward_of(identity_vjp), gradient_of(identity_vjp)
sigmoid, sigmoid_grad = forward_of(sigmoid_vjp), gradient_of(sigmoid_vjp)
tanh, tanh_grad = forward_of(tanh_vjp), gradient_of(tanh_vjp)
relu, relu_grad = forward_of(relu_vjp), gradient_of(relu_vjp)
lstm, lstm_grad = forward_of(lstm_vjp), gradient_of(lstm_vjp)
gru, gru_grad = forward_of(gru_vjp), gradient_of(gru_vjp)
sequence_pool_grad = gradient_of(sequence_pool_vjp)


def info() -> dict[str, str]:
    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return {
        "numpy": np.__version__,
        "blas": f"{blas['name']} {blas.get('version', '')}".strip(),
        "device": "cpu",
    }
