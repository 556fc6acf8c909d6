"""A built-in operator that is declared as a user's is, and so has no allowance of its own."""

from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.conformance.operators.declaration import Declared, Operator


def built_in(definition: Declared, **changes: Any) -> Operator:
    """The reference gives the expected results, with its own gradients. The definition gives the allowance."""
    name = definition.declaration.name
    forward, backward = getattr(reference, name), getattr(reference, f"{name}_grad")
    return replace(definition.declaration, forward=forward, backward=backward, added_later=True, **changes)
