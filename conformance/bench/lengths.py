"""The lengths of a workload's sequences."""

import math
import os
from statistics import NormalDist

import numpy as np

from lodcheck.conformance.errors import UsageError
from lodcheck.reports.model.files import read_bytes

SIGMA = 0.75
FILE_LIMIT = 16 * 2**20


def log_normal_lengths(sequences: int, median: int, seed: int) -> tuple[int, ...]:
    """Evenly spaced quantiles in random order, so that the amount of work does not depend on the seed."""
    deviations = (NormalDist().inv_cdf((n + 0.5) / sequences) for n in range(sequences))
    lengths = [max(1, round(median * math.exp(SIGMA * deviation))) for deviation in deviations]
    return tuple(np.random.default_rng(seed).permutation(lengths).tolist())


def read_lengths(text: str) -> tuple[int, ...]:
    """From numbers divided by commas or white space, or from the path of a file of them."""
    source = "--lengths"
    if os.path.exists(text):
        source, text = text, read_bytes(text, FILE_LIMIT).decode("utf-8-sig", errors="replace")
    words = text.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
    for word in words:
        if not (word.isdecimal() and len(word) < 19):
            expected = "lengths such as 12,0,7" + ", or a file of them" * (source == "--lengths")
            raise UsageError(f"{source} has {word!r:.60}; expected {expected}")
    lengths = tuple(map(int, words))
    if not any(lengths):
        raise UsageError(f"{source} has no length above 0, so there is nothing to time")
    return lengths
