"""Starts the real launcher as the guest does, and talks to it with jupyter_client."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from jupyter_client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

LAUNCH = Path(__file__).resolve().parent.parent / "launch.py"
DEADLINE = 300
INTERRUPT_AGAIN_MS = 15_000


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@dataclass
class Cell:
    id: str
    reply: dict
    messages: list

    def contents(self, kind):
        return [m["content"] for m in self.messages if m["msg_type"] == kind]

    def stream(self, name):
        return "".join(c["text"] for c in self.contents("stream") if c["name"] == name)

    @property
    def stdout(self):
        return self.stream("stdout")

    @property
    def stderr(self):
        return self.stream("stderr")

    @property
    def result(self):
        assert self.reply["status"] == "ok", self.reply
        results = self.contents("execute_result")
        return results[0]["data"]["text/plain"] if results else None

    @property
    def error(self):
        return self.reply.get("ename"), self.reply.get("evalue")

    @property
    def traceback(self):
        return "\n".join(self.reply["traceback"])


class Kernel:
    def __init__(self, root):
        self.workspace, self.home, self.log = root / "workspace", root / "home", root / "log"
        self.workspace.mkdir(exist_ok=True)
        self.home.mkdir(exist_ok=True)
        self._sockets = tempfile.TemporaryDirectory(prefix="kb")  # a socket's path must be short
        file = f"{self._sockets.name}/kernel.json"
        write_connection_file(file, ip=f"{self._sockets.name}/k", transport="ipc", key=b"secret")
        read_end, write_end = os.pipe()
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8"}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-s", "-Xfrozen_modules=off", LAUNCH, "-f", file],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.workspace,
                env={**env, "KERNELBOX_EVENTS_FD": str(write_end)},
                pass_fds=[write_end],
                start_new_session=True,
            )
        os.close(write_end)
        self._events = queue.Queue()
        threading.Thread(target=self._read_events, args=[read_end], daemon=True).start()
        assert self._events.get(timeout=DEADLINE) == b'{"event":"ready"}\n', self.log.read_text()
        self.client = BlockingKernelClient(connection_file=file)
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        # wait_for_ready would repeat its request to a slow kernel, and leave replies unread.
        assert self.client.get_iopub_msg(timeout=DEADLINE)["msg_type"] == "iopub_welcome"

    def _read_events(self, fd):
        with open(fd, "rb") as lines:
            for line in lines:
                self._events.put(line)
        self._events.put(b"")

    def close(self):
        self.client.stop_channels()
        if self.process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._sockets.cleanup()

    def event(self, kind, cell):
        while True:
            line = self._events.get(timeout=DEADLINE)
            assert len(line) <= 512 << 10
            event = json.loads(line.decode())
            if (event["event"], event["cell"]) == (kind, cell):
                return event

    def send(self, kind, content, metadata=None, buffers=None):
        message = self.client.session.msg(kind, content, metadata=metadata)
        self.client.session.send(self.client.shell_channel.socket, message, buffers=buffers)
        return message["msg_id"]

    def start(self, code, agent=True, language="python", timeout=0, more=None, **content):
        options = {"timeout": timeout, **(more or {})}
        if agent:
            options.update(agent=True, language=language)
        content = {"code": code, "silent": False, "allow_stdin": False, **content}
        return self.send("execute_request", content, {"kernelbox": options})

    def reply(self, request):
        reply = self.client.get_shell_msg(timeout=DEADLINE)
        while reply["parent_header"]["msg_id"] != request:
            reply = self.client.get_shell_msg(timeout=DEADLINE)
        return reply["content"]

    def published(self, request):
        """Yields the request's iopub messages, without end."""
        while True:
            message = self.client.get_iopub_msg(timeout=DEADLINE)
            if message["parent_header"].get("msg_id") == request:
                yield message

    def until_idle(self, request):
        messages = []
        for message in self.published(request):
            if message["content"].get("execution_state") == "idle":
                break
            messages.append(message)
        return messages

    def await_text(self, request, wanted):
        text, messages = "", self.published(request)
        while wanted not in text:
            text += next(messages)["content"].get("text", "")
        return text

    def finish(self, request):
        messages = self.until_idle(request)
        return Cell(request, self.reply(request), messages)

    def run(self, code, **options):
        return self.finish(self.start(code, **options))

    def ask(self, kind, **content):
        return self.finish(self.send(kind, content)).reply

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def request_interrupt(self):
        self.client.control_channel.send(self.client.session.msg("interrupt_request", {}))

    def stop(self, request, interrupt=interrupt):
        """Interrupts a cell. CPython misses a signal that lands just before a blocking call."""
        interrupt(self)
        if not self.client.shell_channel.socket.poll(INTERRUPT_AGAIN_MS):
            interrupt(self)
        return self.finish(request)
