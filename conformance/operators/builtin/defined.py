"""A built-in operator that is declared as a user's is, and so has no allowance of its own."""

from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.conformance.operators.declaration import Declared, Operator


def built_in(definition: Declared, **changes: Any) -> Operator:
    """The reference gives the expected results, with its own gradients. The definition gives the allowance."""
    own = definition.declaration
    return replace(
        own,
        # Its `sizes` are those to draw. Any other is valid too.
        sizes={**own.sizes, **own.size_limits},
        size_limits={},
        **{"forward": getattr(reference, own.name), "backward": getattr(reference, f"{own.name}_grad")}
        | changes,
    )
