"""A numpy definition means the same on plain arrays as on the tape, whatever it writes to."""

import copy
import tracemalloc
from functools import partial, wraps

import numpy as np
import pytest
from numpy import zeros
from numpy.testing import assert_allclose, assert_array_equal

from lodcheck import reference as ops
from lodcheck.backends.tape import erf, graph
from lodcheck.conformance.operators.evaluation import evaluate
from tests.conformance.operators.evaluation.judging import noise_for


def scan_into_a_buffer(x, w):
    out = np.zeros_like(x)
    for t in range(len(x)):
        out[t] = x[t] + (np.tanh(out[t - 1] @ w) if t else 0)
    return out


def buffer_read_whole_between_writes(x, w):
    out, total = np.ones(x.shape), 0.0
    for t in range(len(x)):
        out[t] *= x[t]
        total += (out * out).sum()
    return out, total


def writes_through_views(x, w):
    out = np.full((len(x), 3), 0.5)
    for row, x_t in zip(out, x, strict=True):
        row += x_t
        row[1:][0] = row[0] * row[2]
    out.T[2] *= x[:, 0]
    out.reshape(-1)[::2] += w[0, 0]
    first, _ = np.split(out, [1], axis=1)
    first *= 3
    return out


def views_follow_their_base(x, w):
    state = w.copy()
    row, flipped, kept = state[0], np.flip(state), state[1].copy()
    for x_t in x:
        state += np.outer(x_t, row)
    return row, flipped, kept, w


def an_alias_changes_too(x, w):
    h, rows, snapshot = np.zeros(3), [w[0]], copy.deepcopy(w[0])
    for x_t in x:
        h += x_t
        rows.append(h)
    return np.array(rows), np.mean(rows, axis=0), snapshot


def scalars_do_not_change(x, w):
    total = first = w[0, 0]
    for value in x[:, 0]:
        total += value
    return total, first, np.array([[total, 1.0], [first, first]])


def writes_to_its_inputs(x, w):
    x *= 2
    x[x < 0] = 0
    w[0] = w[1] * w[0]
    np.exp(w, out=w)
    np.cumsum(x, 0, out=x)
    x.sort(axis=1)
    return x @ w


def repeated_indices(x, w):
    last, sums, ids = np.empty((2, 3)), np.zeros((2, 3)), np.arange(len(x)) % 2
    last.fill(w[0, 0])
    last[ids] = x
    np.add.at(sums, ids, x)
    return last, sums


def masks_made_by_writing(x, w):
    mask = np.ones((len(x), len(x)))
    np.fill_diagonal(mask, 0)
    for t in np.arange(len(x)):
        mask[t, t:] = 0
    count = int(mask.sum()) + len(np.arange(3).tolist())
    return np.where(mask > 0, x @ x.T, 0) / count


def _blank(like):
    return zeros(like.shape)


def logged(function):
    @wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


@logged
def through_helpers(x, w, scale):
    out = _blank(x)
    out[:, :] = scale * w[None, 0]
    return out * np.asarray(x, dtype=np.float64)


def reference_operators(x, w):
    hidden = ops.fc(ops.relu(x), weight=w, bias=w[0]) + ops.tanh(ops.identity(x)) * ops.sigmoid(x)
    pooled = ops.sequence_pool(ops.LoDTensor(ops.multiply(hidden, x), [[0, len(x)]]), pool_type="sum")
    return ops.softmax(erf(hidden)), pooled, ops.embedding(np.arange(len(x)) % 3, w)


DEFINITIONS = [
    *(scan_into_a_buffer, buffer_read_whole_between_writes, writes_through_views, views_follow_their_base),
    *(
        an_alias_changes_too,
        scalars_do_not_change,
        writes_to_its_inputs,
        repeated_indices,
        masks_made_by_writing,
    ),
    *(partial(through_helpers, scale=2.0), reference_operators),
]


@pytest.mark.parametrize("rows", [0, 1, 4])
@pytest.mark.parametrize("definition", DEFINITIONS)
def test_values_and_gradients_are_those_of_the_plain_run(definition, rows):
    random = np.random.default_rng(rows)
    inputs = {"x": random.standard_normal((rows, 3)), "w": random.standard_normal((3, 3))}
    before, plain = copy.deepcopy(inputs), evaluate(definition, "numpy", inputs, {}).outputs
    upstream = [random.standard_normal(out.shape) for out in plain]
    directions = {name: random.standard_normal(array.shape) for name, array in inputs.items()}

    def loss(name, step):
        moved = inputs | {name: inputs[name] + step * directions[name]}
        outputs = evaluate(definition, "numpy", moved, {}).outputs
        return sum((d * out).sum() for d, out in zip(upstream, outputs, strict=True))

    noises = [None, *(noise_for("float64", bias=bias) for bias in (0, 1))]
    for noise, names in zip(noises * 2, [("x", "w")] * 3 + [("w",), (), ("x",)], strict=True):
        traced = evaluate(definition, "numpy", inputs, {}, differentiate=names, noise=noise)
        for ours, numpys in zip(traced.outputs, plain, strict=True):
            assert_allclose(ours, numpys, rtol=1e-11, atol=1e-13, strict=True)
        traced.pullback(upstream)  # a second call must not be affected
        for name, gradient in traced.pullback(upstream).items():
            expected = (loss(name, 1e-6) - loss(name, -1e-6)) / 2e-6
            assert (gradient * directions[name]).sum() == pytest.approx(expected, rel=1e-6, abs=1e-7)
    for name in inputs:
        assert_array_equal(inputs[name], before[name])


def test_the_authors_module_keeps_the_real_numpy():
    namespace, seen = globals(), []

    def definition(x):
        seen.append(namespace["np"])
        return np.ones(1) * x

    evaluate(definition, "numpy", {"x": np.ones(1)}, {}, differentiate=["x"])
    assert seen == [np]


def test_a_function_without_a_derivative_serves_where_no_gradient_is_wanted():
    inputs = {"x": np.arange(3.0), "w": np.arange(5.0)}
    done = evaluate(
        lambda x, w: x * np.median(w), "numpy", inputs, {}, differentiate=["x"], noise=noise_for("float32")
    )
    assert_allclose(done.pullback([np.ones(3)])["x"], 2, rtol=1e-6)


def test_a_row_of_a_loop_costs_nothing_of_the_whole_sequence(monkeypatch):
    inputs = {"x": np.ones((400, 3)), "w": np.eye(3)}
    done = evaluate(scan_into_a_buffer, "numpy", inputs, {}, differentiate=["x"])
    whole, on_host = [], graph._on_host

    def recorded(gradient):
        if (array := on_host(gradient)).size == inputs["x"].size:
            whole.append(array)
        return array

    monkeypatch.setattr(graph, "_on_host", recorded)
    done.pullback([inputs["x"]])
    assert len(set(map(id, whole))) < 6

    inputs = {"x": np.ones((200, 500)), "w": np.eye(500)}
    tracemalloc.start()
    evaluate(scan_into_a_buffer, "numpy", inputs, {}, differentiate=["x"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * inputs["x"].nbytes
