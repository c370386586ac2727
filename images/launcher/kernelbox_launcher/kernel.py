"""The kernel: ipykernel's request handlers, driven by a plain loop on the main thread."""

# mypy: allow-untyped-calls
import asyncio
import builtins
import contextlib
import getpass
import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import traitlets
from ipykernel.ipkernel import IPythonKernel
from tornado.ioloop import IOLoop

from . import environment, stdio, tracebacks, variables
from .channel import Frames
from .eventloop import CellLoop, finish
from .guest import Guest
from .interrupts import interrupts
from .limits import Json
from .shell import ZMQInteractiveShell
from .source import Compiler
from .state_requests import State
from .wire import now

_COMM_TYPES = ("comm_open", "comm_msg", "comm_close")
_NO_STDIN = "there is no keyboard input here; put the value in the code"


class Kernel(IPythonKernel):
    shell_class = traitlets.Type(ZMQInteractiveShell)
    compiler_class = traitlets.Type(Compiler)  # type: ignore[assignment]
    shell_stream: Any = traitlets.Any()  # a ShellChannel
    shell: Any
    session: Any
    state: State

    def __init__(self, loop: CellLoop, guest: Guest, **kwargs: Any) -> None:
        self.loop = loop
        self._guest = guest
        self._last_cell: Json = {}
        self._to_abort = 0  # requests that were queued behind a notebook's failed cell
        # Output is sent before the reply by the same thread, so there is nothing to sleep for.
        super().__init__(_execute_sleep=0.0, **kwargs)
        self.shell_handlers["kernelbox_request"] = self.kernelbox_request
        for kind in _COMM_TYPES:  # a widget's callback is the user's code
            self.shell_handlers[kind] = partial(interrupts.call, self.shell_handlers[kind])
        self.shell_stream.handle_early = self._handle_comm_early
        builtins.input, getpass.getpass = self.raw_input, self.getpass
        sys.breakpointhook = self._breakpoint

    # Dispatch

    def serve(self) -> None:
        """Handles requests until the kernel is shut down."""
        self.io_loop = self.shell_stream.io_loop = IOLoop.current()
        self._control_lock = asyncio.Lock()
        control = self.control_stream
        control.io_loop.add_callback(control.on_recv, self.dispatch_control, copy=False)  # type: ignore[union-attr]
        with contextlib.suppress(OSError):  # a kernel must start, wherever that is
            environment.enter_directory(os.environ)
        self._publish_status("starting", "shell")
        self._guest.ready()
        while frames := self.shell_stream.next():
            self._aborting = self._to_abort > 0
            self._to_abort -= self._aborting
            interrupts.reset()
            self._dispatch(frames)

    def _dispatch(self, frames: Frames, concurrent: bool = False) -> None:
        try:
            stdio.flush()
            finish(self.dispatch_shell(frames, concurrent=concurrent))
        except BaseException:  # such as a malformed request, or an exit in a widget's callback
            self.log.exception("A request failed")
        if self._last_cell and self.shell.get_parent() is not self._last_cell:
            self.iopub_socket.flush()
            self._send_output_to(self._last_cell)

    def _handle_comm_early(self, frames: Frames) -> bool:
        """Lets a cell await a widget."""
        try:
            _, parts = self.session.feed_identities(frames, copy=False)
            if self.session.deserialize(parts)["msg_type"] not in _COMM_TYPES:
                return False
        except (ValueError, KeyError, TypeError):
            return False
        ident, parent = self._parent_ident["shell"], self.get_parent("shell")
        self._dispatch(frames, concurrent=True)
        self.set_parent(ident, parent)
        return True

    def set_parent(self, ident: Any, parent: Json, channel: str = "shell") -> None:
        """Only requests that run the user's code take over the output of background work."""
        super(IPythonKernel, self).set_parent(ident, parent, channel)
        kind = parent.get("msg_type")
        if channel == "shell" and (kind == "execute_request" or kind in _COMM_TYPES):
            self.iopub_socket.flush()
            self._send_output_to(parent)
            if kind == "execute_request":
                self._last_cell = parent

    def _send_output_to(self, request: Json) -> None:
        self.shell.set_parent(request)
        self.iopub_socket.set_parent(request["header"])

    def pre_handler_hook(self) -> None:
        """ipykernel would let SIGINT raise anywhere in a handler, even while it replies."""

    def post_handler_hook(self) -> None:
        """See pre_handler_hook."""

    def _abort_queues(self, subshell_id: str | None = None) -> None:
        """do_execute has chosen already: after the reply, a client's next request could be hit."""

    def _send_interrupt_children(self) -> None:
        """Spares earlier cells' children. A cell itself ends the command it is waiting for."""
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    async def kernel_info_request(self, stream: Any, ident: Any, parent: Json) -> None:
        self.iopub_socket.greet()
        await super().kernel_info_request(stream, ident, parent)

    async def shutdown_request(self, stream: Any, ident: Any, parent: Json) -> None:
        try:
            await super().shutdown_request(stream, ident, parent)
        finally:
            self.shell_stream.close()

    async def do_shutdown(self, restart: bool) -> Json:
        return {"status": "ok", "restart": restart}

    # Cells

    def init_metadata(self, parent: Json) -> Json:
        return {"started": now()}

    async def do_execute(
        self,
        code: str,
        silent: bool,
        store_history: bool = True,
        user_expressions: Json | None = None,
        allow_stdin: bool = False,
        *,
        cell_meta: Json | None = None,
        cell_id: str | None = None,
    ) -> Json:
        request, shell = self._last_cell, self.shell
        options = (cell_meta or {}).get("kernelbox")
        options = options if isinstance(options, dict) else {}
        shell.agent = options.get("agent") is True
        shell.all_forms = options.get("all_forms") is True
        self._allow_stdin = allow_stdin
        store_history = store_history and not silent

        self._guest.begin(request["msg_id"], _seconds(options.get("timeout")))
        if options.get("language") == "bash":
            cell = partial(shell.run_bash, code, store_history)
        else:
            cell = partial(shell.run_python, code, store_history, silent, cell_id=cell_id)
        with environment.for_cell(options.get("env")):
            reply = self._run(cell)
        failed = reply["status"] == "error"
        wanted = {} if failed else user_expressions
        reply["user_expressions"] = shell.user_expressions(wanted) if wanted else {}
        reply["execution_count"] = shell.execution_count - 1
        reply["payload"] = shell.payload_manager.read_payload()
        shell.payload_manager.clear_payload()
        self.iopub_socket.end_cell()
        self._guest.end(reply)

        if failed and not (silent or shell.agent) and request["content"].get("stop_on_error", True):
            self._to_abort = self.shell_stream.backlog()
        return reply

    def _run(self, cell: Callable[[], None]) -> Json:
        shell = self.shell
        shell.failure = None
        try:
            asyncio.set_event_loop(self.loop)
            cell()
        except BaseException as error:  # the cell has broken the shell; it still gets its reply
            lines = tracebacks.describe(error)
            shell.failure = tracebacks.failure(error, lines)
        interrupts.reset()
        self._allow_stdin = False
        stdio.flush()
        return {"status": "error", **shell.failure} if shell.failure else {"status": "ok"}

    # Input

    def raw_input(self, prompt: object = "") -> str:
        if not self._allow_stdin:
            raise EOFError(_NO_STDIN)
        return super().raw_input(prompt)  # type: ignore[no-any-return]

    def getpass(self, prompt: str = "Password: ", *args: Any, **kwargs: Any) -> str:
        if not self._allow_stdin:
            raise EOFError(_NO_STDIN)
        return super().getpass(prompt, *args, **kwargs)

    def _breakpoint(self, *_: object, **__: object) -> None:
        if not self._allow_stdin:
            raise EOFError("breakpoint() needs keyboard input, and there is none here")
        from IPython.core.debugger import InterruptiblePdb

        InterruptiblePdb().set_trace(sys._getframe(1))

    # The daemon's own requests

    def kernelbox_request(self, stream: Any, ident: Any, parent: Json) -> None:
        try:
            reply = {"status": "ok", **self._operate(parent["content"])}
        except Exception as error:
            reply = {"status": "error", "evalue": tracebacks.value(error)}
        self.session.send(stream, "kernelbox_reply", reply, parent, ident)
        self.state.settle()

    def _operate(self, request: Json) -> Json:
        operation = request.get("op")
        if operation == "variables":
            return variables.describe(self.shell.user_ns, self.shell.user_ns_hidden)
        if operation == "prepare":
            with self.state.preparing(env := request.get("env") or {}):
                self._prepare(env, request.get("code") or "")
            return {}
        if operation == "save":
            return self.state.save(request)
        if operation == "load":
            with self.iopub_socket.muted():
                return self.state.load(request)
        raise ValueError(f"unknown op {operation!r}")

    def _prepare(self, env: dict[str, str], code: str) -> None:
        os.environ.update(env)
        environment.enter_directory(env)
        if not code:
            return
        self.shell.agent = True
        with self.iopub_socket.muted():
            reply = self._run(partial(self.shell.run_python, code, False, True))
        if reply["status"] == "error":
            raise RuntimeError(
                "\n".join([f"{reply['ename']}: {reply['evalue']}", *reply["traceback"]])
            )


def _seconds(value: object) -> float:
    return value if isinstance(value, (int, float)) and 0 < value < math.inf else 0
