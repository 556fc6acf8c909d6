"""A kernel's parameters, read from its source, so that no second copy of them can go stale."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lodcheck.backends.cupy_backend.sources import C_TYPES, WORKING, instantiations, read_source


@dataclass(frozen=True)
class Parameter:
    """A scalar, a pointer, or a struct of those passed by value."""

    name: str
    layout: np.dtype[Any]  # of the bytes that the kernel receives
    pointee: np.dtype[Any] | None = None
    optional: bool = False
    fields: tuple["Parameter", ...] = ()


@cache
def parameters_of(kernel: str) -> tuple[Parameter, ...]:
    """The parameters of an instantiation, such as `activation<float, 4>`."""
    source = re.sub(r"//.*", "", read_source(instantiations()[kernel]))
    name, _, arguments = kernel.removesuffix(">").partition("<")
    match = re.search(
        rf"template <(.+)>\s+__global__ void (?:__launch_bounds__\(.*\)\s+)?{name}\(([^)]*)\)", source
    )
    assert match is not None, f"{name} is not in {instantiations()[kernel]}"
    names = [declaration.split()[-1] for declaration in match[1].split(",")]
    bindings = dict(zip(names, arguments.split(", "), strict=True))
    return tuple(_parameter(text, bindings, source) for text in match[2].split(","))


def _parameter(declaration: str, bindings: Mapping[str, str], source: str) -> Parameter:
    *words, name = (word for word in declaration.split() if word != "__restrict__")
    kind = " ".join(words).replace("const ", "")
    kind = re.sub(r"\w+", lambda word: bindings.get(word[0], word[0]), kind)
    kind = re.sub(r"Working<(\w+)>", lambda match: WORKING[match[1]], kind)
    if pointer := re.fullmatch(r"(\w+)\*|Optional<(\w+)>", kind):
        return Parameter(name, np.dtype(np.uint64), C_TYPES[pointer[1] or pointer[2]], bool(pointer[2]))
    if kind in C_TYPES:
        return Parameter(name, C_TYPES[kind])

    # A struct's fields come first, one to a line, and end at a blank line. Its template parameter is T.
    struct, _, argument = kind.removesuffix(">").partition("<")
    body = re.search(rf"^struct {struct} {{\n((?:.+;.*\n)+?)(?:\n|}})", source, re.MULTILINE)
    assert body is not None, f"{declaration.strip()} has a type that cannot be passed"
    fields = tuple(_parameter(text, {"T": argument}, source) for text in body[1].split(";")[:-1])
    return Parameter(
        name, np.dtype([(field.name, field.layout) for field in fields], align=True), fields=fields
    )
