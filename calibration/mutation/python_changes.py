"""Every mutant of a Python file."""

import ast
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any

from calibration.mutation.mutant import Mutant

_PAIRS: list[tuple[type, type]] = [
    *((ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.And, ast.Or), (ast.BitAnd, ast.BitOr)),
    *((ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn)),
]
_SWAPS = dict(_PAIRS) | {b: a for a, b in _PAIRS} | {ast.FloorDiv: ast.Mod, ast.Mod: ast.FloorDiv}
_NOT_COMPUTED = ("annotation", "returns", "exc", "decorator_list")


def python_mutants(file: Path) -> Iterator[Mutant]:
    tree = ast.parse(file.read_text())
    for statement, holder, key in list(_places(tree, None)):
        node, old = holder[key], _heading(statement)
        for changed in _changes(node):
            holder[key] = changed
            new = _heading(changed if node is statement else statement)
            yield Mutant(file, statement.lineno, old, new, ast.unparse(tree))
        holder[key] = node


def _places(node: ast.AST, statement: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each node's statement, and the list or dict in which it can be replaced."""
    for name, value in ast.iter_fields(node):
        slots: list[tuple[Any, Any]]
        slots = [(value, n) for n in range(len(value))] if isinstance(value, list) else [(vars(node), name)]
        for holder, key in slots if value is not None and name not in _NOT_COMPUTED else ():
            if isinstance(child := holder[key], ast.AST):
                own = child if isinstance(child, ast.stmt) else statement
                yield own, holder, key
                yield from _places(child, own)


def _heading(statement: ast.AST) -> str:
    return next(line for line in ast.unparse(statement).splitlines() if not line.startswith("@"))


def _changes(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in _SWAPS:
            yield _with(node, op=_SWAPS[type(op)]())
        case ast.Compare(ops=[first, *rest]) if type(first) in _SWAPS:
            yield _with(node, ops=[_SWAPS[type(first)](), *rest])
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=bool(truth)):
            yield ast.Constant(not truth)
        case ast.Constant(value=int(number) | float(number)):
            yield from (ast.Constant(number + step) for step in (1, -1))
        case ast.Slice():
            for bound in ("lower", "upper"):
                if (limit := getattr(node, bound)) and not isinstance(limit, ast.Constant):
                    yield from (_with(node, **{bound: each}) for each in _beside(limit))
        case ast.Subscript(slice=ast.Name() as index, ctx=ast.Load()) if index.id.islower():
            yield from (_with(node, slice=each) for each in _beside(index))
    match node:  # statements that define no name can be dropped
        case ast.AugAssign() | ast.Expr(value=ast.Call()) | ast.Assign(targets=[ast.Subscript()]):
            yield ast.Pass()


def _beside(node: ast.expr) -> list[ast.expr]:
    return [ast.BinOp(node, op, ast.Constant(1)) for op in (ast.Add(), ast.Sub())]


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy(node)
    vars(changed).update(fields)
    return changed
