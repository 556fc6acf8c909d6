"""The reference's results and noise runs, kept for the next backend of a run that gets the same case."""

import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from lodcheck.conformance.operators.case import Case, Tensors
from lodcheck.reference.lod_tensor import rows_of

_MOST_BYTES, _MOST_FOR_A_CASE = 250e6, 2e6
_OVERHEAD, _COPIES = 6000, 6  # bytes of an entry; its inputs, results and allowances, over the inputs


@dataclass
class Entry:
    tensors: Tensors
    estimates: dict[Hashable, Any] = field(default_factory=dict)  # by rounding: an iterator, only ever copied


class Shared:
    """A cache that keeps the first entries and no later ones, since all backends take cases in one order."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}
        self._bytes = 0

    def entry(self, case: Case, context: Hashable, compute: Callable[[], Tensors]) -> Entry:
        tensors = [*case.inputs.items(), *case.grads.items()]
        size = sum(rows_of(value).nbytes for _, value in tensors)
        if size > _MOST_FOR_A_CASE:
            return Entry(compute())
        digest = hashlib.blake2b(repr((case.op, case.attributes)).encode())
        for name, value in tensors:
            levels = [level.tobytes() for level in getattr(value, "lod", ())]
            digest.update(repr((name, rows_of(value).shape, levels)).encode() + rows_of(value).tobytes())
        if (found := self._entries.get(key := (context, digest.digest()))) is None:
            found = Entry(compute())
            if self._bytes < _MOST_BYTES:
                self._entries[key], self._bytes = found, self._bytes + _OVERHEAD + _COPIES * size
        return found
