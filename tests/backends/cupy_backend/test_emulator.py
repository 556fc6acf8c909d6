"""The emulator finds faults that are planted in the kernels, and builds safely."""

import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lodcheck.backends import BackendUnavailable, load
from lodcheck.backends.cupy_backend import sources
from lodcheck.backends.cupy_backend.backend import KernelBackend
from lodcheck.backends.cupy_backend.device import KernelError
from lodcheck.backends.cupy_backend.emulator import build
from lodcheck.backends.cupy_backend.emulator.device import EmulatedDevice
from lodcheck.backends.cupy_backend.launch import Launch
from tests.backends.cupy_backend.cases import assert_matches_reference, normal, ragged, recurrent

BARRIERS = [
    line.strip()
    for line in (sources.KERNEL_FOLDER / "persistent.cu").read_text().splitlines()
    if line.strip().startswith(("__syncthreads()", "finish_copies()", "if (thread == 0) await_arrivals"))
]


@pytest.fixture
def planted(emulator, tmp_path, monkeypatch):
    """Builds one kernel, quickly and in a cache of its own, with a change to its file."""

    def planted(kernel, old="", new="", flags=()):
        file = sources.instantiations()[kernel]
        path = shutil.copytree(sources.KERNEL_FOLDER, tmp_path / "kernels") / file
        assert not old or path.read_text().count(old) == 1
        path.write_text(path.read_text().replace(old, new, 1))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-O0", *flags))
        for module in (build, sources):
            monkeypatch.setattr(module, "kernels_in", lambda _: [kernel])
        return KernelBackend(EmulatedDevice(folder=path.parent), "persistent")

    return planted


def check_lstm(backend):
    """Lone blocks, then teams that fold their sums and run several batches."""
    for lengths, width in (([2] * 70, 40), ([2] * 12, 260)):
        arguments = recurrent("lstm", lengths, width)
        expected = load("reference").lstm(**arguments)[0].data
        np.testing.assert_allclose(backend.lstm(**arguments)[0].data, expected, atol=1e-5)


@pytest.mark.parametrize("barrier", BARRIERS)
def test_each_removed_barrier_is_detected(planted, barrier):
    backend = planted("persistent<float, LstmForward>", barrier, "")
    with pytest.raises((AssertionError, KernelError), match=r"Not equal to tolerance|copies in flight"):
        check_lstm(backend)


def test_without_a_fault_the_same_check_passes_even_on_portable_fibers(planted):
    assert len(BARRIERS) == 8
    check_lstm(planted("persistent<float, LstmForward>", flags=["-DPORTABLE_CONTEXT"]))


def test_a_deadlock_is_detected(planted):
    backend = planted("persistent<float, LstmForward>", "tick * plan.members", "tick * plan.members + 1")
    with pytest.raises(KernelError, match="deadlock"):
        check_lstm(backend)


def test_a_write_one_past_the_end_is_detected(planted):
    kernel = "cross_entropy<float>"
    with pytest.raises(KernelError, match="a write fell outside an array"):
        planted(kernel, "else result[row] =", "else result[row + 1] =").cross_entropy(
            np.ones((2, 2), "f"), [0, 1]
        )


def test_a_read_one_past_the_end_is_detected(planted):
    backend = planted("pool<float, float, 1, false>", "for (; row < rows;", "for (; row <= rows;")
    assert np.isnan(backend.sequence_pool(ragged([3]), pool_type="sum")).all()


def test_an_index_past_a_vector_is_detected(planted):
    backend = planted(
        "activation<float, 1>", "i < N; ++i) values[i] = activate", "i <= N; ++i) values[i] = activate"
    )
    with pytest.raises(KernelError, match="an index fell outside a vector"):
        backend.tanh(normal(1, 3))


def test_a_copy_from_outside_an_array_is_detected_though_nothing_uses_it(planted):
    backend = planted("persistent<float, LstmForward>", "running - from", "running + from")
    with pytest.raises(KernelError, match="a copy read outside an array"):
        check_lstm(backend)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  values[thread] = value;", "  values[thread + 1] = value;", "a write fell outside shared memory"),
        ("  i64 first = 0,", "  if (n >= segments) return;\n  i64 first = 0,", "others waited at a barrier"),
    ],
)
def test_misuse_of_a_block_is_detected(planted, old, new, message):
    with pytest.raises(KernelError, match=message):
        planted("softmax<float>", old, new).softmax(normal(1, 20))


def test_a_misaligned_vector_is_detected(emulator):
    x = emulator.upload(normal(5))
    with pytest.raises(KernelError, match="misaligned"):
        Launch(
            emulator,
            "activation<float, 4>",
            x=x[1:],
            d_out=None,
            result=x,
            size=4,
            kind=0,
            alpha=0.0,
            beta=0.0,
        ).run(1)


@pytest.mark.skipif(
    "-mfma" not in build.FLAGS and platform.machine() == "x86_64", reason="the host has no fused multiply-add"
)
def test_a_product_is_fused_into_its_sum(planted):
    backend = planted("combine<float, 1>", "values[i] * others[i]", "values[i] * others[i] - 1", ["-O2"])
    x, y = np.float32([[1 + 2**-13]]), np.float32([[1 - 2**-13]])
    assert (backend.multiply(x, y).item(), (x * y - 1).item()) == (-(2**-26), 0)


def test_threads_can_share_a_backend(emulator):
    backend, arguments = KernelBackend(emulator), recurrent("gru", [9, 4], 40)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_matches_reference(backend, "gru", arguments), range(8)))


def test_it_says_that_it_is_no_gpu_and_needs_no_cupy(emulator, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    for suffix, path in (("", "auto"), ("-stepwise", "stepwise"), ("-persistent", "persistent")):
        info = load(f"cupy-emulated{suffix}").info()
        assert (info["device"][:6], info["path"]) == ("no GPU", path)


def test_its_arrays_do_not_pass_for_numpys(emulator):
    with pytest.raises(TypeError, match="use the backend's to_host"):
        np.asarray(emulator.upload(normal(2)))


def test_processes_that_build_at_once_compile_once(emulator, tmp_path, monkeypatch):
    compiler = tmp_path / "counting-g++"
    compiler.write_text(f'#!/bin/sh\necho run >> "{tmp_path}/runs"\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "from lodcheck.backends.cupy_backend.backend import *\n"
        "from lodcheck.reference import LoDTensor\n"
        "assert KernelBackend(EmulatedDevice()).sequence_reverse(LoDTensor([1, 2], [[0, 2]])).data[0] == 2"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert (tmp_path / "runs").read_text() == "run\n"


def test_without_a_compiler(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(BackendUnavailable, match=r"g\+\+ was not found; install g\+\+"):
        load("cupy-emulated")


def test_with_a_cache_that_cannot_be_written(emulator, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(BackendUnavailable, match="set XDG_CACHE_HOME"):
        load("cupy-emulated")
