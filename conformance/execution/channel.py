"""Messages between the suite's own processes. Large arrays cross as they lie in memory, with no copy at either end."""

import os
import pickle
import socket
from multiprocessing.connection import Connection
from typing import Any

_LARGE = 2**16  # bytes


class Channel(Connection):
    def send(self, obj: Any) -> None:
        large: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= _LARGE:
                large.append(view)
            return view.nbytes < _LARGE

        body = pickle.dumps(obj, 5, buffer_callback=stays_inside)
        self.send_bytes(pickle.dumps((body, [view.nbytes for view in large])))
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
