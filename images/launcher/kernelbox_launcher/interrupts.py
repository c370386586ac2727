"""Decides when SIGINT may become KeyboardInterrupt: in the user's code and nowhere else."""

import os
import signal
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class Interrupts:
    """The process's SIGINT policy. `with interrupts:` defers one until the block ends."""

    def __init__(self) -> None:
        self.armed = False
        # While a cell awaits, this stops it from inside the event loop, where raising is unsafe.
        self.cancel: Callable[[], object] | None = None
        self._pending = False
        self._holds = 0
        self._main_thread = get_ident()

    def install(self) -> None:
        """Takes over SIGINT; forked children get Python's usual handler."""
        self.reset()
        os.register_at_fork(after_in_child=self._leave_to_child)

    def reset(self) -> None:
        """Forgets a signal meant for earlier work, and undoes what a cell did to the handler."""
        self.armed = self._pending = False
        self._holds = 0
        signal.signal(signal.SIGINT, self._on_sigint)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT,))

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Calls the user's code. Not a context manager, whose exit could itself be interrupted."""
        was_armed = self.armed
        try:
            self.armed = True
            self.deliver()
            return function(*args)
        finally:
            self.armed = was_armed

    def deliver(self) -> None:
        """Raises a deferred interrupt, if that is now allowed."""
        __tracebackhide__ = True
        if self._pending and self.armed and not self._holds:
            self._pending = False
            raise KeyboardInterrupt

    def __enter__(self) -> None:
        if get_ident() == self._main_thread:
            self._holds += 1

    def __exit__(self, *_: object) -> None:
        if get_ident() == self._main_thread:
            self._holds -= 1
            if self._pending:
                self.deliver()

    def _on_sigint(self, _signum: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if self.cancel and self.armed and not self._holds and _in_event_loop(frame):
            self.cancel()
            return
        self._pending = True
        self.deliver()

    def _leave_to_child(self) -> None:
        self._pending = False
        if signal.getsignal(signal.SIGINT) == self._on_sigint:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _in_event_loop(frame: FrameType | None) -> bool:
    module = frame.f_globals.get("__name__") if frame else None
    return str(module).partition(".")[0] in ("asyncio", "selectors")


interrupts = Interrupts()
