"""Small well-behaved calls of every operator, to compare a framework's adapter with the reference."""

import numpy as np

from lodcheck import reference
from lodcheck.reference import LoDTensor
from lodcheck.reference.lod_tensor import like, rows_of

LENGTHS = [2, 4, 1, 4]
D = 3


def cases(dtype):
    """name -> (operator, first argument, the others). A name starts with its operator."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return (0.5 * rng.normal(size=shape)).astype(dtype)

    def ragged(*row, lengths=(LENGTHS,)):
        return LoDTensor.from_lengths(normal(sum(lengths[-1]), *row), lengths)

    def lstm(**more):
        return ragged(4 * D), {"weight": normal(D, 4 * D), **more}

    def gru(**more):
        return ragged(3 * D), {"weight": normal(D, 3 * D), **more}

    def state():
        return normal(len(LENGTHS), D)

    after = {"reset_after": True}
    pools = ("sum", "average", "sqrt", "max", "first", "last")
    calls = {
        "lstm": lstm(),
        "lstm-states": lstm(bias=normal(4 * D), h0=state(), c0=state()),
        "lstm-reverse": lstm(bias=normal(1, 4 * D), h0=state(), c0=state(), is_reverse=True),
        "lstm-peepholes": lstm(bias=normal(1, 7 * D), h0=state(), c0=state(), use_peepholes=True),
        "lstm-activations": lstm(
            gate_activation="tanh", cell_activation="identity", candidate_activation="relu"
        ),
        "gru": gru(),
        "gru-origin": gru(bias=normal(3 * D), h0=state(), origin_mode=True, is_reverse=True),
        "gru-activations": gru(h0=state(), origin_mode=True, gate_activation="tanh", activation="identity"),
        "gru-after": gru(**after),
        "gru-after-biases": gru(bias=normal(1, 3 * D), recurrent_bias=normal(1, D), h0=state(), **after),
        "gru-after-reverse": gru(
            recurrent_bias=normal(D), h0=state(), is_reverse=True, origin_mode=True, **after
        ),
        **{f"sequence_pool-{name}": (ragged(2), {"pool_type": name}) for name in pools},
        "sequence_pool-nested": (ragged(2, 2, lengths=[[1, 2], [3, 0, 2]]), {"pool_type": "AVERAGE"}),
        "sequence_pool-pad": (ragged(2, lengths=[[3, 0]]), {"pool_type": "max", "pad_value": -2.5}),
        **{op: (ragged(2), {}) for op in ("identity", "sigmoid", "tanh", "relu", "softmax")},
        "sequence_softmax": (ragged(1, lengths=[[2, 0, 3]]), {}),
        "sequence_reverse": (ragged(2, lengths=[[2, 0, 3]]), {}),
        "sequence_expand": (normal(3, 2), {"y": ragged(1, lengths=[[2, 0, 3]])}),
        "sequence_expand-ragged": (
            ragged(2, lengths=[[2, 1]]),
            {"y": ragged(1, lengths=[[2, 1], [1, 2, 3]]), "ref_level": -2},
        ),
        "sequence_pad": (ragged(2, lengths=[[2, 0, 3]]), {"pad_value": -1.0}),
        "embedding": (LoDTensor(np.array([[2], [0], [2]]), [[0, 1, 3]]), {"table": normal(4, 2)}),
        "fc": (ragged(2), {"weight": normal(2, 3), "bias": normal(3)}),
        "fc-no-bias": (normal(4, 2), {"weight": normal(2, 3)}),
        "cross_entropy": (reference.softmax(normal(3, 4)), {"label": np.array([3, 0, 3])}),
        "add": (ragged(2), {"y": normal(1, 2)}),
        "multiply": (ragged(2), {"y": ragged(2)}),
    }
    return {name: (name.partition("-")[0], *call) for name, call in calls.items()}


def names_except(*prefixes):
    return [name for name in cases("float32") if not name.startswith(prefixes)]


def assert_agrees(backend, name, dtype, tolerance):
    """Every output and gradient that the backend gives is the reference's, in the right dtype and LoD."""
    op, x, arguments = cases(dtype)[name]
    to_host = getattr(backend, "to_host", np.asarray)

    def compare(found, expected):
        assert found
        for key, value in found.items():
            actual, wanted = to_host(rows_of(value)), rows_of(expected[key])
            assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), key
            np.testing.assert_allclose(
                actual.astype(float), wanted.astype(float), tolerance, tolerance, err_msg=key
            )
            if isinstance(value, LoDTensor):
                assert repr(value.lod) == repr(expected[key].lod)

    expected = _named(op, getattr(reference, op)(x, **arguments))
    for state, initial in (("hidden", "h0"), ("cell", "c0")):
        if state in expected:
            expected[f"last_{state}"] = reference.last_state(
                expected[state], arguments.get(initial), is_reverse=arguments.get("is_reverse", False)
            )
    outputs = _named(op, getattr(backend, op)(x, **arguments))
    compare(outputs, expected)

    if hasattr(backend, f"{op}_vjp"):
        rng = np.random.default_rng(1)
        shapes = {key: rows_of(value).shape for key, value in outputs.items() if key != "cell"}
        grads = {key: rng.normal(size=tuple(shape)).astype(dtype) for key, shape in shapes.items()}
        _, pullback = getattr(backend, f"{op}_vjp")(x, **arguments)
        wanted = getattr(reference, f"{op}_grad")(grads, x, **arguments)
        for _ in range(2):  # a pullback may be used again
            gradients = pullback(grads)
            assert gradients.keys() >= wanted.keys() - ({"y"} if op == "sequence_expand" else set())
            compare(gradients, wanted)


def _named(op, result):
    names = {"lstm": ("hidden", "cell"), "gru": ("hidden",), "sequence_pad": ("padded", "lengths")}
    if isinstance(result, dict):
        return result
    return dict(zip(names.get(op, ("out",)), result if isinstance(result, tuple) else [result], strict=True))


def with_value(x, index, value):
    rows = rows_of(x).copy()
    rows[index] = value
    return like(x, rows)
