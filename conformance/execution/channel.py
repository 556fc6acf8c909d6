"""Messages between the suite's own processes. Large arrays cross as they lie in memory, with no copy at either end."""

import io
import os
import pickle
import socket
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

_LARGE = 2**16  # bytes
_PLAIN = set(map(np.dtype, ("float16", "float32", "float64", "int32", "int64")))


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """numpy's own way spells out each array's dtype, which takes longer than a small call does."""
        if type(obj) is not np.ndarray or not obj.flags.c_contiguous or obj.dtype not in _PLAIN:
            return NotImplemented
        raw = obj.reshape(-1).view(np.uint8).data
        buffer = pickle.PickleBuffer(raw) if raw.nbytes >= _LARGE else bytearray(raw)
        return np.ndarray, (obj.shape, obj.dtype.char, buffer)


class Channel(Connection):
    def send(self, obj: Any) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= _LARGE:
                large.append(view)
            return view.nbytes < _LARGE

        _Pickler(body := io.BytesIO(), 5, buffer_callback=stays_inside).dump(obj)
        self.send_bytes(pickle.dumps((body.getvalue(), [view.nbytes for view in large])))
        for view in large:
            while view:
                view = view[os.write(self.fileno(), view) :]

    def recv(self) -> Any:
        body, sizes = pickle.loads(self.recv_bytes())
        return pickle.loads(body, buffers=[self._read_exactly(size) for size in sizes])

    def _read_exactly(self, size: int) -> bytearray:
        view = memoryview(buffer := bytearray(size))
        while view:
            if not (count := os.readv(self.fileno(), [view])):
                raise EOFError
            view = view[count:]
        return buffer


def connected_pair() -> tuple[Channel, Channel]:
    first, second = socket.socketpair()
    for end in (first, second):  # a large case then crosses in few switches between the processes
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**22)
    return Channel(first.detach()), Channel(second.detach())
