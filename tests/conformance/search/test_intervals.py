from dataclasses import replace

import numpy as np
import pytest

from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.checks import EXTREMES, SCALE
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.operators.registry import built_in
from lodcheck.conformance.search.planning import PROFILES, fixed, search_space


def recipes(op, check, dtype, profile="standard", **limits):
    domain = search_space(built_in()[op], Support(tuple(DTYPES), ("grad",), limits, limits), check)
    return list(fixed(domain, check, dtype, PROFILES[profile], 0))


def sweep(op, dtype, profile="standard"):
    return [each for each in recipes(op, EXTREMES, dtype, profile) if each["values"] == "every_value"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("op", "extent", "most"),
    [
        *(("softmax", "width", 13), ("fc", "output_width", 13), ("sequence_pool", "length", 13)),
        *(("lstm", "width", 10), ("lstm", "length", 13)),
        *(("sequence_attention", "V", 13), ("sequence_attention", "length", 13)),
    ],
)
def test_each_interval_has_an_odd_an_even_and_a_round_value(op, extent, most, dtype):
    def met(*dtypes):
        domain = search_space(built_in()[op], Support(dtypes, ("grad",)), SCALE)
        found = fixed(domain, SCALE, dtype, PROFILES["standard"].for_kernel(dtypes), 0)
        return {n for each in found for n in (each.lengths if extent == "length" else [each[extent]])}

    # Where cases are costly, a dtype that does not lead may have only one of the three.
    assert {(n - 1).bit_length() for n in met(*DTYPES)} >= set(range(6, most + 1))
    values = met(*DTYPES) if op in ("softmax", "sequence_pool") else met(dtype)
    for power in range(6, most + 1):
        inside = [value for value in values if 2 ** (power - 1) < value <= 2**power]
        assert any(n % 2 for n in inside) and any(n % 4 == 2 for n in inside), power
        assert any(n % 8 == 0 for n in inside), power


def test_intervals_keep_to_the_declared_sizes():
    widths = {
        each["width"] for each in recipes("softmax", SCALE, "float32", width=tuple(range(64, 3000, 64)))
    }
    assert all(width % 64 == 0 for width in widths) and 2048 < max(widths) < 3000


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_sweep_has_every_number_of_a_16_bit_type(dtype):
    (recipe,) = sweep("relu", dtype)
    every = np.arange(2**16, dtype=np.uint16).view(DTYPES[dtype])
    swept = build(built_in()["relu"], recipe).first
    with np.errstate(invalid="ignore"):
        assert set(swept[swept == swept].view(np.uint16)) == set(every[every == every].view(np.uint16))


@pytest.mark.parametrize(("dtype", "binades"), [("float32", 254), ("float64", 2046)])
def test_a_sweep_has_a_million_numbers_across_every_binade(dtype, binades):
    (recipe,) = sweep("relu", dtype)
    swept = build(built_in()["relu"], recipe).first
    normal = swept[np.isfinite(swept) & (np.abs(swept) >= np.finfo(dtype).smallest_normal)]
    assert len(np.unique(normal)) > 10**6
    assert all(len(np.unique(np.frexp(normal[normal * sign > 0])[1])) == binades for sign in (1, -1))


def test_deep_walks_through_all_of_float32():
    parts = sweep("relu", "float32", "deep")
    assert [part.seed for part in parts] == list(range(0, 2**32, 2**20))
    assert parts[0].rows * parts[0]["width"] == 2**20
    relu, half = built_in()["relu"], replace(parts[0], lengths=(4,))
    first, opposite = (build(relu, replace(half, seed=seed)).first for seed in (0, 2**31))
    np.testing.assert_array_equal(first, -opposite)  # only an odd stride, which meets all, gives this


def test_each_kernel_that_an_attribute_names_goes_through_the_intervals():
    found = {(each["pool_type"], each["width"]) for each in recipes("sequence_pool", SCALE, "float64")}
    odd = {kind for kind, width in found if 512 < width <= 1024 and width % 2}
    assert odd == set(built_in()["sequence_pool"].axes["pool_type"])


@pytest.mark.parametrize("dtypes", [("float32",), ("float32", "bfloat16"), tuple(DTYPES)])
def test_the_dtypes_of_a_kernel_that_compiles_reach_every_interval_between_them(dtypes):
    domain = search_space(built_in()["softmax"], Support(dtypes, ("grad",)), SCALE)
    profile = PROFILES["standard"].for_kernel(dtypes)
    found = [each for dtype in dtypes for each in fixed(domain, SCALE, dtype, profile, 0, few_shapes=True)]
    assert {(each["width"] - 1).bit_length() for each in found} >= set(range(1, 14))
    if len(dtypes) == 1:
        assert {(each["width"] - 1).bit_length() for each in found if each["width"] % 2} >= set(range(2, 14))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", ["fc", "grouped_matmul", "gru_layer"])
def test_a_case_is_large_in_every_size_and_in_its_rows(op, dtype):
    sizes = built_in()[op].sizes
    assert any(
        min(each[size] for size in sizes) >= 64 and each.rows >= 32 for each in recipes(op, SCALE, dtype)
    )


def test_a_recurrence_has_gradients_in_sequences_of_over_512_and_over_4096_steps():
    lengths = [max(each.lengths) for each in recipes("gru", SCALE, "float32") if each["upstream"]]
    assert any(512 < length <= 1024 for length in lengths) and max(lengths) > 4096


def test_the_leading_dtype_gets_both_ends_of_each_large_interval():
    found = recipes("softmax", SCALE, "float32")
    ends = {end for power in range(8, 13) for end in (2**power + 1, 2 ** (power + 1))}
    assert ends <= {each["width"] for each in found if each.rows > 1} and ends <= {
        max(each.lengths) for each in found
    }


def test_attention_meets_the_shapes_of_real_models():
    found = [
        (each, each.lengths, lengths_of(each, "keys"))
        for each in recipes("sequence_attention", SCALE, "float32")
    ]
    tiled = {
        each["K"] for each, queries, keys in found if each["upstream"] and min(max(queries), max(keys)) > 256
    }
    assert tiled >= {64, 128, 256}
    assert any(max(queries) == 1 and max(keys) > 4096 for _, queries, keys in found)
    assert any(len(queries) >= 16 and set(queries) == {32} for _, queries, _ in found)
