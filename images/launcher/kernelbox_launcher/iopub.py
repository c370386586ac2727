"""The iopub socket, and the stdout and stderr text that waits to go out on it.

ipykernel hands each message to a thread, which costs wake-ups and loses output when a cell then
holds the GIL or dies. Here the writer sends, under a lock. One thread covers what no writer
will: bytes that arrive on descriptors 1 and 2, and text held back to be sent in bulk.
"""

import codecs
import contextlib
import fcntl
import os
import select
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import zmq

from .interrupts import interrupts
from .limits import Json
from .wire import Wire, is_readable, send_frames

CHUNK_BYTES = 128 << 10  # of text in one message
_QUEUED_MESSAGES = 32  # beyond these, a slow reader makes the writer wait
_LARGE_BYTES = 1 << 20  # a larger message must leave before the next, which bounds the queue
_BURST = 32  # lines sent one by one, before the rest of a burst is gathered
_LINES_PER_SECOND = 100
_GATHER_MS = 20


class Capture:
    """One standard descriptor, turned into a pipe, and the bytes not yet published."""

    def __init__(self, name: str, fd: int) -> None:
        self.name = name
        self.fd = fd
        self.pipe, write_end = os.pipe()
        os.dup2(write_end, fd)
        self._write_end = write_end  # stays open, so a cell that closes `fd` causes no EOF
        os.set_blocking(self.pipe, False)
        self._capacity = fcntl.fcntl(self.pipe, fcntl.F_GETPIPE_SZ)
        self.waiting = bytearray()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self) -> None:
        """Takes all that is in the pipe now; one read, so a flood cannot keep the caller here."""
        self.waiting += os.read(self.pipe, self._capacity)

    def restore(self) -> None:
        os.dup2(self._write_end, self.fd)


class IOPub:
    """Stands in for ipykernel's iopub socket. Any thread may use it."""

    def __init__(self, socket: zmq.Socket[bytes], wire: Wire, lock: "threading.RLock") -> None:
        self.stdout = Capture("stdout", 1)
        self.stderr = Capture("stderr", 2)
        self.forked = False
        self._socket = socket
        self._wire = wire
        self._captures = {capture.pipe: capture for capture in (self.stdout, self.stderr)}
        self._wake = os.eventfd(0)

        self._lock = lock  # guards the socket, the captures and all below
        self._parent: Json = {}
        self._pipes = _poller(*self._captures)
        self._busy = False  # a finalizer or signal handler may print in the middle of a send
        self._gathering = False
        self._muted = False
        self._allowance = float(_BURST)
        self._allowance_at = time.monotonic()

        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))
        threading.Thread(target=self._pump, name="Output", daemon=True).start()

    @staticmethod
    def configure(socket: zmq.Socket[bytes]) -> None:
        """Makes a socket that is not yet bound wait for a slow reader instead of dropping."""
        socket.setsockopt(zmq.XPUB_NODROP, 1)
        socket.setsockopt(zmq.XPUB_VERBOSE, 1)
        socket.setsockopt(zmq.SNDHWM, _QUEUED_MESSAGES)

    def write(self, capture: Capture, data: bytes, urgent: bool) -> None:
        """Adds at most CHUNK_BYTES to a stream, after whatever its descriptor was given first."""
        with interrupts, self._lock:
            self._read_pipes()
            capture.waiting += data
            self._publish_or_gather(urgent)

    def flush(self) -> None:
        """Publishes all the text written so far."""
        if not self.forked:
            with interrupts, self._lock:
                self._read_pipes()
                self._publish()

    def hurry(self) -> None:
        """Publishes the text that is being gathered, if there is any."""
        if self.stdout.waiting or self.stderr.waiting:
            self.flush()

    def set_parent(self, header: Json) -> None:
        """Gives later text to another request."""
        with interrupts, self._lock:
            self._parent = header
            self._allowance = _BURST

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Discards the text written meanwhile, which no cell should be blamed for."""
        self.flush()
        self._muted = True
        try:
            yield
        finally:
            self.end_cell()
            self._muted = False

    def end_cell(self) -> None:
        """Publishes everything, half a character too, and mends descriptors the cell closed."""
        with self._lock:
            self._read_pipes()
            self._publish(final=True)
            self.stdout.restore()
            self.stderr.restore()

    def send_multipart(self, frames: Sequence[Any]) -> None:
        """Sends a message, after the text that was written before it."""
        with self._lock:
            if not self._busy:
                self._read_pipes()
                self._publish()
            was_busy, self._busy = self._busy, True
            try:
                self._send(frames)
            finally:
                self._busy = was_busy

    def greet(self) -> None:
        """Welcomes new subscribers."""
        with self._lock:
            while is_readable(self._socket):
                event = self._socket.recv()
                if event.startswith(b"\x01"):
                    content = {"subscription": event[1:].decode(errors="replace")}
                    self._wire.send(self, "iopub_welcome", content, ident=event[1:] or None)

    def drain(self, seconds: float) -> None:
        """Gives the last output time to leave a process that is about to end."""
        if self.forked or not self._lock.acquire(timeout=seconds):
            return
        try:
            self._socket.setsockopt(zmq.SNDTIMEO, int(seconds * 1000))
            self.flush()
            # ZeroMQ lets go of a message once it is written, and so of all before it.
            status = self._wire.msg("status", {"execution_state": "busy"}, self._parent)
            *frames, last = self._wire.serialize(status, b"status")
            self._send_and_wait(frames, last, seconds)
        finally:
            self._lock.release()

    def _send(self, frames: Sequence[Any]) -> None:
        if sum(map(len, frames)) > _LARGE_BYTES:
            self._send_and_wait(frames[:-1], frames[-1], None)
        else:
            send_frames(self._socket, frames)

    def _send_and_wait(self, frames: Sequence[Any], last: Any, seconds: float | None) -> None:
        outgoing = [*frames, zmq.Frame(last, track=True, copy=False)]
        tracker = outgoing[-1].tracker
        send_frames(self._socket, outgoing)
        outgoing.clear()
        for event in tracker.events:
            event.wait(seconds)

    def _read_pipes(self) -> None:
        for fd, _ in self._pipes.poll(0):
            self._captures[fd].read()

    def _publish_or_gather(self, urgent: bool) -> None:
        size = len(self.stdout.waiting) + len(self.stderr.waiting)
        if size >= CHUNK_BYTES or (size and urgent and self._take_allowance()):
            self._publish()
        if not self._gathering and (self.stdout.waiting or self.stderr.waiting):
            self._gathering = True
            os.eventfd_write(self._wake, 1)

    def _take_allowance(self) -> bool:
        at = time.monotonic()
        earned = (at - self._allowance_at) * _LINES_PER_SECOND
        self._allowance, self._allowance_at = min(self._allowance + earned, _BURST), at
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def _publish(self, final: bool = False) -> None:
        if self._busy:
            return
        try:
            self._busy = True
            for capture in (self.stdout, self.stderr):
                while capture.waiting:
                    chunk = capture.waiting[:CHUNK_BYTES]
                    del capture.waiting[: len(chunk)]
                    self._send_text(capture, capture.decoder.decode(chunk))
                if final:
                    self._send_text(capture, capture.decoder.decode(b"", final=True))
        finally:
            self._busy = False

    def _send_text(self, capture: Capture, text: str) -> None:
        if text and not self._muted:
            content = {"name": capture.name, "text": text}
            self._wire.send(self, "stream", content, self._parent, b"stream")

    def _pump(self) -> None:
        with self._lock:
            socket_fd = self._socket.fileno()
        sources = _poller(self._wake, socket_fd, *self._captures)
        due: float | None = None
        while True:
            wait_ms = None if due is None else max(due - time.monotonic(), 0) * 1000
            try:
                ready = dict(sources.poll(wait_ms))
                if self._wake in ready:
                    os.eventfd_read(self._wake)
                    due = time.monotonic() + _GATHER_MS / 1000
                if socket_fd in ready:
                    self.greet()
                if ready.keys() & self._captures.keys():
                    self.write(self.stdout, b"", urgent=True)
                if due is not None and time.monotonic() >= due:
                    with self._lock:
                        due, self._gathering = None, False
                        self._publish()
            except MemoryError:
                time.sleep(0.1)  # the cell that took the memory is about to fail too


def _poller(*fds: int) -> "select.poll":
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return poller
