"""Failures of a call. What the code in a cell does is a result, never one of these."""

import json
from http import HTTPStatus

BAD_RESPONSE = "bad_response"


class KernelBoxError(Exception):
    """A call failed.

    Attributes:
        code: The daemon's stable name for the problem, such as ``file_not_found``.
        detail: What happened and what to do about it.
        status: The HTTP status, or None if there was no answer.
    """

    def __init__(self, code: str, detail: str, status: int | None = None) -> None:
        super().__init__(code, detail, status)
        self.code = code
        self.detail = detail
        self.status = status

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class NotFoundError(KernelBoxError):
    """There is no such session, file or checkpoint."""


class OverloadedError(KernelBoxError):
    """The daemon still could not take the call when the time for retries ran out."""


class UnreachableError(KernelBoxError):
    """The daemon did not answer.

    The code is ``connection_lost`` if the call may have run, else ``unreachable``.
    """


_BY_STATUS: dict[int, type[KernelBoxError]] = {
    HTTPStatus.NOT_FOUND: NotFoundError,
    HTTPStatus.TOO_MANY_REQUESTS: OverloadedError,
    HTTPStatus.SERVICE_UNAVAILABLE: OverloadedError,
}


def from_problem(body: bytes, status: int) -> KernelBoxError:
    """Turn a problem document, or whatever a gateway sent in its place, into an exception."""
    try:
        problem = json.loads(body)
        code, status = str(problem["code"]), int(problem.get("status", status))
    except (ValueError, TypeError, KeyError):
        return bad_response(body, status)
    return _BY_STATUS.get(status, KernelBoxError)(code, str(problem.get("detail", "")), status)


def bad_response(body: bytes, status: int) -> KernelBoxError:
    detail = f"Not an answer from kernelboxd, so check the URL. HTTP {status}: {body[:200]!r}"
    return KernelBoxError(BAD_RESPONSE, detail, status)


def blames_arguments(error: KernelBoxError) -> bool:
    """Whether other arguments could have succeeded, so that a model should hear of it."""
    return error.code in ("invalid_request", "too_large")
