"""The quick ways to draw noise and to count ulps are as good as the plain ones."""

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import make_case
from lodcheck.conformance.operators.registry import load_registry
from lodcheck.conformance.tolerance.expectation import Expectation
from lodcheck.conformance.tolerance.noise import noise_rounds
from lodcheck.conformance.tolerance.rounding import rounding_of
from lodcheck.conformance.tolerance.ulps import worst_ulps
from lodcheck.reports.model.run import INPUT_EDGES


def test_noise_is_even_within_its_size_never_repeats_and_is_the_same_for_every_case():
    def drawn():
        runs = [noise for each in noise_rounds(1e-7, True) for noise in each]
        shapes = [(3,), (50, 100), (), (0, 3), (999,)]
        return np.concatenate([n.draw(np.zeros(shape)).ravel() / n.size for n in runs for shape in shapes])

    shares = drawn()
    counts, _ = np.histogram(shares, 10, (-1, 1))
    assert counts.sum() == len(np.unique(shares)) == len(shares) and counts.min() > 0.9 * counts.max()
    np.testing.assert_array_equal(drawn(), shares)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_error_counts_in_the_stretch_of_its_input_and_in_the_spacing_below_its_value(dtype):
    edges, case = np.array(INPUT_EDGES, dtype), make_case("softsign", dtype, [1])
    for value in [*edges, *np.nextafter(edges, 9e9), *np.nextafter(edges, -9e9), -3e38, 3e38]:
        x = np.full((1, 1), value, dtype)
        expectation = Expectation(
            load_registry()["softsign"], case.with_inputs(x=x), rounding_of(dtype), "forward"
        )
        size = abs(reference.softsign(x.astype(float))).astype(dtype)
        errors = 3.0 * (size - np.nextafter(size, 0)).astype(float)
        found = worst_ulps(expectation, "out", expectation.values["out"] + errors, errors)
        places = [(each.by_input.index(3), each.ulps) for each in found]
        assert places == [(np.searchsorted(edges, value, "right"), 3)] * int(abs(value) > 1e-30)
