"""The shell socket, read by the main thread itself. ipykernel's extra thread serves subshells."""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import zmq

from .eventloop import CellLoop
from .interrupts import interrupts
from .wire import is_readable, send_frames

Frames = list[zmq.Frame]


class ShellChannel:
    """Stands in for ipykernel's shell stream."""

    def __init__(self, socket: zmq.Socket[bytes], loop: CellLoop) -> None:
        # Offered each request that arrives while a cell awaits; false leaves it in the queue.
        self.handle_early: Callable[[Frames], bool] = lambda _: False
        self.io_loop: Any = None  # ipykernel's shutdown stops this
        self._socket = socket
        self._loop = loop
        self._queue: deque[Frames] = deque()
        self._idle = False
        self._closed = False
        loop.add_reader(socket.fileno(), self._on_readable)

    def next(self) -> Frames | None:
        """Runs the event loop until there is a request. None means that the channel is closed."""
        self._idle = True
        while not self._closed and not self.backlog():
            with contextlib.suppress(KeyboardInterrupt, SystemExit):  # from a background task
                self._loop.run_forever()
        self._idle = False
        return None if self._closed else self._queue.popleft()

    def backlog(self) -> int:
        """Counts the requests that have arrived and wait their turn."""
        while is_readable(self._socket):
            self._queue.append(self._receive())
        return len(self._queue)

    def send_multipart(self, frames: Sequence[Any]) -> None:
        send_frames(self._socket, frames)

    def close(self) -> None:
        """Ends `next`; any thread may call it."""
        self._closed = True
        self._loop.call_soon_threadsafe(self._on_readable)

    def _receive(self) -> Frames:
        frames = [self._socket.recv(copy=False)]
        while frames[-1].more:
            frames.append(self._socket.recv(copy=False))
        return frames

    def _on_readable(self) -> None:
        if self._idle:
            self._loop.stop()
            return
        while is_readable(self._socket):
            with interrupts:
                frames = self._receive()
                if not self.handle_early(frames):
                    self._queue.append(frames)
