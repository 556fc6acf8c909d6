"""How an operator is declared. The checks, the search and the reports know operators only through this."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lodcheck.conformance.cases.grouping import Layout
from lodcheck.conformance.operators.case import Case, Recipe, Tensors
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reports.model.conditions import Value

if TYPE_CHECKING:
    from lodcheck.conformance.cases.values import Values
    from lodcheck.conformance.tolerance.allowance import Allowance

# On and around the sizes of vectors, warps and tiles. The simplest comes first, as on every axis.
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 14, 15, 16, 17, 19, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129)
# See values.py for what each of these puts into the inputs.
EXTREMES = ("huge", "limit", "tiny", "nan", "nan_row", "inf", "minus_inf")

Axes = Mapping[str, tuple[Value, ...]]


@dataclass(frozen=True)
class Tensor:
    """An input or an output."""

    name: str
    layout: Layout
    optional: bool = False  # an input that may be omitted; it gets the axis `has_<name>`
    given_with: str | None = None  # an input that is given exactly when that optional one is
    derived: bool = False  # an output that is not in the returned tuple, but may be in a returned dict
    differentiable: bool = True  # False for a tensor of integers
    bounds: tuple[float, float] | None = None  # the range that an output never leaves

    @property
    def axis(self) -> str | None:
        return f"has_{self.given_with or self.name}" if self.optional or self.given_with else None


@dataclass(frozen=True)
class Requirement:
    """When `axis` has one of `values`, the axis `needs` must have one of `allowed`."""

    axis: str
    values: tuple[Value, ...]
    needs: str
    allowed: tuple[Value, ...]


@dataclass(frozen=True)
class Mistake:
    """A known error: a backend that makes it computes the reference of `case` instead."""

    description: str
    case: Case
    # Brings the backend's outputs or gradients into the terms of that case.
    translate: Callable[[Tensors], Tensors] = lambda tensors: tensors


def _last_dimension(inputs: Tensors) -> int:
    shape = rows_of(next(iter(inputs.values()))).shape
    return int(shape[-1]) if len(shape) > 1 else 1


@dataclass(frozen=True)
class Operator:
    name: str
    forward: Callable[..., Any]  # the reference; its signature gives the attributes' defaults
    backward: Callable[..., dict[str, Array]]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    # A recipe's inputs, floats in float64. The suite drops omitted ones, and rounds the rest to the dtype.
    # An attribute that depends on the sizes may be returned too, in place of the recipe's choice.
    fill: Callable[[Recipe, Values], dict[str, Any]]
    allowance: Callable[[Case], Allowance]

    attributes: Axes = field(default_factory=dict)
    # "width", "rank" and "lod_depth" can be limited by a backend's `supports`. Others are up to `fill`.
    sizes: Axes = field(default_factory=lambda: {"width": WIDTHS})
    regimes: tuple[str, ...] = ("normal",)  # the axis "values", for `fill` to follow
    extremes: tuple[str, ...] = EXTREMES  # more of that axis, which the suite puts into normal values
    requirements: tuple[Requirement, ...] = ()
    ragged: bool = True  # False: a recipe has only a number of rows
    width: Callable[[Tensors], int] = _last_dimension  # D, read from the inputs

    activations: tuple[str, ...] = ()  # attributes that name one; most cases leave them at their defaults
    derive: Callable[[Case, Tensors], Tensors] | None = None  # the derived outputs, from the others
    # Outputs of the right shapes, where `forward` is too slow to run just for those.
    blank_outputs: Callable[[Case], Tensors] | None = None
    # Where several gradients are right: the right ones nearest to the backend's. (case, expected, actual)
    nearest_gradients: Callable[[Case, Tensors, Tensors], Tensors] | None = None
    # A recurrence as one step on all rows at once, each from the backend's own previous state.
    as_single_steps: Callable[[Case, Tensors], tuple[Operator, Case] | None] | None = None
    # Facts about a case's values that a fault of this operator may need, for conditions to name.
    value_features: Mapping[str, Callable[[Case], bool]] = field(default_factory=dict)
    mistakes: Callable[[Case], Iterable[Mistake]] = lambda case: ()

    # For an operator built from others: from a backend, an object with `<name>` and `<name>_grad` that take
    # and return host arrays. Raises NotImplementedError if the backend lacks a part.
    compose: Callable[[Any], Any] | None = None
    # Says more about a wrong result. Gets a function that judges another operator's case on the same
    # backend, and returns the failure's message or None.
    diagnose: Callable[[Case, Callable[[Case], str | None]], str | None] | None = None

    effort: float = 0.2  # its share of a profile's cases
    scale_rounds: int = 1  # how often `scale` repeats each large case with other attributes; 0 for none

    @cached_property
    def axes(self) -> dict[str, tuple[Value, ...]]:
        """Every choice in a recipe, but for its lengths and upstream gradients."""
        optional = {tensor.axis: (False, True) for tensor in self.inputs if tensor.axis}
        return {**self.attributes, **optional, "values": self.regimes, **self.sizes}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.forward).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.inputs + self.outputs}

    @cached_property
    def returned(self) -> list[str]:
        """The outputs that the forward function returns, in order."""
        return [tensor.name for tensor in self.outputs if not tensor.derived]

    def run_forward(self, case: Case) -> Tensors:
        """Every output of the reference, derived ones too."""
        result = self.forward(**case.arguments)
        outputs = dict(zip(self.returned, result if isinstance(result, tuple) else (result,), strict=True))
        return outputs | (self.derive(case, outputs) if self.derive else {})

    def run_backward(self, case: Case) -> Tensors:
        return self.backward(case.grads, **case.arguments)

    def choices_of(self, case: Case) -> dict[str, Value]:
        """The choices of a case's recipe; for a user's own inputs, those that can be read from them."""
        if case.choices:
            return dict(case.choices)
        first = case.first
        read: dict[str, Value] = {
            **{name: self.defaults.get(name) for name in self.attributes},
            **case.attributes,
            **{tensor.axis: tensor.name in case.inputs for tensor in self.inputs if tensor.axis},
            "width": self.width(case.inputs),
            "rank": rows_of(first).ndim,
            "lod_depth": len(first.lod) if isinstance(first, LoDTensor) else 0,
        }
        return {axis: value for axis, value in read.items() if axis in self.axes}
