"""The backends that ship with lodcheck."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Builtin:
    target: str  # package.module[:object]
    summary: str
    requires: tuple[str, ...] = ()  # top-level modules
    install: str = ""


def _extra(name: str) -> str:
    return f'pip install ".[{name}]" in a lodcheck checkout'


BUILTINS = {
    "reference": Builtin("lodcheck.reference", "The plain equations that define the numerics"),
    "numpy": Builtin("lodcheck.backends.numpy_backend", "Time-major batches on the CPU"),
    "paddle": Builtin(
        "lodcheck.backends.paddle_backend", "PaddlePaddle's LoD kernels", ("paddle",), _extra("paddle")
    ),
}
