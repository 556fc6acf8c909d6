"""A function's gradients on the tape, against central differences of its forward pass."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from lodcheck.backends.tape.differences import central_difference, norm
from lodcheck.backends.tape.recording import Tape, leaves, mapped, read_parameters
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import Array, like

STEP = 1e-6
ELEMENTS = 32  # of each parameter; a random direction covers the others
RELATIVE_ALLOWANCE = 1e-6
ROUNDING_ALLOWANCE = 32 * np.finfo(np.float64).eps


def check_gradients(
    function: Callable[..., Any], parameters: Mapping[str, Any], /, *args: Any, tape: Tape | None = None
) -> dict[str, float]:
    """Raise AssertionError unless the gradients of `function(parameters, *args)` match finite differences.

    Every float output gets a random upstream gradient. Each parameter is moved along a random direction, and
    in up to 32 single elements. Use float64, values of about 1, and a point that is not on a kink: at an
    input of relu that is exactly 0, or a tie of a max, there is no derivative to find.

    Args:
        tape: Where to run the function; on the reference by default.

    Returns:
        For each parameter, its largest error as a share of the allowance.

    >>> shares = check_gradients(lambda p: np.tanh(p["a"] @ p["a"]), {"a": [[0.5, -1.0], [0.2, 0.3]]})
    >>> shares["a"] < 1
    True
    """
    tape, rng = tape or Tape(), np.random.default_rng(0)
    point = {name: like(value, storage.host) for name, value, storage in read_parameters(parameters)}
    arrays = dict(zip(point, leaves(point), strict=True))
    for name, array in arrays.items():
        if array.dtype != np.float64:
            raise TypeError(
                f"parameters[{name!r}] has dtype {array.dtype}; expected float64, for differences"
            )
    run = tape.run(function, point, *args)
    upstream = mapped(lambda rows: rng.standard_normal(rows.shape) * is_float(rows.dtype), run.outputs)
    weights, values = _vector(upstream), _vector(run.outputs)
    if not weights.any() or not any(array.size for array in arrays.values()):
        raise ValueError("there is nothing to check; expected a parameter and a float output, neither empty")
    if not np.isfinite(values).all():
        raise AssertionError("the function's outputs are not finite at these parameters")
    gradients = run.gradients(upstream)
    rounding = 2 * ROUNDING_ALLOWANCE * norm(weights * np.maximum(abs(values), 1))

    def outputs_at(name: str, array: Array) -> dict[str, Array]:
        return {"all": _vector(tape.run(function, point | {name: like(point[name], array)}, *args).outputs)}

    shares = dict.fromkeys(point, 0.0)
    for name, array in arrays.items():
        for where, direction in _directions(array.shape, rng):
            ends = (np.asarray(array + sign * STEP * direction) for sign in (1, -1))
            found = central_difference(partial(outputs_at, name), {"all": weights}, gradients[name], *ends)
            share = float(found.error / (RELATIVE_ALLOWANCE * found.terms + rounding))
            if not share <= 1:
                raise AssertionError(
                    f"the gradient of {name}{where} is {found.predicted / (2 * STEP):.9g} on {tape!r}, but finite "
                    f"differences give {found.measured / (2 * STEP):.9g}: {share:.3g} times the allowance"
                )
            shares[name] = max(shares[name], share)
    return shares


def _vector(values: Any) -> Array:
    return np.concatenate([np.zeros(0), *(np.ravel(rows).astype(np.float64) for rows in leaves(values))])


def _directions(shape: tuple[int, ...], rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    size = int(np.prod(shape))
    for flat in np.sort(rng.permutation(size)[:ELEMENTS]):
        direction, index = np.zeros(shape), np.unravel_index(flat, shape)
        direction[index] = 1
        yield str([int(k) for k in index] or ""), direction
    if size > ELEMENTS:
        yield " along a random direction", rng.standard_normal(shape)
