"""The host side of the GPU's device layer."""

import sys
from unittest import mock

import pytest

from lodcheck.backends import BackendUnavailable, load
from tests.backends.cupy_backend import stand_in
from tests.backends.cupy_backend.cases import DTYPES, PATHS, assert_matches_reference, normal, recurrent


@pytest.fixture
def cupy(monkeypatch, emulator):
    return stand_in.install(monkeypatch, emulator)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("width", [5, 128, 150])  # plain, over 48 KB of shared memory, cooperative
def test_launches_and_products_reach_cupy_as_it_wants_them(cupy, path, dtype, width):
    backend = load(f"cupy-{path}")
    for op in ("lstm", "gru"):
        assert_matches_reference(backend, op, recurrent(op, [2, 0, 3], width, dtype))
    backend.synchronize()
    assert backend.info().items() >= {"device": "Stand-in", "path": path}.items()


def test_the_stand_in_has_nothing_that_cupy_lacks(monkeypatch, emulator):
    real = pytest.importorskip("cupy")
    cupy = stand_in.install(monkeypatch, emulator)
    for ours, theirs in ((cupy, real), (cupy.cuda, real.cuda), (cupy.cuda.runtime, real.cuda.runtime)):
        assert [name for name in vars(ours) if name != "cublas" and not hasattr(theirs, name)] == []
    assert all(hasattr(real.cuda.runtime, f"cudaDevAttr{name}") for name in cupy.cuda.Device().attributes)
    assert hasattr(real.RawKernel, "max_dynamic_shared_size_bytes")


def test_an_array_on_another_gpu_is_refused(cupy):
    backend = load("cupy")
    x = backend.to_device(normal(3))
    cupy.cuda.runtime.getDevice = lambda: 1
    with pytest.raises(ValueError, match="an array is on GPU 0; expected the current GPU, 1"):
        backend.relu(x)


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailable, match=r'CuPy is not installed; run pip install "\.\[cuda13\]"'):
        load("cupy")


def test_without_a_driver():
    if pytest.importorskip("cupy").cuda.runtime.driverGetVersion():
        pytest.skip("this machine has a driver")
    with pytest.raises(BackendUnavailable, match="no NVIDIA driver is installed; install one"):
        load("cupy")


def test_with_a_driver_but_no_usable_gpu(cupy):
    cupy.cuda.runtime.getDeviceCount = mock.Mock(side_effect=stand_in.CUDARuntimeError("cudaErrorNoDevice"))
    with pytest.raises(BackendUnavailable, match=r"no usable GPU \(cudaErrorNoDevice\).*driver for CUDA 13"):
        load("cupy")


def test_without_cudas_libraries(cupy):
    cupy.cuda.nvrtc.getVersion = mock.Mock(side_effect=RuntimeError("no libnvrtc.so"))
    with pytest.raises(BackendUnavailable, match=r"cannot load NVRTC or cuBLAS \(no libnvrtc.so\); install"):
        load("cupy")
