"""How every built-in operator is declared: with the keywords of `operator`, and the refinements that it names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from lodcheck import reference
from lodcheck.conformance.operators.declaration import Axes, Declared, Operations, Operator, declare
from lodcheck.conformance.operators.defining import reading

Choices = Mapping[str, Any]
_BERT_BASE = {"width": 768}  # the model of the operators that only move or map values


def built_in(
    function: Any,
    *,
    attributes: Mapping[str, Iterable[Any]] | None = None,
    sizes: Axes | None = None,
    real_values: Mapping[str, Iterable[Any]] | None = None,
    **refinements: Any,
) -> Operator:
    """The reference of that name gives the expected results, with its own gradients.

    Args:
        function: A definition, which brings those three keywords and an allowance. Or the reference itself, or its
            signature, which declares the tensors alone.
        sizes: The values to draw. Unlike a user's operator, it takes any other too.
        refinements: Fields of `Operator`. `real_choices` and `operations` describe a real model, for `bench`.
    """
    signature = getattr(function, "signature", function)
    forward, backward = (
        refinements.pop(key, None) or getattr(reference, signature.name + suffix)
        for key, suffix in (("forward", ""), ("backward", "_grad"))
    )
    if isinstance(function, Declared):
        own = function.declaration
        own = replace(own, sizes={**own.sizes, **own.size_limits}, size_limits={})
    else:
        values = reading.attribute_values(signature, attributes)
        own = declare(
            signature,
            forward,
            backward,
            allowance=refinements.pop("allowance"),
            attribute_values={attribute: values[attribute] for attribute in attributes or ()},
            sizes=sizes or {},
            real_values=reading.real_values(signature, real_values),
        )
    refinements.setdefault("real_choices", _BERT_BASE if "width" in own.sizes else {})
    return replace(own, forward=forward, backward=backward, **refinements)


def for_each_row(count: Callable[[Choices], float]) -> Operations:
    """A product counts as a multiplication and an addition, and a recurrence as it is written, row by row."""
    return lambda choices, lengths, _: count(choices) * int(lengths.sum())
