"""Facts about a case that a condition may need, beyond its sizes and lengths."""

import numpy as np

from lodcheck.conformance.comparing.drawing import Drawing
from lodcheck.conformance.operators.case import Case
from lodcheck.reference.lod_tensor import rows_of
from lodcheck.reference.sizes import value_of
from lodcheck.reports.model.conditions import REPEATS_IN, SHORTER_THAN, Value


class Traits:
    """Whether an index repeats, and whether a sequence is shorter than a size that no row has, such as a window."""

    def __init__(self, drawing: Drawing) -> None:
        structure = drawing.structure
        self._indices = [name for name, each in drawing.integers.items() if each.may_repeat]
        of_rows = {
            dim for dims in structure.dims.values() if structure.batch.keys() & set(dims) for dim in dims
        }
        windows = [size for size in structure.sizes if size not in of_rows and structure.batch]
        self._windows = [dim for size in windows for dim in (f"{size}-1", size)]
        names = (
            *(REPEATS_IN + name for name in self._indices),
            *(SHORTER_THAN + dim for dim in self._windows),
        )
        self.samples: dict[str, Value] = dict.fromkeys(names, False)

    def __call__(self, case: Case) -> dict[str, Value]:
        shortest = min(case.lengths)
        indices = (rows_of(case.inputs[name]) for name in self._indices)
        repeats = [len(np.unique(rows)) < rows.size for rows in indices]
        shorter = [bool(shortest < value_of(dim, case.choices)) for dim in self._windows]
        return dict(zip(self.samples, [*repeats, *shorter], strict=True))
