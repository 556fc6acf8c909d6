"""Shape rules of the sequence operators. They read only `.shape` and LoD, so they also suit device arrays."""

from typing import Any, NamedTuple

import numpy as np

from lodcheck.reference.arguments import (
    Begin,
    Reader,
    Shape,
    check_column,
    check_ragged,
    read_integer,
    read_integers,
)
from lodcheck.reference.lod_tensor import Array, Level, LoDTensor, like, offsets_of, rows_of
from lodcheck.reference.signature import Form


class Expansion(NamedTuple):
    """What `sequence_expand` has to do. The rows of a plain `x` count as sequences of length 1."""

    offsets: Level  # of the sequences of x
    repeats: Level  # how often each of them appears in the output
    shape: Shape  # of the output
    lod: tuple[Level, ...] | None  # of the output; None if x is an array


def check_sequence_softmax_shapes(x: LoDTensor) -> None:
    check_ragged("x", x)
    check_column("x", x.data, "one score per row")


def check_expand_shapes(x: Any, y: LoDTensor, ref_level: int) -> Expansion:
    check_ragged("y", y)
    depth, level = len(y.lod), read_integer("ref_level", ref_level)
    if not -depth <= level < depth:
        raise ValueError(f"ref_level is {level}; expected {-depth} to {depth - 1}, one of the levels of y")
    shape = tuple(rows_of(x).shape)
    if not shape:
        raise ValueError("x is a scalar; expected a LoDTensor or an array of rows")
    ragged = isinstance(x, LoDTensor)
    offsets = x.offsets if ragged else np.arange(shape[0] + 1, dtype=np.int64)
    repeats = np.diff(y.lod[level])
    if len(offsets) - 1 != len(repeats):
        raise ValueError(
            f"x has {len(offsets) - 1} {'sequences' if ragged else 'rows'}; "
            f"expected {len(repeats)}: one per item of level {level % depth} of y"
        )
    out_offsets = offsets_of(np.repeat(np.diff(offsets), repeats))
    lod = None
    if ragged:
        # The copies of a sequence stay in the group that it belonged to.
        groups = (*x.lod[:-2], offsets_of(repeats)[x.lod[-2]]) if len(x.lod) > 1 else ()
        lod = (*groups, out_offsets)
    return Expansion(offsets, repeats, (int(out_offsets[-1]), *shape[1:]), lod)


def check_pad_shapes(x: LoDTensor, padded_length: int | None) -> Shape:
    """Returns the shape of `padded`."""
    check_ragged("x", x)
    longest = int(x.lengths.max(initial=0))
    length = longest if padded_length is None else read_integer("padded_length", padded_length)
    if length < longest:
        raise ValueError(f"padded_length is {length}; expected at least {longest}, the longest sequence")
    return (len(x.lengths), length, *x.data.shape[1:])


def check_unpad_shapes(padded: Any, lengths: Any) -> Level:
    """Returns the offsets of the output. `lengths` becomes a LoD, so it must be on the host."""
    shape = tuple(rows_of(padded).shape)
    if len(shape) < 2:
        raise ValueError(f"padded has shape {shape}; expected (N, L, ...): one padded sequence per row")
    lengths = read_integers("lengths", lengths)
    check_column("lengths", lengths, "one per sequence of padded", rows=shape[0])
    lengths = lengths.reshape(-1)
    if (wrong := np.flatnonzero((lengths < 0) | (lengths > shape[1]))).size:
        raise ValueError(
            f"lengths[{wrong[0]}] is {lengths[wrong[0]]}; expected 0 to {shape[1]}, the padded length"
        )
    return offsets_of(lengths)


def read_expand(
    begin: Begin[Reader], x: Any, y: LoDTensor, ref_level: int
) -> tuple[Reader, Array, Expansion]:
    precision = begin("x", x)
    rows = precision.read("x", x)
    return precision, rows, check_expand_shapes(like(x, rows), y, ref_level)


def read_unpad(begin: Begin[Reader], padded: Any, lengths: Any) -> tuple[Reader, Array, Level]:
    precision = begin("padded", padded)
    padded = precision.read("padded", padded)
    return precision, padded, check_unpad_shapes(padded, precision.read_integers("lengths", lengths))


def pooled_form(x: LoDTensor) -> dict[str, Form]:
    return {"out": Form((len(x.lengths), *x.data.shape[1:]), x.lod[:-1])}


def expanded_form(x: Any, y: LoDTensor, ref_level: int) -> dict[str, Form]:
    expansion = check_expand_shapes(x, y, ref_level)
    return {"out": Form(expansion.shape, expansion.lod or ())}


def padded_forms(x: LoDTensor, padded_length: int | None) -> dict[str, Form]:
    shape = check_pad_shapes(x, padded_length)
    return {"padded": Form(shape), "lengths": Form(shape[:1])}


def unpadded_form(padded: Any, lengths: Any) -> dict[str, Form]:
    offsets = check_unpad_shapes(padded, lengths)
    return {"out": Form((int(offsets[-1]), *rows_of(padded).shape[2:]), (offsets,))}
