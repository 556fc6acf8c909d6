"""Launches of the kernels that work on segments of rows: pooling, copying and softmax."""

import math

import numpy as np

from lodcheck.backends.cupy_backend.call import upload_indices, working_dtype
from lodcheck.backends.cupy_backend.device import Configuration, Device, DeviceArray
from lodcheck.backends.cupy_backend.launch import Launch, kernel_name, lanes_for
from lodcheck.reference.lod_tensor import Array, offsets_of

CHUNK_ROWS = 64  # that one thread pools
RUN_ROWS = 16  # of a gradient, that one thread writes
SCALINGS = {"sum": 0, "max": 0, "min": 0, "average": 1, "sqrt": 2}  # as numbered in pool.cu
EXTREMA = ("max", "min")
SOFTMAX_THREADS = 256
SOFTMAX_VALUES_PER_THREAD = 4
INDEX = np.dtype(np.int64)


def pool(
    device: Device,
    x: DeviceArray,
    offsets: Array,
    pool_type: str = "sum",
    pad_value: float = 0.0,
    find_rows: bool = False,
    chunk_rows: int = CHUNK_ROWS,
) -> tuple[DeviceArray, DeviceArray | None]:
    """One row per segment, and with `find_rows` the row of `x` that holds each extremum."""
    levels, lengths = [offsets], np.diff(offsets)
    while lengths.max(initial=0) > chunk_rows:
        lengths = -(-lengths // chunk_rows)
        levels.append(offsets_of(lengths))
    on_device = upload_indices(device, *levels)
    dtype, row_shape, width, argmax = x.dtype, x.shape[1:], math.prod(x.shape[1:]), None
    lanes = lanes_for(device, dtype, width, x)
    for depth in range(len(levels)):
        final = depth + 1 == len(levels)
        jobs = len(lengths) if final else int(levels[depth + 1][-1])
        result = device.empty((jobs, *row_shape), dtype if final else working_dtype(dtype))
        rows = device.empty(result.shape, INDEX) if find_rows else None
        Launch(
            device,
            kernel_name("pool", x.dtype, dtype, lanes, "true" if pool_type in EXTREMA else "false"),
            x=x,
            offsets=on_device[depth],
            sequences=len(lengths),
            width=width,
            jobs=jobs,
            chunk_offsets=None if final else on_device[depth + 1],
            chunk_rows=chunk_rows,
            partial=None if final else result,
            out=result if final else None,
            row_offsets=on_device[0],
            scaling=SCALINGS[pool_type],
            pad_value=pad_value,
            sign=-1 if pool_type == "min" else 1,
            x_argmax=argmax,
            argmax=rows,
        ).run(result.size // lanes)
        x, argmax = result, rows
    return x, argmax


def spread(
    device: Device, d_out: DeviceArray, offsets: Array, pool_type: str, argmax: DeviceArray | None
) -> DeviceArray:
    """The gradient of `pool`."""
    rows, width = int(offsets[-1]), math.prod(d_out.shape[1:])
    d_x = device.empty((rows, *d_out.shape[1:]), d_out.dtype)
    lanes = lanes_for(device, d_out.dtype, width, d_out)
    Launch(
        device,
        kernel_name("pool_grad", d_out.dtype, lanes),
        d_out=d_out,
        offsets=device.upload(offsets),
        sequences=len(offsets) - 1,
        width=width,
        rows=rows,
        run=RUN_ROWS,
        scaling=SCALINGS[pool_type],
        argmax=argmax,
        d_x=d_x,
    ).run(-(-rows // RUN_ROWS) * width // lanes)
    return d_x


def sum_rows(device: Device, x: DeviceArray) -> DeviceArray:
    """The sum of all rows, as one row. It takes at most two launches, however many there are."""
    return pool(device, x, np.array([0, len(x)]), chunk_rows=math.isqrt(len(x)) + 1)[0]


def sum_by_index(device: Device, x: DeviceArray, indices: Array, size: int) -> DeviceArray:
    """Row i of the result sums the rows whose index is i. Sorting them first spares the need for atomics."""
    grouped = copy_rows(device, x, np.argsort(indices, kind="stable"))
    return pool(device, grouped, offsets_of(np.bincount(indices, minlength=size)))[0]


def copy_rows(
    device: Device,
    x: DeviceArray,
    starts: Array,
    offsets: Array | None = None,
    *,
    counts: Array | None = None,
    direction: int = 1,
    fill: float = 0.0,
) -> DeviceArray:
    """Segment n of the result, or row n without `offsets`, is the rows of `x` from `starts[n]` on.

    It holds `fill` after `counts[n]` rows, and throughout if `starts[n]` is negative.
    """
    rows, width = len(starts) if offsets is None else int(offsets[-1]), math.prod(x.shape[1:])
    out = device.empty((rows, *x.shape[1:]), x.dtype)
    lanes = lanes_for(device, x.dtype, width, x)
    indices = dict(
        zip(("starts", "offsets", "counts"), upload_indices(device, starts, offsets, counts), strict=True)
    )
    Launch(
        device,
        kernel_name("copy_rows", x.dtype, lanes),
        x=x,
        out=out,
        rows=rows,
        width=width,
        segments=len(starts),
        direction=direction,
        fill=fill,
        **indices,
    ).run(out.size // lanes)
    return out


def normalize(
    device: Device, x: DeviceArray, offsets: Array | None = None, d_out: DeviceArray | None = None
) -> DeviceArray:
    """The softmax over each segment of values, or else over the last axis. With `d_out`, its gradient."""
    result = device.empty(x.shape, x.dtype)
    if x.size == 0:
        return result
    longest = x.shape[-1] if offsets is None else int(np.diff(offsets).max())
    segments = x.size // longest if offsets is None else len(offsets) - 1
    lanes = min(1 << ((longest - 1) // SOFTMAX_VALUES_PER_THREAD).bit_length(), SOFTMAX_THREADS)
    Launch(
        device,
        kernel_name("softmax", x.dtype),
        Configuration(SOFTMAX_THREADS, SOFTMAX_THREADS * working_dtype(x.dtype).itemsize),
        x=x,
        d_out=d_out,
        result=result,
        offsets=None if offsets is None else device.upload(offsets),
        segments=segments,
        length=longest,
        lanes=lanes,
    ).run(segments * lanes)
    return result
