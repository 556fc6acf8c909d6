"""`lstm` on the device. The equations are in kernels/lstm.cuh. The pullback keeps 6D values a row."""

from collections.abc import Mapping
from typing import Any

from lodcheck.backends.cupy_backend.call import Engine, Gradients, Pullback, activation_number
from lodcheck.backends.cupy_backend.products import product
from lodcheck.backends.cupy_backend.recurrence import Recurrence, recurrent_operators
from lodcheck.backends.cupy_backend.segments import sum_rows
from lodcheck.reference.arguments import check_ragged
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.recurrent_shapes import check_lstm_shapes


def _lstm(
    engine: Engine,
    save: bool,
    x: LoDTensor,
    weight: Any,
    bias: Any,
    *,
    h0: Any = None,
    c0: Any = None,
    use_peepholes: bool = False,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[tuple[LoDTensor, LoDTensor], Pullback]:
    check_ragged("x", x)
    call, device = engine.working_call("x", x), engine.device
    weight, bias = (
        call.kept(call.read("weight", weight), save),
        call.kept(call.read_optional("bias", bias), save),
    )
    h0, c0 = call.read_optional("h0", h0), call.read_optional("c0", c0)
    width = check_lstm_shapes(x, weight, bias, h0, c0, use_peepholes)
    run = Recurrence(call, x, width, is_reverse, ("hidden", "cell"))
    hidden, cell, h_before = run.per_row(), run.per_row(), run.per_row(needed=save)
    both_ways = {
        "peepholes": bias.reshape(-1)[4 * width :] if use_peepholes else None,
        "gates": run.per_row(4, needed=save),
        "c_before": run.per_row(needed=save),
        "gate_activation": activation_number("gate_activation", gate_activation),
        "cell_activation": activation_number("cell_activation", cell_activation),
        "candidate_activation": activation_number("candidate_activation", candidate_activation),
    }
    inputs = {"x": call.read("x", x), "bias": bias, "h0": h0, "c0": c0}
    written = {"c_state": run.per_sequence(), "hidden": hidden, "cell": cell, "h_before": h_before}
    run.forward("Lstm", [weight], both_ways | inputs | written)

    def pullback(grads: Mapping[str, Any]) -> Gradients:
        d_gates, d_peepholes = run.per_row(4), run.per_row(3, needed=use_peepholes)
        d_h0, d_c0 = run.per_sequence(), run.per_sequence()
        results = {"d_gates": d_gates, "d_peepholes": d_peepholes, "d_h0": d_h0, "d_c0": d_c0}
        run.backward("Lstm", [weight], both_ways | run.read_grads(grads) | results)
        gradients = {"x": d_gates, "weight": product(device, h_before.T, d_gates)}
        if bias is not None:
            d_bias = device.empty((1, bias.size), call.working)
            d_bias[:, : 4 * width] = sum_rows(device, d_gates)
            if use_peepholes:
                d_bias[:, 4 * width :] = sum_rows(device, d_peepholes)
            gradients["bias"] = d_bias.reshape(bias.shape)
        if h0 is not None:
            gradients |= {"h0": d_h0, "c0": d_c0}
        return {name: call.result(gradient) for name, gradient in gradients.items()}

    return (call.result(hidden, x), call.result(cell, x)), pullback


lstm, lstm_vjp, lstm_grad = recurrent_operators(_lstm)
