"""Decides when a signal may raise an exception: in the user's code and nowhere else."""

import functools
import os
import signal
import traceback
from collections.abc import Callable
from threading import get_ident
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

_set_handler, _get_handler = signal.signal, signal.getsignal


class Interrupts:
    """The process's signal policy. `with interrupts:` defers signals until the block ends."""

    def __init__(self) -> None:
        self.armed = False
        # While a cell awaits, this stops it from inside the event loop, where raising is unsafe.
        self.cancel: Callable[[], object] | None = None
        self._pending = False
        self._deferred: dict[int, Handler] = {}
        self._holds = 0
        self._main_thread = get_ident()

    def install(self) -> None:
        """Takes over SIGINT, and stands between other signals and a cell's handlers for them."""
        self.reset()
        os.register_at_fork(after_in_child=self._leave_to_child)

        @functools.wraps(_set_handler)
        def set_handler(signalnum: int, handler: Any) -> Any:
            if callable(handler) and handler != self._on_sigint:
                handler = _Guarded(self._on_users_signal, handler)
            return _unguarded(_set_handler(signalnum, handler))

        @functools.wraps(_get_handler)
        def get_handler(signalnum: int) -> Any:
            return _unguarded(_get_handler(signalnum))

        signal.signal, signal.getsignal = set_handler, get_handler

    def reset(self) -> None:
        """Forgets a SIGINT meant for earlier work, and undoes what a cell did to the handler."""
        self.armed = self._pending = False
        self._holds = 0
        _set_handler(signal.SIGINT, self._on_sigint)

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
        """Acts on deferred signals, if that is now allowed."""
        __tracebackhide__ = True
        if self._holds:
            return
        while self._deferred:
            signum, handler = self._deferred.popitem()
            self._on_users_signal(handler, signum, None)
        if self._pending and self.armed:
            self._pending = False
            raise KeyboardInterrupt

    def __enter__(self) -> None:
        if get_ident() == self._main_thread:
            self._holds += 1

    def __exit__(self, *_: object) -> None:
        if get_ident() == self._main_thread:
            self._holds -= 1
            if self._pending or self._deferred:
                self.deliver()

    def _on_sigint(self, _signum: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if self.cancel and self.armed and not self._holds and _in_event_loop(frame):
            self.cancel()
            return
        self._pending = True
        self.deliver()

    def _on_users_signal(self, handler: Handler, signum: int, frame: FrameType | None) -> None:
        """An alarm that raises must not tear a message, or end the kernel between cells."""
        __tracebackhide__ = True
        if self._holds:
            self._deferred[signum] = handler
        elif self.armed:
            handler(signum, frame)
        else:
            try:
                handler(signum, frame)
            except BaseException as error:
                traceback.print_exception(error, limit=-1)

    def _leave_to_child(self) -> None:
        self.armed, self.cancel, self._pending, self._holds = True, None, False, 0
        self._main_thread = get_ident()
        if _get_handler(signal.SIGINT) == self._on_sigint:
            _set_handler(signal.SIGINT, signal.default_int_handler)


class _Guarded(functools.partial[None]):
    """A cell's handler, as the only argument of the function that guards it."""


def _unguarded(handler: Any) -> Any:
    return handler.args[0] if isinstance(handler, _Guarded) else handler


def _in_event_loop(frame: FrameType | None) -> bool:
    module = frame.f_globals.get("__name__") if frame else None
    return str(module).partition(".")[0] in ("asyncio", "selectors")


interrupts = Interrupts()
