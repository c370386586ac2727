"""The cells' asyncio loop.

It runs while the kernel is idle and while a cell awaits. Any other cell runs outside it, as a
script would, so asyncio.run and run_until_complete need no nested loop.
"""

import asyncio
import functools
import os
import signal
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from .interrupts import interrupts

T = TypeVar("T")


class CellLoop(asyncio.SelectorEventLoop):
    # Why the running cell's task was cancelled, to be reported in place of CancelledError.
    stopped_by: BaseException | None = None

    def close(self) -> None:
        """Stays open: scripts often close the loop they were given, and the kernel needs it."""

    def run_cell(self, cell: Coroutine[Any, Any, T]) -> T:
        """Runs a cell that awaits. An interrupt, or an exit in one of its tasks, cancels it."""
        task = self.create_task(cell)

        def stop(reason: BaseException) -> None:
            self.stopped_by = reason
            self.call_soon_threadsafe(task.cancel)

        task.add_done_callback(lambda _: self.stop() if interrupts.cancel else None)
        interrupts.cancel = lambda: stop(KeyboardInterrupt())
        try:
            while not task.done():
                try:
                    self.run_forever()
                except (KeyboardInterrupt, SystemExit) as reason:
                    stop(reason)
            return task.result()
        finally:
            interrupts.cancel = self.stopped_by = None


def install() -> CellLoop:
    """Makes the loop, and lets both a script's and a notebook's idioms work in any cell."""
    loop = CellLoop()
    asyncio.set_event_loop(loop)
    # Or a signal that lands just before the loop sleeps would wait for the next event.
    signal.set_wakeup_fd(loop._csock.fileno(), warn_on_full_buffer=False)  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    stock_run, stock_create_task = asyncio.run, asyncio.create_task

    @functools.wraps(stock_run)
    def run(*args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return stock_run(*args, **kwargs)
        running = asyncio._get_running_loop()
        if running is loop:
            asyncio._set_running_loop(None)
        try:
            return stock_run(*args, **kwargs)
        finally:
            asyncio._set_running_loop(running)
            asyncio.set_event_loop(loop)

    @functools.wraps(stock_create_task)
    def create_task(*args: Any, **kwargs: Any) -> Any:
        on_main_thread = threading.current_thread() is threading.main_thread()
        if on_main_thread and not asyncio._get_running_loop():
            return loop.create_task(*args, **kwargs)
        return stock_create_task(*args, **kwargs)

    asyncio.run, asyncio.create_task = run, create_task
    return loop


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, as ipykernel's handlers and most cells are."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError(f"{coroutine} needs a running event loop")
