from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from lodcheck.conformance.execution.channel import connected_pair


def test_arrays_of_any_size_order_and_dtype_arrive_as_they_were():
    large = np.arange(3_000_000.0).reshape(1000, -1)
    sent = [
        large,
        large.T,
        large[::2, ::3],
        large[:2, :2].copy(),
        large.astype(ml_dtypes.bfloat16),
        large[:0],
        large[:2].astype(">f4"),
        large[:9].astype(np.float16),
        np.array(3),
    ]
    first, second = connected_pair()
    with first, second, ThreadPoolExecutor() as pool:
        pool.submit(lambda: (first.send(sent), first.send("next")))
        received = second.recv()
        assert second.recv() == "next"
    for got, wanted in zip(received, sent, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert np.array_equal(got, wanted) and got.flags.writeable


def test_a_sender_that_dies_within_an_array_ends_the_channel(monkeypatch):
    first, second = connected_pair()
    with second:
        with first, monkeypatch.context() as patch:
            patch.setattr("lodcheck.conformance.execution.channel.os.write", lambda _, view: len(view))
            first.send(np.zeros(100_000))
        with pytest.raises(EOFError):
            second.recv()
