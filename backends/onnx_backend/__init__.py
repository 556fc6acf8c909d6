"""`wrap`, which makes a backend of any runtime of ONNX models."""

from lodcheck.backends.onnx_backend.backend import wrap

__all__ = ["wrap"]
