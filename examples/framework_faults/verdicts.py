"""One line per attempt: FAULT if the framework's result is not the right one, else ok."""

from collections.abc import Callable
from typing import Any

import numpy as np


def show(name: str, attempt: Callable[..., Any], right: Any, tolerance: float = 1e-4) -> None:
    """`attempt` is a function that returns the framework's result, or a text that says why there is none."""
    try:
        found = attempt()
    except (ValueError, RuntimeError, IndexError, TypeError) as error:
        found = f"raises {type(error).__name__}"
    right = np.ravel(right).tolist()
    if not isinstance(found, str):
        found = np.ravel(found).tolist()
    same = isinstance(found, list) and np.allclose(found, right, rtol=tolerance, atol=0, equal_nan=True)
    print(f"{'ok   ' if same else 'FAULT'} {name}: {found}; right is {right}", flush=True)
