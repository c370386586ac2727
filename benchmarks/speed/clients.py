"""One thin HTTP client and one thin websocket client, used for us and the peers alike."""

import http.client
import json
import select
import shutil
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import websocket

from ..daemon import Daemon
from ..processes import LOOPBACK, wait_until

_TIMEOUT = 900
_BLOCK = 1 << 20


class Http:
    """A connection that is kept alive."""

    def __init__(self, port: int, authorization: str = "") -> None:
        self.port = port
        self.headers = {"Authorization": authorization} if authorization else {}
        self._connection = http.client.HTTPConnection(LOOPBACK, port, _TIMEOUT, blocksize=_BLOCK)

    def close(self) -> None:
        self._connection.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        response = self._send(method, path, data, {"Content-Type": "application/json"})
        return json.loads(response.read() or "null")

    def upload(self, path: str, source: Path) -> None:
        with source.open("rb") as file:
            self._send("PUT", path, file, {"Content-Length": str(source.stat().st_size)}).read()

    def download(self, path: str, target: Path) -> None:
        with target.open("wb") as file:
            shutil.copyfileobj(self._send("GET", path, None, {}), file, _BLOCK)

    def _send(
        self, method: str, path: str, body: bytes | BinaryIO | None, headers: Mapping[str, str]
    ) -> http.client.HTTPResponse:
        # An idle connection is readable only if the server has closed it.
        if self._connection.sock and select.select([self._connection.sock], [], [], 0)[0]:
            self._connection.close()
        self._connection.request(method, path, body, {**self.headers, **headers})
        response = self._connection.getresponse()
        if response.status >= 300:
            detail = response.read(500).decode(errors="replace")
            raise RuntimeError(f"{method} {path} gave {response.status}: {detail}")
        return response


class Ours(Http):
    def __init__(self, daemon: Daemon) -> None:
        super().__init__(daemon.port, f"Bearer {daemon.key}")
        self.daemon = daemon

    def post(self, session: str, route: str, **fields: object) -> Any:
        return self.call("POST", f"/v1/sessions/{session}/{route}", fields or None)

    def execute(self, session: str, code: str, **fields: object) -> Any:
        reply = self.post(session, "execute", code=code, **fields)
        if reply["status"] != "ok":
            raise RuntimeError(f"the cell gave {reply['status']}: {reply['text'][-500:]}")
        return reply

    def evaluate(self, session: str, code: str, **fields: object) -> str:
        return str(self.execute(session, code, **fields)["result"])

    def delete(self, session: str) -> None:
        self.call("DELETE", f"/v1/sessions/{session}")

    def await_pool(self) -> None:
        def full() -> bool:
            pool = self.call("GET", "/v1/pool")
            return bool(0 < pool["target"] <= pool["ready"])

        wait_until(full, "the pool to fill")


class Channels:
    """A new kernel of a Jupyter kernel API, by its websocket."""

    def __init__(self, server: Http) -> None:
        self._server = server
        self._path = f"/api/kernels/{server.call('POST', '/api/kernels', {})['id']}"
        self._session = uuid.uuid4().hex
        self._socket = websocket.create_connection(
            f"ws://{LOOPBACK}:{server.port}{self._path}/channels?session_id={self._session}",
            timeout=120,
            header=server.headers,
            suppress_origin=True,
            skip_utf8_validation=True,
            http_no_proxy=[LOOPBACK],
        )

    def close(self) -> None:
        self._socket.close()
        self._server.call("DELETE", self._path)

    def evaluate(self, code: str) -> str:
        header = {
            "msg_id": uuid.uuid4().hex,
            "msg_type": "execute_request",
            "session": self._session,
            "username": "bench",
            "version": "5.3",
        }
        content = {"code": code, "silent": False, "store_history": True, "allow_stdin": False}
        request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
        self._socket.send(json.dumps(request | {"channel": "shell"}))
        result, replied, idle = "", False, False
        while not (replied and idle):
            message = self._receive()
            if message["parent_header"].get("msg_id") == header["msg_id"]:
                kind, body = message["header"]["msg_type"], message["content"]
                replied |= kind == "execute_reply"
                idle |= kind == "status" and body["execution_state"] == "idle"
                if kind == "execute_result":
                    result = body["data"]["text/plain"]
        return result

    def _receive(self) -> Any:
        # Jupyter Server leaves Nagle's algorithm on, so a delayed ACK would cost it 40 ms a cell.
        if self._socket.sock:
            self._socket.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return json.loads(self._socket.recv())
