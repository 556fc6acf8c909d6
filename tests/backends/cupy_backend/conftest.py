"""Tests that take `device` run on the emulator, and again on the GPU where there is one (`-k on_gpu`)."""

import pytest

from lodcheck.backends import BackendUnavailable
from lodcheck.backends.cupy_backend.cuda_device import CudaDevice
from lodcheck.backends.cupy_backend.emulator.device import EmulatedDevice


def or_skip(kind):
    try:
        device = kind()
        if kind is EmulatedDevice:
            device.build_all()
        else:  # without the pool, compute-sanitizer knows where each array ends
            pytest.importorskip("cupy").cuda.set_allocator(None)
    except BackendUnavailable as error:
        pytest.skip(str(error))
    return device


@pytest.fixture(scope="session")
def emulator():
    return or_skip(EmulatedDevice)


@pytest.fixture(scope="session", params=["emulated", "on_gpu"])
def device(request):
    return or_skip(CudaDevice if request.param == "on_gpu" else EmulatedDevice)
