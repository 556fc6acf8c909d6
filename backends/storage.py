"""What a serving kernel declares of how it stores a batch: pages, pools, buffers and 8-bit inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from lodcheck.backends.codes import CODE_DTYPES
from lodcheck.backends.errors import BackendError, did_you_mean
from lodcheck.reference.signature import Scope, Signature

BLOCK_TABLE, PAGE_SIZE, SLOTS, HAS_STATE = "block_table", "page_size", "slots", "has_state"
GRADS = "grads"  # in `overwrites`, the upstream gradients
USUAL_PAGE_SIZE = 16
TABLES = ("pages", "pools", "overwrites")  # the declarations that are dicts by operator
DECLARATIONS = (*TABLES, "padding_slot", "batch_invariant")


@dataclass(frozen=True)
class Storage:
    """Of one operator."""

    pages: tuple[str, ...] = ()  # inputs
    pools: Mapping[str, str] = field(default_factory=dict)  # from a state to the output that replaces it
    padding_slot: int | None = None
    codes: Mapping[str, str] = field(default_factory=dict)  # from an input to its 8-bit dtype
    overwrites: tuple[str, ...] = ()
    batch_invariant: bool = False
    # The rest follows from the kernel's parameters.
    buffers: tuple[str, ...] = ()  # outputs
    needs_buffers: bool = False  # whether one of them has no default
    scaled: tuple[str, ...] = ()  # 8-bit inputs
    has_state: bool = False

    @property
    def is_indexed(self) -> bool:
        return bool(self.pages or self.pools)

    @property
    def is_forward_only(self) -> bool:
        return self.is_indexed or bool(self.codes)

    @property
    def takes_plain_arguments(self) -> bool:
        """Whether it can be called as the reference is."""
        return not (self.is_forward_only or self.needs_buffers)

    @property
    def changes_arguments(self) -> bool:
        return self.is_forward_only or bool(self.buffers)

    @property
    def written(self) -> dict[str, str]:
        """From each parameter that the kernel writes a result into, to that output."""
        return {**self.pools, **{name: name for name in self.buffers}}

    @property
    def writable(self) -> set[str]:
        return {*self.written, *self.overwrites}

    @property
    def parameters(self) -> list[str]:
        """Those that these forms offer a kernel, beside its operator's own and the buffers."""
        return [
            *[BLOCK_TABLE, PAGE_SIZE] * bool(self.pages),
            *[SLOTS, HAS_STATE] * bool(self.pools),
            *map(scale_parameter, self.codes),
        ]

    def for_parameters(self, signature: Signature, taken: Collection[str]) -> "Storage":
        own = {*(tensor.name for tensor in signature.inputs), *signature.attributes}
        return replace(
            self,
            buffers=tuple(tensor.name for tensor in signature.outputs if tensor.name in set(taken) - own),
            scaled=tuple(name for name in self.codes if scale_parameter(name) in taken),
            has_state=bool(self.pools) and HAS_STATE in taken,
        )


def scale_parameter(name: str) -> str:
    return f"{name}_scale"


def pageable(signature: Signature) -> list[str]:
    return [
        t.name for t in signature.inputs if t.scope is Scope.ROWS and t.lod is not None and not t.lod_only
    ]


def poolable(signature: Signature) -> dict[str, list[str]]:
    """From each input that may be a state to the outputs that have its shape."""
    inputs, outputs = (
        [tensor for tensor in tensors if tensor.scope is Scope.SEQUENCES and not tensor.integer]
        for tensors in (signature.inputs, signature.outputs)
    )
    alike = {state.name: [each.name for each in outputs if each.dims == state.dims] for state in inputs}
    return {name: own for name, own in alike.items() if own}


def read_storage(
    signature: Signature,
    pages: Any = (),
    pools: Any = None,
    padding_slot: Any = None,
    overwrites: Any = (),
    tensor_dtypes: Mapping[str, str] | None = None,
    batch_invariant: bool = False,
) -> Storage:
    """From one operator's entries. Raises `BackendError` with the remedy."""
    op, dtypes = signature.name, tensor_dtypes or {}
    paged = _names(f"pages[{op!r}]", pages, pageable(signature), "ragged input")
    if len({signature.tensors[name].lod for name in paged}) > 1:
        raise BackendError(
            f"pages[{op!r}] names inputs whose lengths differ, and there is one {BLOCK_TABLE}; "
            "name only inputs that have the same lengths"
        )
    pooled = _pools(signature, pools or {}, dtypes)
    if pooled and not (padding_slot is None or (type(padding_slot) is int and abs(padding_slot) < 2**31)):
        raise BackendError(f"padding_slot is {padding_slot!r:.60}; expected an int32, such as -1")
    inputs = [tensor.name for tensor in signature.inputs]
    codes = {name: dtype for name, dtype in dtypes.items() if dtype in CODE_DTYPES}
    for name in codes:
        if name not in inputs or name in pooled:
            raise BackendError(
                f"tensor_dtypes[{op!r}][{name!r}] is {codes[name]!r}, and only an input that is not written "
                "can have 8 bits; expected 'float32' or 'float64'"
            )
    overwritten = _names(f"overwrites[{op!r}]", overwrites, [*inputs, GRADS], "input")
    return Storage(paged, pooled, padding_slot if pooled else None, codes, overwritten, batch_invariant)


def remedy_for(signature: Signature, parameter: str) -> str | None:
    """The declaration that would give a kernel this parameter, if one would."""
    op, ragged = signature.name, pageable(signature)
    if parameter in (BLOCK_TABLE, PAGE_SIZE) and ragged:
        paged = [name for name in ragged if signature.tensors[name].lod] or ragged
        return f"a kernel that reads pages declares pages = { ({op: paged}) }"
    if parameter in (SLOTS, HAS_STATE) and (states := poolable(signature)):
        pools = dict(zip(states, next(iter(states.values())), strict=False))
        return f"a kernel that updates a pool declares pools = { ({op: pools}) }"
    for tensor in signature.inputs:
        if parameter == scale_parameter(tensor.name):
            return (
                f"a kernel of 8-bit codes declares tensor_dtypes = { ({op: {tensor.name: CODE_DTYPES[0]}}) }"
            )
    return None


def _pools(signature: Signature, given: Any, dtypes: Mapping[str, str]) -> dict[str, str]:
    where, states = f"pools[{signature.name!r}]", poolable(signature)
    if not isinstance(given, Mapping):
        example = {name: outputs[0] for name, outputs in list(states.items())[:1]}
        raise BackendError(f"{where} is {given!r:.60}; expected a dict from a state to its output: {example}")
    free = [tensor.name for tensor in signature.outputs]
    for name in _names(where, list(given), list(states), "state of each sequence"):
        possible = [output for output in states[name] if output in free]
        (output,) = _names(f"{where}[{name!r}]", [given[name]], possible, f"further output like {name}")
        free.remove(output)
        if dtypes.get(name) != dtypes.get(output) and dtypes.get(name) not in CODE_DTYPES:
            raise BackendError(f"{name} and {output} share a pool; give both the same entry in tensor_dtypes")
    return dict(given)


def _names(where: str, given: Any, known: list[str], kind: str) -> tuple[str, ...]:
    if not isinstance(given, list | tuple | set):
        raise BackendError(f"{where} is {given!r:.60}; expected a list of names, such as {known[-1:]}")
    for name in given:
        if name not in known:
            remedy = did_you_mean(str(name), known) if known else "it has none, so remove the entry"
            raise BackendError(f"{where} names {name!r:.60}, which is no {kind} of that operator; {remedy}")
    return tuple(name for name in known if name in given)
