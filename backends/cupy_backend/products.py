"""Matrix products of row-major arrays, in BLAS's column-major terms."""

from lodcheck.backends.cupy_backend.device import Device, DeviceArray, KernelError, Matrix


class Product:
    """out = left @ right. Each may be a block of columns, and `left` or `right` a transposed one."""

    def __init__(self, device: Device, left: DeviceArray, right: DeviceArray, out: DeviceArray) -> None:
        (self._rows, self._depth), (depth, self._columns) = left.shape, right.shape
        if depth != self._depth or out.shape != (self._rows, self._columns):
            raise KernelError(f"a product of {left.shape} and {right.shape} does not fit {out.shape}")
        if not left.dtype == right.dtype == out.dtype or out.dtype.name not in ("float32", "float64"):
            raise KernelError(f"a product of {left.dtype} and {right.dtype} cannot go into {out.dtype}")
        # Read by columns, a row-major matrix is its own transpose: so BLAS forms out.T = right.T @ left.T.
        self._device, self._operands = device, (_operand(right), _operand(left), _operand(out))
        if self._operands[2].transposed:
            raise KernelError(f"a product's result has strides {out.strides}; expected contiguous rows")

    def run(self, rows: int | None = None) -> None:
        """Fill `out`, or only its first `rows` rows."""
        rows = self._rows if rows is None else rows
        if not 0 <= rows <= self._rows:
            raise KernelError(f"a product of {self._rows} rows was asked for {rows}")
        if self._depth == 0:
            self._operands[2].array[:rows].fill(0)
        elif rows and self._columns:
            self._device.gemm(self._columns, rows, self._depth, *self._operands)


def product(device: Device, left: DeviceArray, right: DeviceArray) -> DeviceArray:
    out = device.empty((left.shape[0], right.shape[1]), left.dtype)
    Product(device, left, right, out).run()
    return out


def _operand(array: DeviceArray) -> Matrix:
    steps = [stride // array.dtype.itemsize for stride in array.strides]
    for outer, inner in ((0, 1), (1, 0)):
        # The stride of an axis with one item means nothing.
        leading = steps[outer] if array.shape[outer] > 1 else array.shape[inner]
        if array.size == 0 or (
            (array.shape[inner] == 1 or steps[inner] == 1) and leading >= array.shape[inner]
        ):
            return Matrix(array, leading, transposed=bool(outer))
    raise KernelError(f"a product's operand has strides {array.strides}; expected contiguous rows or columns")
