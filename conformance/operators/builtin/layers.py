"""lstm_layer, gru_layer and rnn_layer."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from lodcheck import reference
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin import recurrent
from lodcheck.conformance.operators.builtin.conventions import CELL_INPUT_CLIP, EMPTY_LAST_STATE, GATE_CLIP
from lodcheck.conformance.operators.builtin.declaring import Choices, built_in, for_each_row
from lodcheck.conformance.operators.builtin.layer_mistakes import layer_mistakes
from lodcheck.conformance.operators.builtin.tracing import TRACED_FEATURES, Recurrent, traced_features
from lodcheck.conformance.operators.declaration import POSITIVE, Operator, Requirement
from lodcheck.reference.activations import composed, read_activation
from lodcheck.reference.layer_cells import read_clip
from lodcheck.reference.layer_shapes import DIRECTIONS, GATES

_MOST_STEPS, _MOST_PARAMETERS = 25_000, 4.4e6
_MEMORY_BLOCK = 1  # the LSTM's forget gate, and the GRU's update gate
_REAL_CLIPS = {"gate_clip": (10.0,), "cell_clip": (3.0, 50.0)}
_REAL_LAYER = {"input_size": 512, "width": 512, "has_bias_ih": True, "has_bias_hh": True, "has_h0": True}


def _sizes(recipe: Recipe) -> tuple[int, int, int]:
    """R, L·R and P."""
    directions = len(DIRECTIONS[recipe["direction"]])
    layers = 1 + recipe["upper_layers"] * recipe["has_upper_weight_ih"]
    size = recipe["projection_size" if recipe.choices.get("has_weight_hr") else "width"]
    return directions, layers * directions, size


def _work(recipe: Recipe) -> float:
    (directions, passes, size), rows = _sizes(recipe), GATES[recipe.op] * recipe["width"]
    parameters = rows * (directions * (recipe["input_size"] + (passes - directions) * size) + passes * size)
    if recipe.rows * passes > _MOST_STEPS or parameters > _MOST_PARAMETERS:
        return math.inf
    return recurrent.work(recipe, passes, parameters)


def _operations(gates: int, c: Choices) -> float:
    directions = 1 + (c["direction"] == "bidirectional")
    state = c["projection_size"] if c.get("has_weight_hr") else c["width"]
    layers = 1 + c["upper_layers"] * c["has_upper_weight_ih"]
    columns = gates * (c["input_size"] + (layers - 1) * directions * state + layers * state)
    return float(2 * directions * c["width"] * (columns + layers * state * c.get("has_weight_hr", False)))


def _fill(values: Values) -> dict[str, Any]:
    """Mostly unsaturated gates in every layer, so that every input matters."""
    recipe, regime, width, inputs = values.recipe, values["values"], values["width"], values["input_size"]
    (directions, passes, size), rows = _sizes(recipe), GATES[recipe.op] * width
    # A gate that can leave [0, 1] multiplies the state by itself, and soon overflows.
    tame = 1.0 if recipe.choices.get("gate_activation", "sigmoid") in ("sigmoid", "hard_sigmoid") else 0.4
    scale = tame * (0.01 if regime == "small" else 1.0)
    state_scale = scale * (30 if regime == "large_state" else 0.7)
    own = {
        "x": values.normal("x", recipe.rows, inputs, scale=scale * (20 if regime == "large" else 1)),
        "h0": values.normal("h0", len(recipe.lengths), passes, size, scale=state_scale),
        "c0": values.normal("c0", len(recipe.lengths), passes, width, scale=state_scale),
    }
    if regime == "zeros":
        own = {name: values.with_zeros(name, array) for name, array in own.items()}

    def matrices(name: str, count: int, height: int, columns: int, gain: float) -> dict[str, Any]:
        given = bool(recipe.choices.get(f"has_{name}", name in ("weight_ih", "weight_hh")))
        return {name: values.normal(name, count * given, height, columns, scale=gain / math.sqrt(columns))}

    feedback = 0.25 if regime == "memory" else 1.0
    biases = {name: values.normal(name, passes, rows, scale=scale / 3) for name in ("bias_ih", "bias_hh")}
    if regime == "memory":  # the state, and so the gradient, carries over a hundred steps
        biases["bias_ih"][:, _MEMORY_BLOCK * width : (_MEMORY_BLOCK + 1) * width] += 4.5
    return {
        **own,
        **biases,
        "x": values.ragged(own["x"]),
        **matrices("weight_ih", directions, rows, inputs, 1),
        **matrices("weight_hh", passes, rows, size, 0.7 * tame * feedback),
        **matrices("upper_weight_ih", passes - directions, rows, directions * size, 1.5 * tame),
        **matrices("weight_hr", passes, size, width, 1),
        "peepholes": values.normal("peepholes", passes, 3 * width, scale=scale / 2 * feedback**1.5),
    }


def _taking_a_cell_input_clip(function: Callable[..., Any], *grads: Any, **arguments: Any) -> Any:
    if clip := read_clip("gate_clip", arguments.pop(CELL_INPUT_CLIP, None)):
        activation = read_activation("cell_activation", arguments.get("cell_activation", "tanh"))
        arguments["cell_activation"] = composed(activation, clip)
    return function(*grads, **arguments)


def _declared(op: str, effort: float, variants: dict[str, Any], **attributes: tuple[Any, ...]) -> Operator:
    function, gated = getattr(reference, op), GATES[op] > 1
    names = tuple(name for name in function.signature.attributes if name.endswith("activation"))
    operator: Operator = built_in(
        function,
        fill=_fill,
        work=_work,
        allowance=lambda case: Recurrent(),
        attributes={
            "direction": tuple(DIRECTIONS),
            "gate_clip": (None, 1.5),
            **attributes,
            **dict.fromkeys(names, recurrent.STATE_ACTIVATIONS),
            **({"gate_activation": recurrent.GATE_ACTIVATIONS} if gated else {}),
        },
        real_values=dict.fromkeys(("width", "input_size"), recurrent.REAL_WIDTHS)
        | {name: own for name, own in _REAL_CLIPS.items() if name in function.signature.attributes},
        real_choices=_REAL_LAYER,
        operations=for_each_row(partial(_operations, GATES[op])),
        attribute_ranges=dict.fromkeys(("gate_clip", "cell_clip"), POSITIVE),
        # Each of the first two counts only beside its optional input.
        variants={"upper_layers": (1, 2), **variants, "lod_depth": (1, 2)},
        regimes=tuple(regime for regime in recurrent.REGIMES if gated or regime != "memory"),
        requirements=(
            Requirement("values", ("memory",), "has_bias_ih", (True,)),
            *recurrent.bounded_for_large_values(names),
        ),
        activations=names,
        conventions=EMPTY_LAST_STATE,
        value_features=TRACED_FEATURES,
        measure=lambda case: traced_features(operator, case),
        mistakes=layer_mistakes,
        effort=effort,
        by_sequence=True,
    )
    return operator


_LSTM = _declared(
    "lstm_layer",
    0.6,
    {"projection_size": (1, 2, 3, 8, 17)},
    cell_clip=(None, 0.75),
    input_forget=(False, True),
)
LSTM_LAYER = replace(
    _LSTM,
    forward=partial(_taking_a_cell_input_clip, _LSTM.forward),
    backward=partial(_taking_a_cell_input_clip, _LSTM.backward),
    conventions=_LSTM.conventions + GATE_CLIP,
)
GRU_LAYER = _declared("gru_layer", 0.5, {}, reset_after=(True, False))
RNN_LAYER = _declared("rnn_layer", 0.3, {})
