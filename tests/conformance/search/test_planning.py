"""What a profile covers."""

from itertools import combinations, islice, product
from types import SimpleNamespace

import pytest

from lodcheck import reference
from lodcheck.conformance import checks, run
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.features import length_features
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.search.planning import PROFILES, fixed, planned, search_space
from lodcheck.reports.model.encoding import to_json
from tests.conformance.builtin import OPERATORS

SUPPORT = Support(("float32",), ("grad",))


def plan(op, check, seed=0):
    operator, profile = OPERATORS[op], PROFILES["standard"]
    usual = dict.fromkeys(operator.activations, ("sigmoid", "tanh", "relu", "identity"))
    domain = search_space(operator, Support(("float32",), ("grad",), usual, usual), check)
    return domain, list(
        islice(planned(domain, check, "float32", profile, seed), profile.budget(operator, check, "float32"))
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("op", ["lstm", "gru", "sequence_pool"])
def test_standard_brings_every_pair_of_choices_together(op, seed):
    domain, recipes = plan(op, checks.GRADIENT, seed)
    assert all(domain.contains(recipe) for recipe in recipes)
    for first, second in combinations(domain.axes, 2):
        if "width" in (first, second) and {first, second} & {
            *domain.operator.activations,
            "values",
            "upstream",
        }:
            continue  # too many for the standard profile
        valid = {
            (a, b)
            for a, b in product(domain.axes[first], domain.axes[second])
            if domain.fits({}, first, a) and domain.fits({first: a}, second, b)
        }
        assert {(recipe[first], recipe[second]) for recipe in recipes} == valid, (first, second)


def test_every_kind_of_batch_meets_every_flag():
    _, recipes = plan("lstm", checks.OUTPUT)
    kinds = [name for name, value in length_features([]).items() if isinstance(value, bool)]
    for kind, flag in product(kinds, ["is_reverse", "has_h0", "use_peepholes"]):
        assert len({(length_features(recipe.lengths)[kind], recipe[flag]) for recipe in recipes}) == 4


def test_scale_crosses_the_limits_of_blocks_and_grids():
    domain, _ = plan("lstm", checks.SCALE)
    recipes = list(fixed(domain, checks.SCALE, "float32", PROFILES["standard"], 0))
    widths = {recipe["width"] for recipe in recipes}
    assert all(any(limit < width <= 2 * limit for width in widths) for limit in (128, 256, 1024))
    assert any(len(recipe.lengths) > 1024 and recipe.rows > 65_536 for recipe in recipes)
    assert any(max(recipe.lengths) > 65_536 for recipe in recipes)


def test_a_seed_decides_the_cases():
    assert (
        plan("gru", checks.OUTPUT, 5)[1]
        == plan("gru", checks.OUTPUT, 5)[1]
        != plan("gru", checks.OUTPUT, 6)[1]
    )


def test_results_do_not_depend_on_processes_or_shards():
    def results(**options):
        outcome = run(
            "numpy", ops=["gru", "tanh"], dtypes="float32", profile="quick", cases_dir=None, **options
        )
        return {(r.op, r.check): to_json(r) | {"seconds": 0} for r in outcome.results}

    first, second = (results(shard=f"{part}/2", in_process=True) for part in (1, 2))
    assert first and second and not first.keys() & second.keys()
    assert first | second == results(jobs=2)


def test_a_kernel_with_only_16_bits_gets_as_many_cases_as_one_with_float32():
    def cases(*dtypes):
        backend = SimpleNamespace(sequence_reverse=reference.sequence_reverse, dtypes=dtypes)
        selected = {"ops": "sequence_reverse", "dtypes": dtypes[0], "checks": "output", "cases_dir": None}
        return run(backend, **selected).results[0].cases

    assert cases("bfloat16", "float16") == cases("float32") > 2 * cases("bfloat16", "float32")


def large_cases(op, dtype, profile, *kernel_dtypes):
    domain = search_space(OPERATORS[op], SUPPORT, checks.SCALE)
    return list(fixed(domain, checks.SCALE, dtype, PROFILES[profile].for_kernel(kernel_dtypes), 0))


@pytest.mark.parametrize("op", ["lstm", "relu"])
@pytest.mark.parametrize("dtypes", [("float32", "float64"), ("float64", "float16"), ("bfloat16",)])
def test_the_largest_cases_run_in_a_dtype_that_the_kernel_has(op, dtypes):
    assert max(recipe.rows for recipe in large_cases(op, dtypes[0], "standard", *dtypes)) > 65_536


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["lstm_layer", "linear_attention", "sequence_attention", "state_space_scan"])
def test_quick_has_gradients_across_tiles_in_every_dtype(op, dtype):
    longest = [max(each.lengths) for each in large_cases(op, dtype, "quick", *DTYPES) if each["upstream"]]
    assert sum(length > 64 for length in longest) >= 3 and max(longest) > 128


@pytest.mark.parametrize("op", ["sequence_attention", "linear_attention"])
def test_a_kernel_for_wide_heads_alone_still_meets_several_tiles_of_rows(op):
    limits = {"K": (64, 128), "V": (64, 128)}
    domain = search_space(OPERATORS[op], Support(("float32",), ("grad",), limits, limits), checks.GRADIENT)
    recipes = islice(planned(domain, checks.GRADIENT, "float32", PROFILES["standard"], 0), 140)
    longest = [max(recipe.lengths) for recipe in recipes]
    assert sum(length > 32 for length in longest) >= 14 and max(longest) >= 128
