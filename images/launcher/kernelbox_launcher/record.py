"""A bounded record of one cell's outputs, for a daemon that missed them."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from .limits import Json, fit_bundle, pack, slices
from .wire import DISPLAY_TYPES

OUTPUT_TYPES = DISPLAY_TYPES | {"stream", "error", "clear_output"}

_END_BYTES = 192 << 10  # kept at each end
_DISPLAY_BYTES = 128 << 10
_RESULT_END_CHARS = 8 << 10
_PIECE_CHARS = 4 << 10
_ENVELOPE_BYTES = 48


class _Output(NamedTuple):
    kind: str
    content: Json
    size: int

    def encode(self) -> bytes:
        return pack({"msg_type": self.kind, "content": self.content})

    def pieces(self) -> list["_Output"]:
        if self.kind != "stream":
            return [self]
        texts = slices(self.content["text"], _PIECE_CHARS)
        return [_Output("stream", {**self.content, "text": text}, 0) for text in texts]

    def count_in(self, omitted: Counter[str]) -> None:
        if self.kind == "stream":
            omitted[self.content["name"]] += len(self.content["text"])
        elif self.kind == "kernelbox_omitted":
            omitted[self.content["name"]] += self.content["chars"]
        else:
            omitted["display"] += self.size


class Record:
    """Keeps the first and last outputs. Exact sizes wait until the end, so a flood stays cheap."""

    def __init__(self) -> None:
        self._head: list[_Output] = []
        self._head_bytes = 0
        self._tail: deque[_Output] = deque()
        self._tail_bytes = 0
        self._omitted: Counter[str] = Counter()

    def add(self, kind: str, content: Json, size: int) -> None:
        if kind != "stream" and size > _DISPLAY_BYTES:
            kind, content = _reduce(kind, content, size)
            size = len(pack(content))
        output = _Output(kind, content, size + _ENVELOPE_BYTES)
        if self._head_bytes < _END_BYTES:
            self._head.append(output)
            self._head_bytes += output.size
            return
        self._tail.append(output)
        self._tail_bytes += output.size
        while self._tail_bytes - self._tail[0].size >= _END_BYTES:
            oldest = self._tail.popleft()
            self._tail_bytes -= oldest.size
            oldest.count_in(self._omitted)

    def encode(self) -> bytes:
        """Returns the record as a JSON array."""
        if not self._omitted and self._head_bytes + self._tail_bytes <= 2 * _END_BYTES:
            return _array(output.encode() for output in (*self._head, *self._tail))
        head = deque(piece for output in self._head for piece in output.pieces())
        tail = deque(piece for output in self._tail for piece in output.pieces())
        start = _take(head)
        if not self._omitted:
            head, tail = deque(), head + tail
        tail.reverse()
        end = _take(tail)
        for output in head + tail:
            output.count_in(self._omitted)
        gaps = [_Output(*_gap(name, chars), 0).encode() for name, chars in self._omitted.items()]
        return _array([*start, *gaps, *reversed(end)])


def _reduce(kind: str, content: Json, size: int) -> tuple[str, Json]:
    if kind in DISPLAY_TYPES:
        content = fit_bundle(content, _DISPLAY_BYTES - 1024, _RESULT_END_CHARS)
        if len(pack(content)) <= _DISPLAY_BYTES:
            return kind, content
    return _gap("display", size)


def _gap(name: str, chars: int) -> tuple[str, Json]:
    return "kernelbox_omitted", {"name": name, "chars": chars}


def _take(outputs: deque[_Output]) -> list[bytes]:
    taken, room = [], _END_BYTES
    while outputs and len(encoded := outputs[0].encode()) < room:
        outputs.popleft()
        taken.append(encoded)
        room -= len(encoded) + 1
    return taken


def _array(items: Iterable[bytes]) -> bytes:
    return b"[" + b",".join(items) + b"]"
