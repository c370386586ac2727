"""The standard streams that a cell sees, and their last words when the process dies."""

import contextlib
import ctypes
import faulthandler
import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from .iopub import CHUNK_BYTES, Capture, IOPub
from .limits import REPLACE

_UNBUFFERED = 2  # C's _IONBF
_DRAIN_SECONDS = 2.0


class Sink(io.BufferedIOBase):
    """sys.stdout.buffer or sys.stderr.buffer."""

    mode = "wb"

    def __init__(self, iopub: IOPub, capture: Capture) -> None:
        self.name = f"<{capture.name}>"
        self._iopub = iopub
        self._capture = capture

    def write(self, data: Any) -> int:
        if type(data) is bytes and len(data) <= CHUNK_BYTES and not self._iopub.forked:
            self._iopub.write(self._capture, data, b"\n" in data)
            return len(data)
        view = memoryview(data).cast("B")
        done = 0
        while done < len(view):
            chunk = bytes(view[done : done + CHUNK_BYTES])
            done += os.write(self.fileno(), chunk) if self._iopub.forked else self.write(chunk)
        return done

    def flush(self) -> None:
        if self._capture.waiting and not self._iopub.forked:
            self._iopub.write(self._capture, b"", urgent=True)

    def fileno(self) -> int:
        return self._capture.fd

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stays open: a cell's own wrapper around this would close it for every later cell."""


class Text(io.TextIOWrapper):
    """sys.stdout or sys.stderr."""

    def detach(self) -> Any:
        """Stays usable, for the same reason as Sink.close."""
        return self.buffer


def install(iopub: IOPub, log_fd: int) -> None:
    """Points Python's and C's streams at the notebook, and crash reports at `log_fd`."""
    stdout, stderr = (
        Text(Sink(iopub, capture), "utf-8", REPLACE, "\n", write_through=True)
        for capture in (iopub.stdout, iopub.stderr)
    )
    sys.stdout = sys.__stdout__ = stdout  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = stderr  # type: ignore[misc]
    os.register_at_fork(after_in_child=lambda: _buffer_lines(stdout, stderr))

    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
    os.environ.setdefault("PYTHONUNBUFFERED", "1")

    faulthandler.enable(log_fd, all_threads=False)
    for name in ("_exit", "abort"):
        setattr(os, name, _after_draining(iopub, getattr(os, name)))


def flush() -> None:
    """Flushes sys.stdout and sys.stderr, replacing any that a cell has made unusable."""
    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:
            setattr(sys, name, getattr(sys, f"__{name}__"))


def is_redirected(stream: object) -> bool:
    """Tells whether text written to a stream goes elsewhere than to the notebook."""
    return not isinstance(getattr(stream, "buffer", None), Sink)


def _buffer_lines(*streams: Text) -> None:
    """One write a line, so that the lines of parallel workers do not mix."""
    for stream in streams:
        stream.reconfigure(write_through=False, line_buffering=True)


def _after_draining(iopub: IOPub, end_process: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(end_process)
    def drain_and_end(*args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(BaseException):
            flush()
            iopub.drain(_DRAIN_SECONDS)
        end_process(*args, **kwargs)

    return drain_and_end
