"""A backend made by editing the source of a right one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lodcheck.backends import load

KERNEL = Path(__file__).with_name("kernel.py")
PADDED_KERNEL = Path(__file__).with_name("padded_kernel.py")


@dataclass(frozen=True)
class Edited:
    name: str
    # Pairs of old and new text. The old must occur exactly once; an empty one appends the new.
    edits: tuple[str, ...]
    original: Path = field(default=KERNEL, kw_only=True)

    def source(self) -> str:
        text = self.original.read_text()
        for old, new in zip(self.edits[::2], self.edits[1::2], strict=True):
            if old and text.count(old) != 1:
                raise ValueError(
                    f"{self.name}: {old!r} occurs {text.count(old)} times in {self.original.name}"
                )
            text = text.replace(old, new) if old else f"{text}\n{new}\n"
        return text

    def write(self, folder: Path) -> Path:
        path = folder / ("".join(letter if letter.isalnum() else "_" for letter in self.name) + ".py")
        path.write_text(self.source())
        return path

    def load(self, folder: Path) -> Any:
        """A new module each time, with nothing kept from earlier calls."""
        return load(str(self.write(folder)))


def edited(name: str, *edits: str, original: Path = KERNEL) -> Edited:
    return Edited(name, edits, original=original)


# To 10 bits of mantissa, as tensor cores round the operands of a product.
TF32_PRODUCTS = (
    "return a @ b",
    "return tf32(a) @ tf32(b)",
    "",
    """
def tf32(a):
    mantissa, exponent = np.frexp(a)
    return np.ldexp(np.rint(mantissa * 2048) / 2048, exponent) if a.dtype == np.float32 else a
""",
)
