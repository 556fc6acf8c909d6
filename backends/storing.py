"""A call's way into pages, pools, buffers and codes, and back. The same case is always stored in the same way."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lodcheck.backends.batches import Arrangement, BatchForm, Padding, Tensors
from lodcheck.backends.codes import encoded, scale_for
from lodcheck.backends.errors import Malformed, Misplaced
from lodcheck.backends.storage import BLOCK_TABLE, HAS_STATE, PAGE_SIZE, SLOTS, Storage, scale_parameter
from lodcheck.reference.arguments import Shape, is_float
from lodcheck.reference.lod_tensor import Array, LoDTensor, like, rows_of
from lodcheck.reference.signature import Scope, Signature

# What is hostile in a stored batch, in the words of a finding. `Padding.tamed` names one to leave out.
STALE_ROWS = "the rows of a last page that follow its sequence's end"
UNUSED_PAGES = "the pages that no sequence owns, where unused entries of block_table lead"
UNSEEN_ROWS = "the rows of the cache that no query sees"
STATELESS_SLOTS = "the slots whose has_state is false"
OTHER_SLOTS = "the slots that no sequence owns"
SKIPPED_ROWS = "the rows of the sequences whose slot is padding_slot"
SHUFFLED, SHARED_PAGES = "shuffled pages and slots", "pages that sequences share"
SKIPPED_SEQUENCES = "sequences whose slot is padding_slot"

OTHER_SLOT, PADDING_SLOT, UNWRITTEN = (
    "changes another slot",
    "writes for a padding slot",
    "leaves a buffer unwritten",
)
_MOST_SHARING = 64  # sequences that are searched for a common prefix


def junk_regions(storage: Storage) -> list[str]:
    return [
        *[STALE_ROWS, UNUSED_PAGES, UNSEEN_ROWS] * bool(storage.pages),
        *[STATELESS_SLOTS] * storage.has_state,
        *[OTHER_SLOTS] * bool(storage.pools),
        *[SKIPPED_ROWS] * (storage.padding_slot is not None),
    ]


def scales_of(storage: Storage, arguments: Mapping[str, Any]) -> dict[str, float]:
    """Of the 8-bit inputs that are given. They do not depend on the batch."""
    return {
        name: scale_for(dtype, place + sum(rows_of(value).shape[1:])) if name in storage.scaled else 1.0
        for place, (name, dtype) in enumerate(storage.codes.items())
        if (value := arguments.get(name)) is not None
    }


def poison(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A NaN whose bits no arithmetic makes anew, or an unlikely integer."""
    if not is_float(dtype):
        return np.full(shape, np.iinfo(dtype).min + 0x15, dtype)
    return np.full(shape, bits_of(np.array(np.nan, dtype)) | 0x15, f"u{dtype.itemsize}").view(dtype)


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.dtype.itemsize}")


class StoredArrangement(Arrangement):
    """On the host. `dtype_of` gives a float output's dtype from its name."""

    def __init__(
        self,
        signature: Signature,
        form: BatchForm,
        arguments: Mapping[str, Any],
        padding: Padding,
        dtype_of: Callable[[str], np.dtype[Any]],
        page_size: int,
    ) -> None:
        super().__init__(signature, form, arguments, padding)
        self._storage, self._dtype_of, self._page_size = form.storage, dtype_of, page_size
        self._paged = [name for name in form.storage.pages if arguments.get(name) is not None]
        self._is_real: Array | None = None  # of each sequence, if some are there only to be skipped
        given = dict(arguments) | {name: self._with_unseen_junk(name) for name in self._paged}
        if form.storage.padding_slot is not None and padding.spare and padding.tamed != SKIPPED_SEQUENCES:
            given = self._with_skipped_sequences(given)
        super().__init__(signature, form, given, padding)

    def arguments(self) -> Tensors:
        storage, arranged = self._storage, super().arguments()
        arranged |= {name: self._cache(name) for name in self._paged}
        arranged |= {name: pool.copy() for name, pool in self._pools.items()}
        arranged |= {name: poison(self.shapes[name], self._output_dtype(name)) for name in storage.buffers}
        offered = self.indices() | {PAGE_SIZE: self._page_size}
        for name, scale in scales_of(storage, self._given).items():
            arranged[name] = encoded(arranged[name], storage.codes[name], scale)
            offered[scale_parameter(name)] = np.array(scale, np.float32)
        if self._form.name == "lod":
            arranged = {name: like(self._given.get(name), rows) for name, rows in arranged.items()}
        return arranged | {name: value for name, value in offered.items() if name in self._form.parts}

    def indices(self) -> Tensors:
        """The table, the slots, and which of them have a state."""
        indices = {BLOCK_TABLE: self.table} if self._paged else {}
        indices |= {SLOTS: self._slots} if self._storage.pools else {}
        return indices | ({HAS_STATE: self._has_state} if self._storage.has_state else {})

    def outputs(self, results: Mapping[str, Any]) -> Tensors:
        """Raises `Misplaced` too."""
        restored = super().outputs(results)
        for state, output in self._storage.pools.items():
            if output in results:
                restored[output] = self._states(state, output, np.asarray(results[output]))
        if self._is_real is not None:
            for name in restored.keys() & self._forms.keys() - set(self._storage.pools.values()):
                restored[name] = self._without_skipped(name, rows_of(restored[name]), self._is_real)
        for name in restored.keys() & set(self._storage.buffers):
            _require_written(name, np.asarray(rows_of(restored[name])))
        return restored

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        pooled = {output: self._pools[state].shape for state, output in self._storage.pools.items()}
        return super().shapes | pooled

    @property
    def cached_values(self) -> int:
        """How many its pages hold, without making them."""
        widths = (math.prod(self._given[name].data.shape[1:]) for name in self._paged)
        return sum(len(self._page_order) * self._page_size * width for width in widths)

    @cached_property
    def table(self) -> Array:
        needed, order = self._pages_needed, self._page_order
        most = int(needed.max())
        # A power of two, so that a kernel that compiles meets few shapes.
        width = 1 << most.bit_length() if self._padding.spare else max(most, 1)
        unused = order[needed.sum() :]
        table = np.resize(unused if len(unused) else order[:1], (len(needed), width)).astype(np.int32)
        table[np.arange(width) < needed[:, None]] = order[: needed.sum()]
        longest = int(needed.argmax())
        for n in range(min(len(needed), _MOST_SHARING) * (self._padding.tamed != SHARED_PAGES)):
            shared = self._common_rows(n, longest) // self._page_size
            table[n, :shared] = table[longest, :shared]
        return table

    @cached_property
    def _pages_needed(self) -> Array:
        return np.asarray(-(-self._given[self._paged[0]].lengths // self._page_size))

    @cached_property
    def _page_order(self) -> Array:
        lengths, spare = self._given[self._paged[0]].lengths, self._padding.spare
        enough = int(lengths.sum()) // self._page_size + len(lengths) + spare
        return self._order(enough if spare else max(int(self._pages_needed.sum()), 1), *lengths[:8])

    def _order(self, count: int, *seed: int) -> Array:
        """In which pages or slots are handed out. 0 comes last, so that a kernel that ignores them fails at once."""
        if self._padding.tamed == SHUFFLED:
            return np.arange(count)
        return np.append(1 + np.random.default_rng([self._padding.seed, *seed]).permutation(count - 1), 0)

    def _common_rows(self, first: int, second: int) -> int:
        """How many rows at the start of two sequences are the same in every paged input."""
        lengths, offsets = self._given[self._paged[0]].lengths, self._given[self._paged[0]].offsets
        count = int(min(lengths[first], lengths[second]))
        for name in self._paged:
            a, b = (bits_of(self._given[name].data[offsets[n] :][:count]) for n in (first, second))
            differing = np.flatnonzero((a != b).any(axis=tuple(range(1, a.ndim))))
            count = int(differing[0]) if len(differing) else count
        return count

    def _cache(self, name: str) -> Array:
        value, size = self._given[name], self._page_size
        sequences, steps = BatchForm("padded").places(value.lengths)
        pages = self.table[sequences, steps // size]
        cache = self._junk(
            UNUSED_PAGES, name, (len(self._page_order), size, *value.data.shape[1:]), value.data
        )
        if self._padding.tamed in (STALE_ROWS, UNUSED_PAGES):
            cache[pages] = self._junk(STALE_ROWS, name, cache.shape, value.data)[pages]
        cache[pages, steps % size] = value.data
        return cache

    def _with_unseen_junk(self, name: str) -> Any:
        value, unseen = self._given[name], list(self._padding.unseen)
        if not unseen:
            return value
        rows = value.data.copy()
        rows[unseen] = self._junk(UNSEEN_ROWS, name, (len(unseen), *rows.shape[1:]), rows)
        return value.with_data(rows)

    @cached_property
    def _count(self) -> int:
        return len(self._given[self._signature.leader("").name].lengths)

    @cached_property
    def _slot_order(self) -> Array:
        """Without the slot that `padding_slot` would index, which follows all the others."""
        skipped = self._storage.padding_slot
        order = self._order(self._count + self._padding.spare + (skipped is not None), self._count)
        if skipped is None or not -len(order) <= skipped < len(order):
            return order
        return np.append(order[order != skipped % len(order)], skipped % len(order))

    @cached_property
    def _slots(self) -> Array:
        slots = self._slot_order[: self._count].astype(np.int32)
        if self._is_real is not None and self._storage.padding_slot is not None:
            slots[~self._is_real] = self._storage.padding_slot
        return slots

    @cached_property
    def _owned(self) -> Array:
        return self._slots if self._is_real is None else self._slots[self._is_real]

    @cached_property
    def _has_state(self) -> Array:
        """A state of zeros is as good as none."""
        states = [state for name in self._storage.pools if (state := self._given.get(name)) is not None]
        each = [(state != 0).any(axis=tuple(range(1, state.ndim))) for state in states]
        has_state = np.any([np.zeros(self._count, bool), *each], axis=0)
        return np.asarray(has_state if self._is_real is None else has_state | ~self._is_real)

    @cached_property
    def _pools(self) -> dict[str, Array]:
        pools, real = {}, slice(None) if self._is_real is None else self._is_real
        for name, output in self._storage.pools.items():
            states = self._given.get(name)
            if states is None:
                states = np.zeros(self._forms[output].shape, self._dtype_of(output))
            if self._storage.has_state:
                stale = self._junk(STATELESS_SLOTS, name, states.shape, states)
                stale[self._has_state] = states[self._has_state]
                states = stale
            pools[name] = self._junk(OTHER_SLOTS, name, (len(self._slot_order), *states.shape[1:]), states)
            pools[name][self._owned] = states[real]
        return pools

    def _states(self, name: str, output: str, after: Array) -> Array:
        before, skipped = self._pools[name], self._storage.padding_slot
        if after.shape != before.shape:
            raise Malformed(f"{output} has shape {after.shape}; expected the whole pool, {before.shape}")
        # By value: a framework may change the bits of a NaN as it copies it.
        is_changed = (after != before) & ((after == after) | (before == before))
        changed = set(np.flatnonzero(is_changed.any(axis=tuple(range(1, after.ndim)))).tolist())
        if not (others := sorted(changed - set(self._owned.tolist()))):
            return np.asarray(after[self._owned])
        slots = f"slots is {_shown(self._slots.tolist())}"
        if skipped is not None and self._is_real is not None and others == [skipped % len(before)]:
            message = f"the call changed slot {others[0]} of {name}, which padding_slot = {skipped} indexes; "
            raise Misplaced(PADDING_SLOT, name, f"{message}expected no write for such a sequence. {slots}.")
        message = f"the call changed the slots {_shown(others)} of {name}, which no sequence owns; {slots}."
        raise Misplaced(OTHER_SLOT, name, message)

    def _with_skipped_sequences(self, given: Tensors) -> Tensors:
        """Each has one row. The last ends the batch, as in a captured graph, and the others stand in its middle."""
        count = len(given[self._signature.leader("").name].lengths)
        places = [*[count // 2] * (self._padding.spare - 1), count]
        self._is_real = np.insert(np.ones(count, bool), places, False)
        for tensor in self._signature.inputs:
            if (value := given.get(tensor.name)) is None or tensor.scope is Scope.SHARED:
                continue
            rows = rows_of(value)
            junk = self._junk(SKIPPED_ROWS, tensor.name, (len(places), *rows.shape[1:]), rows)
            if isinstance(value, LoDTensor):
                longer = np.insert(rows, value.offsets[places], junk, axis=0)
                given[tensor.name] = LoDTensor.from_lengths(longer, [np.insert(value.lengths, places, 1)])
            else:
                given[tensor.name] = np.insert(rows, places, junk, axis=0)
        return given

    def _without_skipped(self, name: str, rows: Array, is_real: Array) -> Array:
        form = self._forms[name]
        if rows.shape[:1] != form.shape[:1]:
            raise Malformed(f"{name} has shape {rows.shape}; expected {form.shape}, skipped sequences too")
        return np.asarray(rows[is_real.repeat(np.diff(form.lod[-1])) if form.lod else is_real])

    def _junk(self, region: str, name: str, shape: Shape, rows: Array) -> Array:
        is_tamed = self._padding.tamed == region and is_float(rows.dtype)
        return np.zeros(shape, rows.dtype) if is_tamed else self._filler(name, shape, rows)

    def _output_dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(np.int64) if self._signature.tensors[name].integer else self._dtype_of(name)


def _require_written(name: str, rows: Array) -> None:
    if rows.dtype.kind != "b" and len(left := np.argwhere(bits_of(rows) == bits_of(poison((), rows.dtype)))):
        raise Misplaced(
            UNWRITTEN,
            name,
            f"{len(left):,} of the {rows.size:,} values of the buffer {name} still hold the poison that it came "
            f"with, the first at index {left[0].tolist()}: they were never written, or only added to.",
        )


def _shown(numbers: list[int]) -> str:
    return str(numbers) if len(numbers) <= 12 else f"{str(numbers[:12])[:-1]}, ...]"
