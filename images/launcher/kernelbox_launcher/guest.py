"""Tells the guest when the kernel is ready and when each cell begins and ends."""

import contextlib
import os
import threading

from .limits import Json, pack, shorten
from .record import OUTPUT_TYPES, Record

_REPLY_BYTES = 96 << 10  # with the record, this keeps a line under 512 KiB


class Guest:
    """JSON lines on the pipe named by KERNELBOX_EVENTS_FD. Without one, nothing is told."""

    def __init__(self, output_lock: "threading.RLock") -> None:
        fd = os.environ.pop("KERNELBOX_EVENTS_FD", None)
        self._fd = None if fd is None else int(fd)
        self._lock = output_lock  # guards the record; a lock of its own could deadlock with iopub's
        self._cell: str | None = None
        self._record = Record()
        if self._fd is not None:
            os.set_inheritable(self._fd, False)
            os.set_blocking(self._fd, True)
            os.register_at_fork(after_in_child=self._close)

    def ready(self) -> None:
        self._send(pack({"event": "ready"}))

    def begin(self, cell: str, timeout: float) -> None:
        self._cell = cell
        pids = [int(name) for name in _list_proc() if name.isdigit()]
        self._send(pack({"event": "begin", "cell": cell, "timeout": timeout, "pids": pids}))

    def observe(self, message: Json, size: int) -> None:
        """Records a message if it is an output of the running cell."""
        if message["msg_type"] in OUTPUT_TYPES:
            with self._lock:
                if self._cell and message["parent_header"].get("msg_id") == self._cell:
                    self._record.add(message["msg_type"], message["content"], size)

    def end(self, reply: Json) -> None:
        with self._lock:
            cell, self._cell = self._cell, None
            record, self._record = self._record, Record()
        line = b'{"event":"end","cell":%b,"reply":%b,"outputs":%b}'
        self._send(line % (pack(cell), _pack_reply(reply), record.encode()))

    def _send(self, line: bytes) -> None:
        rest = memoryview(line + b"\n")
        with contextlib.suppress(OSError):  # the cell's reply matters more than its record
            while rest and self._fd is not None:
                rest = rest[os.write(self._fd, rest) :]

    def _close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def _list_proc() -> list[str]:
    try:
        return os.listdir("/proc")
    except OSError:  # out of descriptors: the cell that would close some must still run
        return []


def _pack_reply(reply: Json) -> bytes:
    packed = pack(reply)
    if len(packed) <= _REPLY_BYTES:
        return packed
    brief = {**reply, "payload": [], "user_expressions": {}}
    if reply["status"] == "error":
        brief["evalue"] = shorten(reply["evalue"], 4000)
        brief["traceback"] = [shorten("\n".join(reply["traceback"]), 8000)]
    return pack(brief)
