"""Rehearses a load in a forked child, to find the steps that would take the kernel down."""

import contextlib
import faulthandler
import mmap
import os
import posix
import select
import signal
import time
from collections.abc import Callable

_AT, _SURVIVED = range(2)  # the words that the child shares

Work = Callable[[Callable[[int], None]], object]  # it is given a way to say where it is


def rehearse(work: Work, deadline: float) -> int | None:
    """Returns None if work returns. If it raises or dies, returns where it last was."""
    with mmap.mmap(-1, 16) as shared, memoryview(shared).cast("q") as words:
        exited, held_by_child = os.pipe()
        try:
            try:
                if not (pid := os.fork()):
                    _run(work, words)
            finally:
                os.close(held_by_child)
            _wait(pid, exited, deadline)
        finally:
            os.close(exited)
        return None if words[_SURVIVED] else words[_AT]


def _run(work: Work, words: memoryview) -> None:
    try:
        faulthandler.disable()
        work(lambda position: words.__setitem__(_AT, position))
        words[_SURVIVED] = 1
    finally:
        posix._exit(0)


def _wait(pid: int, exited: int, deadline: float) -> None:
    poll = select.poll()
    poll.register(exited, select.POLLIN)
    try:
        if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
            raise TimeoutError("the load ran out of time")
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
