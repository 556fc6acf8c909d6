"""Kinds of fault from public reports, each modelled as a change to a right kernel."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.conformance import PerSequence, Rows, assert_conforms, operator, run
from lodcheck.reference.lod_tensor import like, rows_of
from lodcheck.reports.model.conditions import all_hold


def result_of(op, check, dtype="float32", **functions):
    backend = SimpleNamespace(__name__="kernels", dtypes=[dtype], **functions)
    (result,) = run(backend, ops=op, checks=check, dtypes=dtype, cases_dir=None).results
    assert result.cases
    return result


def findings(*arguments, **functions):
    return result_of(*arguments, **functions).findings


@pytest.mark.parametrize("second_call", ["reads the overwritten values", "refuses", "is right"])
def test_a_pullback_is_called_twice(second_call):
    def tanh_vjp(x):
        saved, calls = np.tanh(x), []

        def pullback(grads):
            if calls and second_call == "refuses":
                raise RuntimeError("the saved values are gone")
            calls.append(1)
            slope = saved if second_call.startswith("reads") else saved.copy()
            slope[...] = 1 - slope**2
            return {"x": grads["out"] * slope}

        return np.tanh(x), pullback

    found = findings("tanh", "purity", tanh_vjp=tanh_vjp)
    assert bool(found) == second_call.startswith("reads")
    assert all("same pullback is called again" in finding.message for finding in found)


def test_a_row_at_the_lowest_value_is_a_uniform_distribution():
    def softmax(x):
        rows = rows_of(x)
        masked = (rows == np.finfo(rows.dtype).min).all(axis=-1, keepdims=True)
        return like(x, np.where(masked, 0, rows_of(reference.softmax(x))))

    assert "actual 0" in findings("softmax", "extremes", softmax=softmax)[0].message


@pytest.mark.parametrize("op", ["softmax", "sequence_softmax"])
def test_the_gradient_beside_minus_infinity_is_judged(op):
    def gradient(grads, x):
        return {"x": getattr(reference, f"{op}_grad")(grads, x)["x"] + 0 * rows_of(x)}

    found = findings(op, "extremes", **{op: getattr(reference, op), f"{op}_grad": gradient})
    assert found[0].phase == "backward" and "actual nan" in found[0].message


@pytest.mark.parametrize(("tile", "compiles"), [(32, False), (256, False), (256, True)])
@pytest.mark.parametrize("op", ["softmax", "sequence_softmax"])
def test_a_running_softmax_whose_first_tile_is_all_masked(op, tile, compiles):
    def kernel(x):
        out = getattr(reference, op)(x)
        pairs = zip(x.sequences(), out.sequences(), strict=True) if op != "softmax" else ()
        for scores, own in pairs or zip(rows_of(x), rows_of(out), strict=True):
            if len(scores) > tile and np.isneginf(scores[:tile]).all():
                own[...] = np.nan  # as exp(-inf - -inf) is
        return out

    assert "actual nan" in findings(op, "extremes", few_shapes=compiles, **{op: kernel})[0].message


def test_a_product_that_needs_aligned_columns_still_meets_many_of_them():
    def fc(x, weight, bias=None):
        assert weight.shape[1] % 16 == 0
        out = reference.fc(x, weight, bias)
        return like(out, rows_of(out) + (weight.shape[1] > 512))

    supports = {"fc": {"output_width": lambda columns: columns % 16 == 0}}
    (finding,) = findings("fc", "scale", fc=fc, supports=supports)
    assert finding.symptom == "wrong values" and finding.features["output_width"] == 528


def test_a_kernel_for_odd_widths_in_one_interval():
    def softmax(x):
        rows = rows_of(reference.softmax(x)).copy()
        if 513 <= rows.shape[-1] <= 1021 and rows.shape[-1] % 2:
            rows[..., -1] = 0
        return like(x, rows)

    (finding,) = findings("softmax", "scale", "float64", softmax=softmax)
    assert 513 <= finding.features["width"] <= 1021
    inside = [all_hold(finding.conditions, finding.features | {"width": n}) for n in (511, 513, 514, 777)]
    assert inside == [False, True, False, True]


@pytest.mark.parametrize(("value", "wrong"), [(-1e-17, 0.0), (1e-5, 1.001e-5)])
def test_small_inputs_of_tanh_keep_their_digits(value, wrong):
    case = np.array([[value]])
    with pytest.raises(AssertionError, match="allowance"):
        assert_conforms(SimpleNamespace(tanh=lambda x: np.full_like(x, wrong)), "tanh", case)
    assert_conforms(SimpleNamespace(tanh=lambda x: np.tanh(x)), "tanh", case)


def test_the_sweep_finds_one_wrong_number_of_a_16_bit_type():
    value = np.float16(0.3127)
    result = result_of("tanh", "extremes", "float16", tanh=lambda x: np.where(x == value, x, np.tanh(x)))
    (finding,), (worst,) = result.findings, result.accuracy.ulps
    assert finding.features["rows"] == finding.features["width"] == 1
    assert f"The input there is {float(value):.9g}" in finding.message
    assert worst.input == value and worst.ulps == pytest.approx(40, abs=1)


def test_a_derivative_of_the_other_sign_is_a_finding():
    def tanh_grad(grads, x):
        return {"x": grads["out"] * (1 - np.tanh(x) ** 2 - np.float32(1e-7))}

    found = findings("tanh", "gradient", tanh=lambda x: np.tanh(x), tanh_grad=tanh_grad)
    assert {(finding.phase, finding.symptom) for finding in found} == {("backward", "wrong sign")}


@pytest.mark.parametrize("faulty", [False, True])
def test_a_defined_function_of_one_element_is_swept(faulty):
    @operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
    def squash(x):
        return x / (1 + np.abs(x))

    def kernel(x):
        rows = x.data.astype(np.float32)
        wrong = faulty & (x.data == np.float16(-77.5))
        return x.with_data(np.where(wrong, 0, rows / (1 + np.abs(rows))).astype(x.data.dtype))

    result = result_of(squash, "extremes", "float16", squash=kernel)
    assert [finding.features["rows"] for finding in result.findings] == [1] * faulty
    assert result.accuracy.ulps[0].input == -77.5 if faulty else result.accuracy.ulps[0].ulps <= 1


def test_a_defined_operator_meets_masks_in_both_passes():
    @operator(inputs={"x": Rows("D")}, outputs={"out": PerSequence("D")})
    def total_weight(x):
        return np.exp(np.minimum(x, 1)).sum(axis=0)

    def gradient(grads, x):
        return {"x": np.where(np.isneginf(x.data), np.nan, total_weight.grad(grads, x)["x"])}

    found = findings(
        total_weight, "extremes", total_weight=lambda x: total_weight(x), total_weight_grad=gradient
    )
    assert found[0].phase == "backward" and "actual nan" in found[0].message


def test_a_kernel_for_sequences_that_are_both_long_and_wide():
    def sequence_pool(x, *, pool_type, pad_value):
        wrong = x.lengths.max() > 1024 and x.data.ndim > 1 and x.data.shape[-1] >= 32
        return reference.sequence_pool(x.with_data(x.data + wrong), pool_type=pool_type, pad_value=pad_value)

    (finding,) = findings("sequence_pool", "scale", sequence_pool=sequence_pool)
    assert max(finding.lengths) > 1024 and finding.features["width"] >= 32


@pytest.mark.parametrize("op", ["elu", "leaky_relu"])
def test_an_attribute_of_zero_taken_for_none(op):
    def kernel(x, alpha):
        return getattr(reference, op)(x, **({"alpha": alpha} if alpha else {}))

    (finding,) = findings(op, "output", **{op: kernel})
    assert "alpha is 0" in finding.when


def test_the_largest_values_meet_a_second_lod_without_rows():
    def sequence_attention(q, k, v):
        out = reference.sequence_attention(q, k, v)
        return out if len(k.data) else like(out, out.data + 0 * q.data.sum())

    found = findings("sequence_attention", "extremes", "float16", sequence_attention=sequence_attention)
    assert any(finding.features["values"] == "limit" for finding in found)


def test_a_layout_is_not_blamed_for_a_result_that_is_wrong_now_and_then():
    calls = count()

    def tanh(x):
        return like(x, np.tanh(rows_of(x)) + (next(calls) % 23 == 3))

    assert {finding.symptom for finding in findings("tanh", "layout", tanh=tanh)} == {"wrong values"}


def test_an_activation_overflows_inside_a_recurrence():
    naive = reference.Activation(lambda x: np.log1p(np.exp(x)), lambda x: 1 / (1 + np.exp(-x)))

    def rnn_layer(x, weight_ih, weight_hh, activation):
        activation = naive if activation == "softplus" else activation
        return reference.rnn_layer(x, weight_ih, weight_hh, activation=activation)

    (finding,) = findings("rnn_layer", "extremes", rnn_layer=rnn_layer)
    (condition,) = finding.conditions
    assert condition.feature == "softplus_input_max" and 88 < condition.min < 89.5


@pytest.mark.parametrize("error", [0, 1])
def test_the_outputs_beside_a_pullback_that_declines_are_judged(error):
    def pullback(grads):
        raise NotImplementedError

    functions = {"tanh": reference.tanh, "tanh_grad": reference.tanh_grad}
    found = findings("tanh", "gradient", tanh_vjp=lambda x: (np.tanh(x) + error, pullback), **functions)
    assert ["Through tanh_vjp only" in finding.message for finding in found] == [True] * error


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("place", "is_lost"), [(0, np.isnan), (-1, np.isnan), (-1, np.isposinf)])
def test_a_value_that_is_lost_only_at_an_edge_of_the_batch(place, is_lost, seed):
    def sequence_reverse(x):
        rows = x.data.copy()
        if rows.size > 8 and is_lost(rows.flat[place]):
            rows.flat[place] = 0
        return reference.sequence_reverse(x.with_data(rows))

    selection = {"ops": "sequence_reverse", "dtypes": "float32", "checks": "extremes", "seed": seed}
    assert (
        run(SimpleNamespace(sequence_reverse=sequence_reverse), **selection, cases_dir=None).exit_status == 1
    )
