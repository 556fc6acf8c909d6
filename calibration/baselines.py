"""Two suites of the usual kind, a few fixed cases at fixed tolerances, to score on the same faults.

Both are written here in the manner of the originals. Neither is the original suite.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from calibration import kernel
from lodcheck.backends.limits import as_choice
from lodcheck.conformance import Case, make_case
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.execution.verdict import Stop
from lodcheck.conformance.operators.case import Tensors, widened
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.reference.lod_tensor import rows_of

OPERATORS = load_registry()


def paddle_style_catches(backend: Any, op: str) -> bool:
    """Lengths [2, 3, 2], D = 16, float64. Outputs to 1e-5; gradients of the first output's mean to 0.5%."""
    session, operator = InProcessSession(backend, OPERATORS), OPERATORS[op]
    try:
        for case in _cases(op, "float64", [2, 3, 2], 16):
            expected = operator.run_forward(case)
            if not _close(session.forward(case), expected, operator.returned, rtol=0, atol=1e-5):
                return True
            first = rows_of(expected[operator.returned[0]])
            case.grads[operator.returned[0]] = np.full(first.shape, 1 / max(first.size, 1))
            gradients = operator.run_backward(case)
            floor = 1e-3 / max(first.size, 1)
            if not _close(
                session.backward(case, "vjp"), gradients, list(gradients), rtol=5e-3, atol=5e-3 * floor
            ):
                return True
    except Stop:
        return True
    return False


def onnx_style_catches(backend: Any, op: str) -> bool:
    """Unragged batches of 1 and 3 steps, D = 3, float32, forward only, rtol 1e-3 and atol 1e-7."""
    session, operator = InProcessSession(backend, OPERATORS), OPERATORS[op]
    try:
        return not all(
            _close(session.forward(case), operator.run_forward(case), operator.tensors, rtol=1e-3, atol=1e-7)
            for lengths in ([1, 1, 1], [3, 3])
            for case in _cases(op, "float32", lengths, 3)
        )
    except Stop:
        return True


def _cases(op: str, dtype: str, lengths: list[int], width: int) -> Iterator[Case]:
    """The defaults, and each flag, optional input and pool type alone."""
    operator = OPERATORS[op]
    sizes = {"width": width} if "width" in operator.axes else {}
    axes = [
        axis
        for axis in operator.axes
        if axis not in (*operator.activations, *operator.variants, *operator.sizes, "values")
    ]
    known = kernel.supports.get(op, {})
    changes = [
        {axis: value}
        for axis in axes
        for value in operator.axes[axis][1:]
        if value in known.get(axis, [value]) and value != as_choice(-np.inf)  # they take only finite values
    ]
    for change in [{}, *changes]:
        choices: dict[str, Any] = sizes | change
        yield make_case(op, dtype, lengths if operator.ragged else [sum(lengths)], **choices)


def _close(actual: Tensors, expected: Tensors, names: Any, rtol: float, atol: float) -> bool:
    pairs = [
        (rows_of(actual[name]), rows_of(expected[name]))
        for name in names
        if name in actual and name in expected
    ]
    return all(a.shape == b.shape and np.allclose(widened(a), widened(b), rtol, atol) for a, b in pairs)
