"""Which timed forms a backend has."""

import importlib
from collections.abc import Mapping
from typing import Any

from lodcheck.backends.errors import BackendError
from lodcheck.backends.timed import Prepare

# By the package that defines the adapter, so that no framework is imported for another's backend.
_MODULES = {
    "lodcheck.backends.paddle_backend": "paddle_forms",
    "lodcheck.backends.torch_backend": "torch_forms",
    "lodcheck.backends.onnxruntime_backend.backend": "onnxruntime_forms",
}


def timed_forms(backend: Any) -> Mapping[str, Prepare]:
    if (own := getattr(backend, "timed_forms", None)) is not None:
        if not isinstance(own, Mapping) or not all(
            isinstance(k, str) and k and callable(own[k]) for k in own
        ):
            raise BackendError(f"timed_forms is {own!r}; expected a dict from names to functions of a task")
        return own
    module = _MODULES.get(getattr(backend, "__name__", type(backend).__module__))
    if module is None:
        return {}
    forms: Mapping[str, Prepare] = importlib.import_module(f"{__package__}.{module}").forms(backend)
    return forms
