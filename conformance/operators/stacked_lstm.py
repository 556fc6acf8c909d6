"""stacked_lstm: a whole model, run through a backend's operators. They can pass alone and fail together."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.backends.tape import Run, Tape, stacked_lstm
from lodcheck.backends.tape.operators import OPERATORS
from lodcheck.conformance.allowance import Perturbed
from lodcheck.conformance.case import Case, Recipe
from lodcheck.conformance.grouping import Layout
from lodcheck.conformance.spec import Operator, Requirement, Tensor
from lodcheck.conformance.values import Values
from lodcheck.reference.lod_tensor import Array, LoDTensor

_LAYERS = 3
_VOCABULARY = 23
_LAYER_PARAMETERS = ("fc{}_weight", "fc{}_bias", "lstm{}_weight", "lstm{}_bias")
_OUTPUTS = ("loss", "probabilities")


class _Model:
    """The model on one backend, in the form of an operator. `fc0.weight` is the keyword `fc0_weight`."""

    def __init__(self, backend: Any) -> None:
        self._tape = Tape(backend)

    def stacked_lstm(
        self,
        ids: LoDTensor,
        label: Array,
        *,
        gate_activation: Any = "sigmoid",  # the three are here so that the allowance can add noise to them
        cell_activation: Any = "tanh",
        candidate_activation: Any = "tanh",
        **parameters: Array | None,
    ) -> Any:
        activations = {
            "gate_activation": gate_activation,
            "cell_activation": cell_activation,
            "candidate_activation": candidate_activation,
        }
        return self._run(ids, label, parameters | activations).outputs

    def stacked_lstm_grad(
        self, grads: Mapping[str, Array], ids: LoDTensor, label: Array, **arguments: Any
    ) -> dict[str, Array]:
        gradients = self._run(ids, label, arguments).gradients([grads.get(name) for name in _OUTPUTS])
        return {name.replace(".", "_"): gradient for name, gradient in gradients.items()}

    def _run(self, ids: LoDTensor, label: Array, arguments: Mapping[str, Any]) -> Run:
        activations = {name: value for name, value in arguments.items() if name.endswith("_activation")}
        parameters = {
            name.replace("_", "."): array
            for name, array in arguments.items()
            if name not in activations and array is not None
        }
        return self._tape.run(stacked_lstm.forward, parameters, ids, label, **activations)


class _Recorder:
    """The reference as a backend that keeps each call as a case."""

    dtypes = reference.dtypes

    def __init__(self, dtype: str) -> None:
        self.forward: list[Case] = []
        self.backward: dict[int, Case] = {}  # by the place of the forward call, in the order of their own
        self._dtype = dtype

    def __getattr__(self, name: str) -> Any:
        op = name.removesuffix("_vjp")
        if op == name:
            raise AttributeError(name)

        def vjp(first: Any, **others: Any) -> Any:
            forward, place = getattr(reference, op), len(self.forward)
            given = inspect.signature(forward).bind(first, **others).arguments
            tensors = (*OPERATORS[op].floats, *OPERATORS[op].others)
            inputs = {key: value for key, value in given.items() if key in tensors and value is not None}
            case = Case(op, self._dtype, inputs, {key: given[key] for key in given if key not in tensors})
            self.forward.append(case)

            def pullback(grads: dict[str, Array]) -> Any:
                self.backward[place] = replace(case, grads=grads)
                return getattr(reference, f"{op}_grad")(grads, **case.arguments)

            return forward(**case.arguments), pullback

        return vjp


def _steps(case: Case) -> Iterator[tuple[str, Case]]:
    """The model's calls in the order in which they run, each on the reference's values at that point."""
    recorder = _Recorder(case.dtype)
    _Model(recorder).stacked_lstm_grad(case.grads, **case.arguments)
    total = len(recorder.forward)
    for place, step in enumerate(recorder.forward):
        yield f"{step.op} (call {place + 1} of {total})", step
    for place, step in recorder.backward.items():
        yield f"the gradient of {step.op} (call {place + 1} of {total})", step


def _first_divergence(case: Case, judge: Callable[[Case], str | None]) -> str:
    for title, step in _steps(case):
        if message := judge(step):
            return f"The first operator that diverges is {title}: {message}"
    return "No operator diverges when run alone on the reference's values: they fail only together."


def _fill(recipe: Recipe, values: Values) -> dict[str, Any]:
    """Every bias is random, and the gates are unsaturated, so that every parameter matters."""
    width, embedding_size, classes = recipe["width"], recipe["embedding_size"], recipe["classes"]

    def weight(name: str, rows: int, columns: int, gain: float) -> dict[str, Array]:
        return {
            f"{name}_weight": values.normal(f"{name}_weight", rows, columns, scale=gain / math.sqrt(rows)),
            f"{name}_bias": values.normal(f"{name}_bias", 1, columns, scale=0.3),
        }

    inputs = {
        "ids": values.ragged(values.stream("ids").integers(_VOCABULARY, size=recipe.rows)),
        "label": values.stream("label").integers(classes, size=len(recipe.lengths)),
        "embedding_table": values.normal("embedding_table", _VOCABULARY, embedding_size),
    }
    for k in range(_LAYERS):
        # Hidden states are small, so the layers that read them amplify.
        inputs |= weight(f"fc{k}", width if k else embedding_size, 4 * width, gain=3 if k else 1)
        inputs |= weight(f"lstm{k}", width, 4 * width, gain=0.7)
    return inputs | weight("output", width, classes, gain=2)


def _layer(k: int) -> Iterator[Tensor]:
    """Layers after the first are optional: the axis `has_fcK_weight` says whether there is a layer K."""
    first, *others = (name.format(k) for name in _LAYER_PARAMETERS)
    yield Tensor(first, Layout.SHARED, optional=k > 0)
    yield from (Tensor(name, Layout.SHARED, given_with=first if k else None) for name in others)


_ON_THE_REFERENCE = _Model(reference)

STACKED_LSTM = Operator(
    "stacked_lstm",
    _ON_THE_REFERENCE.stacked_lstm,
    _ON_THE_REFERENCE.stacked_lstm_grad,
    inputs=(
        Tensor("ids", Layout.ROWS),
        Tensor("label", Layout.SEQUENCES),
        Tensor("embedding_table", Layout.SHARED),
        *(tensor for k in range(_LAYERS) for tensor in _layer(k)),
        Tensor("output_weight", Layout.SHARED),
        Tensor("output_bias", Layout.SHARED),
    ),
    outputs=(Tensor("loss", Layout.SHARED), Tensor("probabilities", Layout.SEQUENCES)),
    fill=_fill,
    allowance=lambda case: Perturbed(recurrent=True),
    sizes={"classes": (2, 3), "embedding_size": (1, 3, 8), "width": (1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 33)},
    extremes=(),  # each operator has its own
    requirements=(Requirement("has_fc2_weight", (True,), "has_fc1_weight", (True,)),),
    width=lambda inputs: len(inputs["lstm0_weight"]),
    activations=("gate_activation", "cell_activation", "candidate_activation"),
    compose=_Model,
    diagnose=_first_divergence,
    effort=0.05,
    scale_rounds=0,
)
