"""Connections, shared by every client in the process.

An httpx transport here serves one request at a time. Its own pool scans all of its connections for
each request, which takes longer than a cell once hundreds of conversations are under way.
"""

import asyncio
import atexit
import os
import ssl
from collections import defaultdict
from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

import httpx

from ._endpoint import Endpoint

_MAX_IDLE = 64
# Well under the daemon's idle limit: a command sent on a closing connection cannot be retried.
_LIMITS = httpx.Limits(keepalive_expiry=15)

_idle: defaultdict[str, list[httpx.HTTPTransport]] = defaultdict(list)
_AsyncIdle = defaultdict[str, list[httpx.AsyncHTTPTransport]]
_idle_by_loop: dict[asyncio.AbstractEventLoop, tuple[_AsyncIdle, AsyncGenerator[None, None]]] = {}


@contextmanager
def lease(endpoint: Endpoint) -> Generator[httpx.HTTPTransport, None, None]:
    idle = _idle[endpoint.url]
    try:
        transport = idle.pop()
    except IndexError:
        transport = httpx.HTTPTransport(**_settings(endpoint))
    reusable = False
    try:
        yield transport
        reusable = len(idle) < _MAX_IDLE
    finally:
        if reusable:
            idle.append(transport)
        else:
            transport.close()


@asynccontextmanager
async def alease(endpoint: Endpoint) -> AsyncGenerator[httpx.AsyncHTTPTransport, None]:
    idle = (await _idle_in_this_loop())[endpoint.url]
    transport = idle.pop() if idle else httpx.AsyncHTTPTransport(**_settings(endpoint))
    reusable = False
    try:
        yield transport
        reusable = len(idle) < _MAX_IDLE
    finally:
        if reusable:
            idle.append(transport)
        else:
            await transport.aclose()


def _settings(endpoint: Endpoint) -> dict[str, Any]:
    bundle = os.environ.get("KERNELBOX_CA_BUNDLE")
    return {
        "verify": _tls_context(bundle) if endpoint.tls else _unused_context(),
        "proxy": endpoint.proxy,
        "limits": _LIMITS,
    }


@cache
def _tls_context(bundle: str | None) -> ssl.SSLContext:
    """SSL_CERT_FILE works too, but replaces the authorities of every library in the process."""
    context = httpx.create_ssl_context()
    if bundle:
        try:
            context.load_verify_locations(os.path.expanduser(bundle))
        except OSError as error:
            raise ValueError(f"KERNELBOX_CA_BUNDLE must name a PEM file: {error}") from error
    return context


@cache
def _unused_context() -> ssl.SSLContext:
    """Keep httpx from loading certificates for plain HTTP."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def _idle_in_this_loop() -> _AsyncIdle:
    loop = asyncio.get_running_loop()
    if loop not in _idle_by_loop:
        for other in list(_idle_by_loop):
            if other.is_closed():
                _idle_by_loop.pop(other, None)
        idle: _AsyncIdle = defaultdict(list)
        closer = _close_with_loop(idle)
        _idle_by_loop[loop] = idle, closer
        await anext(closer)
    return _idle_by_loop[loop][0]


async def _close_with_loop(idle: _AsyncIdle) -> AsyncGenerator[None, None]:
    """Wait for the one hook that asyncio has at shutdown: it closes unfinished async generators."""
    try:
        yield
    finally:
        for transports in list(idle.values()):
            while transports:
                await transports.pop().aclose()


@atexit.register
def _close_idle() -> None:
    for transports in list(_idle.values()):
        while transports:
            transports.pop().close()


if hasattr(
    os, "register_at_fork"
):  # a child on its parent's sockets would get its parent's replies
    os.register_at_fork(after_in_child=_close_idle)
