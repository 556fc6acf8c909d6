"""Dimensions that are written as arithmetic on sizes, such as "4*D" or "W-1"."""

import ast
import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_SOLUTIONS = range(1, 2**24)


@cache
def _parsed(dim: str) -> ast.expr:
    try:
        tree = ast.parse(dim.strip(), mode="eval").body
    except SyntaxError:
        tree = ast.Constant(None)
    for node in ast.walk(tree):
        whole = isinstance(node, ast.Constant) and type(node.value) is int
        if not (whole or isinstance(node, (ast.BinOp, ast.Name, ast.Load, *_OPERATIONS))):
            raise ValueError(f"{dim!r} is not made of names, whole numbers and + - * //")
    return tree


@cache
def names_in(dim: Any) -> tuple[str, ...]:
    """Raises `ValueError` for text that is no such arithmetic."""
    nodes = ast.walk(_parsed(dim)) if isinstance(dim, str) else ()
    return tuple(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))


def value_of(dim: Any, sizes: Mapping[str, Any]) -> Any:
    return _value(_parsed(dim), sizes) if isinstance(dim, str) else dim


def _value(node: Any, sizes: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATIONS[type(node.op)](_value(node.left, sizes), _value(node.right, sizes))
    return sizes[node.id] if isinstance(node, ast.Name) else node.value


def solved(seen: list[tuple[str, int]], known: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that follow from dimensions and their values: first from plain names, then one at a time."""
    sizes: dict[str, int] = {}
    waiting = sorted(seen, key=lambda pair: not pair[0].isidentifier())
    for dim, size in waiting * 2:
        unknown = [name for name in names_in(dim) if name not in sizes and name not in known]
        if len(unknown) == 1:
            others = tuple((name, sizes.get(name, known.get(name))) for name in names_in(dim))
            sizes[unknown[0]] = size if dim == unknown[0] else _least(unknown[0], dim, size, others)
    return sizes


@lru_cache(4096)
def _least(name: str, dim: str, size: int, others: tuple[tuple[str, Any], ...]) -> int:
    return 1 + bisect_left(_SOLUTIONS, size, key=lambda each: value_of(dim, dict(others) | {name: each}))
