"""What goes wrong in a definition, placed at its author's own line."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from lodcheck.backends.errors import message_of
from lodcheck.backends.tape.errors import TapeError
from lodcheck.conformance.errors import UsageError
from lodcheck.conformance.operators.supervision import NoResult, supervised
from lodcheck.reference.lod_tensor import Array

T = TypeVar("T")

_LIBRARIES = frozenset(("lodcheck", "numpy", "scipy", "torch", "einops", *sys.stdlib_module_names))
_MOST_FOR_SIZE = 300  # seconds
# By a part of another library's message.
_REMEDIES = {
    "modified by an inplace operation": "Write a = a + b instead of a += b, or collect rows in a list and stack them.",
    "derivative for": "Write it with other functions, or as a torch.autograd.Function.",
    "Can't call numpy() on Tensor": "Use PyTorch's functions throughout, so that the gradient is kept.",
}


class DefinitionError(UsageError):
    """The definition is at fault, not the kernel. `problem` is one sentence; `remedy` is one, or empty."""

    def __init__(self, problem: str, remedy: str, file: str, line: int) -> None:
        super().__init__(problem, remedy, file, line)
        self.problem, self.remedy, self.file, self.line = problem, remedy, file, line

    def __str__(self) -> str:
        file = os.path.relpath(self.file) if Path(self.file).is_relative_to(Path.cwd()) else self.file
        return f"{file}, line {self.line}: {self.problem} {self.remedy}".rstrip()


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a module other than the libraries that a definition is written with."""
    return str(namespace.get("__name__")).partition(".")[0] not in _LIBRARIES


def supervised_call(function: Any, inputs: Mapping[str, Array], call: Callable[[], T]) -> T:
    """Calls a user's definition under a time limit, which grows with the inputs, since tracing is slow."""
    if not is_users({"__name__": getattr(function, "__module__", None)}):
        return call()
    seconds = [(len(rows) if rows.ndim else 0) / 100 + rows.size / 1e5 for rows in inputs.values()]
    return supervised(call, min(max(seconds, default=0), _MOST_FOR_SIZE))


def at_definition(function: Any, problem: str, remedy: str) -> DefinitionError:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    if code is None:
        return DefinitionError(problem, remedy, repr(function), 0)
    try:  # the code's own first line is that of its first decorator
        lines, first = inspect.getsourcelines(code)
        line = first + next(k for k, text in enumerate(lines) if text.lstrip().startswith("def "))
    except (OSError, StopIteration):
        line = code.co_firstlineno
    return DefinitionError(problem, remedy, code.co_filename, line)


def blame(function: Any, error: BaseException, has_empty_input: bool) -> DefinitionError:
    # numpy puts a ValueError in front of the refusal to become an element of an array.
    cause = error.__cause__ if isinstance(error.__cause__, TapeError) else error
    if isinstance(cause, TapeError):
        problem, remedy = _sentence(cause.problem), _sentence(cause.remedy)
    elif isinstance(error, NoResult):
        problem = _sentence(f"the definition gave {error}")
        remedy = "It was stopped at this line."
    else:
        text = next(iter(message_of(error).strip().splitlines()), "")
        problem = _sentence(f"the definition raised {type(error).__name__}{': ' if text else ''}{text}")
        remedy = next((remedy for part, remedy in _REMEDIES.items() if part in text), "")
        if has_empty_input and not remedy:
            remedy = "An input has no rows here: if that is the cause, handle the empty sequence first."
    found = at_definition(function, problem, remedy)
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code.co_filename == found.file or is_users(frame.f_globals):
            return DefinitionError(problem, remedy, frame.f_code.co_filename, line)
    return found


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."
