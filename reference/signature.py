"""What an operator takes and returns. Backends, the tape and the suite know its arguments only through this."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import permutations, takewhile
from typing import Any, NamedTuple, TypeVar

from lodcheck.reference.arguments import Shape, check_ragged
from lodcheck.reference.interception import interceptable
from lodcheck.reference.lod_tensor import Level, LoDTensor, rows_of
from lodcheck.reference.sizes import names_in, solved, value_of

F = TypeVar("F", bound=Callable[..., Any])
EMPTY_SEQUENCES = "empty_sequences"
EQUALS = "_equals_"  # between two sizes, in the name of a choice


class Scope(Enum):
    """What a tensor's first axis runs over."""

    ROWS = "rows"  # one row per step, divided by its LoD; without a LoD, each row stands alone
    SEQUENCES = "sequences"  # one row per sequence
    ELEMENTS = "elements"  # each element stands alone
    SHARED = "shared"  # a parameter, common to all sequences


@dataclass(frozen=True)
class Tensor:
    """An input or an output."""

    scope: Scope
    # After the axis of rows or sequences: numbers or sizes, None for any one axis, and first `...` for any axes.
    dims: tuple[Any, ...]
    within: tuple[Any, Any] | None = None  # the range that its values never leave
    integer: bool = False
    lod: str | None = ""  # whose lengths its rows have: "" for the batch's; None if it may have none
    name: str = ""
    optional: bool = False
    given_with: str | None = None  # an input that is given exactly when that optional one is
    derived: bool = False  # an output that is not in the returned tuple, but may be in a returned dict
    # Added after a release: an input for a kernel that names it, or an output that only a kernel returning it has.
    opt_in: bool = False
    lod_only: bool = False  # an input whose values are not used
    last_optional: bool = False  # an input that may come without its last axis

    @property
    def axis(self) -> str | None:
        """The choice of a case that says whether this input is given."""
        return f"has_{self.given_with or self.name}" if self.optional else None

    @property
    def shape_axis(self) -> str | None:
        """The choice of a case that says whether this input has its optional last axis."""
        return f"{self.name}_by_{self.dims[-1]}" if self.last_optional else None

    def dims_in(self, choices: Mapping[str, Any]) -> tuple[Any, ...]:
        return self.dims[:-1] if self.shape_axis and not choices[self.shape_axis] else self.dims

    def dims_of(self, value: Any) -> tuple[Any, ...]:
        if not self.last_optional or value is None:
            return self.dims
        axes = len(rows_of(value).shape) - (self.scope is not Scope.SHARED)
        return self.dims[:-1] if axes < len(self.dims) else self.dims

    def but(self, **changes: Any) -> "Tensor":
        return replace(self, **changes)


def _tensor(scope: Scope, dims: tuple[Any, ...], within: Any, integer: bool, **more: Any) -> Tensor:
    if dims and isinstance(dims[-1], list) and len(dims[-1]) == 1:
        return Tensor(scope, (*dims[:-1], *dims[-1]), within, integer, last_optional=True, **more)
    return Tensor(scope, dims, within, integer, **more)


def Rows(*dims: Any, lod: str | None = "", within: Any = None, integer: bool = False) -> Tensor:
    """One row for each step. A definition gets length x `dims`, and a kernel a LoDTensor of T x `dims`.

    Args:
        dims: Numbers, names of sizes, or arithmetic on them: `Rows("H", "2*D")`. An input may come without a
            last name that stands in brackets: `Rows("H", ["K"])`.
        lod: A name for lengths of its own. All tensors with that name have the same lengths.
        within: The lowest and the highest value; None leaves that side open. Integers may name sizes.
        integer: Whether it holds ids or labels, as int64. It then has no gradient.
    """
    return _tensor(Scope.ROWS, dims, within, integer, lod=lod)


def PerSequence(*dims: Any, within: Any = None, integer: bool = False) -> Tensor:
    """One entry for each sequence. A definition gets `dims`, and a kernel N x `dims`. See `Rows`."""
    return _tensor(Scope.SEQUENCES, dims, within, integer)


def Shared(*dims: Any, within: Any = None, integer: bool = False) -> Tensor:
    """An array of shape `dims`, common to all sequences. See `Rows`."""
    return _tensor(Scope.SHARED, dims, within, integer)


class Form(NamedTuple):
    """An output's shape in one call, and its LoD if it has one."""

    shape: Shape
    lod: tuple[Level, ...] = ()


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: tuple[str, ...] = ()
    defaults: dict[str, Any] = field(default_factory=dict)
    # Checks the arguments that it names (`**`: all inputs). May return forms of outputs that `dims` cannot describe.
    shapes: Callable[..., Any] | None = None

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.inputs + self.outputs}

    @cached_property
    def returned(self) -> list[str]:
        """The outputs that the forward function returns, in order."""
        return [tensor.name for tensor in self.outputs if not tensor.derived]

    @cached_property
    def optional_axes(self) -> list[str]:
        return list(dict.fromkeys(tensor.axis for tensor in self.inputs if tensor.axis))

    @cached_property
    def size_names(self) -> list[str]:
        """The names in its inputs' dimensions. An attribute may stand there too, and is no size."""
        names = (name for tensor in self.inputs for dim in tensor.dims for name in names_in(dim))
        return [name for name in dict.fromkeys(names) if name not in self.attributes]

    def leader(self, lod: str | None) -> Tensor:
        """The input whose rows a tensor under that LoD has."""
        rows = [tensor for tensor in self.inputs if tensor.scope is Scope.ROWS]
        return next((tensor for tensor in rows if lod and tensor.lod == lod), (rows or self.inputs)[0])

    def count_in(self, arguments: Mapping[str, Any]) -> int:
        """A call's number of sequences. Where every input is shared, the whole call counts as one."""
        leader = self.leader("")
        value = arguments[leader.name]
        return (
            1
            if leader.scope is Scope.SHARED
            else len(value if leader.scope is Scope.SEQUENCES else value.lengths)
        )

    @cached_property
    def other_lods(self) -> list[str]:
        """The names of the LoDs beside the batch's own."""
        return list(dict.fromkeys(tensor.lod for tensor in self.inputs if tensor.lod))

    def axis_of(self, key: str) -> str:
        """What a key of a limit is about. An optional input goes by its own name too."""
        tensor = self.tensors.get(key)
        return (tensor and tensor.axis) or {"has_empty": EMPTY_SEQUENCES}.get(key, key)

    def sizes_in(self, arguments: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that a call's inputs show. One whose axis is left out, as `...` allows, is 1."""
        seen: list[tuple[str, int]] = []
        for tensor in self.inputs:
            if (value := arguments.get(tensor.name)) is not None:
                dims = tensor.dims_of(value)
                unnamed = len(list(takewhile(lambda dim: dim is None, dims)))
                shape = rows_of(value).shape[(tensor.scope is not Scope.SHARED) + unnamed :]
                pairs = zip(dims[::-1], (*shape[::-1], *[1] * len(dims)), strict=False)
                seen += [(dim, int(size)) for dim, size in pairs if isinstance(dim, str)][::-1]
        sizes = solved(seen, self._attributes_in(arguments))
        return {name: sizes[name] for name in self.size_names if name in sizes}

    def _attributes_in(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: arguments.get(name, self.defaults.get(name)) for name in self.attributes}

    def facts(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What a limit can be about, read from a call."""
        first = arguments[self.inputs[0].name]
        ragged = [value for value in arguments.values() if isinstance(value, LoDTensor)]
        sizes = self.sizes_in(arguments)
        return {
            **{tensor.axis: arguments.get(tensor.name) is not None for tensor in self.inputs if tensor.axis},
            "rank": len(rows_of(first).shape),
            "lod_depth": len(first.lod) if isinstance(first, LoDTensor) else 0,
            **self._attributes_in(arguments),
            **sizes,
            **{f"{a}{EQUALS}{b}": sizes[a] == sizes[b] for a, b in permutations(sizes, 2)},
            **{
                tensor.shape_axis: tensor.dims_of(value) == tensor.dims
                for tensor in self.inputs
                if tensor.shape_axis and (value := arguments.get(tensor.name)) is not None
            },
            **({EMPTY_SEQUENCES: True} if any(0 in value.lengths for value in ragged) else {}),
        }

    def forms(self, arguments: Mapping[str, Any]) -> dict[str, Form]:
        """Every output's form, without computing it. Raises where the shapes do not go together."""
        given = {**self.defaults, **arguments}
        for tensor in self.inputs:
            if tensor.scope is Scope.ROWS and tensor.lod is not None and given.get(tensor.name) is not None:
                check_ragged(tensor.name, given[tensor.name])
        own = self.shapes and self.shapes(**{name: given[name] for name in self._shape_arguments})
        if isinstance(own, dict):
            return own
        return self.declared_forms(self.outputs, given)

    def declared_forms(self, tensors: Iterable[Tensor], arguments: Mapping[str, Any]) -> dict[str, Form]:
        """What their dimensions come to in this call."""
        sizes = self._attributes_in(arguments) | self.sizes_in(arguments)
        return {tensor.name: self._form(tensor, arguments, sizes) for tensor in tensors}

    @cached_property
    def _shape_arguments(self) -> list[str]:
        parameters = inspect.signature(self.shapes).parameters.values() if self.shapes else ()
        inputs = [tensor.name for tensor in self.inputs]
        return [name for p in parameters for name in (inputs if p.kind is p.VAR_KEYWORD else [p.name])]

    def _form(self, tensor: Tensor, given: Mapping[str, Any], sizes: Mapping[str, int]) -> Form:
        leader = given[self.leader(tensor.lod).name]
        if ... in tensor.dims:  # the axes of the first input
            return Form(tuple(rows_of(leader).shape), getattr(leader, "lod", ()))
        dims = tuple(value_of(dim, sizes) for dim in tensor.dims_of(given.get(tensor.name)))
        if tensor.scope is Scope.ROWS:
            return Form((len(rows_of(leader)), *dims), getattr(leader, "lod", ()))
        return Form(dims if tensor.scope is Scope.SHARED else (self.count_in(given), *dims))


def python_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Of a user's function. From Python 3.14, `inspect` would evaluate annotations that only a type checker can."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def read_signature(
    function: Callable[..., Any],
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    shapes: Callable[..., Any] | None = None,
) -> Signature:
    """An input whose default is None is optional. Every other parameter is an attribute."""
    parameters = python_signature(function).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return Signature(
        function.__name__,
        tuple(tensor.but(name=name, optional=name in defaults) for name, tensor in inputs.items()),
        tuple(tensor.but(name=name) for name, tensor in outputs.items()),
        tuple(name for name in parameters if name not in inputs),
        defaults,
        shapes,
    )


def signed(
    inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor], shapes: Callable[..., Any] | None = None
) -> Callable[[F], F]:
    """Makes a function of the reference an operator: it gets a `signature`, and the tape can take it over."""

    def decorate(function: F) -> F:
        operator: Any = interceptable(function)
        operator.signature = read_signature(function, inputs, outputs, shapes)
        return operator  # type: ignore[no-any-return]

    return decorate
