"""A built-in operator that is declared as a user's is, and so has no allowance of its own."""

from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.conformance.operators.builtin.silent_sequences import skipping_silent_sequences
from lodcheck.conformance.operators.declaration import Declared, Operator


def built_in(definition: Declared, **changes: Any) -> Operator:
    """The reference gives the expected results, with its own gradients. The definition gives the allowance."""
    name = definition.declaration.name
    forward = getattr(reference, name)
    backward = skipping_silent_sequences(forward.signature, getattr(reference, f"{name}_grad"))
    return replace(
        definition.declaration, added_later=True, **{"forward": forward, "backward": backward} | changes
    )
