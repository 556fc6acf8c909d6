"""`gru` on the device. The equations are in kernels/gru.cuh. The pullback keeps 5D values a row."""

from collections.abc import Mapping
from typing import Any

from lodcheck.backends.cupy_backend.call import Engine, Gradients, Pullback, activation_number
from lodcheck.backends.cupy_backend.device import DeviceArray
from lodcheck.backends.cupy_backend.products import Product
from lodcheck.backends.cupy_backend.recurrence import Recurrence, recurrent_operators
from lodcheck.backends.cupy_backend.segments import sum_rows
from lodcheck.reference.arguments import check_flag, check_ragged
from lodcheck.reference.lod_tensor import LoDTensor
from lodcheck.reference.recurrent_shapes import check_gru_shapes


def _gru(
    engine: Engine,
    save: bool,
    x: LoDTensor,
    weight: Any,
    bias: Any,
    *,
    h0: Any = None,
    recurrent_bias: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
    origin_mode: bool = False,
    reset_after: bool = False,
) -> tuple[LoDTensor, Pullback]:
    check_ragged("x", x)
    check_flag("origin_mode", origin_mode)
    call, device = engine.working_call("x", x), engine.device
    weight, bias = call.kept(call.read("weight", weight), save), call.read_optional("bias", bias)
    h0, recurrent_bias = call.read_optional("h0", h0), call.read_optional("recurrent_bias", recurrent_bias)
    width = check_gru_shapes(x, weight, bias, h0, recurrent_bias, reset_after)
    run = Recurrence(call, x, width, is_reverse, ("hidden",))
    matrices = _unpack(weight)
    if reset_after:  # both products take h, so they become one
        joined = device.empty(weight.shape, call.working)
        joined[:, : 2 * width], joined[:, 2 * width :] = matrices
        matrices = [joined]
    hidden, h_before, reset = run.per_row(), run.per_row(needed=save), run.per_row(needed=save)
    both_ways = {
        "gates": run.per_row(3, needed=save),
        "h_before": h_before,
        "reset": reset,
        "gate_activation": activation_number("gate_activation", gate_activation),
        "activation": activation_number("activation", activation),
        "origin_mode": int(origin_mode),
        "reset_after": int(reset_after),
    }
    inputs = {"x": call.read("x", x), "bias": bias, "recurrent_bias": recurrent_bias, "h0": h0}
    written = {"h_state": run.per_sequence(), "u_state": run.per_sequence(), "hidden": hidden}
    run.forward("Gru", matrices, both_ways | inputs | written)

    def pullback(grads: Mapping[str, Any]) -> Gradients:
        d_gates, d_reset, d_h0 = run.per_row(3), run.per_row(needed=reset_after), run.per_sequence()
        results = {"d_gates": d_gates, "d_reset": d_reset, "d_h0": d_h0}
        run.backward("Gru", matrices, both_ways | run.read_grads(grads) | results)
        gradients = {"x": d_gates, "weight": device.empty((width, 3 * width), call.working)}
        d_w_ur, d_w_c = _unpack(gradients["weight"])
        Product(device, h_before.T, d_gates[:, : 2 * width], d_w_ur).run()
        factors = (h_before.T, d_reset) if reset_after else (reset.T, d_gates[:, 2 * width :])
        Product(device, *factors, d_w_c).run()
        if bias is not None:
            gradients["bias"] = sum_rows(device, d_gates).reshape(bias.shape)
        if h0 is not None:
            gradients["h0"] = d_h0
        if recurrent_bias is not None:
            gradients["recurrent_bias"] = sum_rows(device, d_reset).reshape(recurrent_bias.shape)
        return {name: call.result(gradient) for name, gradient in gradients.items()}

    return call.result(hidden, x), pullback


def _unpack(weight: DeviceArray) -> list[DeviceArray]:
    """Views of W_ur and W_c."""
    width, values = len(weight), weight.reshape(-1)
    return [values[: 2 * width**2].reshape(width, 2 * width), values[2 * width**2 :].reshape(width, width)]


gru, gru_vjp, gru_grad = recurrent_operators(_gru)
