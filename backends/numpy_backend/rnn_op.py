"""One pass of the plain recurrent cell over all sequences at once, a time step at a time."""

import numpy as np

from lodcheck.reference.lod_tensor import Array, LoDTensor

from .activations import Activation
from .calling import Gradients, Grads, Pullback
from .packing import Packing
from .products import product_with
from .sums import column_sums


def run_rnn(
    x: LoDTensor, weight: Array, bias: Array, h0: Array, activation: Activation, is_reverse: bool
) -> tuple[LoDTensor, Pullback]:
    """On checked arguments in the working dtype, which must stay as they are."""
    packing = Packing(x, is_reverse, len(weight), weight.dtype)
    inputs, hidden, times_weight = packing.pack(x.data) + bias, packing.states(h0), product_with(weight)
    new_hidden = packing.after(hidden)
    for rows, before in packing.steps():
        inputs[rows] += times_weight(hidden[before])
        activation.apply(inputs[rows], new_hidden[rows])

    def pullback(grads: Grads) -> Gradients:
        d_hidden, times_weight_t = (
            packing.upstream(grads.get("hidden"), grads.get("last_hidden")),
            product_with(weight.T),
        )
        d_x, d_weight = np.empty_like(inputs), np.zeros_like(weight)
        for span in packing.spans():
            d_inputs = activation.slope_at(new_hidden[span.rows], inputs[span.rows])
            d_h = packing.after(d_hidden)[span.rows]
            for rows, before in span.steps:
                d_inputs[rows] *= d_h[rows]
                d_hidden[before] += times_weight_t(d_inputs[rows])
            d_x[span.sources] = d_inputs
            d_weight += hidden[span.before].T @ d_inputs
        return {
            "x": d_x,
            "weight": d_weight,
            "bias": column_sums(d_x),
            "h0": packing.initial_gradient(d_hidden),
        }

    return x.with_data(packing.unpack(new_hidden)), pullback
