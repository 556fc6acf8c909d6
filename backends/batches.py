"""The forms in which a kernel may take a ragged batch, and a call's way into such a form and back."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from lodcheck.backends.errors import Malformed
from lodcheck.backends.storage import Storage
from lodcheck.reference.arguments import Shape, is_float
from lodcheck.reference.lod_tensor import Array, LoDTensor, rows_of
from lodcheck.reference.signature import Form, Scope, Signature

FORMS = ("lod", "flat", "padded", "padded_time_major")
_LOD_PARTS = ("offsets", "lengths", "lod")
_MOST_DRAWN = 2**16 + 1  # values of junk. More of them repeat.

Tensors = dict[str, Any]
Move = Callable[[Any], Any]


@dataclass(frozen=True)
class Padding:
    """What stands in the rows that belong to no sequence."""

    fill: Literal["zeros", "junk", "nan"] = "zeros"
    spare: int = 0  # rows after the longest sequence; in a flat batch, after the last
    # For pages and pools, of which `spare` stay unused; as many sequences have the padding slot.
    seed: int = 0  # of the table and the slots
    unseen: tuple[
        int, ...
    ] = ()  # rows of the paged inputs that no result depends on, and so hold the fill too
    tamed: str = ""  # a hazard to leave out, for an explanation; see storing.py


HOSTILE = Padding("junk", 2)


@dataclass(frozen=True)
class BatchForm:
    name: str = "lod"
    slack: bool = False  # whether a flat batch may have rows after its last offset
    parts: tuple[str, ...] = ()  # the parameters, such as `lengths`, that the kernel's functions have
    storage: Storage = field(default_factory=Storage)

    @property
    def is_padded(self) -> bool:
        return self.name.startswith("padded")

    @property
    def has_padding(self) -> bool:
        return self.is_padded or self.slack

    @property
    def has_junk(self) -> bool:
        return self.has_padding or self.storage.is_indexed

    @property
    def is_arranged(self) -> bool:
        """Whether the kernel gets other arguments than the reference does."""
        return self.name != "lod" or self.storage.changes_arguments

    def shape(self, lengths: Array, spare: int = 0) -> Shape:
        """The axes that take the place of the axis of rows."""
        if not self.is_padded:
            return (int(lengths.sum()) + spare * self.slack,)
        return (len(lengths), int(lengths.max(initial=0)) + spare)[:: 1 if self.name == "padded" else -1]

    def places(self, lengths: Array) -> tuple[Array, ...]:
        """The index of every row along those axes."""
        rows = np.arange(lengths.sum())
        if not self.is_padded:
            return (rows,)
        sequences = np.arange(len(lengths)).repeat(lengths)
        return (sequences, rows - (lengths.cumsum() - lengths)[sequences])[
            :: 1 if self.name == "padded" else -1
        ]

    def holds(self, lengths: Array, shape: Shape) -> bool:
        least = self.shape(lengths)
        free = int(self.name == "padded")  # the axis that may be longer
        return len(shape) >= len(least) and all(
            size >= wanted if axis == free else size == wanted
            for axis, (size, wanted) in enumerate(zip(shape, least, strict=False))
        )

    def padding_in(self, lengths: Array, shape: Shape) -> Array:
        """True at every element that belongs to no sequence."""
        mask = np.ones(shape, bool)
        mask[self.places(lengths)] = False
        return mask


def lod_parameters(signature: Signature) -> dict[str, tuple[str, str]]:
    """Each parameter by which a kernel may ask for a LoD: from its name to the input and the part that it gets."""
    owners = {"": signature.leader("").name} | {f"{tensor.name}_": tensor.name for tensor in signature.inputs}
    owners |= {f"{lod}_": signature.leader(lod).name for lod in signature.other_lods}
    own = {*(tensor.name for tensor in signature.inputs), *signature.attributes}
    names = {prefix + part: (owner, part) for prefix, owner in owners.items() for part in _LOD_PARTS}
    return {name: meaning for name, meaning in names.items() if name not in own}


def lengths_parameters(signature: Signature) -> dict[str, str]:
    """For each of its LoDs, the parameter that gives its lengths. An operator that needs no LoD has none."""
    names = {lod: f"{lod}_lengths" if lod else "lengths" for lod in ("", *signature.other_lods)}
    needed = any(tensor.scope is Scope.ROWS and tensor.lod is not None for tensor in signature.inputs)
    return names if needed else {}


class Arrangement:
    """One call in a kernel's own form. Arrays are on the host, unless hooks say how to get them there and back.

    An operator that treats every row alike gets plain rows in any form.
    """

    def __init__(
        self,
        signature: Signature,
        form: BatchForm,
        arguments: Mapping[str, Any],
        padding: Padding,
        to_host: Move | None = None,
        to_device: Move | None = None,
    ) -> None:
        self._signature, self._form, self._given, self._padding = signature, form, arguments, padding
        self._to_host, self._to_device = to_host or np.asarray, to_device or np.asarray
        self._pads = form.is_padded or bool(form.slack and padding.spare)
        self._inputs = {
            name: value.lengths
            for name, value in arguments.items()
            if isinstance(value, LoDTensor) and self._pads and lengths_parameters(signature)
        }

    def arguments(self) -> Tensors:
        """With the parts of LoDs that the kernel asks for."""
        paged, meanings = self._form.storage.pages, lod_parameters(self._signature)
        unpaged = {name: lengths for name, lengths in self._inputs.items() if name not in paged}
        arranged = self._arranged(self._given, unpaged)
        for parameter in filter(meanings.__contains__, self._form.parts):
            name, part = meanings[parameter]
            ragged = (
                name in self._inputs if self._form.is_padded else isinstance(self._given.get(name), LoDTensor)
            )
            value = getattr(self._given[name], part) if ragged else None
            arranged[parameter] = self._to_device(value.copy()) if isinstance(value, np.ndarray) else value
        return arranged

    def upstream(self, grads: Mapping[str, Any]) -> Tensors:
        return self._arranged(grads, self._outputs)

    def outputs(self, results: Mapping[str, Any]) -> Tensors:
        """As plain rows. Raises `Malformed` for one that does not have the form. It undoes `upstream` too."""
        return self._restored(results, self._outputs)

    def inputs(self, results: Mapping[str, Any]) -> Tensors:
        """As `outputs`, for inputs or their gradients."""
        return self._restored({name: results[name] for name in results if name in self._given}, self._inputs)

    def paddings(self, gradients: Mapping[str, Any]) -> Iterable[tuple[str, Array]]:
        """Each ragged input's gradient, with zeros in place of its sequences."""
        for name in self._inputs.keys() & gradients.keys():
            rows = np.array(rows_of(gradients[name]))
            rows[self._form.places(self._inputs[name])] = 0
            yield name, rows

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the outputs, as the kernel gives them."""
        shapes = {name: form.shape for name, form in self._forms.items()}
        return shapes | {name: self._padded(own, shapes[name]) for name, own in self._outputs.items()}

    @cached_property
    def _forms(self) -> dict[str, Form]:
        return self._signature.forms(self._given)

    @cached_property
    def _outputs(self) -> dict[str, Array]:
        forms = self._forms if self._pads else {}
        tensors = self._signature.tensors
        return {
            name: np.diff(form.lod[-1])
            for name, form in forms.items()
            if form.lod and tensors[name].scope is Scope.ROWS and (self._inputs or self._makes_lod)
        }

    @property
    def _makes_lod(self) -> bool:
        return not any(isinstance(value, LoDTensor) for value in self._given.values())

    def _arranged(self, tensors: Mapping[str, Any], ragged: Mapping[str, Array]) -> Tensors:
        arranged = {name: rows_of(value) for name, value in tensors.items()}
        for name in ragged.keys() & tensors.keys():
            lengths, rows = ragged[name], self._on_host(arranged[name])
            whole = self._filler(name, self._padded(lengths, rows.shape), rows)
            whole[self._form.places(lengths)] = rows
            arranged[name] = self._to_device(whole)
        return arranged

    def _padded(self, lengths: Array, shape: Shape) -> Shape:
        # An output with lengths of its own has as many rows as it needs, and so has its gradient.
        spare = self._padding.spare * any(np.array_equal(lengths, own) for own in self._inputs.values())
        return (*self._form.shape(lengths, spare), *shape[1:])

    def _filler(self, name: str, shape: Shape, rows: Array) -> Array:
        if self._padding.fill == "zeros" or not (is_float(rows.dtype) or rows.size):
            return np.zeros(shape, rows.dtype)
        if not is_float(rows.dtype):  # an id has to be valid
            return np.resize(rows[::-1], shape)
        if self._padding.fill == "nan":
            return np.full(shape, np.nan, rows.dtype)
        junk = np.random.default_rng(zlib.crc32(name.encode())).uniform(
            -1, 1, min(math.prod(shape), _MOST_DRAWN)
        )
        junk += np.copysign(0.5, junk)
        tensor = self._signature.tensors[name]
        if tensor.within and tensor in self._signature.inputs:
            junk = junk.clip(*tensor.within)
        return np.resize(junk.astype(rows.dtype), shape)

    def _restored(self, results: Mapping[str, Any], ragged: Mapping[str, Array]) -> Tensors:
        restored = dict(results)
        for name in ragged.keys() & results.keys():
            lengths, whole = ragged[name], self._on_host(rows_of(results[name]))
            if not self._form.holds(lengths, whole.shape):
                least = ", ".join(map(str, self._form.shape(lengths)))
                raise Malformed(
                    f"{name} has shape {whole.shape}; with batches = {self._form.name!r}, "
                    f"expected ({least}, ...), or more padding"
                )
            restored[name] = self._to_device(whole[self._form.places(lengths)])
        return restored

    def _on_host(self, rows: Any) -> Array:
        return np.asarray(rows if isinstance(rows, np.ndarray) else self._to_host(rows))
