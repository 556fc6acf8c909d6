"""ONNX Runtime's own kernels as a backend.

Each execution provider is also a member of this module, so that the command line can name it:

    lodcheck run lodcheck.backends.onnxruntime_backend:CUDAExecutionProvider
"""

from lodcheck.backends.onnxruntime_backend.backend import OnnxRuntimeBackend

__all__ = ["OnnxRuntimeBackend"]


def __getattr__(name: str) -> OnnxRuntimeBackend:
    if name.endswith("ExecutionProvider"):
        return OnnxRuntimeBackend(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
