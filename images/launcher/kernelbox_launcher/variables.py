"""Describes the user's variables without showing their values."""

import contextlib
import operator
import re
import signal
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

from .interrupts import interrupts
from .limits import Json

_MAX_VARIABLES = 500
_NAME_CHARS = 200
_MAX_DIMENSIONS = 32
_MAX_NUMBER = 2**53  # what every JSON reader holds exactly
_MEASURE_SECONDS = 2.0

_IPYTHON_NAME = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")


class _OutOfTime(BaseException):
    pass


def describe(namespace: dict[Any, Any], hidden: Json) -> Json:
    """Lists the variables in the order they were made."""
    found = [
        (name, value)
        for name, value in list(namespace.items())
        if type(name) is str
        and not _IPYTHON_NAME.fullmatch(name)
        and not (name in hidden and hidden[name] is value)
        and not issubclass(type(value), ModuleType)
    ]
    listed = [
        ({"name": name[:_NAME_CHARS], "type": _type_name(value)}, value)
        for name, value in found[:_MAX_VARIABLES]
    ]
    with contextlib.suppress(_OutOfTime, KeyboardInterrupt), _time_limit():
        interrupts.call(_measure_all, listed)
    return {"variables": [entry for entry, _ in listed], "truncated": len(found) > len(listed)}


def _type_name(value: object) -> str:
    return str(vars(type)["__name__"].__get__(type(value)))[:_NAME_CHARS]  # past any metaclass


def _measure_all(listed: list[tuple[Json, Any]]) -> None:
    for entry, value in listed:
        _measure(entry, value)


def _measure(entry: Json, value: Any) -> None:
    for key, measure in (("size", _size), ("shape", _shape)):
        try:
            entry[key] = measure(value)
        except _OutOfTime:
            raise
        except BaseException:  # most values have no such measure, and a user's may raise anything
            continue


def _size(value: Any) -> int:
    return _number(len(value))


def _shape(value: Any) -> list[int]:
    type(value).shape  # noqa: B018 - fails for objects that make up attributes on demand
    shape = [_number(length) for length in islice(value.shape, _MAX_DIMENSIONS)]
    if not shape:
        raise ValueError("a scalar")
    return shape


def _number(value: Any) -> int:
    number = operator.index(value)
    if not 0 <= number <= _MAX_NUMBER:
        raise OverflowError(number)
    return number


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Stops a lazy collection that would compute its length. A cell's own alarm is put back."""

    def expire(*_: object) -> None:
        raise _OutOfTime

    handler = signal.signal(signal.SIGALRM, expire)
    timer = signal.setitimer(signal.ITIMER_REAL, _MEASURE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
