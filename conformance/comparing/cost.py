"""How the reference's work grows: a power of each size, measured by doubling it."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from lodcheck.conformance.cases.recipe import Lengths
from lodcheck.conformance.comparing.inference import PROBED_LENGTHS, SMALL_EXAMPLE, Inferred
from lodcheck.conformance.comparing.structure import Batch
from lodcheck.conformance.operators.defining.work import MOST_ELEMENTS
from lodcheck.conformance.operators.evaluation.running import STEP_WORK

# From sizes and lengths to the steps and the elements of a traced call; None if the reference refuses them.
Count = Callable[[Mapping[str, int], Lengths], tuple[float, float] | None]
_SEQUENCES, _LENGTH = "the sequences", "the length"
_TORCH_STEP = 3.0  # the cost of a step, beside one of numpy


class Cost:
    """An estimate of the reference's work on a case.

    The polynomial of a definition needs a grid of sizes, most of which a user's reference may refuse.
    """

    def __init__(self, inferred: Inferred, count: Count, uses_torch: bool) -> None:
        self._structure, lengths = inferred.structure, PROBED_LENGTHS[0]
        self._weights = np.array([STEP_WORK * (_TORCH_STEP if uses_torch else 1), 1])
        self._base = self._variables(inferred.base, dict.fromkeys(self._structure.batch, lengths))
        elements = self._structure.elements(inferred.base, dict.fromkeys(self._structure.batch, lengths))
        is_small = elements <= SMALL_EXAMPLE
        self._counts = np.maximum((is_small and count(inferred.base, lengths)) or (10, 10 * elements), 1)
        doubled = {name: (inferred.base | {name: 2 * size}, lengths) for name, size in inferred.base.items()}
        if self._structure.batch:
            doubled |= {
                _SEQUENCES: (inferred.base, lengths * 2),
                _LENGTH: (inferred.base, tuple(2 * n for n in lengths)),
            }
        self._powers = {}
        for name, point in doubled.items():
            counts = count(*point) if is_small else None
            self._powers[name] = (
                np.log2(np.maximum(np.divide(counts, self._counts), 1)) if counts else np.array([0, 1])
            )

    def __call__(self, sizes: Mapping[str, int], batch: Batch) -> float:
        counts = self._counts.astype(float)
        for name, value in self._variables(sizes, batch).items():
            ratio, powers = value / self._base[name], self._powers[name]
            # At small sizes the term that grows fastest does not lead yet.
            counts *= (
                ratio ** np.minimum(np.ceil(powers - 0.05), 2 * powers)
                if ratio > 1
                else ratio ** np.floor(powers + 0.05)
            )
        counts[1] = max(counts[1], self._structure.elements(sizes, batch))
        return math.inf if counts[1] > MOST_ELEMENTS else float(counts @ self._weights)

    def _variables(self, sizes: Mapping[str, int], batch: Batch) -> dict[str, float]:
        lengths = np.array(max(batch.values(), key=sum, default=()), float)
        ragged = {_SEQUENCES: len(lengths), _LENGTH: max(np.sqrt(np.mean(lengths**2)), 1)} if batch else {}
        return {**sizes, **ragged}
