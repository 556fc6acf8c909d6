"""Kernels that are right but for real models' sizes and attributes, or for values that only they meet."""

from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import BackendError
from lodcheck.backends import numpy_backend as fast
from lodcheck.conformance import PerSequence, Rows, Shared, make_case, operator, run
from lodcheck.conformance.cases.affording import work_of
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.checks import SCALE
from lodcheck.conformance.execution.session import InProcessSession
from lodcheck.conformance.operators.registry import built_in, load_registry
from lodcheck.conformance.running import cells
from lodcheck.conformance.running.options import Options
from lodcheck.conformance.search.planning import PROFILES, Cell, fixed, search_space
from lodcheck.reference.lod_tensor import LoDTensor, like, rows_of
from tests.conformance.commands import write_backend

SEEDS = pytest.mark.parametrize("seed", [0, 1])


def session_of(op, dtype="float32", **members):
    backend = SimpleNamespace(__name__="kernels", dtypes=[dtype], **members)
    return InProcessSession(backend, load_registry(None, [op]))


def searched(op, check, seed, dtype="float32", profile="standard", **members):
    """It stops at the first failure, and does not explain it."""
    cell = Cell(getattr(op, "__name__", op), dtype, check)
    options = Options(PROFILES[profile], seed, explain=False)
    return cells.search(session_of(op, dtype, **members), cell, options)


def large_recipes(op, dtype="float32", seed=0, **members):
    session, name = session_of(op, dtype, **members), getattr(op, "__name__", op)
    domain = search_space(session.operators[name], session.support(name), SCALE)
    return list(fixed(domain, SCALE, dtype, PROFILES["standard"].for_kernel((dtype,)), seed))


@SEEDS
def test_long_caches_whose_heads_are_all_merged_with_the_first_ones_weights(seed):
    def sequence_attention(q, k, v):
        out = fast.sequence_attention(q, k, v).data
        if q.data.shape[1] >= 8 and q.data.shape[2] >= 64 and k.lengths.max() > 512:
            n = int(k.lengths.argmax())
            queries, keys, values = (list(each.sequences())[n] for each in (q, k, v))
            parts = [
                reference.attention_with_lse(
                    *(LoDTensor.from_lengths(x, [[len(x)]]) for x in (queries, keys[s], values[s]))
                )
                for s in (slice(512), slice(512, None))
            ]
            share = 1 / (1 + np.exp(parts[1][1].data - parts[0][1].data))[:, :1, None]
            out[q.offsets[n] : q.offsets[n + 1]] = share * parts[0][0].data + (1 - share) * parts[1][0].data
        return q.with_data(out)

    supports = {"sequence_attention": {"empty_sequences": [False]}}
    result = searched(
        "sequence_attention",
        "scale",
        seed,
        sequence_attention=sequence_attention,
        supports=supports,
    )
    assert result.status == "fail"


def in_chunks(fault):
    """The delta rule in chunks of 64 rows."""

    def rows(value, start, end):
        return None if value is None else LoDTensor.from_lengths(value.data[start:end], [[end - start]])

    def linear_attention_vjp(q, k, v, log_decay=None, beta=None, h0=None, scale=None):
        (out, last), pullback = fast.linear_attention_vjp(
            q, k, v, log_decay=log_decay, beta=beta, h0=h0, scale=scale
        )
        n = int(q.lengths.argmax())
        start, end = q.offsets[n : n + 2].tolist()
        if log_decay is not None:
            state, first = None if h0 is None else h0[n : n + 1], log_decay.data[start : start + 64]
            for top in range(start, end, 64):
                own = [rows(each, top, min(top + 64, end)) for each in (q, k, v, log_decay, beta)]
                part, new = fast.linear_attention(
                    *own[:3], log_decay=own[3], beta=own[4], h0=state, scale=scale
                )
                if top > start and fault == "the first chunk's decay":
                    wrong, right = (
                        np.exp(x.astype("f").sum(0)).reshape(len(new[0]), -1, 1) for x in (first, own[3].data)
                    )
                    new = (new + (wrong - right) * state).astype(new.dtype)
                if end - start > 64:
                    out.data[top : top + len(part.data)], last[n] = part.data, new[0]
                state = new

        def cut(grads):
            gradients = pullback(grads)
            if end - start > 64 and fault == "no gradient between chunks":
                own = {"out": grads["out"].copy()} if "out" in grads else {"out": np.zeros_like(out.data)}
                own["out"][start + 64 : end] = 0
                gradients["v"][start : start + 64] = pullback(own)["v"][start : start + 64]
            return gradients

        return (out, last), cut

    return linear_attention_vjp


@SEEDS
@pytest.mark.parametrize("dtypes", [("bfloat16",), ("float32", "bfloat16")])
@pytest.mark.parametrize("fault", ["the first chunk's decay", "no gradient between chunks", None])
def test_quick_crosses_chunks_in_bfloat16(fault, dtypes, seed):
    backend = SimpleNamespace(__name__="kernels", dtypes=dtypes, linear_attention_vjp=in_chunks(fault))
    options = Options(PROFILES["quick"], seed, explain=False)
    cell = Cell("linear_attention", "bfloat16", "scale")
    status = cells.search(InProcessSession(backend, load_registry(None)), cell, options).status
    assert status == ("fail" if fault else "pass")


@operator(
    inputs={**{name: Rows("D") for name in "abcde"}, "weight": Shared("D")},
    outputs={"out": Rows("D"), "total": PerSequence("D")},
)
def mixed(a, b, c, d, e, weight):
    rows = [a[t] * b[t] + np.tanh(c[t]) * d[t] - e[t] * weight for t in range(len(a))]
    out = np.stack(rows) if rows else a
    return out, out.sum(axis=0)


def mixed_kernel(a, b, c, d, e, weight):
    out = a.data * b.data + np.tanh(c.data) * d.data - e.data * weight
    total = np.zeros((len(a.lengths), len(weight)))
    np.add.at(total, np.repeat(np.arange(len(a.lengths)), a.lengths), out)
    return a.with_data(out), total.astype(out.dtype)


@SEEDS
@pytest.mark.parametrize("lost", [None, "rows", "sequences", "one sequence"])
def test_a_defined_operator_that_stores_nothing_past_16_bits(lost, seed):
    def kernel(a, b, c, d, e, weight):
        out, total = mixed_kernel(a, b, c, d, e, weight)
        out.data[2**16 if lost == "rows" else len(out.data) :] = 0
        total[2**16 if lost == "sequences" else len(total) :] = 0
        if lost == "one sequence" and len(total) > 2000 and a.lengths[1234]:
            total[1234] *= 1.001
        return out, total

    result = searched(mixed, "scale", seed, mixed=kernel)
    assert result.status == ("fail" if lost else "pass")
    if lost == "one sequence":
        (finding,) = result.findings
        assert finding.mismatch.sequence == 1234 and "the batch's sequence 1,234" in finding.message


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", [op for op, own in built_in().items() if SCALE.applies_to(own)])
def test_every_operator_passes_65536_rows_and_sequences(op, dtype):
    recipes = large_recipes(op, dtype, **{f"{op}_vjp": getattr(fast, f"{op}_vjp")})
    assert max(each.rows for each in recipes) > 2**16
    assert max(len(each.lengths) for each in recipes) > 2**16 or not built_in()[op].ragged


@SEEDS
def test_attention_for_wide_heads_alone_meets_real_models(seed):
    supports = {"sequence_attention": {"K": [64, 128, 256], "V_equals_K": [True]}}
    recipes = large_recipes(
        "sequence_attention",
        "bfloat16",
        seed,
        sequence_attention_vjp=fast.sequence_attention_vjp,
        supports=supports,
    )
    long = [each for each in recipes if max(lengths_of(each, "keys")) >= 1024]
    assert {each["K"] for each in recipes} == {64, 128, 256}
    assert any(each["G"] * each["R"] >= 8 and each["G"] > 1 for each in long)
    assert {8, 16} <= {each["R"] for each in recipes} and max(each["G"] for each in recipes) == 64
    assert max(each.rows for each in recipes) > 2**16 < max(len(each.lengths) for each in recipes)


def _in_int8(window):
    return window and tuple(None if n is None else max(int(np.array(n).astype(np.int8)), 0) for n in window)


@SEEDS
@pytest.mark.parametrize(
    "change",
    [
        lambda q, k, given: given | {"scale": 0.9} if q.data.shape[1] == 8 * k.data.shape[1] else given,
        lambda q, k, given: given | {"window": _in_int8(given["window"])},
        lambda q, k, given: given | {"softcap": given["softcap"] and int(given["softcap"])},
        lambda q, k, given: given | {"window": (1023, 0)} if given["window"] == (1024, 0) else given,
    ],
    ids=["8 heads to a key head", "a window in int8", "a softcap in an int", "a long window one key short"],
)
def test_attributes_of_real_models(change, seed):
    def sequence_attention(q, k, v, scale=None, window=None, softcap=None):
        return fast.sequence_attention(
            q, k, v, **change(q, k, {"scale": scale, "window": window, "softcap": softcap})
        )

    assert (
        searched("sequence_attention", "scale", seed, sequence_attention=sequence_attention).status == "fail"
    )


@pytest.mark.parametrize(
    ("key", "limit", "wanted"),
    [
        ("R", [71], {71}),
        ("window", [(200, 3), None], {(200, 3), None}),
        ("softcap", [7.25], {7.25}),
        ("softcap", {"min": 40}, {40, 50}),
        ("K", [64, 128, 256, 14336], {64, 128, 256, 14336}),
    ],
)
def test_supports_gets_any_valid_value_that_it_names(key, limit, wanted):
    seen = set()

    def sequence_attention(q, k, v, window=None, softcap=None):
        seen.add(
            {
                "R": q.data.shape[1] // k.data.shape[1],
                "K": k.data.shape[2],
                "window": window,
                "softcap": softcap,
            }[key]
        )
        return fast.sequence_attention(q, k, v, window=window, softcap=softcap)

    supports = {"sequence_attention": {key: limit}}
    result = searched(
        "sequence_attention",
        "output",
        0,
        "float32",
        "quick",
        sequence_attention=sequence_attention,
        supports=supports,
    )
    if key == "K":
        seen |= {
            each["K"]
            for each in large_recipes(
                "sequence_attention", sequence_attention=sequence_attention, supports=supports
            )
        }
    assert result.status == "pass" and seen == wanted


@pytest.mark.parametrize(
    ("op", "key", "value"),
    [
        ("sequence_attention", "softcap", -1.0),
        ("sequence_attention", "window", (-2, 0)),
        ("sequence_expand", "ref_level", 5),
        ("sequence_causal_conv", "dilation", 1.5),
        ("fc", "width", 10**6),
    ],
)
def test_supports_is_refused_a_value_that_is_not_valid(op, key, value):
    with pytest.raises(BackendError, match=f"{key} is"):
        session_of(op, **{op: getattr(fast, op)}, supports={op: {key: [value]}})


def test_a_definition_names_real_values():
    @operator(
        inputs={"x": Rows("D")}, outputs={"out": Rows("D")}, real_values={"D": [14336], "gain": [0.125]}
    )
    def scaled(x, gain=1.0):
        return gain * x

    recipes = large_recipes(scaled, scaled=lambda x, gain: x)
    assert any(each["D"] == 14336 for each in recipes) and any(each["gain"] == 0.125 for each in recipes)
    assert make_case(scaled, "float32", [2], gain=0.125).attributes == {"gain": 0.125}


@SEEDS
def test_padding_that_is_blended_by_multiplying(seed):
    def sequence_pad(x, pad_value=0.0):
        padded, lengths = reference.sequence_pad(x)
        is_padding = reference.sequence_pad(x.with_data(np.zeros_like(x.data)), pad_value=1.0)[0]
        return padded + is_padding * padded.dtype.type(pad_value), lengths

    (finding,) = searched("sequence_pad", "output", seed, sequence_pad=sequence_pad).findings
    assert "actual nan" in finding.message


@operator(inputs={"x": Rows("D")}, outputs={"out": Rows("D")})
def layer_norm(x):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)


@SEEDS
@pytest.mark.parametrize("in_one_pass", [False, True])
def test_a_variance_in_one_pass(in_one_pass, seed):
    def kernel(x):
        mean = x.data.mean(axis=1, keepdims=True)
        squares = x.data**2 - mean**2 if in_one_pass else (x.data - mean) ** 2
        variance = (
            (x.data**2).mean(axis=1, keepdims=True) - mean**2
            if in_one_pass
            else squares.mean(axis=1, keepdims=True)
        )
        return x.with_data((x.data - mean) / np.sqrt(np.maximum(variance, 0) + np.float32(1e-5)))

    supports = {"layer_norm": {"D": [256]}}
    result = searched(layer_norm, "output", seed, layer_norm=kernel, supports=supports)
    assert result.status == ("fail" if in_one_pass else "pass")


@SEEDS
@pytest.mark.parametrize("profile", ["quick", "standard"])
@pytest.mark.parametrize("cleans", [False, True])
def test_a_backward_pass_that_hides_an_overflow(cleans, profile, seed):
    def fc_grad(grads, x, weight, bias=None):
        upstream = np.where(np.isfinite(grads["out"]), grads["out"], 0) if cleans else grads["out"]
        return fast.fc_grad({"out": upstream}, x, weight, bias)

    result = searched("fc", "extremes", seed, "float32", profile, fc=fast.fc, fc_grad=fc_grad)
    assert [finding.symptom for finding in result.findings] == ["hides an overflow"] * cleans


@SEEDS
def test_a_running_maximum_that_starts_too_high_for_very_negative_scores(seed):
    def sequence_attention(q, k, v):
        out, lse = reference.attention_with_lse(q, k, v)
        return q.with_data(np.where(lse.data[..., None] < -90, 0, out.data))

    supports = {"sequence_attention": {"K": [128], "V": [128], "empty_sequences": [False]}}
    members = {"sequence_attention": sequence_attention, "supports": supports}
    assert searched("sequence_attention", "output", seed, "bfloat16", **members).status == "fail"


@SEEDS
def test_a_key_that_is_lost_on_the_edge_of_a_long_caches_parts(seed):
    def sequence_attention(q, k, v):
        kept = np.concatenate([(np.arange(n) % 512 != 511) for n in k.lengths])
        lengths = [n - n // 512 for n in k.lengths]
        return fast.sequence_attention(q, *(LoDTensor.from_lengths(x.data[kept], [lengths]) for x in (k, v)))

    assert (
        searched(
            "sequence_attention", "scale", seed, "bfloat16", sequence_attention=sequence_attention
        ).status
        == "fail"
    )


@SEEDS
def test_a_parameters_gradient_that_stalls_in_16_bits(seed):
    def add_grad(grads, x, y):
        gradients = fast.add_grad(grads, x, y)
        if len(rows_of(y)) == 1 and len(grads["out"]) > 600:
            gradients["y"] = np.add.accumulate(grads["out"], axis=0)[-1:]
        return gradients

    assert searched("add", "scale", seed, "bfloat16", add=fast.add, add_grad=add_grad).status == "fail"


@SEEDS
@pytest.mark.parametrize("phase", ["forward", "backward"])
@pytest.mark.parametrize("width", [2, 3, 8])
def test_a_fault_at_one_row_is_met_within_30_calls(width, phase, seed):
    calls = []

    def sequence_causal_conv_vjp(x, weight, bias=None, history=None, dilation=1, activation="identity"):
        given = {"history": history, "dilation": dilation, "activation": activation}
        (out, last), pullback = fast.sequence_causal_conv_vjp(x, weight, bias, **given)
        is_hit = history is not None and len(weight) == width and 0 < x.lengths.min() < width
        calls.append(False)

        def back(grads):
            calls[-1] |= is_hit
            return pullback(grads) | ({"history": history * 0 + 7} if is_hit and phase == "backward" else {})

        calls[-1] |= is_hit and phase == "forward"
        return (out, last + (is_hit and phase == "forward")), back

    def found(result):
        raise KeyboardInterrupt

    backend = SimpleNamespace(
        __name__="kernels", dtypes=["float32"], sequence_causal_conv_vjp=sequence_causal_conv_vjp
    )
    outcome = run(backend, ops="sequence_causal_conv", seed=seed, cases_dir=None, found=found)
    assert outcome.exit_status == 1 and len(calls) <= 30, (len(calls), calls.index(True))


def test_a_failure_among_the_first_tiny_cases_counts_though_it_never_comes_again():
    calls = []

    def tanh(x):
        calls.append(x)
        return like(x, np.tanh(rows_of(x)) + (len(calls) == 1))

    backend = SimpleNamespace(tanh=tanh, few_shapes=False)
    assert run(backend, ops="tanh", checks="output", profile="quick", cases_dir=None).exit_status == 1


def test_a_backward_pass_that_always_declines_is_soon_left_alone():
    def tanh_vjp(x):
        def pullback(grads):
            raise NotImplementedError("no backward pass yet")

        return like(x, np.tanh(rows_of(x))), pullback

    result = searched("tanh", "gradient", 0, tanh_vjp=tanh_vjp)
    assert result.status == "unsupported" and result.declined <= 30


def test_a_slow_kernel_is_spared_the_sizes_that_it_could_not_finish(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(cells, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def sequence_reverse(x):
        clock.now += len(x.lengths) / 100
        assert len(x.lengths) / 100 <= 30
        return fast.sequence_reverse(x)

    result = searched("sequence_reverse", "scale", 0, sequence_reverse=sequence_reverse)
    assert result.status == "pass" and "by its pace so far" in str(result.reasons)


TAKES_ITS_TIME = """
import time
from lodcheck.backends.numpy_backend import sequence_reverse as right
few_shapes = False

def sequence_reverse(x):
    count = len(x.lengths)
    time.sleep({})
    return right(x)
"""


@pytest.mark.parametrize(
    ("seconds", "status"), [("3 * (count / 66000) ** 2", "pass"), ("99 * (count > 40000)", "timeout")]
)
def test_a_quadratic_kernel_is_slow_and_one_that_stops_at_a_size_hangs(
    tmp_path, monkeypatch, seconds, status
):
    monkeypatch.setattr(cells, "_TO_KNOW_THE_PACE", np.inf)
    backend = write_backend(tmp_path, TAKES_ITS_TIME.format(seconds))
    options = {"dtypes": "float32", "checks": "scale", "jobs": 1, "cases_dir": None, "explain_seconds": 0}
    (result,) = run(backend, ops="sequence_reverse", timeout=1, **options).results
    assert result.status == status and (status == "timeout" or result.largest["sequences"] > 66000)


@SEEDS
def test_a_costly_operator_has_a_long_sum_in_its_parameters_gradients_in_bfloat16(seed):
    recipes = large_recipes("gru_layer", "bfloat16", seed, gru_layer_vjp=fast.gru_layer_vjp)
    assert any(
        each.rows > 1000
        and each["upstream"]
        and each["has_bias_hh"]
        and each["upstream_values"] == "positive"
        for each in recipes
    )


def test_a_definition_that_returns_early_on_small_cases_gets_none_that_it_cannot_hold():
    torch = pytest.importorskip("torch")

    @operator(
        inputs={"scores": Rows(5), "labels": Rows(lod="labels", integer=True, within=(1, 4))},
        outputs={"loss": PerSequence()},
        library="torch",
    )
    def ctc_loss(scores, labels):
        if not len(scores) or len(labels) > len(scores):
            return scores.sum() * 0
        lengths = torch.tensor(len(scores)), torch.tensor(len(labels))
        return torch.nn.functional.ctc_loss(
            scores.log_softmax(1), labels, *lengths, reduction="sum", zero_infinity=True
        )

    members = {
        "ctc_loss": lambda scores, labels: ctc_loss(scores, labels),
        "ctc_loss_grad": lambda grads, scores, labels: ctc_loss.grad(grads, scores, labels),
    }
    recipes = large_recipes(ctc_loss, **members)
    tables = [
        max(np.multiply(each.lengths, lengths_of(each, "labels"))) if len(each.lengths) < 200 else 0
        for each in recipes
    ]
    assert 1e5 < max(tables) <= 3e7 and max(each.rows for each in recipes) > 2**16
    assert all(np.isfinite(work_of(ctc_loss.declaration, each)) for each in recipes)
    assert searched(ctc_loss, "scale", 0, "float32", "quick", **members).status == "pass"
