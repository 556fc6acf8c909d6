"""Inputs for the kernels, and their comparison with the reference."""

import ml_dtypes
import numpy as np

from lodcheck import reference
from lodcheck.reference import LoDTensor
from lodcheck.reference.arguments import is_float
from lodcheck.reference.lod_tensor import like, rows_of

DTYPES = [np.dtype(kind) for kind in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]
PATHS = ["stepwise", "persistent"]
OUTPUTS = {"lstm": ("hidden", "cell"), "gru": ("hidden",), "sequence_pad": ("padded", "lengths")}


def normal(*shape, dtype=np.float32, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def ragged(lengths, *row_shape, dtype=np.float32, seed=0):
    return LoDTensor.from_lengths(normal(sum(lengths), *row_shape, dtype=dtype, seed=seed), [lengths])


def recurrent(op, lengths, width, dtype=np.float32, optional=True, **attributes):
    """The arguments of `lstm` or `gru`, with all optional inputs or none."""
    blocks = 4 if op == "lstm" else 3
    arguments = {
        "x": ragged(lengths, blocks * width, dtype=dtype),
        "weight": normal(width, blocks * width, dtype=dtype, scale=0.5 * width**-0.5, seed=1),
    }
    shapes = {
        "bias": (1, (7 if attributes.get("use_peepholes") else blocks) * width),
        "h0": (len(lengths), width),
    }
    if op == "lstm":
        shapes["c0"] = shapes["h0"]
    if attributes.get("reset_after"):
        shapes["recurrent_bias"] = (width,)
    if optional:
        arguments |= {
            name: normal(*shapes[name], dtype=dtype, scale=0.3, seed=2 + k) for k, name in enumerate(shapes)
        }
    return arguments | attributes


def moved(move, values):
    return {
        name: like(value, move(rows_of(value))) if hasattr(rows_of(value), "shape") else value
        for name, value in values.items()
    }


def widened(values):
    return moved(lambda array: array.astype(np.float64) if is_float(array.dtype) else array, values)


def named(op, outputs):
    return dict(
        zip(OUTPUTS.get(op, ("out",)), outputs if isinstance(outputs, tuple) else [outputs], strict=True)
    )


def upstream(op, arguments):
    """Gradients for every float output, the `last_` ones included."""
    outputs = {name: rows_of(value) for name, value in named(op, getattr(reference, op)(**arguments)).items()}
    if op in ("lstm", "gru"):
        sequences = len(arguments["x"].lengths)
        outputs |= {f"last_{name}": np.empty((sequences, v.shape[1]), v.dtype) for name, v in outputs.items()}
    return {
        name: normal(*value.shape, dtype=value.dtype, seed=10 + k)
        for k, (name, value) in enumerate(outputs.items())
        if is_float(value.dtype)
    }


def results(backend, op, arguments, grads):
    """The outputs and gradients, on the host. The gradient of x is called `d_x`."""
    to_device, to_host = getattr(backend, "to_device", np.asarray), getattr(backend, "to_host", np.asarray)
    arguments, grads = moved(to_device, arguments), moved(to_device, grads)
    found = named(op, getattr(backend, op)(**arguments))
    found |= {
        f"d_{name}": value for name, value in getattr(backend, f"{op}_grad")(grads, **arguments).items()
    }
    return moved(to_host, found)


def assert_matches_reference(backend, op, arguments, grads=None):
    """Each result is one rounding, plus some in the working dtype, from the reference in float64."""
    grads = upstream(op, arguments) if grads is None else grads
    dtype = next(rows_of(v).dtype for v in arguments.values() if is_float(rows_of(v).dtype))
    actual = results(backend, op, arguments, grads)
    expected = results(reference, op, widened(arguments), widened(grads))
    assert actual.keys() == expected.keys()
    epsilon, working_epsilon = float(ml_dtypes.finfo(dtype).eps), 2.0 ** (-52 if dtype.itemsize == 8 else -23)
    for name, value in expected.items():
        assert type(actual[name]) is type(value), name
        if isinstance(value, LoDTensor):
            assert [level.tolist() for level in actual[name].lod] == [
                level.tolist() for level in value.lod
            ], name
        found, wanted = rows_of(actual[name]), rows_of(value)
        assert (found.shape, found.dtype) == (
            wanted.shape,
            dtype if is_float(wanted.dtype) else wanted.dtype,
        ), name
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(
            found.astype(np.float64), wanted, rtol=epsilon, atol=32 * working_epsilon * scale, err_msg=name
        )
