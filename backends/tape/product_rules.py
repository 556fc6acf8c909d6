"""The rules of sums of products."""

import math
import string
from typing import Any

import numpy as np

from lodcheck.backends.tape.arithmetic import Arithmetic, Back, Rule
from lodcheck.backends.tape.errors import TapeError
from lodcheck.backends.tape.reduction_rules import unbroadcast
from lodcheck.reference.lod_tensor import Array

# Below this many multiplications, planning an einsum takes longer than doing it.
_WORTH_PLANNING = 30_000


def _product(arithmetic: Arithmetic, a: Array, b: Array) -> Any:
    return arithmetic.summed(a @ b, lambda: np.abs(a) @ np.abs(b), a.shape[-1])


def _matmul(arithmetic: Arithmetic, a: Array, b: Array) -> tuple[Any, Back]:
    out = _product(arithmetic, a, b)

    def back(d: Array, k: int) -> Array:
        left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        d = d[..., None] if b.ndim == 1 else d
        d = d[..., None, :] if a.ndim == 1 else d
        if k == 0:
            return unbroadcast(arithmetic, _product(arithmetic, d, right.mT), left.shape).reshape(a.shape)
        return unbroadcast(arithmetic, _product(arithmetic, left.mT, d), right.shape).reshape(b.shape)

    return out, back


def _dot(arithmetic: Arithmetic, a: Any, b: Any) -> tuple[Any, Back]:
    if np.ndim(a) == 0 or np.ndim(b) not in (1, 2):
        raise TapeError("on the tape, numpy.dot takes only vectors and matrices", "use @ or *")
    return _matmul(arithmetic, a, b)


def _einsum(
    arithmetic: Arithmetic, subscripts: Any, *operands: Any, optimize: Any = None
) -> tuple[Any, Back]:
    if not isinstance(subscripts, str):
        raise TapeError(
            "on the tape, numpy.einsum takes no lists of axes", 'give subscripts such as "ij,j->i"'
        )
    arrays = [np.asarray(operand) for operand in operands]
    inputs, output = _spelt_out(subscripts, arrays)
    out = _contract(arithmetic, inputs, output, arrays)

    def back(d: Array, k: int) -> Array:
        own, shape = inputs[k - 1], arrays[k - 1].shape
        labels = [output, *inputs[: k - 1], *inputs[k:]]
        sizes = dict(zip(own, shape, strict=True))
        # An axis of one element may have been broadcast, and then collects a sum.
        shared = "".join(label for label in sizes if sizes[label] != 1 and label in "".join(labels))
        part = _contract(arithmetic, labels, shared, [d, *arrays[: k - 1], *arrays[k:]])
        part = part.reshape([part.shape[shared.index(label)] if label in shared else 1 for label in sizes])
        if part.shape == shape:
            return np.asarray(part)
        gradient = np.zeros(shape, part.dtype)
        np.einsum(f"{own}->{''.join(sizes)}", gradient)[...] = part  # a view of the diagonal
        return gradient

    return out, back


def _contract(arithmetic: Arithmetic, inputs: list[str], output: str, arrays: list[Array]) -> Any:
    sizes: dict[str, int] = {}
    for labels, array in zip(inputs, arrays, strict=True):
        sizes |= {label: n for label, n in zip(labels, array.shape, strict=True) if sizes.get(label, 1) == 1}
    subscripts, plan = f"{','.join(inputs)}->{output}", math.prod(sizes.values()) > _WORTH_PLANNING
    out = np.einsum(subscripts, *arrays, optimize=plan)
    terms = math.prod(size for label, size in sizes.items() if label not in output)
    if len(arrays) == 1 and terms == 1:  # only moved
        return out.copy()
    return arithmetic.summed(out, lambda: np.einsum(subscripts, *map(np.abs, arrays), optimize=plan), terms)


def _spelt_out(subscripts: str, arrays: list[Array]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of ellipses."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    inputs = left.split(",")
    if len(inputs) != len(arrays):
        raise ValueError(f"einsum has subscripts for {len(inputs)} operands; expected {len(arrays)}")
    hidden = [
        array.ndim - len(labels.replace("...", "")) for labels, array in zip(inputs, arrays, strict=True)
    ]
    for labels, array, count in zip(inputs, arrays, hidden, strict=True):
        if count < 0 or (count and "..." not in labels):
            raise ValueError(f"einsum has the subscripts {labels!r} for an operand of shape {array.shape}")
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(hidden)]
    if not arrow:
        output = "..." + "".join(
            sorted(label for label in left if label.isalpha() and left.count(label) == 1)
        )
    inputs = [
        labels.replace("...", spare[len(spare) - n :]) for labels, n in zip(inputs, hidden, strict=True)
    ]
    return inputs, output.replace("...", spare)


RULES: dict[Any, Rule] = {np.matmul: _matmul, np.dot: _dot, np.einsum: _einsum}
