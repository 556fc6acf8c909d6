"""What a declaration leads to: cases, gradients, allowances and explanations."""

from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from lodcheck.conformance import (
    PerSequence,
    Rows,
    Shared,
    UsageError,
    assert_conforms,
    make_case,
    operator,
    run,
)
from lodcheck.conformance.cases.building import build
from lodcheck.conformance.cases.dtypes import DTYPES
from lodcheck.conformance.cases.lods import lengths_of
from lodcheck.conformance.cases.recipe import Recipe
from lodcheck.conformance.checks import CHECKS
from lodcheck.conformance.execution.description import Support
from lodcheck.conformance.operators import registry
from lodcheck.conformance.operators.evaluation import evaluate
from lodcheck.conformance.search.planning import PROFILES, fixed, planned, search_space
from lodcheck.reference import LoDTensor

ROWS = {"inputs": {"x": Rows("D")}, "outputs": {"out": Rows("D")}}


def recipes(definition, check, dtype="float32", limits=None, most=120):
    support = Support((dtype,), ("grad",), limits or {}, limits or {})
    domain = search_space(definition.declaration, support, CHECKS[check])
    plan = domain, CHECKS[check], dtype, PROFILES["standard"], 0
    return [*islice(planned(*plan), most), *fixed(*plan)]


def outcome(definition, checks, dtypes="float32", **functions):
    backend = SimpleNamespace(__name__="kernels", dtypes=tuple(DTYPES), **functions)
    return run(backend, ops=definition, checks=checks, dtypes=dtypes, profile="quick", cases_dir=None)


def findings(done):
    return [finding for result in done.results for finding in result.findings]


def per_sequence(function, *inputs):
    return np.concatenate([function(*rows) for rows in zip(*(x.sequences() for x in inputs), strict=True)])


@operator(**ROWS)
def running_sum(x):
    return np.cumsum(x, axis=0)


@operator(inputs={"q": Rows("D"), "k": Rows("D", lod="keys")}, outputs={"out": Rows("D")})
def mixed(q, k):
    return np.tanh(q @ k.T) @ k


@pytest.mark.parametrize(
    ("queries", "keys", "k", "v"), [(200, 200, 64, 64), (1, 1100, 128, 32), (64, 300, 1, 256)]
)
def test_the_work_of_sizes_that_add_is_not_taken_for_their_product(queries, keys, k, v):
    def attend(q, k, v):
        weights = np.exp(q @ k.T)
        return weights @ v / (1 + weights.sum(axis=1, keepdims=True))

    inputs = {"q": Rows("K"), "k": Rows("K", lod="keys"), "v": Rows("V", lod="keys")}
    declared = operator(inputs=inputs, outputs={"out": Rows("V")})(attend).declaration
    recipe = Recipe("attend", "float64", (queries,), {"K": k, "V": v, "keys_lengths": f"up_to_{keys}"})
    arrays = {"q": np.ones((queries, k)), "k": np.zeros((keys, k)), "v": np.ones((keys, v))}
    counted = evaluate(attend, "numpy", arrays, {}, count_work=True).work
    assert counted <= declared.work(recipe) <= 2 * (counted + sum(each.size for each in arrays.values()))


def test_large_cases_follow_the_work_of_the_definition():
    linear = max(max(r.lengths) for r in recipes(running_sum, "scale"))
    quadratic = max(min(max(r.lengths), max(lengths_of(r, "keys"))) for r in recipes(mixed, "scale"))
    assert linear == 65_537 and 1000 < quadratic < 10_000


def test_many_sizes_are_not_all_large_at_once():
    @operator(inputs={"x": Rows("A", "B", "C", "E")}, outputs={"out": PerSequence("A")})
    def total(x):
        return (x * x).sum(axis=(0, 2, 3, 4))

    drawn = recipes(total, "output")
    assert max(r.rows * r["A"] * r["B"] * r["C"] * r["E"] for r in drawn) < 2e6
    assert all(max(r[size] for r in drawn) > 120 for size in "ABCE")


def test_sizes_attributes_and_bounds_are_kept():
    @operator(
        inputs={
            "p": Rows("heads*D", within=(0.1, 0.7)),
            "ids": Rows(within=(1, "W"), integer=True),
            "w": Shared("W+1"),
        },
        outputs={"out": Rows("heads")},
        attributes={"heads": [3, 2]},
        sizes={"W": [3, 40, 200], "D": range(2, 999, 2)},
    )
    def picked(p, ids, w, *, heads=2):
        return np.log(p).reshape(len(p), heads, p.shape[1] // heads).sum(axis=2) * w[ids][:, None]

    drawn = [
        r for check in ("output", "extremes", "scale") for r in recipes(picked, check, "bfloat16", most=40)
    ]
    assert {r["W"] for r in drawn} == {3, 40, 200} and all(r["D"] % 2 == 0 for r in drawn)
    for recipe in drawn:
        case = build(picked.declaration, recipe)
        p, ids = case.inputs["p"].data.astype(float), case.inputs["ids"].data
        assert p.shape[1] == recipe["heads"] * recipe["D"] and ((p >= 0.1) & (p <= 0.7)).all()
        assert ids.dtype == np.int64 and ((ids >= 1) & (ids <= recipe["W"])).all()
        assert picked.signature.sizes_in(case.arguments) == {"D": recipe["D"], "W": recipe["W"]}
    with pytest.raises(UsageError, match=r"declares only \[3, 40, 200\]"):
        make_case(picked, "float32", [2], W=4)


def test_a_backend_without_empty_sequences_gets_none_in_a_second_lod():
    def has_empty_keys(limits):
        return any(
            0 in build(mixed.declaration, r).inputs["k"].lengths
            for r in recipes(mixed, "output", limits=limits, most=40)
        )

    assert has_empty_keys({}) and not has_empty_keys({"empty_sequences": (False,)})


def test_conditions_speak_of_the_second_lod():
    def kernel(q, k):
        return per_sequence(lambda a, b: np.tanh(a @ b[:16].T) @ b[:16], q, k)

    (finding,) = findings(outcome(mixed, "output", mixed=kernel))
    assert "the longest sequence's length in keys is at least 17" in finding.when


def test_a_kernel_that_ignores_the_lod_is_told_so():
    done = outcome(running_sum, "output", running_sum=lambda x: np.cumsum(x.data, axis=0))
    assert "the LoD ignored" in findings(done)[0].mistake


def test_a_nan_may_spoil_its_own_sequence_and_no_other():
    def through_a_matrix(rows):
        return np.tri(len(rows), dtype=rows.dtype) @ rows

    def leaking(x):
        same = np.repeat(np.arange(len(x.lengths)), x.lengths)
        return np.tril(same[:, None] == same).astype(x.data.dtype) @ x.data

    assert (
        outcome(running_sum, "extremes", running_sum=lambda x: per_sequence(through_a_matrix, x)).exit_status
        == 0
    )
    assert "actual nan" in findings(outcome(running_sum, "extremes", running_sum=leaking))[0].message


@pytest.mark.parametrize("dtype", DTYPES)
def test_cancellation_is_allowed_for_and_a_small_fault_is_not(dtype):
    @operator(inputs={"g": Rows("D", within=(5, 20)), "x": Rows("D")}, outputs={"out": Rows("D")})
    def gated(g, x):
        return (1 - 1 / (1 + np.exp(-g))) * x

    def right(g, x):
        return (1 - 1 / (1 + np.exp(-g.data))) * x.data

    assert outcome(gated, "output", dtype, gated=right).exit_status == 0
    off = {"float64": 1e-12, "float32": 1e-4}.get(dtype, 0.25)
    wrong = outcome(gated, "output", dtype, gated=lambda g, x: right(g, x) + DTYPES[dtype].type(off) * x.data)
    assert wrong.exit_status == 1


def test_either_side_of_a_tie_is_never_blamed():
    @operator(inputs={"a": Rows("D"), "b": Rows("D")}, outputs={"out": Rows("D")})
    def larger(a, b):
        return np.maximum(a, b)

    def with_ties_to(wins):
        def gradient(grads, a, b):
            first = wins(a.data, b.data)
            return {"a": grads["out"] * first, "b": grads["out"] * ~first}

        return outcome(
            larger, "gradient", larger=lambda a, b: np.maximum(a.data, b.data), larger_grad=gradient
        )

    assert [with_ties_to(wins).exit_status for wins in (np.greater, np.greater_equal, np.less)] == [0, 0, 1]


def test_an_operator_of_integers_is_exact_and_has_no_gradient_checks():
    @operator(inputs={"ids": Rows(within=(0, 9), integer=True)}, outputs={"out": Rows(integer=True)})
    def running_total(ids):
        return np.cumsum(ids)

    right = outcome(running_total, None, running_total=lambda ids: per_sequence(np.cumsum, ids))
    assert {r.check: r.status for r in right.results} == dict.fromkeys(
        ("output", "purity", "layout", "scale"), "pass"
    )
    narrow = outcome(running_total, "output", running_total=lambda ids: per_sequence(np.cumsum, ids) % 64)
    assert "must be exact" in findings(narrow)[0].message


def test_names_and_words_keep_their_letter_case():
    @operator(**ROWS, attributes={"Mode": ["Up", "Down"]})
    def Signed(x, *, Mode="Up"):
        return x * {"Up": 1, "Down": -1}[Mode]

    backend = SimpleNamespace(Signed=lambda x, Mode: x.data * {"Up": 1, "Down": -1}[Mode])
    assert_conforms(backend, Signed, LoDTensor.from_lengths(np.ones((2, 1)), [[2]]), Mode="Down")
    assert run(backend, ops="signed", define=Signed, checks="output", profile="quick").exit_status == 0


@pytest.mark.parametrize("function", [np.sinh, np.vectorize(np.sinh, otypes=[float])])
def test_a_given_gradient_serves_even_where_the_tape_cannot_follow(function):
    def sinh(x):
        return function(x)

    def gradient_by(derivative):
        return lambda grads, x: {"x": grads["out"] * derivative(x.data)}

    definition = operator(**ROWS, gradient=lambda grads, x: {"x": grads["out"] * np.cosh(x)})(sinh)
    for derivative, status in ((np.cosh, 0), (np.exp, 1)):
        done = outcome(
            definition,
            "gradient",
            sinh=lambda x: np.sinh(x.data),
            sinh_grad=gradient_by(derivative),
        )
        assert done.exit_status == status

    mistaken = operator(**ROWS, gradient=lambda grads, x: {"x": grads["out"] * np.exp(x)})(sinh)
    with pytest.raises(UsageError, match="The given gradient of x predicts"):
        outcome(mistaken, "output", sinh=lambda x: np.sinh(x.data))


def test_a_definition_in_pytorch_judges_a_wrapped_kernel():
    torch = pytest.importorskip("torch")
    from lodcheck.backends.torch_backend import wrap

    @operator(**ROWS, library="torch")
    def over_time(x):
        return torch.softmax(x.float(), dim=0).to(x.dtype)

    def kernel(x, lengths, keeps_gradient):
        parts = [rows.exp() for rows in (x - x.detach().amax(0) if len(x) else x).split(lengths.tolist())]
        return torch.cat([e / (e.sum(0) if keeps_gradient else e.sum(0).detach()) for e in parts])

    case = make_case(over_time, "float32", [3, 0, 2], D=4, upstream="out")
    assert_conforms(wrap(over_time=lambda x, lengths: kernel(x, lengths, True)), case)
    with pytest.raises(AssertionError, match="the gradient of x"):
        assert_conforms(wrap(over_time=lambda x, lengths: kernel(x, lengths, False)), case)


def test_a_new_built_in_operator_needs_only_its_declaration(monkeypatch):
    monkeypatch.setitem(registry.built_in(), "running_sum", running_sum.declaration)
    narrow = {"ops": ["running_sum", "relu"], "checks": "output", "dtypes": "float32", "profile": "quick"}
    backend = SimpleNamespace(running_sum=lambda x: per_sequence(lambda rows: rows.cumsum(axis=0), x))
    statuses = {result.op: result.status for result in run(backend, **narrow).results}
    assert statuses == {"running_sum": "pass", "relu": "unsupported"}
