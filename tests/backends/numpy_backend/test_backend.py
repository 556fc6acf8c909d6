"""The numpy backend against the reference, and the promises that the backend makes beyond it."""

import copy
import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends import load
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import rows_of

pytestmark = pytest.mark.filterwarnings("error")

backend = load("numpy")
ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")
POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last")
OUTPUTS = {"lstm": ("hidden", "cell"), "gru": ("hidden",), "sequence_pad": ("padded", "lengths")}
BATCHES = ([2, 0, 4, 3, 4, 0], [1], [0], [], [0, 0, 1])
D = 3


class Maker:
    def __init__(self, lengths, dtype=np.float64):
        self.rng, self.lengths, self.dtype = np.random.default_rng(0), lengths, dtype
        self.n, self.t = len(lengths), sum(lengths)

    def array(self, *shape, given=True):
        return self.rng.normal(0, 0.5, shape).astype(self.dtype) if given else None

    def ragged(self, *shape):
        return LoDTensor.from_lengths(self.array(self.t, *shape), [self.lengths])

    def activations(self, *names):
        return {name: str(self.rng.choice(ACTIVATIONS)) for name in names}


def lstm_calls(make):
    for peepholes, reverse, state, bias in itertools.product((True, False), repeat=4):
        yield (
            make.ragged(4 * D),
            dict(
                weight=make.array(D, 4 * D),
                bias=make.array(1, 7 * D) if peepholes else make.array(4 * D, given=bias),
                h0=make.array(make.n, D, given=state),
                c0=make.array(make.n, D, given=state),
                use_peepholes=peepholes,
                is_reverse=reverse,
                **make.activations("gate_activation", "cell_activation", "candidate_activation"),
            ),
        )


def gru_calls(make):
    for after, reverse, state, origin, bias in itertools.product((True, False), repeat=5):
        yield (
            make.ragged(3 * D),
            dict(
                weight=make.array(D, 3 * D),
                bias=make.array(1, 3 * D, given=bias),
                h0=make.array(make.n, D, given=state),
                recurrent_bias=make.array(D, given=after and bias),
                reset_after=after,
                origin_mode=origin,
                is_reverse=reverse,
                **make.activations("gate_activation", "activation"),
            ),
        )


def other_calls(make):
    n, t = make.n, make.t
    for row in ((2, 3), (), (0,)):
        nested = LoDTensor.from_lengths(make.array(t, *row), [[0, n], make.lengths])
        for x in (make.ragged(*row), nested):
            for pool_type in POOL_TYPES:
                yield "sequence_pool", x, {"pool_type": pool_type, "pad_value": 2}
            for op in (*ACTIVATIONS, "sequence_reverse"):
                yield op, x, {}
            yield "sequence_pad", x, {"pad_value": -1, "padded_length": max(make.lengths, default=0) + 1}
            yield "sequence_expand", x, {"y": make.ragged(1)}
            for op, rows in itertools.product(("add", "multiply"), (t, 1)):
                yield op, x, {"y": make.array(rows, *row)}
        yield "sequence_expand", make.array(n, *row), {"y": make.ragged(1)}
        yield "sequence_unpad", make.array(n, 5, *row), {"lengths": np.array(make.lengths, np.int64)}
    yield "sequence_softmax", make.ragged(1), {}
    yield "sequence_softmax", make.ragged(), {}
    yield "softmax", make.ragged(4), {}
    yield "fc", make.ragged(2), {"weight": make.array(2, 5), "bias": make.array(1, 5)}
    yield "fc", make.array(t, 2), {"weight": make.array(2, 5)}
    yield "embedding", make.rng.integers(4, size=(t, 1), dtype=np.uint8), {"table": make.array(4, 200)}
    probabilities = reference.softmax(make.array(t, 3))
    yield "cross_entropy", probabilities, {"label": make.rng.integers(3, size=t)}


def calls(make):
    yield from (("lstm", *call) for call in lstm_calls(make))
    yield from (("gru", *call) for call in gru_calls(make))
    yield from other_calls(make)


def named(op, outputs):
    return dict(zip(OUTPUTS.get(op, ["out"]), outputs if type(outputs) is tuple else [outputs], strict=True))


def upstream(op, outputs, make):
    grads = {name: make.array(*rows_of(value).shape) for name, value in outputs.items() if name != "lengths"}
    if op in ("lstm", "gru"):
        grads |= {f"last_{name}": make.array(make.n, value.shape[1]) for name, value in grads.items()}
    return grads


def assert_same(actual, expected, tolerance=1e-11):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert repr(getattr(actual[name], "lod", None)) == repr(getattr(value, "lod", None))
        got, wanted = rows_of(actual[name]), rows_of(value)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(
            got.astype(float), wanted.astype(float), tolerance, tolerance, err_msg=name
        )


def assert_matches_reference(op, x, arguments, make, tolerance=1e-11):
    expected = named(op, getattr(reference, op)(x, **arguments))
    assert_same(named(op, getattr(backend, op)(x, **arguments)), expected, tolerance)
    grads = upstream(op, expected, make)
    for given in (grads, dict([grads.popitem()]), {}):
        gradients = [getattr(side, f"{op}_grad")(given, x, **arguments) for side in (backend, reference)]
        assert_same(*gradients, tolerance)


@pytest.mark.parametrize("lengths", BATCHES, ids=str)
def test_matches_the_reference(lengths):
    make = Maker(lengths)
    for call in calls(make):
        assert_matches_reference(*call, make)


@pytest.mark.parametrize(("lengths", "width"), [([700, 0, 30, 300], 2), ([2] * 600, 2), ([*range(10)], 130)])
def test_long_numerous_and_wide_batches_match_the_reference(lengths, width):
    """The backward pass splits these into several spans, and wide products are taken in tiles."""
    make = Maker(lengths)
    state = make.array(make.n, width)
    weight = make.array(width, 4 * width) / width
    arguments = {"weight": weight, "bias": make.array(7 * width), "use_peepholes": True, "c0": -state}
    gru = {"weight": weight[:, width:], "bias": make.array(3 * width)}
    for op, x, given in (
        ("lstm", make.ragged(4 * width), arguments),
        ("gru", make.ragged(3 * width), gru | {"is_reverse": True}),
        ("gru", make.ragged(3 * width), gru | {"reset_after": True, "recurrent_bias": make.array(width)}),
    ):
        assert_matches_reference(op, x, given | {"h0": state}, make)


@pytest.mark.parametrize("pool_type", ["sum", "max"])
def test_large_sequences_pool_like_small_ones(pool_type):
    make = Maker([0, 300, 0, 1, 500, 0])
    assert_matches_reference("sequence_pool", make.ragged(2, 20), {"pool_type": pool_type}, make)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_keeps_the_dtype_and_computes_in_at_least_float32(dtype):
    make = Maker(BATCHES[0], dtype)
    make.activations = lambda *names: {}  # unbounded gates would overflow float16
    one_rounding = max(float(ml_dtypes.finfo(dtype).eps), 1e-5)
    for call in calls(make):
        assert_matches_reference(*call, make, one_rounding)


def test_a_pullback_outlives_changes_to_inputs_outputs_and_its_own_results():
    make = Maker(BATCHES[0])
    for call in calls(make):
        op, x, arguments = copy.deepcopy(call)
        outputs, pullback = getattr(backend, f"{op}_vjp")(x, **arguments)
        grads = upstream(op, named(op, outputs), make)
        first = pullback(grads)
        expected = copy.deepcopy(first)
        results = [rows_of(value) for value in (*named(op, outputs).values(), *first.values())]
        inputs = [rows_of(v) for v in (x, *arguments.values()) if isinstance(rows_of(v), np.ndarray)]
        for index, result in enumerate(results):
            assert not any(np.shares_memory(result, a) for a in [*results[:index], *inputs, *grads.values()])
        for array in results + inputs:
            array[...] = 1
        assert_same(pullback(grads), expected, tolerance=0)


def test_takes_read_only_fortran_order_inputs():
    class Awkward(Maker):
        def array(self, *shape, given=True):
            if not given:
                return None
            array = np.asfortranarray(super().array(*shape))
            array.flags.writeable = False
            return array

    make = Awkward(BATCHES[0])
    for call in calls(make):
        assert_matches_reference(*call, make)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_non_finite_value_goes_where_the_reference_sends_it(poison):
    make = Maker(BATCHES[0])
    for op, x, arguments in calls(make):
        if isinstance(x, LoDTensor) and x.data.size:
            x = x.with_data(x.data.copy())
            x.data[3:4].flat[0] = poison
            with np.errstate(all="ignore"):
                expected = named(op, getattr(reference, op)(x, **arguments))
            assert_same(named(op, getattr(backend, op)(x, **arguments)), expected)


def test_a_nan_leaves_the_gradients_of_other_sequences_alone():
    make = Maker([2, 4, 3])
    for op, x, arguments in calls(make):
        if op in ("lstm", "gru"):
            grads = {"hidden": make.array(make.t, D)}
            clean = getattr(backend, f"{op}_grad")(grads, x, **arguments)["x"]
            x.data[2] = np.nan
            poisoned = getattr(backend, f"{op}_grad")(grads, x, **arguments)["x"]
            np.testing.assert_array_equal(
                np.delete(poisoned, range(2, 6), 0), np.delete(clean, range(2, 6), 0)
            )


def test_huge_inputs_saturate_without_warnings():
    x = LoDTensor(np.float32([[3e38] * 4, [-3e38] * 4, [100] * 4]), [[0, 1, 2, 3]])
    (_, cell), pullback = backend.lstm_vjp(x, np.ones((1, 4), np.float32))
    assert cell.data.tolist() == [[1], [0], [1]]
    assert not pullback({"cell": np.ones_like(cell.data)})["x"].any()
    assert backend.sigmoid(np.float32([-np.inf, -3e38, 3e38, np.inf])).tolist() == [0, 0, 1, 1]
    assert backend.sigmoid(np.float64(-700)) == pytest.approx(np.exp(-700), rel=1e-14, abs=0)


def test_a_tied_maximum_sends_its_gradient_to_the_first():
    x = LoDTensor([1.0, 5.0, 5.0, -np.inf, -np.inf], [[0, 3, 5]])
    assert backend.sequence_pool_grad({"out": [-1, 2]}, x, pool_type="max")["x"].tolist() == [0, -1, 0, 2, 0]


def test_a_bias_gradient_over_many_rows_keeps_its_digits():
    tenths = np.full((70_001, 2), 0.1, np.float32)
    d_bias = backend.fc_grad({"out": tenths}, tenths, np.eye(2, dtype=np.float32), tenths[0])["bias"]
    np.testing.assert_allclose(d_bias, 7000.1, rtol=5e-6)  # row by row, the error is 100 times this


def test_every_function_has_the_parameters_of_the_reference():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    for op in {op for op, _, _ in calls(Maker([1]))}:
        for ours, theirs in ((op, op), (f"{op}_vjp", op), (f"{op}_grad", f"{op}_grad")):
            assert parameters(getattr(backend, ours)) == parameters(getattr(reference, theirs))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"h0": np.zeros((2, D))}, r"h0 has shape \(2, 3\); expected \(1, 3\)"),
        ({"activation": "swish"}, "activation is 'swish'"),
        ({"is_reverse": "no"}, "is_reverse is 'no'"),
        ({"grads": {"cell": 0}}, "grads names 'cell'"),
        ({"grads": {"hidden": np.zeros((1, D))}}, r"grads\['hidden'\] has shape"),
    ],
)
def test_errors_name_the_argument(arguments, message):
    make = Maker([2])
    with pytest.raises((ValueError, TypeError), match=message):
        backend.gru_grad(**{"grads": {}, "x": make.ragged(3 * D), "weight": make.array(D, 3 * D)} | arguments)


def test_info_names_the_versions():
    assert backend.info()["numpy"] == np.__version__
