"""A pair from files: two functions and an example, or a KernelBench problem with its solution."""

import random
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np

from lodcheck.backends.convert.tensors import is_tensor
from lodcheck.backends.errors import did_you_mean
from lodcheck.backends.loader import describe_import_error, import_source
from lodcheck.conformance.comparing.example import map_leaves
from lodcheck.conformance.comparing.pair import Pair
from lodcheck.conformance.errors import UsageError


def pair_from(names: Sequence[str], seed: int, gradients: bool) -> Pair:
    """KERNEL REFERENCE EXAMPLE, or the one or two files of KernelBench, which is judged forward only by default."""
    if len(names) < 3:
        return _kernelbench(names, seed, gradients)
    kernel, reference, example = map(_member, names)
    made = _seeded(seed, names[2], example)
    if isinstance(made, Mapping):
        return Pair(kernel, reference, (), made)
    has_keywords = isinstance(made, tuple) and len(made) == 2 and isinstance(made[1], Mapping)
    args, kwargs = made if has_keywords and isinstance(made[0], tuple | list) else (made, None)
    return Pair(kernel, reference, args, kwargs)


def _kernelbench(files: Sequence[str], seed: int, gradients: bool) -> Pair:
    if named := next((name for name in files if ".py:" in name), None):
        raise UsageError(f"{named} names a function, so give three: KERNEL REFERENCE EXAMPLE")
    has_solution = [name for name in files if hasattr(_source(name), "ModelNew")]
    solution = (has_solution or files)[0]
    problem = next((name for name in files if name != solution), solution)
    make_inputs, make_settings = (_member(f"{problem}:{name}") for name in ("get_inputs", "get_init_inputs"))
    classes = {name: _member(name) for name in (f"{solution}:ModelNew", f"{problem}:Model")}
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    settings = _seeded(seed, f"{problem}:get_init_inputs", make_settings)
    kernel, reference = (_seeded(seed, name, each, *settings).to(device) for name, each in classes.items())
    inputs = _seeded(seed, f"{problem}:get_inputs", make_inputs)
    with torch.set_grad_enabled(gradients):

        def placed(_: str, leaf: Any) -> Any:
            if not is_tensor(leaf):
                return leaf
            return leaf.to(device).requires_grad_(gradients and leaf.is_floating_point())

        return Pair(kernel, reference, map_leaves(placed, inputs, ""), None)


def _seeded(seed: int, name: str, function: Callable[..., Any], *args: Any) -> Any:
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    try:
        return function(*args)
    except Exception as error:
        raise UsageError(f"{name} raises {describe_import_error(error)}") from error


@cache
def _source(location: str) -> ModuleType:
    try:
        source = import_source(location)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{location} does not import: {describe_import_error(error)}") from error
    if source is None:
        raise UsageError(f"{location}: there is no such .py file or module")
    return source


def _member(name: str) -> Any:
    location, colon, member = name.rpartition(":")
    if not colon:
        raise UsageError(f"{name} names no function; expected FILE.py:NAME")
    source = _source(location)
    try:
        return attrgetter(member)(source)
    except AttributeError:
        public = [each for each in vars(source) if not each.startswith("_")]
        raise UsageError(f"{location} has no {member!r}; {did_you_mean(member, public)}") from None
