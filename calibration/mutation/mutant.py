"""One change to one source file."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Mutant:
    file: Path
    line: int
    old: str  # the statement or line
    new: str
    source: str = field(repr=False)  # of the whole file, changed

    @property
    def name(self) -> str:
        """It outlasts changes elsewhere in the file. Equal changes to equal lines have the same."""
        digest = hashlib.sha256(f"{self.old}\n{self.new}".encode()).hexdigest()
        return f"{self.file.name}-{digest[:6]}"

    def rank(self, seed: int) -> bytes:
        """A sample is the mutants of the lowest ranks."""
        return hashlib.sha256(f"{seed} {self.name}".encode()).digest()
