"""Saves and loads a kernel's variables as the daemon does."""

import json
import secrets
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from harness import DEADLINE


@dataclass
class Saved:
    part: bytes
    outcome: dict

    @property
    def skipped(self):
        return reasons(self.outcome["skipped"])


def reasons(entries):
    return {entry["name"]: entry["reason"] for entry in entries}


def dial(kernel):
    connection, token = socket.socket(socket.AF_UNIX), secrets.token_hex(16)
    connection.settimeout(DEADLINE)
    connection.connect(f"{kernel.client.ip}-state")
    connection.sendall(token.encode())
    return connection, token


def begin_save(kernel, timeout=DEADLINE):
    connection, token = dial(kernel)
    reply = kernel.ask("kernelbox_request", op="save", token=token, timeout=timeout)
    assert reply == {"status": "ok"}
    return connection


def finish_save(connection):
    with connection, connection.makefile("rb") as stream:

        def frame():
            prefix = stream.read(4)
            assert len(prefix) == 4, "the save was cut short"
            size = int.from_bytes(prefix, "big")
            assert size <= 16 << 20
            return stream.read(size)

        saved = Saved(b"".join(iter(frame, b"")), json.loads(frame()))
        assert stream.read() == b""
        return saved


def save(kernel, timeout=DEADLINE):
    saved = finish_save(begin_save(kernel, timeout))
    assert "error" not in saved.outcome, saved.outcome
    return saved


def try_load(kernel, part, **request):
    connection, token = dial(kernel)

    def send():
        with connection, suppress(OSError):
            connection.sendall(part)

    sender = threading.Thread(target=send)
    sender.start()
    request = {"size": len(part), "timeout": DEADLINE, **request}
    reply = kernel.ask("kernelbox_request", op="load", token=token, **request)
    sender.join()
    return reply


def load(kernel, part, **request):
    """Returns what is missing."""
    reply = try_load(kernel, part, **request)
    assert reply["status"] == "ok", reply
    return reasons(reply["missing"])


def ok(kernel, code):
    cell = kernel.run(code)
    assert cell.reply["status"] == "ok", (cell.error, cell.traceback)
    return cell.result
