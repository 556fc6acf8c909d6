"""The one reading of a backend's members and functions. The suite, `bench` and the tape all go through it."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.batches import (
    FORMS,
    Arrangement,
    BatchForm,
    Padding,
    lengths_parameters,
    lod_parameters,
)
from lodcheck.backends.codes import CODE_DTYPES
from lodcheck.backends.derived import is_derived
from lodcheck.backends.errors import BackendError, Malformed, Unsupported, did_you_mean
from lodcheck.backends.limits import Limit, read_limit
from lodcheck.backends.loader import load
from lodcheck.backends.storage import BLOCK_TABLE, SLOTS, TABLES, read_storage, remedy_for
from lodcheck.reference.lod_tensor import LoDTensor, rows_of
from lodcheck.reference.signature import Signature, python_signature

Arguments = Mapping[str, Any]
Pullback = Callable[[Mapping[str, Any]], Mapping[str, Any]]
# The ways to call an operator, each with the suffix of its function's name.
ROUTES = {"forward": "", "grad": "_grad", "vjp": "_vjp"}
WIDE_DTYPES = ("float32", "float64")  # those that `tensor_dtypes` may name
LEFT_OUT: Any = object()  # as an argument: a function that has its own default is called without it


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
        self.reserve = self.function("reserve")
        # From a numpy array to the kernel's own kind of array, in the same memory.
        self.share_host_array = self.function("share_host_array") if self.to_device else np.asarray
        self.has_immutable_arrays = self._declared("immutable_arrays", bool) is True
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

    @cached_property
    def batches(self) -> str | dict[str, str]:
        """One form for all operators, or some by name."""
        declared = self._declared("batches", str | Mapping) or "lod"
        for form in declared.values() if isinstance(declared, Mapping) else [declared]:
            if form not in FORMS:
                raise BackendError(f"batches names {form!r:.60}; {did_you_mean(str(form), FORMS)}")
        return declared if isinstance(declared, str) else dict(declared)

    @cached_property
    def conventions(self) -> dict[str, Any]:
        return dict(self._declared("conventions", Mapping) or {})

    @cached_property
    def tensor_dtypes(self) -> dict[str, Any]:
        return dict(self._declared("tensor_dtypes", Mapping) or {})

    @cached_property
    def few_shapes(self) -> bool | None:
        declared: bool | None = self._declared("few_shapes", bool)
        return declared

    @cached_property
    def storage_tables(self) -> dict[str, dict[str, Any]]:
        """`pages`, `pools` and `overwrites`. A dict of functions or numbers by such a name is the backend's own."""
        tables = {name: dict(self._declared(name, Mapping) or {}) for name in TABLES}
        return {
            name: table if any(isinstance(entry, Collection) for entry in table.values()) else {}
            for name, table in tables.items()
        }

    def form_of(self, signature: Signature) -> BatchForm:
        op = signature.name
        name = self.batches if isinstance(self.batches, str) else self.batches.get(op, "lod")
        storage = read_storage(
            signature,
            **{member: table[op] for member, table in self.storage_tables.items() if op in table},
            padding_slot=getattr(self.members, "padding_slot", None),
            tensor_dtypes=self.tensor_dtypes_of(signature),
            batch_invariant=self._holds_for("batch_invariant", op),
        )
        if storage.is_indexed and name == "lod":
            raise BackendError(f'{op} has pages or pools, which are plain arrays; declare batches = "flat"')
        return BatchForm(name, name == "flat" and self._holds_for("slack_rows", op), storage=storage)

    def tensor_dtypes_of(self, signature: Signature) -> dict[str, str]:
        where = f"tensor_dtypes[{signature.name!r}]"
        return read_tensor_dtypes(
            signature, _table(self.tensor_dtypes.get(signature.name) or {}, where), where
        )

    def _holds_for(self, member: str, op: str) -> bool:
        declared = self._declared(member, bool | list | tuple | set) or ()
        return declared is True or op in declared

    def _declared(self, name: str, kinds: Any) -> Any:
        """A backend of the first release may have a member of this name that means something else."""
        member = getattr(self.members, name, None)
        return member if isinstance(member, kinds) else None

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
    bind: Callable[[Signature], Callable[..., Any] | None]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise BackendError(
            f"{self.name} is no built-in operator, so only the suite can call it, given its definition"
        )


@dataclass(frozen=True)
class _Function:
    call: Callable[..., Any]
    taken: list[str]  # the operator's keyword arguments that it takes
    fault: str | None = None  # how its parameters depart from the operator's
    extras: tuple[str, ...] = ()  # its own parameters, which keep their defaults
    needs_buffers: bool = False
    unasked: tuple[str, ...] = ()  # the opt-in inputs that it does not name. It never gets None for one.
    # The attributes that a caller can leave out, and whose default is not plainly the operator's.
    own_defaults: tuple[str, ...] = ()


class Kernel:
    """One operator of one backend. Raises `Unsupported` for what that lacks, and `Malformed` for a bad result."""

    def __init__(self, backend: Backend, signature: Signature) -> None:
        self.backend, self.signature = backend, signature
        form = backend.form_of(signature)
        self.functions = {
            route: _read_function(function, signature, route, form)
            for route in ROUTES
            if (function := _bound(backend.function(self.title(route)), signature)) is not None
        }
        taken = {name for function in self.functions.values() for name in function.taken}
        needs_buffers = any(function.needs_buffers for function in self.functions.values())
        storage = replace(
            form.storage.for_parameters(signature, taken - lod_parameters(signature).keys()),
            needs_buffers=needs_buffers,
        )
        parts = [*(name for name in _parts_offered(signature, form) if name in taken), *storage.buffers]
        self.form = replace(form, parts=tuple(parts), storage=storage)
        vjp = backend.function(self.title("vjp"))
        # Those with code of their own.
        self.routes = tuple(route for route, own in self.functions.items() if not is_derived(own.call, vjp))
        self.gradient_routes = tuple(route for route in self.routes if route != "forward")
        self.forward_route = (
            "vjp" if "vjp" in self.functions and "forward" not in self.functions else "forward"
        )
        if storage.is_forward_only and self.functions:
            self._require_storage_parameters()

    def _require_storage_parameters(self) -> None:
        signature, storage = self.signature, self.form.storage
        if self.gradient_routes:
            raise BackendError(
                f"{self.title(self.gradient_routes[0])} cannot be judged, since pages, pools and 8-bit inputs "
                "have no gradients; move it to a backend without them"
            )
        function = self.functions["forward"]
        needed = {name: [name] for name in (*storage.pages, *storage.pools, *storage.codes)}
        needed |= {SLOTS: [SLOTS]} if storage.pools else {}
        if storage.pages:
            lod = signature.tensors[storage.pages[0]].lod or ""
            alike = [
                name
                for name, (owner, _) in lod_parameters(signature).items()
                if signature.tensors[owner].lod == lod
            ]
            needed |= {BLOCK_TABLE: [BLOCK_TABLE], lengths_parameters(signature)[lod]: alike}
        for name, spellings in needed.items():
            if {signature.inputs[0].name, *function.taken}.isdisjoint(spellings):
                raise BackendError(
                    function.fault
                    or f"{signature.name} lacks the parameter {name!r}, which its storage form needs; add it"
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

    @cached_property
    def tensor_dtypes(self) -> dict[str, str]:
        """The inputs and outputs that it keeps in a wider dtype than a 16-bit call's."""
        return wider_only(self.backend.tensor_dtypes_of(self.signature))

    def dtype_of(self, name: str, dtype: Any) -> np.dtype[Any]:
        """In which it takes or returns a tensor, and its gradient, that would otherwise have `dtype`."""
        return np.promote_types(dtype, self.tensor_dtypes.get(name, dtype))

    def require_support(self, arguments: Arguments, dtype: str) -> None:
        """Outside what it declares, a kernel may do anything."""
        if dtype not in self.backend.dtypes:
            raise Unsupported(self.signature.name, f"{dtype} {self.signature.name}")
        facts = self.signature.facts(arguments) | {"dtype": dtype} if self.limits else {}
        for key, limit in self.limits.items():
            if (axis := self.signature.axis_of(key)) in facts and facts[axis] not in limit:
                raise Unsupported(self.signature.name, f"{self.signature.name} with {key}={facts[axis]!r}")

    def forward(self, arguments: Arguments) -> Mapping[str, Any]:
        """The outputs, by name. A batch may be in the kernel's own form already, or in LoDTensors."""
        if arrangement := self._arrangement(arguments):
            return arrangement.outputs(self.forward(arrangement.arguments()))
        if self.forward_route == "vjp":
            return self.with_pullback(arguments, "vjp")[0]
        return self._outputs(self._call("forward", arguments), self._written("forward", arguments))

    def with_pullback(
        self, arguments: Arguments, route: str | None = None
    ) -> tuple[Mapping[str, Any], Pullback]:
        """Runs the forward pass, as training would. By default the way back is the cheapest that it has."""
        if arrangement := self._arrangement(arguments):
            outputs, pullback = self.with_pullback(arrangement.arguments(), route)
            return arrangement.outputs(outputs), lambda grads: arrangement.inputs(
                pullback(arrangement.upstream(grads))
            )
        if (route or "vjp") != "vjp" or "vjp" not in self.functions:
            return self.forward(arguments), lambda grads: self._gradients(
                self._call("grad", arguments, dict(grads))
            )
        pair = self._call("vjp", arguments)
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and callable(pair[1])):
            raise Malformed(f"{self.title('vjp')} returned {type_of(pair)}; expected (outputs, pullback)")
        outputs = self._outputs(pair[0], self._written("vjp", arguments))
        return outputs, lambda grads: self._gradients(pair[1](dict(grads)))

    def _arrangement(self, arguments: Arguments) -> Arrangement | None:
        if self.form.name == "lod" or not any(isinstance(value, LoDTensor) for value in arguments.values()):
            return None
        hooks = self.backend.to_host, self.backend.to_device
        return Arrangement(self.signature, self.form, arguments, Padding(), *hooks)

    def _call(self, route: str, arguments: Arguments, *leading: Any) -> Any:
        signature, first = self.signature, self.signature.inputs[0].name
        if route not in self.functions:
            raise Unsupported(signature.name, self.title(route))
        function, given = (
            self.functions[route],
            {**dict.fromkeys(self.form.parts), **signature.defaults, **arguments},
        )
        for name, value in arguments.items():
            if (
                name != first
                and value is not LEFT_OUT
                and name not in (*function.taken, *self.form.parts)
                and not _is(value, signature.defaults.get(name, ...))
            ):
                raise LacksParameter(signature.name, f"parameter {name} in {self.title(route)}")
        passed = [name for name in function.taken if name not in function.unasked or given[name] is not None]
        for name in [name for name in passed if given[name] is LEFT_OUT]:
            given[name] = signature.defaults[name]
            passed = [each for each in passed if each != name or name not in function.own_defaults]
        return function.call(*leading, given[first], **{name: given[name] for name in passed})

    def _written(self, route: str, arguments: Arguments) -> dict[str, Any]:
        """The pools and buffers, by output. They are what is judged, whatever the function returns for them."""
        written, taken = self.form.storage.written, self.functions[route].taken
        if not written or self.backend.has_immutable_arrays:
            return {}
        given = [name for name in written if name in taken and arguments.get(name) is not None]
        return {written[name]: rows_of(arguments[name]) for name in given}

    def _outputs(self, result: Any, written: Mapping[str, Any]) -> Mapping[str, Any]:
        returned = self.signature.returned
        if written and not isinstance(result, Mapping):
            if not (isinstance(result, tuple | list) and len(result) == len(returned)):
                returned = [name for name in returned if name not in written]
            return {**(self._named(result, returned) if returned else {}), **written}
        return {**self._named(result, returned), **written}

    def _named(self, result: Any, returned: list[str]) -> Mapping[str, Any]:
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


def read_tensor_dtypes(signature: Signature, table: Mapping[str, Any], where: str) -> dict[str, str]:
    floats = [name for name, tensor in signature.tensors.items() if not tensor.integer]
    for name, dtype in table.items():
        if name not in floats:
            raise BackendError(f"{where} has the key {name!r:.60}; {did_you_mean(str(name), floats)}")
        if dtype not in (*WIDE_DTYPES, *CODE_DTYPES, np.float32, np.float64):
            raise BackendError(
                f"{where}[{name!r}] is {dtype!r:.60}; expected 'float32' or 'float64', "
                f"or for an input one of {', '.join(CODE_DTYPES)}"
            )
    return {name: dtype if isinstance(dtype, str) else np.dtype(dtype).name for name, dtype in table.items()}


def wider_only(tensor_dtypes: Mapping[str, str]) -> dict[str, str]:
    return {name: dtype for name, dtype in tensor_dtypes.items() if dtype in WIDE_DTYPES}


def buffers_among(signature: Signature, parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    """The parameters that are named as outputs. One with a default such as False is the function's own."""
    outputs = [parameters[tensor.name] for tensor in signature.outputs if tensor.name in parameters]
    own = [*(tensor.name for tensor in signature.inputs), *signature.attributes, *lod_parameters(signature)]
    return [p.name for p in outputs if (p.default is None or p.default is p.empty) and p.name not in own]


def _parts_offered(signature: Signature, form: BatchForm) -> list[str]:
    return [*(lod_parameters(signature) if form.name != "lod" else ()), *form.storage.parameters]


def type_of(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"of type {type(value).__name__}"


def _bound(function: Callable[..., Any] | None, signature: Signature) -> Callable[..., Any] | None:
    """A framework's wrapper learns only here what an operator that is not built in takes and returns."""
    return function.bind(signature) if isinstance(function, Unbound) else function


def _read_function(
    function: Callable[..., Any], signature: Signature, route: str, form: BatchForm
) -> _Function:
    first, *others = (tensor.name for tensor in signature.inputs)
    known, title = [*others, *signature.attributes], signature.name + ROUTES[route]
    leading = ["grads", first] if route == "grad" else [first]
    # What a function is given if it does not say what it takes.
    unnamed = [*known, *(lengths_parameters(signature).values() if form.is_padded else ())]
    opt_in = [tensor.name for tensor in signature.inputs if tensor.opt_in]
    if form.storage.is_indexed:
        unnamed += [*lengths_parameters(signature).values(), BLOCK_TABLE, SLOTS]
    offered = [*known, *_parts_offered(signature, form)]
    try:
        parameters = list(python_signature(function).parameters.values())
    except ValueError:  # a compiled function need not have a signature
        return _Function(function, [name for name in offered if name in unnamed], unasked=tuple(opt_in))
    kinds = {p.kind for p in parameters}
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][
        : len(leading)
    ]
    named = {
        p.name: p
        for p in parameters
        if p not in positional and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    offered += buffers_among(signature, named)
    taken = [
        name
        for name in offered
        if name in named or (inspect.Parameter.VAR_KEYWORD in kinds and name in unnamed)
    ]
    untaken = [name for name in (*known, *form.storage.parameters) if name not in named]
    if form.name != "lod" and not any(name in lod_parameters(signature) for name in taken):
        untaken += ["lengths", "offsets"]
    strange = [name for name in named if name not in offered]
    extras = tuple(
        name
        for name in strange
        if named[name].default is not named[name].empty and not _is_near(name, untaken)
    )
    fault = None
    if len(positional) < len(leading) and inspect.Parameter.VAR_POSITIONAL not in kinds:
        fault = f"{title} must take {', '.join(leading)} by position"
    elif wrong := [name for name in strange if name not in extras]:
        hint = did_you_mean(wrong[0], untaken or known) if untaken or known else f"it has only {first}"
        if wrong[0] in lod_parameters(signature):
            hint = (
                'a kernel that takes plain arrays declares batches = "flat", "padded" or "padded_time_major"'
            )
        hint = remedy_for(signature, wrong[0]) or hint
        fault = f"{title} has the parameter {wrong[0]!r}, which {signature.name} does not have; {hint}"
    elif needed := [name for name in known if name not in taken and name not in signature.defaults]:
        fault = f"{title} lacks the parameter {needed[0]!r}, which has no default"
    needs_buffers = any(named[name].default is not None for name in buffers_among(signature, named))
    own_defaults = tuple(
        name
        for name in signature.attributes
        if name in taken and name in signature.defaults and _has_own_default(named.get(name), signature)
    )
    unasked = tuple(name for name in opt_in if name not in named)
    return _Function(function, taken, fault, extras, needs_buffers, unasked, own_defaults)


def _has_own_default(parameter: inspect.Parameter | None, signature: Signature) -> bool:
    """None stands for `**kwargs`, which may hide any default."""
    return parameter is None or not (
        parameter.default is parameter.empty or _is(parameter.default, signature.defaults[parameter.name])
    )


def _is_near(name: str, others: list[str]) -> bool:
    """Misspelt, or a word short or long: `reverse` for `is_reverse`."""
    words = [set(each.lower().split("_")) for each in (name, *others)]
    nested = any(words[0] <= other or other <= words[0] for other in words[1:])
    return nested or bool(difflib.get_close_matches(name.lower(), others, 1, 0.75))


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
