"""`lstm_layer` and `gru_layer` on the device, as far as the kernels of `lstm` and `gru` compose them."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from lodcheck.backends.cupy_backend.call import ACTIVATIONS, Engine, Gradients, Pullback
from lodcheck.backends.cupy_backend.elementwise import combine
from lodcheck.backends.cupy_backend.gru_op import gru_vjp
from lodcheck.backends.cupy_backend.lstm_op import lstm_vjp
from lodcheck.backends.cupy_backend.products import product
from lodcheck.backends.cupy_backend.segments import copy_rows
from lodcheck.backends.stacking import Cell, LayerStack
from lodcheck.reference import SIGNATURES
from lodcheck.reference.arguments import check_flag, check_ragged
from lodcheck.reference.layer_shapes import check_layer_shapes
from lodcheck.reference.lod_tensor import LoDTensor

SUPPORTS = {
    op: {name: ACTIVATIONS for name in SIGNATURES[op].attributes if name.endswith("activation")}
    for op in ("lstm", "gru", "lstm_layer", "gru_layer")
}


def lstm_layer_vjp(
    engine: Engine,
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    upper_weight_ih: Any = None,
    peepholes: Any = None,
    direction: str = "forward",
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Any, Pullback]:
    cell = partial(
        lstm_vjp,
        engine,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
    return _stacked(engine, "lstm_layer", locals(), cell)


def gru_layer_vjp(
    engine: Engine,
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    reset_after: bool = True,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> tuple[Any, Pullback]:
    check_flag("reset_after", reset_after)
    cell = partial(
        gru_vjp,
        engine,
        gate_activation=gate_activation,
        activation=activation,
        origin_mode=True,
        reset_after=reset_after,
    )
    return _stacked(engine, "gru_layer", locals(), cell, reset_after)


def _stacked(
    engine: Engine, op: str, arguments: Mapping[str, Any], cell: Cell, reset_after: bool = False
) -> tuple[Any, Pullback]:
    check_ragged("x", x := arguments["x"])
    call, device = engine.working_call("x", x), engine.device
    names = [tensor.name for tensor in SIGNATURES[op].inputs[1:] if arguments.get(tensor.name) is not None]
    tensors = {name: call.read(name, arguments[name]) for name in names}
    stack = check_layer_shapes(op, x, arguments["direction"], tensors)
    ops = SimpleNamespace(
        zeros=call.zeros,
        product=partial(product, device),
        add=partial(combine, device),
        take=partial(copy_rows, device),
    )
    rows = call.kept(call.read("x", x), needed=True)
    run = LayerStack(op, stack, x.with_data(rows), tensors, ops, cell, reset_after)

    def pullback(grads: Mapping[str, Any]) -> Gradients:
        gradients = run.gradients(call.given_grads(grads, stack.output_shapes(x)))
        return {name: call.result(gradient) for name, gradient in gradients.items()}

    hidden, *last = run.outputs.values()
    return (call.result(hidden, x), *map(call.result, last)), pullback
