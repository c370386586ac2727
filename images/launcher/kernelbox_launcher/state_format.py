"""The bytes of a saved namespace.

    magic, version, header length | JSON header | pickles | big buffers

The pickles share one memo, which keeps aliases. They call the functions of state_rebuild by name.
"""

import contextlib
import json
import socket
import struct
import sys
from collections.abc import Iterable, Iterator
from importlib.util import MAGIC_NUMBER
from typing import Any, NamedTuple

from . import tracebacks
from .limits import Json

VERSION = 1
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
BYTECODE = f"{PYTHON}/{MAGIC_NUMBER.hex()}"
PATIENCE = 1 / 6  # of a request's timeout: how long one value may make no progress

_MAGIC = b"kernelbox-state\n"
_PREFIX = struct.Struct(f">{len(_MAGIC)}sII")
_FRAME_BYTES = 16 << 20
_BATCH_BYTES = 256 << 10
_MAX_LISTED = 200
_TEXT_CHARS = 200

Reasons = dict[str, str]  # why each name was left out


class RefusalError(Exception):
    """A value would not come back as it is. The message is the whole reason."""


class Part(NamedTuple):
    header: Json
    pickles: bytes
    buffers: list[Any]


def reason(error: BaseException) -> str:
    text = " ".join(tracebacks.value(error, _TEXT_CHARS).split())
    return text if isinstance(error, RefusalError) else f"{tracebacks.name(error)}: {text}"


def listed(reasons: Reasons) -> list[Json]:
    entries = [{"name": _clean(name), "reason": _clean(why)} for name, why in reasons.items()]
    if len(entries) > _MAX_LISTED:
        more = len(entries) - _MAX_LISTED + 1
        entries[-more:] = [{"name": f"({more} more)", "reason": "too many to list"}]
    return entries


def _clean(text: str) -> str:
    return text[:_TEXT_CHARS].encode(errors="replace").decode()


def send(connection: socket.socket, header: Json, pieces: Iterable[Any]) -> None:
    """Sends a part as frames."""
    encoded = json.dumps(header, separators=(",", ":")).encode()
    prefix = _PREFIX.pack(_MAGIC, VERSION, len(encoded))
    for payload in _payloads([prefix, encoded, *pieces]):
        connection.sendall(len(payload).to_bytes(4, "big"))
        connection.sendall(payload)


def finish(connection: socket.socket, outcome: Json) -> None:
    encoded = json.dumps(outcome).encode()
    connection.sendall(struct.pack(">II", 0, len(encoded)) + encoded)


def _payloads(pieces: list[Any]) -> Iterator[bytearray | memoryview]:
    """Joins small pieces, and cuts big ones without copying them."""
    batch = bytearray()
    for piece in pieces:
        view = memoryview(piece).cast("B")
        if batch and len(batch) + len(view) > _BATCH_BYTES:
            yield batch
            batch = bytearray()
        if len(view) <= _BATCH_BYTES:
            batch += view
        else:
            yield from (view[at : at + _FRAME_BYTES] for at in range(0, len(view), _FRAME_BYTES))
    if batch:
        yield batch


def read(connection: socket.socket, size: int) -> Part:
    """Reads a whole part, and runs none of it."""
    if size < _PREFIX.size:
        raise ValueError("this is not a saved namespace")
    with connection.makefile("rb") as stream:

        def exactly(count: int) -> bytes:
            data = stream.read(count)
            _check_whole(len(data), count)
            return data

        magic, version, header_size = _PREFIX.unpack(exactly(_PREFIX.size))
        if magic != _MAGIC or _PREFIX.size + header_size > size:
            raise ValueError("this is not a saved namespace")
        if version != VERSION:
            raise ValueError(f"the variables are in format {version}; this release reads {VERSION}")
        header = json.loads(exactly(header_size))
        body = header["pickles"] + sum(entry["size"] for entry in header["buffers"])
        if _PREFIX.size + header_size + body != size:
            raise ValueError(f"the saved namespace is not {size} bytes long")
        part = Part(header, exactly(header["pickles"]), [])
        for entry in header["buffers"]:
            buffer, memory = _allocate(entry)
            _check_whole(stream.readinto(memory), entry["size"])
            part.buffers.append(buffer)
    return part


def _check_whole(got: int, wanted: int) -> None:
    if got != wanted:
        raise EOFError("the saved namespace was cut short")


def _allocate(entry: Json) -> tuple[Any, Any]:
    """Returns an object and its memory. An array is read straight into its final place."""
    if "dtype" in entry:
        with contextlib.suppress(ImportError, TypeError):  # the variable's own load will say so
            from . import state_rebuild

            array = state_rebuild.empty_array(entry["dtype"], entry["shape"], entry["strides"])
            return array, state_rebuild.memory_of(array)
    buffer = bytearray(entry["size"])
    return buffer, buffer
