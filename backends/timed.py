"""The forms in which `lodcheck bench` times a backend, with set-up and conversion done beforehand.

A backend offers its own as `timed_forms`, a dict from a name to a function `prepare(task)`. That function
returns `(run, collect)`, or raises NotImplementedError. Only `run()` is timed. `collect` takes what `run`
returned, and gives `(output, gradients)` on the host in the reference's layout. Several outputs go in a dict.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lodcheck.backends.errors import BackendError

__all__ = ["Task"]


@dataclass(frozen=True)
class Task:
    """One workload to prepare.

    Attributes:
        op: "lstm" or "gru", as the layer `op(x @ input_weight, ...)`; "sequence_pool"; "stacked_lstm"; or the
            name of a defined operator.
        inputs: Arrays and LoDTensors on the host, by name. Every float input gets a gradient.
        attributes: The operator's attributes that differ from their defaults. Of a defined operator, all.
        upstream: The gradient of the output (`hidden`, `out` or the loss); for a defined operator, a dict with
            that of each float output. None for a forward pass alone.
        threads: How many CPU threads every backend may use.
    """

    op: str
    inputs: Mapping[str, Any]
    attributes: Mapping[str, Any]
    upstream: Any
    threads: int


Results = tuple[Any, Mapping[str, Any]]
Prepared = tuple[Callable[[], Any], Callable[[Any], Results]]
Prepare = Callable[[Task], Prepared]


def timed_forms(backend: Any) -> Mapping[str, Prepare]:
    forms = getattr(backend, "timed_forms", None)
    if forms is None:
        return {}
    if not isinstance(forms, Mapping) or not all(
        isinstance(k, str) and k and callable(forms[k]) for k in forms
    ):
        raise BackendError(f"timed_forms is {forms!r}; expected a dict from names to functions of a task")
    return forms
