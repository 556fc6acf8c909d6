import numpy as np
import pytest

from lodcheck.backends.cupy_backend.device import Configuration, KernelError
from lodcheck.backends.cupy_backend.launch import Launch
from lodcheck.backends.cupy_backend.products import Product, product
from lodcheck.backends.cupy_backend.signature import parameters_of
from tests.backends.cupy_backend.cases import normal

KERNEL = "activation<float, 1>"


@pytest.fixture
def arguments(device):
    x = device.upload(np.array([-1, 2, -3, 4], np.float32))
    return {
        "x": x,
        "d_out": None,
        "result": device.zeros((4,), x.dtype),
        "size": 4,
        "kind": 3,
        "alpha": 0.0,
        "beta": 0.0,
    }


def test_scalars_can_change_between_runs(device, arguments):
    launch = Launch(device, KERNEL, **arguments)
    launch.run(0)
    assert device.download(arguments["result"]).tolist() == [0, 0, 0, 0]
    launch.run(4, size=np.int64(3))
    assert device.download(arguments["result"]).tolist() == [0, 2, 0, 0]
    with pytest.raises(KernelError, match="has no scalar parameter x"):
        launch.run(4, x=0)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "extra",
            lambda device: 1,
            "given x, d_out, result, size, kind, alpha, beta, extra; expected x, d_out, result, size, kind",
        ),
        ("kind", lambda device: 2**31, "kind is 2147483648; expected a value of type int32"),
        ("kind", lambda device: np.int64(1), "expected a value of type int32"),
        ("size", lambda device: 4.0, "size is 4.0; expected a value of type int64"),
        ("x", lambda device: None, "x is of type NoneType; expected a device array"),
        ("x", lambda device: normal(4), "x is of type ndarray; expected a device array"),
        ("x", lambda device: device.upload(np.zeros(4)), "x has dtype float64; expected float32"),
        ("d_out", lambda device: device.upload(normal(8))[::2], "expected a C-contiguous array"),
    ],
)
def test_wrong_arguments(device, arguments, name, change, message):
    with pytest.raises(KernelError, match=message):
        Launch(device, KERNEL, **arguments | {name: change(device)})


def test_missing_arguments_and_fields(device):
    with pytest.raises(KernelError, match="it was given size; expected x, "):
        Launch(device, KERNEL, size=1)
    kernel = "stepwise<float, GruForward>"
    with pytest.raises(KernelError, match="cell was given x; expected x, bias, recurrent_bias, "):
        Launch(device, kernel, **{parameter.name: {"x": None} for parameter in parameters_of(kernel)})
    with pytest.raises(KernelError, match="not among the kernels that are built"):
        Launch(device, "activation<int, 1>")


@pytest.mark.parametrize(
    ("configuration", "blocks", "message"),
    [
        (Configuration(threads=1025), 1, "1025 threads per block; expected 1 to 1024"),
        (Configuration(shared_bytes=2**18), 1, "262144 bytes of shared memory"),
        (Configuration(), 2**31, "2147483648 blocks; expected 1 to 2147483647"),
        (Configuration(cooperative=True), 1000, "1000 blocks"),
    ],
)
def test_the_devices_limits(device, arguments, configuration, blocks, message):
    with pytest.raises(KernelError, match=message):
        Launch(device, KERNEL, configuration, **arguments).run_blocks(blocks)


@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 4, 1), (3, 1, 5), (1, 1, 1), (3, 0, 5), (0, 2, 2)], ids=str)
def test_products_of_blocks_and_transposes(device, shape):
    def layouts(matrix):
        wide = device.upload(np.hstack([matrix, matrix, matrix]))
        return device.upload(matrix), device.upload(matrix.T).T, wide[:, 2 * matrix.shape[1] :]

    left, right = normal(*shape[:2]), normal(*shape[1:], seed=1)
    for a in layouts(left):
        for b in layouts(right):
            np.testing.assert_allclose(device.download(product(device, a, b)), left @ right, atol=1e-6)


def test_wrong_products(device):
    square, wide = device.upload(normal(3, 3)), device.upload(normal(3, 6))
    for left, out, message in [
        (wide, square, "does not fit"),
        (device.upload(np.eye(3)), square, "float64 and float32"),
        (wide[:, ::2], square, "expected contiguous rows or columns"),
        (square, square.T, "expected contiguous rows"),
    ]:
        with pytest.raises(KernelError, match=message):
            Product(device, left, square, out)
