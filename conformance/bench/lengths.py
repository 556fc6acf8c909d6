"""The lengths of a workload's sequences."""

import math
import os
import re
from statistics import NormalDist

import numpy as np

from lodcheck.conformance.errors import UsageError
from lodcheck.reports.model.files import read_text

SIGMA = 0.75
FILE_LIMIT = 16 * 2**20
_EXPECTED = "lengths such as 12,0,7"
_PADDING = ' \t,;"[]'
_HEADING = re.compile(r'(?!"?(nan|n/?a|inf|null|none)\b)"?[^\W\d]\D*', re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,18}(\.\d{0,30})?([eE]\+?[01]?\d)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[,.\s]\d{3}|[1-9]([,\s]\d{3}){2}")  # in thousands


def log_normal_lengths(sequences: int, median: int, seed: int) -> tuple[int, ...]:
    """Evenly spaced quantiles in random order, so that the amount of work does not depend on the seed."""
    deviations = (NormalDist().inv_cdf((n + 0.5) / sequences) for n in range(sequences))
    lengths = [max(1, round(median * math.exp(SIGMA * deviation))) for deviation in deviations]
    return tuple(np.random.default_rng(seed).permutation(lengths).tolist())


def read_lengths(text: str) -> tuple[int, ...]:
    """Reads lengths from a list of numbers, or from the path of a file that holds such a list or a column of them."""
    if os.path.exists(text):
        source, lengths = text, _from_file(text)
    else:
        source, expected = "--lengths", f"{_EXPECTED}, or a file of them"
        lengths = [_length(word, source, expected) for word in _words(text.strip().strip("[]"))]
    if not any(lengths):
        raise UsageError(f"{source} has no length above 0, so there is nothing to time")
    return tuple(lengths)


def _from_file(path: str) -> list[int]:
    text = read_text(path, FILE_LIMIT)
    lines = {
        number: line
        for number, whole in enumerate(text.splitlines(), 1)
        if (line := whole.partition("# ")[0].strip()).strip(_PADDING)
    }
    first = next(iter(lines), 0)
    if len(lines) > 1 and _HEADING.fullmatch(lines[first]):
        del lines[first]
    rows = {
        number: [_length(word, f"{path}, line {number}", _EXPECTED) for word in _words(line.strip("[]"))]
        for number, line in lines.items()
    }
    counts = [len(row) for row in rows.values()]
    # A list that runs over several lines has brackets, or a comma after each line but the last.
    *wrapped, last = [line.endswith(",") for line in lines.values()] or [False]
    in_brackets = any(line.startswith("[") for line in text.splitlines())
    is_list, is_column = in_brackets or (all(wrapped) and not last), 1 in counts[:-1]
    for number, line in lines.items():
        is_grouped = _GROUPED.fullmatch(line.strip(_PADDING)) and not line.startswith("[")
        if len(rows[number]) > 1 and (is_column or is_grouped or (wrapped and not is_list)):
            raise UsageError(
                f"{path}, line {number} has {line!r:.60}, which may be one number, several lengths or a table's row. "
                "Write one length on each line, such as 1200, or a list in brackets, such as [1, 200]"
            )
    return [length for row in rows.values() for length in row]


def _words(text: str) -> list[str]:
    return [word for each in re.split(r"[\s,;]+", text) if (word := each.strip('"'))]


def _length(word: str, where: str, expected: str) -> int:
    """A whole number may be written as a float, as `numpy.savetxt` does, unless its point may divide thousands."""
    if not _NUMBER.fullmatch(word) or _GROUPED.fullmatch(word) or not float(word).is_integer():
        raise UsageError(f"{where} has {word!r:.60}; expected {expected}")
    return int(float(word))
