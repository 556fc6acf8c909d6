"""The modules behind formats that need a package which may not be installed."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from lodcheck.conformance.errors import UsageError


def node_tests() -> Any:
    if find_spec("onnx") is None:
        raise UsageError(
            'the format onnx needs the package onnx; run pip install ".[onnx]" in a lodcheck checkout'
        )
    return import_module("lodcheck.conformance.exchange.node_tests")
