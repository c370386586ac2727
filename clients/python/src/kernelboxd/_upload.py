"""The body of an upload: read in pieces, and read again for a retry where that can be done."""

import asyncio
import io
from collections.abc import AsyncIterable, Iterable, Iterator
from typing import IO, Any

Source = bytes | IO[bytes] | Iterable[bytes]

_CHUNK = 256 * 1024


class Upload:
    def __init__(self, source: Source) -> None:
        if isinstance(source, (str, io.TextIOBase)) or not isinstance(source, Iterable):
            raise TypeError(f"Upload bytes, a binary file or chunks, not {type(source).__name__}.")
        file: Any = (
            io.BytesIO(source) if isinstance(source, (bytes, bytearray, memoryview)) else source
        )
        self._source = file
        self._begun = False
        self._start: int | None = None
        self.abandoned = False  # set from another thread
        self.headers = {"Content-Type": "application/octet-stream"}
        if hasattr(file, "seekable") and file.seekable():
            self._start = file.tell()
            # With a length, the daemon can refuse a file that is too large before it is sent.
            self.headers["Content-Length"] = str(file.seek(0, io.SEEK_END) - self._start)

    @property
    def can_restart(self) -> bool:
        return not self.abandoned and (self._start is not None or not self._begun)

    def chunks(self) -> Iterator[bytes]:
        self._begun = True
        source = self._source
        if self._start is not None:
            source.seek(self._start)
        pieces = iter(lambda: source.read(_CHUNK), b"") if hasattr(source, "read") else iter(source)
        while not self.abandoned:
            if (chunk := next(pieces, None)) is None:
                return
            yield chunk
        raise asyncio.CancelledError  # to return would pass a part of the file off as the whole


def from_loop(source: AsyncIterable[bytes], loop: asyncio.AbstractEventLoop) -> Iterator[bytes]:
    """Let another thread read chunks that belong to an event loop."""
    chunks = aiter(source)

    async def pull() -> bytes | None:
        return await anext(chunks, None)

    while (chunk := asyncio.run_coroutine_threadsafe(pull(), loop).result()) is not None:
        yield chunk
