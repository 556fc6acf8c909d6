"""Runs the suite on a backend with one mutant in it, as far as the first failure."""

import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibration.mutation.mutant import Mutant
from lodcheck.backends import BackendError
from lodcheck.backends.cupy_backend import sources
from lodcheck.backends.cupy_backend.emulator.build import build
from lodcheck.conformance.execution.isolation import open_session
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.running.cells import Search
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.running.runner import selected_cells
from lodcheck.conformance.search.planning import PROFILES
from lodcheck.reference.activations import ACTIVATIONS
from lodcheck.reports.compare.columns import grouped

UNUSABLE, SURVIVED = "does not build or import", "survived"
_TIMEOUT = 20.0
_RECURRENCES = ("lstm", "gru", "rnn_layer")
_LAYERS = ("lstm_layer", "gru_layer", "rnn_layer")
_ACTIVATIONS = tuple(ACTIVATIONS)
# The operators that a file serves, where that is not all. A catch by any other is lost, which only lowers the score.
_SERVED = {
    **dict.fromkeys(("lstm_op", "lstm"), ("lstm", "lstm_layer")),
    **dict.fromkeys(("gru_op", "gru"), ("gru", "gru_layer")),
    **dict.fromkeys(("packing", "recurrence", "persistent", "stepwise", "weight_tiles"), _RECURRENCES),
    **dict.fromkeys(("pool_op", "pool"), ("sequence_pool", "sequence_expand", "embedding", "add")),
    **dict.fromkeys(("more_activations", "elementwise"), (*_ACTIVATIONS, "add", "multiply")),
    "activations": (*_ACTIVATIONS, *_RECURRENCES),
    "normal": ("gelu",),
    "rnn_op": ("rnn_layer",),
    "layers": _LAYERS,
    "attention": ("sequence_attention",),
    "linear_attention_op": ("linear_attention",),
    "state_space": ("state_space_scan",),
    "causal_conv": ("sequence_causal_conv",),
    "grouped_product": ("grouped_matmul",),
    **dict.fromkeys(("segments", "sums"), ("sequence_pool", "sequence_softmax", "sequence_expand", "fc")),
    "products": ("fc", *_RECURRENCES),
    "probabilities": ("softmax", "sequence_softmax", "cross_entropy"),
    "dense_ops": ("fc", "softmax", "cross_entropy", "embedding", "add", "multiply"),
    "sequence_ops": tuple(f"sequence_{op}" for op in ("softmax", "reverse", "expand", "pad", "unpad")),
}
_EMULATED = """
from pathlib import Path
from lodcheck.backends.cupy_backend.backend import KernelBackend
from lodcheck.backends.cupy_backend.emulator.device import EmulatedDevice

backend = KernelBackend(EmulatedDevice(folder=Path(__file__).with_name("mutated")), {path!r})
"""


def outcome_of(mutant: Mutant, profile: str = "standard") -> str:
    """The first cell that fails, or else `SURVIVED` or `UNUSABLE`."""
    operators, options = load_registry(), Options(PROFILES[profile], explain=False)
    served = _SERVED.get(mutant.file.stem, operators)
    cells = [cell for op in served for cell in selected_cells(operators, op, None, None)]
    try:
        with _backend(mutant) as backend, open_session(backend, operators, _TIMEOUT) as session:
            # Cells are independent, so they can take turns, and one dtype can go first.
            for own in grouped(cells, lambda cell: cell.dtype).values():
                waiting = deque((cell, Search(session, cell, options)) for cell in own)
                while waiting:
                    cell, search = waiting.popleft()
                    goes_on = search.step()
                    if search.has_failed:
                        return f"{cell.op} {cell.dtype} {cell.check}"
                    waiting += [(cell, search)] * goes_on
    except BackendError:
        return UNUSABLE
    return SURVIVED


@contextmanager
def _backend(mutant: Mutant) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder, entry = Path(name, "mutated"), Path(name, "entry.py")
        shutil.copytree(mutant.file.parent, folder, ignore=shutil.ignore_patterns("__pycache__"))
        (folder / mutant.file.name).write_text(mutant.source)
        if mutant.file.suffix == ".py":
            entry.write_text("import mutated as backend")
            yield f"{entry}:backend"
            return
        path = {"stepwise": "stepwise", "persistent": "persistent", "weight_tiles": "persistent"}
        entry.write_text(_EMULATED.format(path=path.get(mutant.file.stem, "auto")))
        built = {build(file, folder) for file in sources.files()}
        try:
            yield f"{entry}:backend"
        finally:
            for library in built - {build(file, sources.KERNEL_FOLDER) for file in sources.files()}:
                library.unlink()
