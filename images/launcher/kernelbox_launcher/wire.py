"""Jupyter messages: cheap to make, bounded in size, and never sent in part."""

import json
import os
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from hmac import compare_digest
from itertools import count
from typing import Any

import zmq
from jupyter_client._version import protocol_version
from jupyter_client.session import DELIM, Session, extract_header

from .interrupts import interrupts
from .limits import MAX_MESSAGE_BYTES, Json, fit_bundle, is_plainly_over, pack

DISPLAY_TYPES = frozenset({"execute_result", "display_data", "update_display_data"})

_MORE, _EVENTS, _POLLIN = int(zmq.SNDMORE), int(zmq.EVENTS), int(zmq.POLLIN)
# pyzmq's wrapper, with its enum arithmetic, costs more than sending a frame does.
_send_frame: Callable[..., object] = zmq.backend.Socket.send


def send_frames(socket: zmq.Socket[bytes], frames: Sequence[Any]) -> None:
    for frame in frames[:-1]:
        _send_frame(socket, frame, _MORE)
    _send_frame(socket, frames[-1], 0)


def is_readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(int(socket.get(_EVENTS)) & _POLLIN)


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")[:-6] + "Z"


class Wire(Session):
    """A Session that leaves dates as text and adapts to no older protocol."""

    # Sees each message once it is sent, with the size of its content.
    on_sent: Callable[[Json, int], None] | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._numbers = count()
        self._header = {"username": "kernel", "session": self.session, "version": protocol_version}

    def msg_header(self, msg_type: str) -> Json:
        msg_id = f"{self._header['session']}_{next(self._numbers)}"
        return {"msg_id": msg_id, "msg_type": msg_type, "date": now(), **self._header}

    def send(
        self,
        stream: Any,
        msg_or_type: Json | str,
        content: Json | None = None,
        parent: Json | None = None,
        ident: bytes | list[bytes] | None = None,
        buffers: list[Any] | None = None,
        track: bool = False,
        header: Json | None = None,
        metadata: Json | None = None,
    ) -> Json | None:
        if isinstance(msg_or_type, str):
            message = self.msg(msg_or_type, content, parent, header, metadata)
        else:
            message = msg_or_type
        if os.getpid() != self.pid:
            # A forked child has no sockets, only its descriptors.
            if message["msg_type"] in DISPLAY_TYPES:
                print(message["content"]["data"].get("text/plain", ""))
            return None
        views = [memoryview(buffer) for buffer in buffers or message.get("buffers", ())]
        if not all(view.contiguous for view in views):
            raise ValueError("a message's buffers must be contiguous")
        body = _pack_content(message, MAX_MESSAGE_BYTES - sum(view.nbytes for view in views))
        parts = [
            pack(message["header"]),
            pack(extract_header(message["parent_header"])),
            pack(message["metadata"]) if message["metadata"] else b"{}",
            body,
        ]
        route = [ident] if isinstance(ident, bytes) else ident or []
        with interrupts:
            stream.send_multipart([*route, DELIM, self.sign(parts), *parts, *views])
            if self.on_sent:
                self.on_sent(message, len(body))
        return message

    def deserialize(self, msg_list: Any, content: bool = True, copy: bool = True) -> Json:
        signature, *parts = (bytes(frame) for frame in msg_list[:5])
        if not compare_digest(signature, self.sign(parts)):
            raise ValueError("the message's signature is wrong")
        header, parent, metadata, body = (json.loads(p.decode(errors="replace")) for p in parts)
        return {
            "header": header,
            "msg_id": header["msg_id"],
            "msg_type": header["msg_type"],
            "parent_header": parent,
            "metadata": metadata,
            "content": body,
            "buffers": [memoryview(frame) for frame in msg_list[5:]],
        }


def _pack_content(message: Json, limit: int) -> bytes:
    kind, content = message["msg_type"], message["content"]
    if not (kind in DISPLAY_TYPES and is_plainly_over(content, limit)):
        body = pack(content)
        if len(body) <= limit:
            return body
    problem = f"a {kind} message may hold at most {MAX_MESSAGE_BYTES >> 20} MiB"
    if kind in DISPLAY_TYPES:
        message["content"] = fit_bundle(content, limit - (64 << 10))
    elif kind.endswith("_reply"):
        message["content"] = {
            "status": "error",
            "ename": "ValueError",
            "evalue": problem,
            "traceback": [],
            "execution_count": content.get("execution_count"),
        }
    body = pack(message["content"])
    if len(body) > limit:
        raise ValueError(problem)
    return body
