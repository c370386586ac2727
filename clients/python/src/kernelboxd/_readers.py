"""Response bodies to results, with no I/O. A reader lasts through all the attempts at one call."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

import httpx

from ._decode import decode
from ._errors import from_problem

T = TypeVar("T")


class Reader(ABC, Generic[T]):
    can_restart = True

    @abstractmethod
    def feed(self, chunk: bytes) -> Iterator[T]:
        """Yield what this part of the body completes."""

    @abstractmethod
    def finish(self) -> list[T]:
        """Return what the end of the body completes."""

    @abstractmethod
    def restart(self) -> None:
        """Get ready for the body of another attempt."""


class WholeReader(Reader[T]):
    """Gives one result, from the whole body."""

    def __init__(self, parse: Callable[[bytes], T]) -> None:
        self._parse = parse
        self._chunks: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[T]:
        self._chunks.append(chunk)
        return iter(())

    def finish(self) -> list[T]:
        return [self._parse(b"".join(self._chunks))]

    def restart(self) -> None:
        self._chunks.clear()


class ChunkReader(Reader[bytes]):
    """Passes the body on as it comes."""

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self.can_restart = False  # the file may have changed since
        yield chunk

    def finish(self) -> list[bytes]:
        return []

    def restart(self) -> None:
        """Keep nothing, so forget nothing."""


class EventReader(Reader[T]):
    """Gives the outputs of a stream of server-sent events, then its reply."""

    def __init__(self, reply: type[T], outputs: Mapping[str, Callable[[bytes], T]]) -> None:
        self._outputs = outputs
        self._reply_type = reply
        self._reply: T | None = None
        self._events = _EventParser()
        self._gave_output = False
        self._muted = False

    def feed(self, chunk: bytes) -> Iterator[T]:
        for name, data in self._events.feed(chunk):
            if name == "reply":
                self._reply = decode(self._reply_type, data)
            elif name == "error":
                raise from_problem(data, HTTPStatus.INTERNAL_SERVER_ERROR)
            elif name in self._outputs and not self._muted:
                self._gave_output = True
                yield self._outputs[name](data)

    def finish(self) -> list[T]:
        if self._reply is None:
            raise httpx.RemoteProtocolError("the stream ended before its reply")
        return [self._reply]

    def restart(self) -> None:
        # Events have no position, so after a rejoin they could repeat. The reply has them all.
        self._muted = self._gave_output
        self._events = _EventParser()


class _EventParser:
    """Splits bytes, since httpx's line reader also breaks at a U+2028 inside a JSON string."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[tuple[str, bytes]]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line = bytes(self._line + end).removesuffix(b"\r")
            self._line.clear()
            field, _, value = line.partition(b":")
            if field == b"event":
                self._name = value.strip().decode(errors="replace")
            elif field == b"data":
                self._data.append(value)
            elif not line:
                if self._data:
                    yield self._name, b"\n".join(self._data)
                self._name, self._data = "", []
        self._line += rest
