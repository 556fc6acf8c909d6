"""The activations, `add` and `multiply` on the device."""

from collections.abc import Callable, Mapping
from typing import Any

from lodcheck.backends.cupy_backend.call import ACTIVATIONS, Call, Engine, Gradients, convert
from lodcheck.backends.cupy_backend.device import Device, DeviceArray
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name, lanes_for
from lodcheck.backends.cupy_backend.segments import sum_rows
from lodcheck.reference import SIGNATURES
from lodcheck.reference.arguments import check_flag, read_number
from lodcheck.reference.dense_shapes import read_pair

# As numbered in more_activations.cuh.
_KINDS = (
    *ACTIVATIONS,
    *("gelu", "gelu_tanh", "silu", "softplus", "softsign", "relu6", "elu", "leaky_relu", "hard_sigmoid"),
)


def activation_operators(name: str) -> tuple[Callable[..., Any], Callable[..., Gradients]]:
    """An activation and its gradient."""
    defaults = SIGNATURES[name].defaults

    def apply(
        device: Device, x: DeviceArray, d_out: DeviceArray | None, given: Mapping[str, Any]
    ) -> DeviceArray:
        if strange := given.keys() - defaults.keys():
            raise TypeError(f"{name}() got an unexpected keyword argument {min(strange)!r}")
        check_flag("approximate", approximate := given.get("approximate", False))
        numbers = {key: read_number(key, {**defaults, **given}.get(key, 0.0)) for key in ("alpha", "beta")}
        result, lanes = device.empty(x.shape, x.dtype), lanes_for(device, x.dtype, x.size, x, d_out)
        kernel, kind = (
            kernel_name("activation", x.dtype, lanes),
            _KINDS.index(name + "_tanh" * bool(approximate)),
        )
        Launch(device, kernel, x=x, d_out=d_out, result=result, size=x.size, kind=kind, **numbers).run(
            x.size // lanes
        )
        return result

    def forward(engine: Engine, x: Any, **attributes: Any) -> Any:
        call = Call(engine, "x", x)
        return call.result(apply(call.device, call.read("x", x), None, attributes), x)

    def backward(engine: Engine, grads: Mapping[str, Any], x: Any, **attributes: Any) -> Gradients:
        call = Call(engine, "x", x)
        values = call.read("x", x)
        return {"x": call.result(apply(call.device, values, call.read_grad(grads, values.shape), attributes))}

    return forward, backward


def combine(device: Device, x: DeviceArray, y: DeviceArray, *, multiply: bool = False) -> DeviceArray:
    """x + y or x * y, where y has the shape of x or of one of its rows."""
    out, lanes = device.empty(x.shape, x.dtype), lanes_for(device, x.dtype, y.size, x, y)
    kernel = kernel_name("combine", x.dtype, lanes)
    Launch(device, kernel, x=x, y=y, out=out, size=x.size, y_size=y.size, multiply=multiply).run(
        x.size // lanes
    )
    return out


def add(engine: Engine, x: Any, y: Any) -> Any:
    call, left, right = read_pair(engine.call, x, y)
    return call.result(combine(call.device, left, right), x)


def add_grad(engine: Engine, grads: Mapping[str, Any], x: Any, y: Any) -> Gradients:
    call, left, right = read_pair(engine.call, x, y)
    d_out = call.read_grad(grads, left.shape)
    d_y = d_out.copy() if right.shape == left.shape else sum_rows(call.device, d_out)
    return {"x": call.result(d_out.copy()), "y": call.result(d_y)}


def multiply(engine: Engine, x: Any, y: Any) -> Any:
    call, left, right = read_pair(engine.call, x, y)
    return call.result(combine(call.device, left, right, multiply=True), x)


def multiply_grad(engine: Engine, grads: Mapping[str, Any], x: Any, y: Any) -> Gradients:
    call, left, right = read_pair(engine.call, x, y)
    device, d_out = call.device, call.read_grad(grads, left.shape)
    if right.shape == left.shape:
        d_y = combine(device, d_out, left, multiply=True)
    else:  # terms of a sum stay in the working dtype
        factors = (convert(device, factor, call.working) for factor in (d_out, left))
        d_y = sum_rows(device, combine(device, *factors, multiply=True))
    return {"x": call.result(combine(device, d_out, right, multiply=True)), "y": call.result(d_y)}
