"""A backward pass may read the stored outputs. Where their rounding stays in nearby calls, it errs steadily too."""

import math

import numpy as np

from lodcheck.conformance.cases.nearby import nearby_case
from lodcheck.conformance.operators.case import Case, float_arrays, widened
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.reference.lod_tensor import Array

_LEAST_MOVE = 1.5  # epsilons, by which a value has to move for its rounding to be drawn anew
_CALLS = 8
_BEYOND_CHANCE = 4  # standard deviations


def may_explain(expectation: Expectation, excess: float) -> bool:
    """Whether the outputs' rounding may be behind gradients whose steady error is this far above its bound."""
    if not (expectation.backward and expectation.allowance.follows_one_algorithm):
        return False
    operator, case, rounding = expectation.operator, expectation.case, expectation.rounding

    def outputs_of(own: Case) -> list[Array]:
        return [widened(rows) for rows in float_arrays(operator.run_forward(own)).values()]

    def nearby(number: int) -> list[Array]:
        stored = case.map_floats(lambda rows: rows.astype(rounding.dtype))
        return outputs_of(nearby_case(operator, stored, number, rounding.epsilon).map_floats(widened))

    def rounding_errors(outputs: list[Array]) -> Array:
        values = np.concatenate([rows.ravel() for rows in outputs])
        errors = widened(values.astype(rounding.dtype)) - values
        return np.where(np.isfinite(errors), errors, 0.0)

    here, near = outputs_of(case), nearby(0)
    if all(_hardly_moves(*pair, rounding.epsilon) for pair in zip(here, near, strict=True)):
        return True
    # A stored log-sum is read as an exponent, so its absolute error is a relative one of the gradients.
    if np.abs(first := rounding_errors(here)).max(initial=0) < excess:
        return False
    errors = np.array([first, *map(rounding_errors, [near, *map(nearby, range(1, _CALLS))])])
    return _agree_beyond_chance(errors) and bool(np.abs(errors.mean(axis=0)).max() >= excess)


def _hardly_moves(here: Array, near: Array, epsilon: float) -> bool:
    places = np.isfinite(here)
    return bool(np.linalg.norm((near - here)[places]) < _LEAST_MOVE * epsilon * np.linalg.norm(here[places]))


def _agree_beyond_chance(errors: Array) -> bool:
    """Whether the calls, one in each row, err the same way. They do where a sum absorbs its smaller terms."""
    squares = (errors**2).sum(axis=0)
    products = (errors.sum(axis=0) ** 2 - squares).sum()
    return bool(products > _BEYOND_CHANCE * math.sqrt(2 * (squares**2 - (errors**4).sum(axis=0)).sum()))
