"""Implementations of the operators, and how to find one.

A backend is any module or object with functions named and shaped like those of `lodcheck.reference`.
"""

from lodcheck.backends.errors import BackendError, BackendUnavailable
from lodcheck.backends.loader import load, names

__all__ = ["BackendError", "BackendUnavailable", "load", "names"]
