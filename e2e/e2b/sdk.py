"""What the tests of the E2B SDKs share."""

import asyncio
import inspect
import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
from e2b import SandboxQuery
from e2b_code_interpreter import AsyncSandbox, Sandbox
from harness import DEADLINE

ACME, GLOBEX, HASTY = (f"e2b_{letter * 32}" for letter in "abc")
ASYNC_PACKAGE = "e2b.sandbox_async."


def variables(url, key):
    assert url.startswith("http://127.0.0.1:")
    needed = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_API_KEY": f"e2b_{key}"}
    # Whatever else an SDK may look for is on loopback too.
    return needed | {"E2B_VOLUME_API_URL": url, "E2B_DOMAIN": "localhost"}


def config_flags(directory, origins=()):
    def tenant(key, **settings):
        return {"keys": [key.removeprefix("e2b_")], **settings}

    config = {
        "profiles": {
            "small": {"memory": "256m", "cpus": 0.5},
            "online": {"allow-private-host": list(origins)},
            "open": {"allow-host": ["*"]},
        },
        "tenants": {
            "acme": tenant(ACME, **{"profiles": ["small", "default"], "max-sessions": 2}),
            "globex": tenant(GLOBEX),
            "hasty": tenant(HASTY, **{"rate-limit": 0.001, "rate-burst": 2}),
        },
    }
    (directory / "config.yaml").write_text(json.dumps(config))
    return ["--config", directory / "config.yaml"]


class SyncSdk:
    """The class Sandbox. Leaving the block kills what it created or forked."""

    def __init__(self):
        self.tag = {"test": secrets.token_hex(4)}
        self._places = []

    def create(self, *args, metadata=None, **options):
        place = {name: options.get(name) for name in ("api_url", "api_key")}
        if place not in self._places:
            self._places.append(place)
        return self.__getattr__("create")(*args, metadata=self.tag | (metadata or {}), **options)

    def __getattr__(self, name):
        return getattr(Sandbox, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for place in self._places:
            for info in Sandbox.list(SandboxQuery(self.tag), **place).next_items():
                Sandbox.kill(info.sandbox_id, **place)


class AsyncSdk(SyncSdk):
    def __init__(self):
        super().__init__()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def __getattr__(self, name):
        return getattr(Awaiting(AsyncSandbox, self._loop), name)

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        super().__exit__()


class Awaiting:
    """Awaits an object's calls on another thread's loop."""

    def __init__(self, inner, loop):
        self._inner, self._loop = inner, loop

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if not callable(member):
            return self._wrap(member)

        async def call(args, kwargs):
            result = member(*args, **kwargs)
            return self._wrap(await result if inspect.isawaitable(result) else result)

        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(
            call(args, kwargs), self._loop
        ).result()

    def _wrap(self, value):
        if isinstance(value, list):
            return [self._wrap(item) for item in value]
        if isinstance(value, AsyncSandbox) or type(value).__module__.startswith(ASYNC_PACKAGE):
            return Awaiting(value, self._loop)
        return value


def stdout(execution):
    return "".join(execution.logs.stdout)


def stderr(execution):
    return "".join(execution.logs.stderr)


def value(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution
    return execution.text


@contextmanager
def endless_cell(sandbox, **options):
    """Yields the future of a cell that has begun, and that only something else can end."""
    begun = threading.Event()
    code = "import time\nprint('begun', flush=True)\nwhile True: time.sleep(0.01)"
    pool = ThreadPoolExecutor(1)
    cell = pool.submit(sandbox.run_code, code, on_stdout=lambda _: begun.set(), **options)
    cell.add_done_callback(lambda _: begun.set())
    assert begun.wait(DEADLINE)
    assert not cell.done(), cell.result()
    yield cell
    pool.shutdown()


def raw(daemon, method, path, headers=None, **request):
    """A call that no SDK of today would make."""
    headers = {"X-API-Key": f"e2b_{daemon.key}"} if headers is None else headers
    url = daemon.url + path
    return httpx.request(method, url, headers=headers, timeout=DEADLINE, trust_env=False, **request)
