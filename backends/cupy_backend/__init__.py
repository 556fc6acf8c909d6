"""Fused CUDA kernels for ragged batches: on a GPU through CuPy, or emulated on the host."""

from lodcheck.backends.cupy_backend.backend import CupyBackend, EmulatedBackend

__all__ = ["CupyBackend", "EmulatedBackend"]
