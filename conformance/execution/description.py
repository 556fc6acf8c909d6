"""What a backend offers, checked, and as plain values that can leave its process."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from lodcheck.backends.batches import BatchForm
from lodcheck.backends.errors import BackendError, did_you_mean
from lodcheck.backends.interface import Backend, Kernel
from lodcheck.conformance.cases.domain import Limits, allowed_values
from lodcheck.conformance.cases.dtypes import DTYPES, PRECISIONS
from lodcheck.conformance.cases.stored import stored_as
from lodcheck.conformance.execution.unknown import unknown_members
from lodcheck.conformance.operators.declaration import Declared, Outline
from lodcheck.reports.model.conditions import Value

# Any operator's `supports` may have these keys, though they do not apply to every one.
_COMMON_KEYS = ("width", "rank", "lod_depth", "dtype")


@dataclass(frozen=True)
class Support:
    """How far a backend implements one operator."""

    dtypes: tuple[str, ...]
    routes: tuple[str, ...]  # to its gradients: "grad", "vjp", both or neither
    limits: Limits = field(default_factory=dict)
    backward_limits: Limits = field(default_factory=dict)
    two_forward_passes: bool = False  # a plain one, and that of its "vjp"
    form: BatchForm = field(default_factory=BatchForm)
    tensor_dtypes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    info: dict[str, str]
    dtypes: tuple[str, ...]
    precision: dict[str, str]
    operators: dict[str, Support]
    unknown: dict[str, str] = field(default_factory=dict)  # see `unknown_members`
    conventions: dict[str, str] = field(default_factory=dict)
    few_shapes: bool | None = None


def kernel_of(backend: Backend, operator: Outline) -> Kernel | None:
    if backend.has(operator.name):
        return backend.kernel(operator)
    try:
        return Backend(operator.compose(backend.members)).kernel(operator) if operator.compose else None
    except NotImplementedError:
        return None


def describe(backend: Backend, operators: Collection[Outline]) -> Description:
    """Reads what a backend declares and implements. Raises `BackendError` where it does not follow the interface."""
    _require_among("dtypes names", backend.dtypes, DTYPES)
    _require_among("precision has the key", backend.precision, DTYPES)
    _require_among("precision names", backend.precision.values(), PRECISIONS)
    # It may also have a kernel for an operator that this run does not define.
    names = [operator.name for operator in operators]
    tables = {member: getattr(backend, member) for member in ("supports", "batches", "tensor_dtypes")}
    for member, table in (tables | backend.storage_tables).items():
        if isinstance(table, dict):
            _require_among(
                f"{member} has the key", [name for name in table if not backend.has(str(name))], names
            )
    if (
        isinstance(getattr(backend.members, "padding_slot", None), int)
        and not backend.storage_tables["pools"]
    ):
        raise BackendError("padding_slot is an index into a pool, and there is none; declare pools too")
    dtypes = tuple(name for name in DTYPES if name in backend.dtypes)
    supports, unknown = {}, unknown_members(backend, names)
    for operator in operators:
        if not (kernel := kernel_of(backend, operator)):
            continue
        stored = stored_as(operator, kernel.form.storage)
        supports[operator.name] = _support(kernel, stored, backend.kernel(operator), dtypes)
        for extra in dict.fromkeys(
            name for function in kernel.functions.values() for name in function.extras
        ):
            unknown[f"the parameter {extra} of {operator.name}"] = "it keeps its default."
    conventions = {str(name): str(value) for name, value in backend.conventions.items()}
    return Description(
        backend.info(), dtypes, backend.precision, supports, unknown, conventions, backend.few_shapes
    )


def _support(kernel: Kernel, operator: Outline, declared: Kernel, dtypes: tuple[str, ...]) -> Support:
    for function in kernel.functions.values():
        if isinstance(function.call, Declared):
            raise BackendError(
                f"its {operator.name} is the definition itself, which would pass whatever it did; "
                "keep the kernel in a file of its own, and import the definition there under another name if at all"
            )
        if function.fault:
            raise BackendError(function.fault)
    unasked = [name for function in kernel.functions.values() for name in function.unasked]
    limits: Limits = {
        t.axis: (False, True) for t in operator.inputs if t.axis and t.opt_in and t.name not in unasked
    }
    for key, limit in declared.limits.items():
        if key == "dtype":
            _require_among("supports names the value", limit.one_of or (), DTYPES)
            dtypes = tuple(dtype for dtype in dtypes if dtype in limit)
        elif key in operator.axes or key not in _COMMON_KEYS:
            try:
                limits |= allowed_values(operator, key, limit)
            except ValueError as error:
                raise BackendError(f"supports[{operator.name!r}]: {error}") from None
    limits |= limits_of_form(operator, kernel.form)
    backward_limits = limits = _within(limits, operator, kernel.functions[kernel.forward_route].taken)
    for route in kernel.gradient_routes:
        backward_limits = _within(backward_limits, operator, kernel.functions[route].taken)
    twice = {"forward", "vjp"} <= set(kernel.routes)
    return Support(
        dtypes, kernel.gradient_routes, limits, backward_limits, twice, kernel.form, declared.tensor_dtypes
    )


def limits_of_form(operator: Outline, form: BatchForm) -> Limits:
    """An input that is there for its LoD alone has one level, unless the kernel is given them all."""
    names = [
        t.name
        for t in operator.inputs
        if t.lod_only and form.name != "lod" and f"{t.name}_lod" not in form.parts
    ]
    return {axis: (1,) for name in names if (axis := f"{name}_lod_depth") in operator.axes}


def _within(limits: Limits, operator: Outline, taken: list[str]) -> Limits:
    """A parameter that a function lacks stays at its default."""
    fixed: dict[str, Value] = {t.axis: False for t in operator.inputs if t.axis and t.name not in taken}
    fixed |= {name: operator.defaults[name] for name in operator.attributes if name not in taken}
    return limits | {
        axis: (value,) if value in limits.get(axis, (value,)) else () for axis, value in fixed.items()
    }


def _require_among(where: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise BackendError(f"{where} {name!r}; {did_you_mean(str(name), known)}")
