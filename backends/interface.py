"""The one reading of a backend's members and functions. The suite, `bench` and the tape all go through it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.errors import BackendError, Malformed, Unsupported, did_you_mean
from lodcheck.backends.limits import Limit, read_limit
from lodcheck.backends.loader import load
from lodcheck.reference.signature import Signature

Arguments = Mapping[str, Any]
Pullback = Callable[[Mapping[str, Any]], Mapping[str, Any]]
# The ways to call an operator, each with the suffix of its function's name.
ROUTES = {"forward": "", "grad": "_grad", "vjp": "_vjp"}


class LacksParameter(Unsupported):
    """A call sets a parameter that the backend's function does not have."""


def backend_name(given: Any) -> str:
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


class Backend:
    """A module or an object, or anything that `load` takes."""

    def __init__(self, given: Any) -> None:
        self.name = backend_name(given)
        self.members = load(given) if isinstance(given, str) else given
        self.to_device: Callable[[Any], Any] | None = getattr(self.members, "to_device", None)
        self.to_host: Callable[[Any], Any] | None = getattr(self.members, "to_host", None)
        self.synchronize: Callable[[], None] = getattr(self.members, "synchronize", None) or (lambda: None)
        self._kernels: dict[str, Kernel] = {}

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return _dtype_names(getattr(self.members, "dtypes", ("float32", "float64")))

    @cached_property
    def precision(self) -> dict[str, str]:
        return _table(getattr(self.members, "precision", {}), "precision")

    @cached_property
    def supports(self) -> dict[str, Any]:
        return _table(getattr(self.members, "supports", {}), "supports")

    def info(self) -> dict[str, str]:
        info: Any = (self.function("info") or dict)()
        return {str(k): str(v) for k, v in (info if isinstance(info, Mapping) else {"info": info}).items()}

    def function(self, name: str) -> Callable[..., Any] | None:
        member = getattr(self.members, name, None)
        return member if callable(member) else None

    def has(self, op: str) -> bool:
        return any(self.function(op + ROUTES[route]) is not None for route in ("forward", "vjp"))

    def kernel(self, signature: Signature) -> "Kernel":
        if signature.name not in self._kernels:
            self._kernels[signature.name] = Kernel(self, signature)
        return self._kernels[signature.name]


@dataclass(frozen=True)
class Unbound:
    """Stands for a backend's function until its operator's signature is known."""

    name: str
    bind: Callable[[Signature], Callable[..., Any]]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise BackendError(
            f"{self.name} is no built-in operator, so only the suite can call it, given its definition"
        )


@dataclass(frozen=True)
class _Function:
    call: Callable[..., Any]
    taken: list[str]  # the operator's keyword arguments that it takes
    fault: str | None = None  # how its parameters depart from the operator's


class Kernel:
    """One operator of one backend. Raises `Unsupported` for what that lacks, and `Malformed` for a bad result."""

    def __init__(self, backend: Backend, signature: Signature) -> None:
        self.backend, self.signature = backend, signature
        self.functions = {
            route: _read_function(_bound(function, signature), signature, route)
            for route in ROUTES
            if (function := backend.function(self.title(route))) is not None
        }
        self.gradient_routes = tuple(route for route in self.functions if route != "forward")
        self.forward_route = (
            "vjp" if "vjp" in self.functions and "forward" not in self.functions else "forward"
        )

    def title(self, route: str) -> str:
        return self.signature.name + ROUTES[route]

    @cached_property
    def limits(self) -> dict[str, Limit]:
        """Its entry in `supports`, under the keys as they were written."""
        where, limits = f"supports[{self.signature.name!r}]", {}
        for key, given in _table(self.backend.supports.get(self.signature.name) or {}, where).items():
            try:
                named = _dtype_names(given) if key == "dtype" and not callable(given) else given
                limits[key] = read_limit(named, of_words=key in self.signature.attributes)
            except ValueError as error:
                raise BackendError(f"{where}[{key!r}] is {given!r:.60}; {error}") from None
        return limits

    def require_support(self, arguments: Arguments, dtype: str) -> None:
        """Outside what it declares, a kernel may do anything."""
        if dtype not in self.backend.dtypes:
            raise Unsupported(self.signature.name, f"{dtype} {self.signature.name}")
        facts = self.signature.facts(arguments) | {"dtype": dtype} if self.limits else {}
        for key, limit in self.limits.items():
            if (axis := self.signature.axis_of(key)) in facts and facts[axis] not in limit:
                raise Unsupported(self.signature.name, f"{self.signature.name} with {key}={facts[axis]!r}")

    def forward(self, arguments: Arguments) -> Mapping[str, Any]:
        """The outputs, by name."""
        if self.forward_route == "vjp":
            return self.with_pullback(arguments, "vjp")[0]
        return self._outputs(self._call("forward", arguments))

    def with_pullback(
        self, arguments: Arguments, route: str | None = None
    ) -> tuple[Mapping[str, Any], Pullback]:
        """Runs the forward pass, as training would. By default the way back is the cheapest that it has."""
        if (route or "vjp") != "vjp" or "vjp" not in self.functions:
            return self.forward(arguments), lambda grads: self._gradients(
                self._call("grad", arguments, dict(grads))
            )
        pair = self._call("vjp", arguments)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
            raise Malformed(f"{self.title('vjp')} returned {type_of(pair)}; expected (outputs, pullback)")
        return self._outputs(pair[0]), lambda grads: self._gradients(pair[1](dict(grads)))

    def _call(self, route: str, arguments: Arguments, *leading: Any) -> Any:
        signature, first = self.signature, self.signature.inputs[0].name
        if route not in self.functions:
            raise Unsupported(signature.name, self.title(route))
        function, given = self.functions[route], {**signature.defaults, **arguments}
        for name, value in arguments.items():
            if (
                name != first
                and name not in function.taken
                and not _is(value, signature.defaults.get(name, ...))
            ):
                raise LacksParameter(signature.name, f"parameter {name} in {self.title(route)}")
        return function.call(*leading, given[first], **{name: given[name] for name in function.taken})

    def _outputs(self, result: Any) -> Mapping[str, Any]:
        returned = self.signature.returned
        if isinstance(result, Mapping):
            return {name: value for name, value in result.items() if value is not None}
        if len(returned) == 1:
            return {returned[0]: result[0] if isinstance(result, tuple) and len(result) == 1 else result}
        if not isinstance(result, tuple | list) or len(result) != len(returned):
            expected = f"({', '.join(returned)}), or a dict of the outputs that it has"
            raise Malformed(f"{self.signature.name} returned {type_of(result)}; expected {expected}")
        return dict(zip(returned, result, strict=True))

    def _gradients(self, result: Any) -> Mapping[str, Any]:
        if not isinstance(result, Mapping):
            title = f"the backward pass of {self.signature.name}"
            raise Malformed(f"{title} returned {type_of(result)}; expected a dict by input name")
        return {name: value for name, value in result.items() if value is not None}


def type_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"of type {type(value).__name__}"


def _bound(function: Callable[..., Any], signature: Signature) -> Callable[..., Any]:
    """A framework's wrapper learns only here what an operator that is not built in takes and returns."""
    return function.bind(signature) if isinstance(function, Unbound) else function


def _read_function(function: Callable[..., Any], signature: Signature, route: str) -> _Function:
    first, *others = (tensor.name for tensor in signature.inputs)
    known, title = [*others, *signature.attributes], signature.name + ROUTES[route]
    leading = ["grads", first] if route == "grad" else [first]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a compiled function need not have a signature
        return _Function(function, known)
    kinds = {p.kind for p in parameters}
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][
        : len(leading)
    ]
    named = [
        p.name for p in parameters if p not in positional and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    taken = [name for name in known if name in named or inspect.Parameter.VAR_KEYWORD in kinds]
    fault = None
    if len(positional) < len(leading) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        fault = f"{title} must take {', '.join(leading)} by position"
    elif strange := [name for name in named if name not in known]:
        hint = did_you_mean(strange[0], known) if known else f"it has only {first}"
        fault = f"{title} has the parameter {strange[0]!r}, which {signature.name} does not have; {hint}"
    elif needed := [name for name in known if name not in taken and name not in signature.defaults]:
        fault = f"{title} lacks the parameter {needed[0]!r}, which has no default"
    return _Function(function, taken, fault)


def _is(value: Any, default: Any) -> bool:
    return value is default or (np.isscalar(value) and value == default)


def _dtype_names(declared: Any) -> tuple[str, ...]:
    several = not isinstance(declared, str | type | np.dtype)
    return tuple(
        item if isinstance(item, str) else np.dtype(item).name
        for item in (declared if several else [declared])
    )


def _table(declared: Any, where: str) -> dict[str, Any]:
    if not isinstance(declared, Mapping):
        raise BackendError(f"{where} is of type {type(declared).__name__}; expected a dict")
    return dict(declared)
