"""The limit of giving rows that are already projected to a layer that projects its input itself."""

from typing import Any


def decline_unless_projectable(rows: Any) -> None:
    """An identity matrix passes finite rows and whole rows of NaN unchanged, and no others: 0 x inf is NaN.

    `rows` is a numpy array or a PyTorch tensor.
    """
    finite, missing = abs(rows) < float("inf"), rows != rows
    if not (finite.all(1) | missing.all(1)).all():
        raise NotImplementedError(
            "a lone NaN or infinity in x would spread to every gate in the layer's own input projection"
        )
