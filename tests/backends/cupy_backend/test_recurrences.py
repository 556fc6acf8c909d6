import itertools
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from lodcheck import reference
from lodcheck.backends.cupy_backend.backend import KernelBackend
from lodcheck.backends.cupy_backend.device import Limits
from lodcheck.backends.cupy_backend.emulator.device import EmulatedDevice
from lodcheck.reference.lod_tensor import rows_of
from tests.backends.cupy_backend.cases import (
    DTYPES,
    PATHS,
    assert_matches_reference,
    moved,
    recurrent,
    results,
    upstream,
)

VARIANTS = [
    pytest.param("lstm", {}, id="lstm"),
    pytest.param("lstm", {"use_peepholes": True, "is_reverse": True}, id="peepholes-reverse"),
    pytest.param("gru", {"is_reverse": True}, id="gru-reverse"),
    pytest.param("gru", {"reset_after": True, "origin_mode": True}, id="reset-after"),
]
LENGTHS = [3, 0, 5, 1, 5, 0]
every_variant = pytest.mark.parametrize(("op", "attributes"), VARIANTS)


@pytest.fixture(params=PATHS)
def backend(device, request):
    return KernelBackend(device, request.param)


@contextmanager
def launches_on(device):
    """Collects the name of each kernel that starts, and "gemm" for each product."""
    started, prepare, gemm = [], device.prepare, device.gemm

    def counted(name, function):
        return lambda *arguments: (started.append(name), function(*arguments))

    with (
        mock.patch.object(device, "prepare", lambda kernel, *rest: counted(kernel, prepare(kernel, *rest))),
        mock.patch.object(device, "gemm", counted("gemm", gemm)),
    ):
        yield started


@every_variant
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [1, 8, 33])
def test_every_dtype(backend, op, attributes, dtype, width):
    assert_matches_reference(backend, op, recurrent(op, LENGTHS, width, dtype, **attributes))


@every_variant
@pytest.mark.parametrize(
    ("width", "dtype", "sequences"),
    [
        (7, "float32", 1100),
        (100, "float32", 5),
        (128, "float32", 70),
        (129, "float64", 40),
        (257, "float32", 37),
    ],
)
def test_teams_and_batches(backend, op, attributes, width, dtype, sequences):
    lengths = np.random.default_rng(0).integers(0, 5, sequences).tolist()
    assert_matches_reference(backend, op, recurrent(op, lengths, width, dtype, **attributes))


@every_variant
@pytest.mark.parametrize(("width", "dtype"), [(512, "float32"), (1024, "float32"), (1024, "float64")])
def test_an_h100s_plans(emulator, op, attributes, width, dtype):
    h100 = EmulatedDevice(limits=emulator.limits._replace(multiprocessors=132))
    assert_matches_reference(
        KernelBackend(h100, "persistent"), op, recurrent(op, [2, 0, 1], width, dtype, **attributes)
    )


@every_variant
def test_weights_that_do_not_fit_on_chip(emulator, op, attributes):
    small = EmulatedDevice(limits=Limits(multiprocessors=3, shared_bytes=48 * 1024))
    arguments = recurrent(op, LENGTHS, 161, np.float64, **attributes)
    for path, expected in (("persistent", "persistent"), ("auto", "stepwise")):
        with launches_on(small) as started:
            assert_matches_reference(KernelBackend(small, path), op, arguments)
        assert {name.partition("<")[0] for name in started} & set(PATHS) == {expected}


def test_a_forced_path_that_cannot_run_is_declined(emulator):
    tiny = EmulatedDevice(limits=Limits(multiprocessors=1, shared_bytes=1024))
    with pytest.raises(NotImplementedError, match="D = 64 is too wide for the persistent path"):
        KernelBackend(tiny, "persistent").lstm(**recurrent("lstm", [2], 64))


@every_variant
@pytest.mark.parametrize("lengths", [[], [0], [0, 0], [1]], ids=str)
def test_few_or_no_rows(backend, op, attributes, lengths):
    assert_matches_reference(backend, op, recurrent(op, lengths, 3, **attributes))


@pytest.mark.parametrize(
    ("op", "output"), [("lstm", "cell"), ("lstm", "last_hidden"), ("gru", "last_hidden")]
)
def test_omitted_inputs_and_upstream_gradients(backend, op, output):
    arguments = recurrent(op, LENGTHS, 5, optional=False)
    assert_matches_reference(backend, op, arguments, {output: upstream(op, arguments)[output]})


def test_every_activation_and_mode(backend):
    names = ("identity", "sigmoid", "tanh", "relu")
    for gate, cell, candidate in itertools.product(names, repeat=3):
        attributes = {"gate_activation": gate, "cell_activation": cell, "candidate_activation": candidate}
        arguments = recurrent("lstm", [2, 1], 3, np.float64, use_peepholes=True, **attributes)
        assert_matches_reference(backend, "lstm", arguments)
    for gate, candidate, origin, after in itertools.product(names, names, (False, True), (False, True)):
        attributes = {
            "gate_activation": gate,
            "activation": candidate,
            "origin_mode": origin,
            "reset_after": after,
        }
        assert_matches_reference(backend, "gru", recurrent("gru", [2, 1], 3, np.float64, **attributes))


@every_variant
@pytest.mark.parametrize("width", [5, 150])
def test_a_nan_stays_in_its_sequence(backend, op, attributes, width):
    arguments = recurrent(op, [3, 4, 2] * 25, width, **attributes)
    arguments["x"].data[4, 0] = np.nan
    grads = upstream(op, arguments)
    actual, expected = results(backend, op, arguments, grads), results(reference, op, arguments, grads)
    np.testing.assert_allclose(actual["hidden"].data, expected["hidden"].data, atol=1e-5)
    others = np.r_[0:3, 7 : len(expected["d_x"])]
    np.testing.assert_allclose(actual["d_x"][others], expected["d_x"][others], atol=1e-5, equal_nan=False)


@every_variant
def test_results_repeat_bit_for_bit(backend, op, attributes):
    arguments = recurrent(op, LENGTHS, 150, **attributes)
    grads = upstream(op, arguments)
    first, second = (results(backend, op, arguments, grads) for _ in range(2))
    for name in first:
        np.testing.assert_array_equal(rows_of(first[name]), rows_of(second[name]), name)


@every_variant
def test_a_pullback_survives_changes_to_inputs_and_outputs(backend, op, attributes):
    arguments = recurrent(op, LENGTHS, 6, **attributes)
    grads = upstream(op, arguments)
    placed = moved(backend.to_device, arguments)
    outputs, pullback = getattr(backend, f"{op}_vjp")(**placed)
    for array in (placed["x"].data, placed["weight"], placed["bias"], placed["h0"]):
        array.fill(7)
    for output in outputs if op == "lstm" else [outputs]:
        output.data.fill(7)
    for _ in range(2):
        gradients = pullback(moved(backend.to_device, grads))
        for name, expected in getattr(reference, f"{op}_grad")(grads, **arguments).items():
            np.testing.assert_allclose(backend.to_host(gradients[name]), expected, atol=1e-5)
            gradients[name].fill(7)


@every_variant
@pytest.mark.parametrize("width", [8, 150])
def test_persistent_launches_do_not_depend_on_length(device, op, attributes, width):
    def recurrent_launches(path, length):
        arguments = recurrent(op, [length, 1], width, **attributes)
        with launches_on(device) as started:
            getattr(KernelBackend(device, path), f"{op}_grad")({}, **arguments)
        return len(started)

    assert recurrent_launches("persistent", 2) == recurrent_launches("persistent", 70)
    assert recurrent_launches("stepwise", 70) > 4 * 70


@every_variant
def test_memory_follows_the_rows_and_not_the_longest_sequence(backend, op, attributes):
    def allocated(lengths):
        with mock.patch.object(backend.device, "empty", wraps=backend.device.empty) as empty:
            getattr(backend, f"{op}_grad")({}, **recurrent(op, lengths, 4, **attributes))
        return sum(np.prod(shape) * dtype.itemsize for (shape, dtype), _ in empty.call_args_list)

    even = allocated([4] * 50)
    assert allocated([151] + [1] * 49) == even
    assert allocated([12] * 50) - allocated([8] * 50) == pytest.approx(allocated([8] * 50) - even, rel=0.01)


def test_nothing_is_transferred_in_the_time_loop(backend):
    arguments = moved(backend.to_device, recurrent("lstm", [40, 3], 4))
    upload = mock.Mock(wraps=backend.device.upload)
    with mock.patch.multiple(backend.device, upload=upload, download=None, synchronize=None):
        backend.lstm_grad({}, **arguments)
    assert upload.call_count == 2  # the schedule, and the offsets of the bias's sum
