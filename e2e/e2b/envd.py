"""What the tests of commands and files share."""

import asyncio
import inspect
import secrets
import threading
from contextlib import contextmanager

from e2b import AsyncSandbox, Sandbox


class Blocking:
    """An object of the async SDK behind the sync one's interface, so that one test covers both."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return self._wrap(member)

        async def call(args, kwargs):
            result = member(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **kwargs: self._wrap(
            asyncio.run_coroutine_threadsafe(call(args, kwargs), self._loop).result()
        )

    def _wrap(self, value):
        is_async = type(value).__module__.startswith("e2b.sandbox_async")
        return Blocking(value, self._loop) if is_async else value


@contextmanager
def connected(sandbox, sdk):
    """The sandbox, through the "sync" or the "async" SDK."""
    if sdk == "sync":
        yield Sandbox.connect(sandbox.sandbox_id)
        return
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield Blocking(AsyncSandbox, loop).connect(sandbox.sandbox_id)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def new_folder(sandbox):
    path = f"/home/user/{secrets.token_hex(4)}"
    assert sandbox.files.make_dir(path)
    return path


def until_exists(path):
    """Shell code that holds a command back."""
    return f"until [ -e {path} ]; do sleep 0.01; done"


def is_alive(sandbox, pattern):
    """Whether any process has this in its command line."""
    return pattern in sandbox.commands.run("cat /proc/[0-9]*/cmdline | tr '\\0' ' '").stdout
