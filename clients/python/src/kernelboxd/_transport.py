"""The I/O of a call, once blocking and once for asyncio. Every decision is made elsewhere."""

import asyncio
import copy
import logging
import time
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TypeVar

from . import _calls
from ._attempts import FAILURES, Attempts
from ._calls import Call, Cancel
from ._endpoint import Target
from ._errors import KernelBoxError, NotFoundError, from_problem
from ._pool import alease, lease
from ._upload import Upload

T = TypeVar("T")

_CANCEL_TIMEOUT = 10.0
# A cancellation travels on its own connection and can overtake the call that it is for.
_CANCEL_PAUSES = (0.0, 0.05, 0.25)

_log = logging.getLogger("kernelboxd")


def send(target: Target, call: Call[T]) -> T:
    (result,) = stream(target, call)
    return result


async def asend(target: Target, call: Call[T]) -> T:
    if isinstance(call.body, Upload):
        # The daemon may refuse a file without reading it. When a write fails, asyncio discards
        # that answer with the socket, where a blocking socket can still read it.
        try:
            return await in_thread(partial(send, target, call))
        finally:
            call.body.abandoned = True
    (result,) = [item async for item in astream(target, call)]
    return result


def stream(target: Target, call: Call[T]) -> Generator[T, None, None]:
    attempts = Attempts(target, call)
    try:
        while True:
            try:
                with (
                    lease(target.endpoint) as transport,
                    closing(transport.handle_request(attempts.request())) as response,
                ):
                    if not attempts.accepted(response):
                        raise from_problem(response.read(), response.status_code)
                    for chunk in response.iter_raw():
                        yield from call.reader.feed(chunk)
                last = call.reader.finish()
                break
            except FAILURES as failure:
                time.sleep(attempts.pause_after(failure))
    except KernelBoxError:
        raise
    except BaseException:  # Ctrl-C, an exception from a signal handler, or an abandoned stream
        if call.cancel:
            _cancel(target, call.cancel)
        raise
    yield from last


async def astream(target: Target, call: Call[T]) -> AsyncGenerator[T, None]:
    attempts = Attempts(target, call)
    try:
        while True:
            try:
                async with alease(target.endpoint) as transport:
                    response = await transport.handle_async_request(attempts.request())
                    if not attempts.accepted(response):
                        raise from_problem(await response.aread(), response.status_code)
                    async for chunk in response.aiter_raw():
                        for item in call.reader.feed(chunk):
                            yield item
                last = call.reader.finish()
                break
            except FAILURES as failure:
                await asyncio.sleep(attempts.pause_after(failure))
    except KernelBoxError:
        raise
    except BaseException:  # a cancelled task or an abandoned stream
        if call.cancel:
            await in_thread(partial(_cancel, target, call.cancel))
        raise
    for item in last:
        yield item


def _cancel(target: Target, cancel: Cancel) -> None:
    """Stop a cell whose caller has left. Failure is only logged: an exception is on its way up."""
    impatient = copy.copy(target)
    impatient.retry_for = 0
    for pause in _CANCEL_PAUSES:
        time.sleep(pause)
        call = _calls.interrupt(cancel.session_id, cancel.idempotency_key)
        call.read_timeout = _CANCEL_TIMEOUT
        try:
            if send(impatient, call):
                return
        except NotFoundError:
            continue
        except KernelBoxError as error:
            _log.warning("Could not cancel a cell, which may run until its timeout: %s", error)
            return


async def in_thread(work: Callable[[], T]) -> T:
    """Use a thread of its own, which starts at once and finishes even if the loop shuts down."""
    executor = ThreadPoolExecutor(1, "kernelboxd")
    done = asyncio.wrap_future(executor.submit(work))
    executor.shutdown(wait=False)
    done.add_done_callback(lambda _: done.cancelled() or done.exception())  # may go unawaited
    return await asyncio.shield(done)
