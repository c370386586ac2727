"""The daemon's `save` and `load`. Of the state modules, start-up imports only this one."""

import contextlib
import os
import select
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any

from .limits import Json

_TOKEN_BYTES = 32
_DIAL_SECONDS = 10.0
_DEFAULT_SECONDS = 60.0
_MAX_WAITING = 16


class Baseline:
    """What a new kernel of this session has anyway. It may hold secrets, and is never saved."""

    def __init__(self) -> None:
        self.env = dict(os.environ)
        self.path = list(sys.path)
        self.names: dict[str, int] = {}  # what the start-up code bound, with each value's id


class State:
    def __init__(self, address: str, shell: Any) -> None:
        self._shell = shell
        self._baseline = Baseline()
        self._unreaped: int | None = None
        with contextlib.suppress(FileNotFoundError):
            os.unlink(address)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(address)
        self._listener.listen(_MAX_WAITING)

    @contextlib.contextmanager
    def preparing(self, env: dict[str, str]) -> Iterator[None]:
        """Adds `env`, and what the block changes, to the baseline."""
        baseline, before, names = self._baseline, Baseline(), self._identities()
        try:
            yield
        finally:
            for key in before.env.keys() - os.environ.keys():
                baseline.env.pop(key, None)
            baseline.env.update(env | dict(os.environ.items() - before.env.items()))
            baseline.path += [entry for entry in sys.path if entry not in before.path]
            baseline.names.update(self._identities().items() - names.items())

    def save(self, request: Json) -> Json:
        from . import state_child

        with self._accept(request) as connection:
            self._unreaped = state_child.start(
                connection, self._shell, self._baseline, _seconds(request)
            )
        return {}

    def settle(self) -> None:
        """Follows each reply, so that no cell ever finds a child that is not its own."""
        if self._unreaped is not None:
            from . import state_child

            pid, self._unreaped = self._unreaped, None
            state_child.reap(pid)

    def load(self, request: Json) -> Json:
        from . import state_format, state_load

        size, seconds = request.get("size"), _seconds(request)
        with self._accept(request) as connection:
            if type(size) is not int or size < 0:
                raise ValueError("size must be a number of bytes")
            connection.settimeout(seconds)
            part = state_format.read(connection, size)
        return {"missing": state_format.listed(state_load.load(part, self._shell, seconds))}

    def _identities(self) -> dict[str, int]:
        return {name: id(value) for name, value in list(self._shell.user_ns.items())}

    def _accept(self, request: Json) -> socket.socket:
        """Returns the connection that sent the request's token. Any others were abandoned."""
        token = str(request.get("token")).encode()
        if len(token) != _TOKEN_BYTES:
            raise ValueError(f"token must be {_TOKEN_BYTES} bytes")
        deadline = time.monotonic() + min(_DIAL_SECONDS, _seconds(request))
        waiting: dict[socket.socket, bytes] = {}
        try:
            while ready := _readable([self._listener, *waiting], deadline):
                if ready is self._listener:
                    waiting[ready.accept()[0]] = b""
                elif _read_token(ready, waiting) == token:
                    del waiting[ready]
                    return ready
        finally:
            for connection in waiting:
                connection.close()
        raise TimeoutError("no connection sent the request's token")


def _readable(sockets: list[socket.socket], deadline: float) -> socket.socket | None:
    poll = select.poll()  # select() fails once a cell holds 1024 descriptors
    for each in sockets:
        poll.register(each, select.POLLIN)
    left = deadline - time.monotonic()
    ready = dict(poll.poll(left * 1000)) if left > 0 else {}
    return next((each for each in reversed(sockets) if each.fileno() in ready), None)


def _read_token(connection: socket.socket, waiting: dict[socket.socket, bytes]) -> bytes:
    """Returns as much of a token as has come. Drops a connection that has no more to give."""
    more = b""
    with contextlib.suppress(OSError):
        if wanted := _TOKEN_BYTES - len(waiting[connection]):
            more = connection.recv(wanted)
    if not more:
        del waiting[connection]
        connection.close()
        return b""
    waiting[connection] += more
    return waiting[connection]


def _seconds(request: Json) -> float:
    value = request.get("timeout")
    return min(value, 86400) if isinstance(value, (int, float)) and value > 0 else _DEFAULT_SECONDS
