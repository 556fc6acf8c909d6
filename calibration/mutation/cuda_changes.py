"""Every mutant of a CUDA file. Some will not compile."""

import re
from collections.abc import Iterator
from pathlib import Path

from calibration.mutation.mutant import Mutant

_PAIRS = (("+", "-"), ("*", "/"), ("<", "<="), (">", ">="), ("==", "!="), ("&&", "||"), ("+=", "-="))
_SWAPS = dict(_PAIRS) | {b: a for a, b in _PAIRS} | {"%": "/"}
_OPERATOR = re.compile(f"(?<= )({'|'.join(map(re.escape, _SWAPS))})(?= )")
_NUMBER = re.compile(r"(?<![\w.])\d+(?![\w.])")
_INDEX = re.compile(r"(?<=\[)[a-z_]+(?=\])")
_DEFINES_NO_NAME = re.compile(r"\s+[\w.]+(\[.*\](\.\w+)?)?( [-+*]?= .*|\(.*\));\s*")


def cuda_mutants(file: Path) -> Iterator[Mutant]:
    lines = file.read_text().splitlines()
    for number, line in enumerate(lines):
        code = line.partition("//")[0].rstrip()
        for new in () if code.lstrip().startswith("#") else _changes(code):
            source = "\n".join([*lines[:number], new, *lines[number + 1 :], ""])
            yield Mutant(file, number + 1, code.strip(), new.strip(), source)


def _changes(code: str) -> Iterator[str]:
    def replaced(match: re.Match[str], text: object) -> str:
        return f"{code[: match.start()]}{text}{code[match.end() :]}"

    yield from (replaced(match, _SWAPS[match[0]]) for match in _OPERATOR.finditer(code))
    yield from (replaced(match, int(match[0]) + 1) for match in _NUMBER.finditer(code))
    yield from (replaced(match, f"{match[0]} + 1") for match in _INDEX.finditer(code))
    if _DEFINES_NO_NAME.fullmatch(code):
        yield ";"
