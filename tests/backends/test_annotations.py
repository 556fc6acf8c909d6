"""Annotations may name what only a type checker imports."""

import sys

import pytest

from tests.conformance.commands import quick_run

# Python 3.14 defers annotations without being asked.
TOP = "from __future__ import annotations\n" * (sys.version_info < (3, 14))
SOURCE = """
import functools
from typing import TYPE_CHECKING
import numpy as np
from lodcheck.conformance import Rows, operator
if TYPE_CHECKING:
    from typed import Array

@operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
def doubled(x: Array) -> np.absent:
    return 2 * x

def times(x: Array | None, factor: Array[int]) -> np.absent:
    return x.with_data(factor * x.data)

class Kernels:
    def doubled(self, x: Array) -> Array:
        return times(x, 2)

partial = functools.partial(times, factor=2)
"""


@pytest.mark.parametrize("kernel", ["annotated.Kernels().doubled", "annotated.partial"])
def test_they_are_never_evaluated(kernel, scratch):
    (scratch / "annotated.py").write_text(TOP + SOURCE)
    options = "--define annotated.py --op doubled --check output"
    assert quick_run(f"import annotated\ndoubled = {kernel}", options)[0] == 0
