"""The attempts at one call: what each sends, and whether and when there is another. No I/O."""

import random
import time
from collections.abc import Iterator
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import httpx

from ._calls import Call
from ._endpoint import Target
from ._errors import BAD_RESPONSE, KernelBoxError, OverloadedError, UnreachableError
from ._upload import Upload

FAILURES = (httpx.TransportError, KernelBoxError)

_CONNECT_TIMEOUT = 5.0
_FIRST_BACKOFF = 0.05
_MAX_BACKOFF = 2.0
# A connection that lasted this long was a working one, so losing it begins a new outage.
_SETTLED = 10.0

_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_GATEWAY_STATUSES = (
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
# Like a 429, these come before any work starts. The daemon's other 503s can come mid-command.
_REFUSED_AT_THE_DOOR = ("at_capacity", "draining")

_parse_url = lru_cache(maxsize=1024)(httpx.URL)  # a tenth of the client's work on a cell


class Attempts:
    def __init__(self, target: Target, call: Call[Any]) -> None:
        self._target = target
        self._endpoint = target.endpoint
        self._call = call
        self._first_sent = self._last_sent = time.monotonic()
        self._deadline: float | None = None
        self._backoff = _FIRST_BACKOFF
        self._retry_after = 0.0
        self._accepted = False
        self._may_have_run = False

    def request(self) -> httpx.Request:
        """Begin an attempt."""
        call = self._call
        call.reader.restart()
        self._last_sent, self._retry_after, self._accepted = time.monotonic(), 0.0, False
        headers = {
            "Accept": call.accept,
            "Accept-Encoding": "identity",
            **self._target.authorization(),
        }
        content: bytes | Iterator[bytes] | None
        if isinstance(call.body, Upload):
            headers |= call.body.headers
            content = call.body.chunks()
        else:
            content = call.body
            if content is not None:
                headers["Content-Type"] = "application/json"
        timeout = {
            "connect": _CONNECT_TIMEOUT,
            "read": call.read_timeout,
            "write": call.read_timeout,
        }
        url = _parse_url(self._endpoint.url + call.path)
        return httpx.Request(
            call.method, url, headers=headers, content=content, extensions={"timeout": timeout}
        )

    def accepted(self, response: httpx.Response) -> bool:
        """Note the head of an answer, and say whether its body is a result or a problem."""
        self._endpoint.reached = True
        self._accepted = response.is_success
        if not self._accepted and (seconds := response.headers.get("Retry-After", "")).isdecimal():
            self._retry_after = float(seconds)
        return self._accepted

    def pause_after(self, failure: httpx.TransportError | KernelBoxError) -> float:
        """Give the seconds to wait before the next attempt, or raise if there is to be none."""
        self._may_have_run |= not self._stopped_short(failure)
        if self._worth_retrying(failure):
            left = self._time_left(failure)
            if left > self._retry_after:
                jittered = self._backoff * random.uniform(0.5, 1)
                self._backoff = min(2 * self._backoff, _MAX_BACKOFF)
                return min(self._retry_after + jittered, left)
            if isinstance(failure, _NOT_SENT) and self._target.retry_for > 0:
                self._endpoint.reached = False  # it is gone: spare later calls the same wait
        if isinstance(failure, KernelBoxError):
            raise failure
        raise self._unreachable(failure) from failure

    def _stopped_short(self, failure: Exception) -> bool:
        if isinstance(failure, OverloadedError):
            throttled = failure.status == HTTPStatus.TOO_MANY_REQUESTS
            return not self._accepted and (throttled or failure.code in _REFUSED_AT_THE_DOOR)
        return isinstance(failure, _NOT_SENT)

    def _worth_retrying(self, failure: Exception) -> bool:
        call = self._call
        if self._may_have_run and not call.repeatable:
            return False
        if not call.reader.can_restart or (
            isinstance(call.body, Upload) and not call.body.can_restart
        ):
            return False
        if isinstance(failure, KernelBoxError):
            from_gateway = failure.code == BAD_RESPONSE and failure.status in _GATEWAY_STATUSES
            return from_gateway or isinstance(failure, OverloadedError)
        return self._endpoint.reached or self._may_have_run

    def _time_left(self, failure: Exception) -> float:
        # The clock starts at the first failure, since the cell may have been running for an hour.
        now = time.monotonic()
        new_outage = not isinstance(failure, OverloadedError) and now - self._last_sent > _SETTLED
        if self._deadline is None or (
            new_outage and now - self._first_sent < self._call.read_timeout
        ):
            self._deadline = now + self._target.retry_for
        return self._deadline - now

    def _unreachable(self, failure: Exception) -> UnreachableError:
        where = f"kernelboxd at {self._endpoint.url} ({str(failure) or type(failure).__name__})"
        advice = (
            "Start it with `kernelboxd serve` (`make run` in a checkout), "
            "or set KERNELBOX_URL to where it runs."
        )
        if "CERTIFICATE_VERIFY_FAILED" in str(failure):
            advice = "If a private authority issued its certificate, set KERNELBOX_CA_BUNDLE."
        if self._may_have_run:
            detail = f"Lost {where}; the call may have run. Has the daemon stopped? {advice}"
            return UnreachableError("connection_lost", detail)
        return UnreachableError("unreachable", f"Cannot reach {where}. {advice}")
