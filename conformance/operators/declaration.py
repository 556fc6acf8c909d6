"""How an operator is declared. The checks, the search and the reports know operators only through this."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.codes import on_grid
from lodcheck.backends.limits import as_argument, as_choice, is_alike
from lodcheck.backends.storage import Storage
from lodcheck.backends.storing import scales_of
from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import EQUALS, Scope, Signature
from lodcheck.reference.sizes import names_in
from lodcheck.reports.model.conditions import Value

# On and around the sizes of vectors, warps and tiles. The simplest comes first, as on every axis.
EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 14, 15, 16, 17, 19, 24, 31, 32, 33, 48, 63, 64, 65, 96, 127, 128, 129)
# See cases/values.py for what each of these puts into the inputs.
EXTREMES = ("huge", "limit", "tiny", "nan", "nan_row", "inf", "minus_inf")
MASKS = ("masked_inf", "masked_lowest", "masked_large")  # more extremes, for operators that take scores

POSITIVE = (math.ulp(0), math.inf)  # the range of an attribute

Axes = Mapping[str, tuple[Value, ...]]
# From a call's sizes and attributes, its lengths, and those of its second LoD.
Operations = Callable[[Mapping[str, Any], Array, Array], float]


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
    alter: Callable[["Operator"], "Operator"] = lambda operator: operator  # to other mathematics


@dataclass(frozen=True)
class Convention:
    """A point on which right kernels differ. One that follows it computes the reference of another case."""

    name: str
    value: str
    meaning: str
    change: Callable[[Case], Case] | None = (
        None  # None for the reference's own. A second time, it changes nothing.
    )


@dataclass(frozen=True, kw_only=True)
class Outline(Signature):
    """An operator without its mathematics: what a backend's process has to know of it."""

    attribute_values: Axes = field(default_factory=dict)
    # For a number, or a tuple of them: the lowest and the highest that `supports` may name. See `admits`.
    attribute_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    real_values: Axes = field(default_factory=dict)  # of sizes and attributes, as real models have them
    sizes: Axes = field(default_factory=dict)  # a size with the values EDGES may take any other too
    size_limits: Axes = field(default_factory=dict)  # the only values that such a free size may take
    variants: Axes = field(default_factory=dict)  # other choices of structure, such as "rank" and "lod_depth"
    equal_sizes: tuple[tuple[str, str], ...] = ()  # a variant gives the first of each pair the second's value
    regimes: tuple[str, ...] = ("normal",)  # the axis "values", for `fill` to follow
    # For an operator built from others: from a backend, an object with `<name>` and `<name>_vjp` that take
    # and return host arrays. Raises NotImplementedError if the backend lacks a part.
    compose: Callable[[Any], Any] | None = None
    storage: Storage = field(default_factory=Storage)  # as the backend at hand declares it

    @cached_property
    def axes(self) -> dict[str, tuple[Value, ...]]:
        """Every choice in a recipe, but for its lengths and upstream gradients."""
        optional = dict.fromkeys(self.optional_axes, (False, True))
        return {**self.attribute_values, **optional, "values": self.regimes, **self.variants, **self.sizes}

    def admits(self, attribute: str, value: Any) -> bool:
        """Whether a value is valid: one that is drawn, or another number or tuple within the attribute's range."""
        known = (*self.attribute_values[attribute], *self.real_values.get(attribute, ()))
        if value in known:
            return True
        alike = [each for each in map(as_argument, known) if is_alike(as_argument(value), each)]
        numbers, own = _numbers_in(alike), _numbers_in([as_argument(value)])
        are_whole = all(isinstance(number, int) for number in numbers)
        lowest = min(numbers) if numbers and are_whole else -math.inf
        low, high = self.attribute_ranges.get(attribute, (lowest, math.inf))
        return bool(alike) and all(low <= n <= high and (isinstance(n, int) or not are_whole) for n in own)

    @cached_property
    def has_rows(self) -> bool:
        """False if all its axes are sizes. A recipe's lengths then mean nothing."""
        return any(tensor.scope is not Scope.SHARED for tensor in self.inputs)

    @cached_property
    def head_counts(self) -> set[str]:
        """The sizes that stand between a tensor's rows and its last axis."""
        inner = (tensor.dims[:-1] for tensor in self.inputs if tensor.scope is Scope.ROWS)
        return {name for dims in inner for dim in dims for name in names_in(dim)}

    @cached_property
    def free_sizes(self) -> list[str]:
        return [name for name, values in self.sizes.items() if values == EDGES]


@dataclass(frozen=True, kw_only=True)
class Operator(Outline):
    forward: Callable[..., Any]  # the reference
    backward: Callable[..., dict[str, Array]]
    allowance: Callable[[Case], Any]  # an `Allowance`
    # From a recipe's `Values` to its inputs, floats in float64. The suite drops omitted ones, and rounds the rest
    # to the dtype. An attribute that depends on the sizes may be returned too, in place of the recipe's choice.
    # By default the inputs follow from their declared dimensions and bounds.
    fill: Callable[[Any], dict[str, Any]] | None = None
    # From a recipe to the reference's work on it, where that is more than a pass over its tensors. See `work_of`.
    work: Callable[[Any], float] | None = None
    family: str = "Defined operators"  # its heading in a report
    source: str | None = None  # the file or module that `--define` needs for it

    extremes: tuple[str, ...] = EXTREMES  # more of the axis "values", which the suite puts into normal values
    confines_extremes: bool = False  # they go into one sequence, since its result may then be anything
    without_extremes: tuple[str, ...] = ()  # inputs that never get them
    # The inputs in which -inf only switches an element off. They alone get the extremes in MASKS.
    masked_inputs: Callable[[], tuple[str, ...]] = lambda: ()
    # Whether each element of the output depends on the input's element in that place alone. It is then swept.
    is_elementwise: Callable[[], bool] = lambda: False
    requirements: tuple[Requirement, ...] = ()
    ragged: bool = True  # False: a recipe has only a number of rows

    activations: tuple[str, ...] = ()  # attributes that name one
    derive: Callable[[Case, Tensors], Tensors] | None = None  # the derived outputs; else `forward` has them
    # Where several gradients are right: the right ones nearest to the backend's. (case, expected, actual)
    nearest_gradients: Callable[[Case, Tensors, Tensors], Tensors] | None = None
    # A recurrence as one step on all rows at once, each from the backend's own previous state.
    as_single_steps: Callable[[Case, Tensors], tuple["Operator", Case] | None] | None = None
    # Facts about a case's values that a fault may need, each with a value of its type; and how to read them.
    value_features: Mapping[str, Value] = field(default_factory=dict)
    measure: Callable[[Case], Mapping[str, Value]] = lambda case: {}
    mistakes: Callable[[Case], Iterable[Mistake]] = lambda case: ()
    # Says more about a wrong result. Gets a function that judges another operator's case on the same
    # backend, and returns the failure's message or None.
    diagnose: Callable[[Case, Callable[[Case], str | None]], str | None] | None = None

    # From an input's name: the rows of it that no result depends on, where a cache may hold anything.
    unseen_rows: Callable[[Case, str], Iterable[int]] = lambda case, name: ()

    conventions: tuple[Convention, ...] = ()
    followed: tuple[Convention, ...] = ()  # those that the backend at hand declares

    tensor_dtypes: Mapping[str, str] = field(default_factory=dict)  # the least that the backend keeps one in

    real_choices: Mapping[str, Value] | None = None  # of a real model, for `bench`
    operations: Operations | None = None  # floating-point ones of the forward pass, where products dominate
    gathered: tuple[str, ...] = ()  # inputs of which it reads only one value for each of its output

    tiled: bool = False  # some of its cases get lengths and offsets on the edges of tiles
    effort: float = 0.2  # its share of a profile's cases
    kernel_attribute: str | None = (
        None  # each of its values names a kernel, which `scale` takes through all sizes
    )
    # Whether its reference goes from sequence to sequence. A large batch then repeats a few; see cases/repeating.py.
    by_sequence: bool = False

    @cached_property
    def constrained_axes(self) -> set[str]:
        """The axes on which one choice may rule out another."""
        tied = (axis for size, other in self.equal_sizes for axis in (f"{size}{EQUALS}{other}", other))
        return {*tied, *(axis for rule in self.requirements for axis in (rule.axis, rule.needs))}

    @property
    def seldom_changed(self) -> list[str]:
        """Attributes with many values. Half of the cases leave them at their defaults, as fast paths need."""
        many = [
            name
            for name, values in self.attribute_values.items()
            if len(values) > 5 and name in self.defaults
        ]
        return list(dict.fromkeys([*self.activations, *many]))

    @property
    def differentiable(self) -> bool:
        return not all(tensor.integer for tensor in self.outputs)

    @property
    def drawn_extremes(self) -> tuple[str, ...]:
        return tuple(kind for kind in self.extremes if kind not in MASKS or self.masked_inputs())

    @property
    def maps_one_input(self) -> bool:
        """Whether it has the form of an element-wise function: one float input, and one output like it."""
        forms = {(each.scope, each.dims, each.lod, each.integer) for each in self.tensors.values()}
        return len(self.inputs) == len(self.outputs) == len(forms) == 1 and self.differentiable

    def as_understood(self, case: Case) -> Case:
        """The case whose reference a backend with these conventions and 8-bit inputs has to give."""
        for name, scale in scales_of(self.storage, case.inputs).items():
            rows = on_grid(rows_of(case.inputs[name]), self.storage.codes[name], scale)
            case = case.with_inputs(**{name: like(case.inputs[name], rows)})
        for convention in self.followed:
            case = convention.change(case) if convention.change else case
        return case

    def following(self, declared: Mapping[str, Any]) -> "Operator":
        followed = tuple(each for each in self.conventions if declared.get(each.name) == each.value)
        return replace(self, followed=followed) if followed else self

    def dtype_of(self, name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The dtype of a float tensor and its gradient, in a case of that dtype."""
        return max(dtype, np.dtype(self.tensor_dtypes.get(name, dtype)), key=lambda each: each.itemsize)

    def as_given(self, case: Case) -> Case:
        """The case with the same values, and each tensor in the dtype that the backend takes it in."""

        def converted(tensors: Tensors) -> Tensors:
            own = {name: rows_of(tensors[name]) for name in tensors if name in self.tensor_dtypes}
            return tensors | {
                name: like(tensors[name], rows.astype(self.dtype_of(name, rows.dtype)))
                for name, rows in own.items()
            }

        return (
            replace(case, inputs=converted(case.inputs), grads=converted(case.grads))
            if self.tensor_dtypes
            else case
        )

    def for_user(self, case: Case) -> Case:
        """The case with its definition attached, so that `assert_conforms` needs nothing else."""
        return replace(case, definition=self.forward) if isinstance(self.forward, Declared) else case

    def outline(self) -> Outline:
        return Outline(**{key: getattr(self, key) for key in Outline.__dataclass_fields__ if key != "shapes"})

    def run_forward(self, case: Case) -> Tensors:
        """Every output of the reference, derived ones too."""
        result = self.forward(**case.arguments)
        results = result if isinstance(result, tuple) else (result,)
        names = [tensor.name for tensor in self.outputs if not (tensor.derived and self.derive)]
        outputs = dict(zip(names, results, strict=True))
        return outputs | (self.derive(case, outputs) if self.derive else {})

    def run_backward(self, case: Case) -> Tensors:
        return self.backward(case.grads, **case.arguments)

    def blank_outputs(self, case: Case) -> Tensors:
        """Outputs of the right shapes, without running the reference."""
        blanks = {}
        for name, form in self.forms(case.arguments).items():
            rows = np.empty(form.shape, np.int64 if self.tensors[name].integer else np.float64)
            blanks[name] = LoDTensor(rows, form.lod) if form.lod else rows
        return blanks

    def choices_of(self, case: Case) -> dict[str, Value]:
        """The choices of a case's recipe; for a user's own inputs, those that can be read from them."""
        if case.choices:
            return dict(case.choices)
        return {
            axis: as_choice(value) for axis, value in self.facts(case.arguments).items() if axis in self.axes
        }

    def largest_size(self, case: Case) -> int:
        sizes = self.sizes_in(case.arguments)
        return max((sizes.get(name, 1) for name in self.free_sizes or self.sizes), default=1)


class Declared:
    """What a user's module holds for each operator that it defines."""

    declaration: Operator

    @property
    def origin(self) -> tuple[str, int]:
        """Its file and line."""
        raise NotImplementedError


def _numbers_in(values: Iterable[Any]) -> list[float]:
    parts = (part for value in values for part in (value if isinstance(value, tuple) else [value]))
    return [part for part in parts if part is not None]


def declare(
    signature: Signature, forward: Callable[..., Any], backward: Callable[..., dict[str, Array]], **more: Any
) -> Operator:
    """An operator with this signature and reference. By default, every size that the signature names is free."""
    sizes = dict.fromkeys(signature.size_names, EDGES) | dict(more.pop("sizes", {}))
    own = {name: getattr(signature, name) for name in Signature.__dataclass_fields__}
    return Operator(**own, forward=forward, backward=backward, sizes=sizes, **more)
