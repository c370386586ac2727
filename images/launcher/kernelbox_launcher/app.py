"""Start-up and shutdown: ipykernel's application, less the threads and files it does not need."""

# mypy: allow-untyped-calls
import atexit
import logging
import os
import sys
import threading
import warnings
from typing import Any

import zmq
from ipykernel.control import ControlThread
from ipykernel.heartbeat import Heartbeat
from ipykernel.kernelapp import IPKernelApp
from traitlets import default
from zmq.eventloop.zmqstream import ZMQStream

from . import commands, eventloop, stdio
from .channel import ShellChannel
from .guest import Guest
from .interrupts import interrupts
from .iopub import IOPub
from .kernel import Kernel
from .state_requests import State
from .wire import Wire

_LINGER_MS = 1000


class App(IPKernelApp):
    session: Any
    context: Any
    shell: Any

    @default("session")
    def _default_session(self) -> Wire:
        return Wire(parent=self)

    def initialize(self, argv: list[str] | None = None) -> None:
        self._output_lock = threading.RLock()
        self._guest = Guest(self._output_lock)
        self._log_file = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
        self.config.HistoryManager.enabled = False
        # Without bash and sh, which would replace the shell's own when these are first loaded.
        self.config.ScriptMagics.script_magics = ["perl", "ruby", "python", "python3"]
        try:
            interrupts.install()
            super().initialize(argv)
        except BaseException:
            os.dup2(self._log_file.fileno(), 2)
            sys.stderr = self._log_file
            raise

    def init_profile_dir(self) -> None:
        """Keeps IPython's files out of HOME, where a cell's mistake would outlive the kernel."""
        run_dir = os.path.dirname(os.path.abspath(self.connection_file))
        os.environ["IPYTHONDIR"] = os.path.join(run_dir, "ipython")
        super().init_profile_dir()

    def init_config_files(self) -> None:
        """There is no configuration; see load_config_file."""

    def load_config_file(self, *_: Any, **__: Any) -> None:
        """IPython would run any ipython_config.py in the working directory."""

    def init_pdb(self) -> None:
        """The debugger is imported by the first breakpoint()."""

    def init_control(self, context: zmq.Context[Any]) -> None:
        """Makes neither debugger sockets nor the shell-channel thread."""
        self.control_socket = context.socket(zmq.ROUTER)
        self.control_socket.linger = _LINGER_MS
        self.control_socket.router_handover = 1
        self.control_port = self._bind_socket(self.control_socket, self.control_port)
        self.control_thread = ControlThread(daemon=True)

    def init_iopub(self, context: zmq.Context[Any]) -> None:
        socket = context.socket(zmq.XPUB)
        socket.linger = _LINGER_MS
        IOPub.configure(socket)
        self.iopub_port = self._bind_socket(socket, self.iopub_port)
        self.iopub_socket = IOPub(socket, self.session, self._output_lock)
        self.session.on_sent = self._guest.observe

    def init_heartbeat(self) -> None:
        """Shares the context, since another would bring two more threads."""
        self.heartbeat = Heartbeat(self.context, (self.transport, self.ip, self.hb_port))
        self.hb_port = self.heartbeat.port
        self.heartbeat.start()

    def log_connection_info(self) -> None:
        """Nobody reads the advice on how to connect."""

    def init_io(self) -> None:
        self.log.handlers = [logging.StreamHandler(self._log_file)]
        self.log.setLevel(logging.WARNING)
        stdio.install(self.iopub_socket, self._log_file.fileno())
        os.system = commands.system
        # The kernel's threads take no lock that a forked child needs.
        warnings.filterwarnings("ignore", r"This process .* is multi-threaded", DeprecationWarning)

    def init_signal(self) -> None:
        """SIGINT was taken over first of all."""

    def init_kernel(self) -> None:
        loop = eventloop.install()
        self.kernel = Kernel.instance(
            loop=loop,
            guest=self._guest,
            parent=self,
            session=self.session,
            shell_stream=ShellChannel(self.shell_socket, loop),
            control_stream=ZMQStream(self.control_socket, self.control_thread.io_loop),
            control_thread=self.control_thread,
            iopub_socket=self.iopub_socket,
            stdin_socket=self.stdin_socket,
            log=self.log,
            profile_dir=self.profile_dir,
        )
        self.control_thread.start()

    def init_path(self) -> None:
        """The user's directories join the path only once start-up has imported all it needs."""

    def init_code(self) -> None:
        """Runs no start-up files: start-up code comes from the daemon."""
        self.shell.user_ns_hidden.update(self.shell.user_ns)

    def start(self) -> None:
        self.shell.packages.open_path()
        sys.argv[:] = [""]  # or argparse in a cell would choke on -f
        self.kernel.state = State(f"{self.ip}-state", self.shell)
        self.kernel.serve()
        self.control_thread.join(_LINGER_MS / 1000)
        atexit.unregister(self.close)
        atexit._run_exitfuncs()
        os._exit(0)  # an ordinary exit would wait for every thread that a cell left running
