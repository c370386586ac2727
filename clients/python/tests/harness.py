"""A real daemon, and the servers and adapters that the tests put around it."""

import asyncio
import inspect
import json
import os
import secrets
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from kernelboxd import Client

ROOT = Path(__file__).resolve().parents[3]
BINARY = ROOT / "bin" / "kernelboxd"
DEADLINE = 120


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def remove_sandboxes(deployment):
    ours = f"--filter=label=kernelboxd.deployment={deployment}"

    def gone(kind, *every):
        if ids := run("docker", kind, "ls", "--quiet", ours, *every).split():
            # This fails for one that the engine is already removing.
            return subprocess.run(["docker", kind, "rm", "--force", *ids]).returncode == 0
        return True

    wait_until(lambda: gone("container", "--all"))
    wait_until(lambda: gone("volume"))


def held_port():
    """A socket that keeps its port from all but a server that asks for it by number."""
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


class Daemon:
    """`kernelboxd serve` in a deployment of its own, which leaving the block removes."""

    def __init__(self, directory, *flags, binary=BINARY):
        self.data_dir = directory / "data"
        self._port = held_port()
        self.url = "http://{}:{}".format(*self._port.getsockname())
        self._log = directory / "daemon.log"
        self._deployment = f"pytest-{secrets.token_hex(4)}"
        self._command = [binary, "serve", "--data-dir", self.data_dir]
        self._command += ["--deployment", self._deployment, "--max-sessions", "64"]
        self._command += ["--timeout", "5m", *flags]  # a busy machine can stretch a cell past 60 s

    def start(self):
        """Start it, on the same port as before if it has run before."""
        env = {k: v for k, v in os.environ.items() if k != "KERNELBOX_API_KEY"}
        with self._log.open("a") as log:
            self._process = subprocess.Popen(
                [*self._command, "--listen", self.url.removeprefix("http://")],
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=env,
                cwd=self._log.parent,
            )
        line = self._process.stdout.readline()
        assert "is listening on" in line, self._log.read_text()
        self.url = line.split()[-1]
        self.key = (self.data_dir / "api-key").read_text().strip()
        self.client = Client(self.url, self.key)
        self.env = {"KERNELBOX_URL": self.url, "KERNELBOX_API_KEY": self.key}

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(DEADLINE)
        self.kill()
        self._port.close()
        remove_sandboxes(self._deployment)


@contextmanager
def redis_server(directory):
    port = held_port()
    address = port.getsockname()
    command = ["redis-server", "--bind", address[0], "--port", str(address[1]), "--save", ""]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) == 0

    with port, subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(listening)
            yield "redis://{}:{}".format(*address)
        finally:
            server.terminate()


class Blocking:
    """An AsyncClient behind Client's interface, so that one test covers both."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        def call(*args, **kwargs):
            result = getattr(self._client, name)(*args, **kwargs)
            return self._iterate(result) if inspect.isasyncgen(result) else self._wait(result)

        return call

    def _wait(self, awaitable):
        async def wait():
            return await awaitable

        return self._runner.run(wait())

    def _iterate(self, items):
        try:
            while (item := self._wait(anext(items, None))) is not None:
                yield item
        finally:
            self._wait(items.aclose())


@contextmanager
def serving(server):
    server.daemon_threads = True
    server.url = "http://{}:{}".format(*server.server_address)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Forwarder(socketserver.ThreadingTCPServer):
    """Passes connections to a URL, such as a daemon's or the engine's, until told to cut them."""

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self._target = urlsplit(url)
        self.connections = []

    def _connect(self):
        if self._target.scheme != "unix":
            return socket.create_connection((self._target.hostname, self._target.port))
        far = socket.socket(socket.AF_UNIX)
        far.connect(self._target.path)
        return far

    def finish_request(self, near, _):
        self.connections.append(near)
        with self._connect() as far, suppress(OSError):
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (far if source is near else near).sendall(data)

    def cut(self):
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


HANG_UP = None


def answer(body, status=200, **headers):
    return status, body if isinstance(body, bytes) else json.dumps(body).encode(), headers


def problem(status, code, **headers):
    return answer({"status": status, "code": code, "detail": f"about {code}"}, status, **headers)


class Stub(ThreadingHTTPServer):
    """Gives answers that a healthy daemon will not: those in `script`, the last one for ever."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _StubHandler)
        self.script = []
        self.requests = []


class _StubHandler(BaseHTTPRequestHandler):
    def _answer(self):
        self.body = self._read_body()
        self.server.requests.append(self)
        script = self.server.script
        step = script.pop(0) if len(script) > 1 else script[0]
        if step is HANG_UP:
            return
        status, body, headers = step
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def _read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    do_GET = do_PUT = do_POST = do_DELETE = _answer

    def log_message(self, *_):
        pass


def held_cell(name):
    """Code that shows it has started, then waits for `release`."""
    return (
        f"import os, time; open('/tmp/{name}.started', 'a').write('x')\n"
        "print('waiting\\n', end='')\n"  # one write, so one event
        f"while not os.path.exists('/tmp/{name}.released'): time.sleep(0.01)\n"
        f"print('released'); os.path.getsize('/tmp/{name}.started')"
    )


def wait_started(daemon, session, name):
    wait_until(
        lambda: daemon.client.run_command(session, f"test -s /tmp/{name}.started").exit_code == 0
    )


def release(daemon, session, name):
    daemon.client.upload(session, f"/tmp/{name}.released", b"")


async def started(daemon, session, name):
    await asyncio.to_thread(wait_started, daemon, session, name)
