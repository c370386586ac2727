"""Cuts values down to size and says what was cut."""

import codecs
import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from jupyter_client.jsonutil import json_clean, json_default

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 23 << 20  # of content and buffers; headers fit in what is left of 24 MiB
RESULT_END_CHARS = 512 << 10  # kept at each end of a value's text

REPLACE = "kernelbox.replace"  # an encoding error handler that writes U+FFFD, not "?"


def _replace(error: UnicodeError) -> tuple[bytes, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "\ufffd".encode(error.encoding, "replace") * (error.end - error.start), error.end


codecs.register_error(REPLACE, _replace)

_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=json_default
).encode


def pack(value: Any) -> bytes:
    """Encodes JSON as valid UTF-8, whatever surrogates or NaNs the value holds."""
    try:
        text = _encode(value)
    except (TypeError, ValueError):
        text = _encode(json_clean(value))
    return text.encode("utf-8", REPLACE)


def shorten(text: str, limit: int) -> str:
    """Keeps both ends of a long text, around a note of what is missing."""
    if len(text) <= limit:
        return text
    end = limit // 2
    return f"{text[:end]}[... {len(text) - 2 * end} characters omitted ...]{text[-end:]}"


def slices(text: str, size: int) -> Iterator[str]:
    """Yields the text in pieces of at most `size` characters."""
    return (text[start : start + size] for start in range(0, len(text), size))


class Ends:
    """A text sink that keeps only the first and last `keep` characters."""

    def __init__(self, keep: int = RESULT_END_CHARS) -> None:
        self._keep = keep
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_chars = 0
        self._total = 0

    def write(self, text: str) -> None:
        room = max(self._keep - self._total, 0)
        self._total += len(text)
        if room:
            self._head.append(text[:room])
        if len(text) > room:
            self._tail.append(text[max(room, len(text) - self._keep) :])
            self._tail_chars += len(self._tail[-1])
            while self._tail_chars - len(self._tail[0]) >= self._keep:
                self._tail_chars -= len(self._tail.popleft())

    def result(self) -> tuple[str, Json]:
        """Returns the text, and the `kernelbox` metadata for its gap if it has one."""
        text = "".join(self._head) + "".join(self._tail)[-self._keep :]
        omitted = self._total - len(text)
        return text, {"omitted": omitted, "at": self._keep} if omitted else {}


def fit_bundle(content: Json, limit: int, keep: int = RESULT_END_CHARS) -> Json:
    """Fits a display's content in `limit` bytes: cuts its text, then drops its largest forms."""
    data, metadata = dict(content["data"]), dict(content.get("metadata") or {})
    note = dict(metadata.get("kernelbox", {}))
    if isinstance(data.get("text/plain"), str):
        ends = Ends(keep)
        ends.write(data["text/plain"])
        data["text/plain"], gap = ends.result()
        if gap:
            note.update(gap, omitted=gap["omitted"] + note.get("omitted", 0))
    sizes = {mime: _size(value, limit) for mime, value in data.items()}
    while sum(sizes.values()) > limit:
        largest = max(sizes, key=sizes.__getitem__)
        note["dropped"] = {**note.get("dropped", {}), largest: sizes.pop(largest)}
        del data[largest]
    if note:
        metadata["kernelbox"] = note
    return {**content, "data": data, "metadata": metadata}


def is_plainly_over(content: Json, limit: int) -> bool:
    """Tells, without the copies that encoding makes, that a display cannot fit."""
    return any(_is_longer(value, limit) for value in content["data"].values())


def _is_longer(value: object, limit: int) -> bool:
    return isinstance(value, (str, bytes)) and len(value) > limit


def _size(value: Any, limit: int) -> int:
    return len(value) if _is_longer(value, limit) else len(pack(value))
