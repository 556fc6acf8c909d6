"""What the declarations of lstm and gru share, and some of it with the layers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.conventions import EMPTY_LAST_STATE
from lodcheck.conformance.operators.builtin.declaring import built_in
from lodcheck.conformance.operators.builtin.tracing import TRACED_FEATURES, Recurrent, traced_features
from lodcheck.conformance.operators.case import Case, Tensors, widened
from lodcheck.conformance.operators.declaration import Mistake, Operator, Requirement
from lodcheck.reference import last_state
from lodcheck.reference.lod_tensor import Array, like, rows_of

_RARE_ACTIVATIONS = ("gelu", "silu", "softplus", "softsign", "relu6", "elu", "leaky_relu", "hard_sigmoid")
GATE_ACTIVATIONS = ("sigmoid", "tanh", "relu", "identity", *_RARE_ACTIVATIONS)
STATE_ACTIVATIONS = ("tanh", "sigmoid", "relu", "identity", *_RARE_ACTIVATIONS)
_STEP_WORK = 2000  # of one row in one pass, beside its products; see cases/affording.py
REGIMES = ("normal", "memory", "large", "large_state", "small", "zeros")
REAL_WIDTHS = (64, 128, 256, 512, 1024)
INITIAL_STATES = {"hidden": "h0", "cell": "c0"}


def bounded_for_large_values(activations: Sequence[str]) -> tuple[Requirement, ...]:
    """Large values need bounded activations. With others the states overflow, and any result is right."""
    unbounded_values = ("huge", "limit", "inf", "minus_inf")
    gated = [name for name in activations if name == "gate_activation"]
    return (
        *(Requirement("values", ("memory", "large", "large_state"), name, ("sigmoid",)) for name in gated),
        Requirement("values", ("large_state",), "has_h0", (True,)),
        *(Requirement("values", unbounded_values, name, ("sigmoid", "tanh")) for name in activations),
    )


def work(recipe: Recipe, passes: int, parameters: int) -> float:
    steps = passes * (recipe.rows + len(recipe.lengths) / 4)
    return steps * _STEP_WORK + parameters * (1 + recipe.rows / 30)


def declared(
    function: Any,
    step: Callable[..., Any],
    blocks: int,
    flags: Sequence[str],
    activations: Sequence[str],
    requirement: Requirement,
    **more: Any,
) -> Operator:
    """`step(before, **arguments)` is one step on all rows at once, from the states `before` each of them."""

    def as_single_steps(case: Case, outputs: Tensors) -> tuple[Operator, Case] | None:
        if not outputs.keys() >= set(operator.returned):
            return None
        before = {f"{name}_before": _states_before(case, name, outputs[name]) for name in operator.returned}

        def forward(**given: Any) -> Any:
            arguments = {
                name: value for name, value in (operator.defaults | given).items() if name != "is_reverse"
            }
            return tuple(
                map(given["x"].with_data, step([arguments.pop(name) for name in before], **arguments))
            )

        return replace(operator, forward=forward), case.with_inputs(**before)

    names = ("gate_activation", *activations)
    operator: Operator = built_in(
        function,
        allowance=lambda case: Recurrent(),
        attributes={
            **dict.fromkeys(flags, (False, True)),
            "gate_activation": GATE_ACTIVATIONS,
            **dict.fromkeys(activations, STATE_ACTIVATIONS),
        },
        real_values={"width": REAL_WIDTHS},
        conventions=EMPTY_LAST_STATE,
        variants={"lod_depth": (1, 2)},
        regimes=REGIMES,
        requirements=(requirement, *bounded_for_large_values(names)),
        activations=names,
        derive=_last_states,
        as_single_steps=as_single_steps,
        value_features=TRACED_FEATURES,
        measure=lambda case: traced_features(operator, case),
        effort=1.0,
        by_sequence=True,
        work=lambda recipe: work(recipe, 1, blocks * recipe["width"] ** 2),
        **more,
    )
    return operator


def fill(
    values: Values, blocks: int, memory_block: int, memory_sign: int, bias_blocks: int
) -> dict[str, Any]:
    """Mostly unsaturated gates, so that every input matters. `memory_block` is the gate that keeps state."""
    width, regime, sequences = values["width"], values["values"], len(values.recipe.lengths)
    # A gate that can leave [0, 1] multiplies the state by itself, and soon overflows.
    tame = 1.0 if values["gate_activation"] == "sigmoid" else 0.4
    scale = tame * (0.01 if regime == "small" else 1.0)
    x = values.normal("x", values.recipe.rows, blocks * width, scale=scale * (20 if regime == "large" else 1))
    state_scale = scale * (30 if regime == "large_state" else 0.7)
    states = {name: values.normal(name, sequences, width, scale=state_scale) for name in ("h0", "c0")}
    weight_scale = tame * 0.7 / math.sqrt(width)
    if regime == "memory":  # the state, and so the gradient, carries over a hundred steps
        x[:, memory_block * width : (memory_block + 1) * width] += 4.5 * memory_sign
        weight_scale /= 4
    if regime == "zeros":
        x = values.with_zeros("x", x)
        states = {name: values.with_zeros(name, state) for name, state in states.items()}
    bias = values.normal("bias", 1, bias_blocks * width, scale=scale / 2)
    bias[:, blocks * width :] /= 8 if regime == "memory" else 1  # peepholes feed a large cell back
    return states | {
        "x": values.ragged(x),
        "weight": values.normal("weight", width, blocks * width, scale=weight_scale),
        "bias": bias,
        "recurrent_bias": values.normal("recurrent_bias", 1, width, scale=scale / 2),
    }


def width(inputs: Tensors) -> int:
    return len(inputs["weight"])


def _last_states(case: Case, outputs: Tensors) -> Tensors:
    is_reverse = case.attributes.get("is_reverse", False)
    return {
        f"last_{name}": last_state(rows, case.inputs.get(INITIAL_STATES[name]), is_reverse=is_reverse)
        for name, rows in outputs.items()
    }


def _states_before(case: Case, name: str, states: Any) -> Array:
    """For each row, the backend's own state before that step."""
    x, is_reverse = case.first, case.attributes.get("is_reverse", False)
    before = np.roll(widened(rows_of(states)), -1 if is_reverse else 1, axis=0)
    first_rows, filled = x.offsets[1:] - 1 if is_reverse else x.offsets[:-1], x.lengths > 0
    initial = case.inputs.get(INITIAL_STATES[name])
    before[first_rows[filled]] = 0.0 if initial is None else widened(initial)[filled]
    return before


def sorting_mistakes(case: Case) -> Iterator[Mistake]:
    """What goes wrong around sorting a batch by length."""
    order = np.argsort(-case.first.lengths, kind="stable")
    slots = np.argsort(order)
    states = [name for name in INITIAL_STATES.values() if name in case.inputs]
    lasts = [f"last_{name}" for name in INITIAL_STATES]

    def unsorted(*names: str) -> Callable[[Tensors], Tensors]:
        return lambda tensors: {
            name: value[slots] if name in names else value for name, value in tensors.items()
        }

    for names in dict.fromkeys([tuple(states), *((name,) for name in states)]) if states else ():
        subject = " and ".join(names)
        swapped = case.with_inputs(**{name: case.inputs[name][slots] for name in names})
        description = (
            f"{subject} taken in length-sorted order: the batch is sorted, and not its initial state"
        )
        yield Mistake(description, swapped)
        yield Mistake(description, swapped, unsorted(*names))
        yield Mistake(f"the gradient of {subject} left in length-sorted order", case, unsorted(*names))
    yield Mistake("the last states left in length-sorted order", case, unsorted(*lasts))


def with_blocks_reordered(
    case: Case, order: Sequence[int], names: Sequence[str], description: str
) -> Mistake:
    """The mistake of reading column block `order[k]` of the named inputs where block k was meant."""
    d = width(case.inputs)
    columns = np.concatenate([np.arange(block * d, (block + 1) * d) for block in order])

    def reorder(tensors: Tensors) -> Tensors:
        moved = dict(tensors)
        for name in set(names) & set(tensors):
            rows = rows_of(tensors[name])
            moved[name] = like(tensors[name], rows[..., [*columns, *range(len(columns), rows.shape[-1])]])
        return moved

    return Mistake(description, replace(case, inputs=reorder(case.inputs)), reorder)
