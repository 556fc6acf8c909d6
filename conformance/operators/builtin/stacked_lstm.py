"""stacked_lstm: a whole model, run through a backend's operators. They can pass alone and fail together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.backends.tape.stacked_lstm_op import ACTIVATIONS, backward, compose, forward
from lodcheck.conformance.cases.values import Values
from lodcheck.conformance.operators.builtin.declaring import built_in
from lodcheck.conformance.operators.builtin.tracing import TRACED_FEATURES, Recurrent, traced_features
from lodcheck.conformance.operators.case import Case
from lodcheck.conformance.operators.declaration import Operator, Requirement
from lodcheck.reference.lod_tensor import Array
from lodcheck.reference.signature import PerSequence, Rows, Shared, Signature, Tensor

_LAYERS = 3
_VOCABULARY = 23
_LAYER_PARAMETERS = ("fc{}_weight", "fc{}_bias", "lstm{}_weight", "lstm{}_bias")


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
            function, place = getattr(reference, op), len(self.forward)
            signature = reference.SIGNATURES[op]
            given, tensors = {signature.inputs[0].name: first, **others}, signature.tensors
            inputs = {key: value for key, value in given.items() if key in tensors and value is not None}
            case = Case(op, self._dtype, inputs, {key: given[key] for key in given if key not in tensors})
            self.forward.append(case)

            def pullback(grads: dict[str, Array]) -> Any:
                self.backward[place] = replace(case, grads=grads)
                return getattr(reference, f"{op}_grad")(grads, **case.arguments)

            return function(**case.arguments), pullback

        return vjp


def _steps(case: Case) -> Iterator[tuple[str, Case]]:
    """The model's calls in the order in which they run, each on the reference's values at that point."""
    recorder = _Recorder(case.dtype)
    backward(case.grads, recorder, **case.arguments)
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


def _fill(values: Values) -> dict[str, Any]:
    """Every bias is random, and the gates are unsaturated, so that every parameter matters."""
    width, embedding_size, classes = values["width"], values["embedding_size"], values["classes"]

    def weight(name: str, rows: int, columns: int, gain: float) -> dict[str, Array]:
        return {
            f"{name}_weight": values.normal(f"{name}_weight", rows, columns, scale=gain / math.sqrt(rows)),
            f"{name}_bias": values.normal(f"{name}_bias", 1, columns, scale=0.3),
        }

    inputs = {
        "ids": values.ragged(values.stream("ids").integers(_VOCABULARY, size=values.recipe.rows)),
        "label": values.stream("label").integers(classes, size=len(values.recipe.lengths)),
        "embedding_table": values.normal("embedding_table", _VOCABULARY, embedding_size),
    }
    for k in range(_LAYERS):
        # Hidden states are small, so the layers that read them amplify.
        inputs |= weight(f"fc{k}", width if k else embedding_size, 4 * width, gain=3 if k else 1)
        inputs |= weight(f"lstm{k}", width, 4 * width, gain=0.7)
    return inputs | weight("output", width, classes, gain=2)


def _layer(k: int) -> Iterator[Tensor]:
    """Layers after the first are optional: the axis `has_fcK_weight` says whether there is a layer K."""
    dims = (("width" if k else "embedding_size", "4*width"), (...,), ("width", "4*width"), (...,))
    for name, own in zip(_LAYER_PARAMETERS, dims, strict=True):
        yield Shared(*own).but(name=name.format(k), optional=k > 0, given_with=f"fc{k}_weight")


_INPUTS = (
    Rows(..., integer=True).but(name="ids"),
    PerSequence(..., integer=True).but(name="label"),
    Shared(..., "embedding_size").but(name="embedding_table"),
    Shared("width", "classes").but(name="output_weight"),
    Shared(...).but(name="output_bias"),
    *(tensor for k in range(_LAYERS) for tensor in _layer(k)),
)

_SIGNATURE = Signature(
    "stacked_lstm",
    _INPUTS,
    (Shared(1, 1).but(name="loss"), PerSequence("classes").but(name="probabilities")),
    tuple(ACTIVATIONS),
    {tensor.name: None for tensor in _INPUTS if tensor.optional} | ACTIVATIONS,
)
STACKED_LSTM: Operator = built_in(
    _SIGNATURE,
    forward=forward,
    backward=backward,
    fill=_fill,
    allowance=lambda case: Recurrent(),
    attributes={name: (default,) for name, default in ACTIVATIONS.items()},
    sizes={"classes": (2, 3), "embedding_size": (1, 3, 8), "width": (1, 2, 3, 4, 7, 8, 9, 16, 17, 32, 33)},
    extremes=(),  # each operator has its own
    requirements=(Requirement("has_fc2_weight", (True,), "has_fc1_weight", (True,)),),
    activations=tuple(ACTIVATIONS),
    value_features=TRACED_FEATURES,
    measure=lambda case: traced_features(STACKED_LSTM, case),
    compose=compose,
    diagnose=_first_divergence,
    effort=0.05,
)
