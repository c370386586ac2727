"""The body of an upload: read in pieces, and read again for a retry where that can be done."""

import asyncio
import io
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import IO, Any

Source = bytes | IO[bytes] | Iterable[bytes]

_CHUNK = 256 * 1024


class Upload:
    def __init__(self, source: Source | AsyncIterable[bytes]) -> None:
        if isinstance(source, (str, io.TextIOBase)) or not isinstance(
            source, (Iterable, AsyncIterable)
        ):
            raise TypeError(f"Upload bytes, a binary file or chunks, not {type(source).__name__}.")
        self._source: Any = source
        if isinstance(source, (bytes, bytearray, memoryview)):
            self._source = io.BytesIO(source)
        self._is_file = hasattr(self._source, "read") and not isinstance(source, AsyncIterable)
        self._begun = False
        self._start: int | None = None
        self.headers = {"Content-Type": "application/octet-stream"}
        file: Any = self._source
        if self._is_file and hasattr(file, "seekable") and file.seekable():
            self._start = file.tell()
            # With a length, the daemon can refuse a file that is too large before it is sent.
            self.headers["Content-Length"] = str(file.seek(0, io.SEEK_END) - self._start)

    @property
    def can_restart(self) -> bool:
        return self._start is not None or not self._begun

    def chunks(self) -> Iterator[bytes]:
        self._begun = True
        if not self._is_file:
            yield from self._source
            return
        if self._start is not None:
            self._source.seek(self._start)
        while chunk := self._source.read(_CHUNK):
            yield chunk

    async def achunks(self) -> AsyncIterator[bytes]:
        if isinstance(self._source, AsyncIterable):
            self._begun = True
            async for chunk in self._source:
                yield chunk
        elif isinstance(self._source, io.BytesIO):
            for chunk in self.chunks():
                yield chunk
        else:  # may block
            chunks = self.chunks()
            while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
                yield chunk
