"""The recurrent layers: for each layer and direction, one product over all rows and then one pass of the cell."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from lodcheck.backends.stacking import Cell, LayerStack
from lodcheck.reference import SIGNATURES
from lodcheck.reference.arguments import Precision, check_flag, check_ragged
from lodcheck.reference.layer_shapes import check_layer_shapes, read_bound
from lodcheck.reference.lod_tensor import LoDTensor

from .activations import read_activation
from .calling import Gradients, Grads, Pullback, quiet
from .gru_op import run_gru
from .lstm_op import run_lstm
from .rnn_op import run_rnn


def lstm_layer_vjp(
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    c0: Any = None,
    upper_weight_ih: Any = None,
    weight_hr: Any = None,
    peepholes: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    cell_clip: float | None = None,
    input_forget: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
) -> tuple[Any, Pullback]:
    check_flag("input_forget", input_forget)
    cell = partial(
        run_lstm,
        activations=(gate_activation, cell_activation, candidate_activation),
        gate_clip=read_bound("gate_clip", gate_clip),
        cell_clip=read_bound("cell_clip", cell_clip),
        input_forget=input_forget,
    )
    return _stacked("lstm_layer", locals(), cell)


def gru_layer_vjp(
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
    gate_clip: float | None = None,
    gate_activation: str = "sigmoid",
    activation: str = "tanh",
) -> tuple[Any, Pullback]:
    check_flag("reset_after", reset_after)
    clip = read_bound("gate_clip", gate_clip)
    cell = partial(
        run_gru, activations=(gate_activation, activation), reset_after=reset_after, gate_clip=clip
    )
    return _stacked("gru_layer", locals(), cell, reset_after)


def rnn_layer_vjp(
    x: LoDTensor,
    weight_ih: Any,
    weight_hh: Any,
    bias_ih: Any = None,
    bias_hh: Any = None,
    *,
    h0: Any = None,
    upper_weight_ih: Any = None,
    direction: str = "forward",
    gate_clip: float | None = None,
    activation: str = "tanh",
) -> tuple[Any, Pullback]:
    cell = partial(
        run_rnn, activation=read_activation("activation", activation, read_bound("gate_clip", gate_clip))
    )
    return _stacked("rnn_layer", locals(), cell)


@quiet
def _stacked(
    op: str, arguments: Mapping[str, Any], cell: Cell, reset_after: bool = False
) -> tuple[Any, Pullback]:
    check_ragged("x", x := arguments["x"])
    precision, names = Precision("x", x), [tensor.name for tensor in SIGNATURES[op].inputs[1:]]
    tensors = {name: precision.read(name, arguments[name]) for name in names if arguments[name] is not None}
    stack = check_layer_shapes(op, x, arguments["direction"], tensors)
    zeros = partial(np.zeros, dtype=precision.working)
    ops = SimpleNamespace(zeros=zeros, product=np.matmul, add=np.add, take=partial(np.take, axis=0))
    run = LayerStack(op, stack, x.with_data(precision.read("x", x).copy()), tensors, ops, cell, reset_after)

    @quiet
    def pullback(grads: Grads) -> Gradients:
        gradients = run.gradients(precision.given_grads(grads, stack.output_shapes(x)))
        return {name: precision.round(gradient) for name, gradient in gradients.items()}

    hidden, *last = map(precision.round, run.outputs.values())
    return (x.with_data(hidden), *last), pullback
