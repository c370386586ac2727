"""The peers and baselines, each with its best fair settings and on loopback alone."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.connect import write_connection_file
from jupyter_client.manager import KernelManager

from ..processes import DEADLINE, LOOPBACK, free_port, remove_labelled, run, serving, wait_until
from .bench import Bench, checked
from .clients import Http

Evaluate = Callable[[str], str]
_NO_HISTORY = "--HistoryManager.enabled=False"


def _environment(home: Path) -> dict[str, str]:
    """Keep the user's own settings and start-up files from a peer."""
    folders = ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "KERNELBOX_HOME")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("KERNELBOX", "JUPYTER"))}
    return inherited | {name: str(home / name.lower()) for name in folders}


def _server(bench: Bench, port: int, *command: str, **env: str) -> None:
    home = bench.directory()
    bench.use(serving(command, port, home, _environment(home) | env))


def _label(bench: Bench) -> str:
    """Give a label for containers that are to go when the section ends."""
    label = f"kernelboxd.bench={secrets.token_hex(4)}"
    bench.stack.callback(remove_labelled, label)
    return label


def redis_url(bench: Bench) -> str:
    port = free_port()
    _server(bench, port, "redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", "")
    return f"redis://{LOOPBACK}:{port}"


def stock_kernel(bench: Bench) -> Evaluate:
    home = bench.directory()
    manager = KernelManager(ip=LOOPBACK)
    manager.start_kernel(
        cwd=home, env=_environment(home), extra_arguments=[_NO_HISTORY], stderr=subprocess.DEVNULL
    )
    bench.stack.callback(manager.shutdown_kernel, now=True)
    client = manager.client()
    client.start_channels(stdin=False, hb=False, control=False)
    bench.stack.callback(client.stop_channels)
    client.wait_for_ready(timeout=DEADLINE)

    def evaluate(code: str) -> str:
        request, result = client.execute(code), ""
        while True:
            message = client.get_iopub_msg(timeout=DEADLINE)
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["msg_type"] == "execute_result":
                result = message["content"]["data"]["text/plain"]
            elif message["content"].get("execution_state") == "idle":
                break
        while client.get_shell_msg(timeout=DEADLINE)["parent_header"]["msg_id"] != request:
            pass
        return result

    return evaluate


class KernelBox:
    """KernelBox's HTTP service, with its registry in memory."""

    def __init__(self, bench: Bench) -> None:
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", "kernelbox.server.app:app", "--no-access-log"]
        command += [f"--host={LOOPBACK}", f"--port={port}", "--timeout-keep-alive=600"]
        _server(bench, port, *command, KERNELBOX_STORE_BACKEND="memory")
        self._http = bench.use(closing(Http(port)))
        bench.stack.callback(self.wipe)  # Its kernels would outlive it.

    def first_result(self, code: str) -> str:
        return self._evaluate(f"/sessions/{secrets.token_hex(4)}", code)

    def new_kernel(self) -> Evaluate:
        # This route is quicker than that of sessions, which pings the kernel before each cell.
        kernel = self._http.call("POST", "/kernels", {})["kernel_id"]
        return lambda code: self._evaluate(f"/kernels/{kernel}", code)

    def wipe(self) -> None:
        self._http.close()  # An interrupted call may have left it half-read.
        self._http.call("DELETE", "/kernels")

    def _evaluate(self, path: str, code: str) -> str:
        return str(self._http.call("POST", f"{path}/execute", {"code": code})["return_value"])


def original_tool(bench: Bench) -> Any:
    # The package reads these on import.
    os.environ["KERNELBOX_HOME"] = str(bench.scratch / "kernelbox")
    os.environ["KERNELBOX_STORE_BACKEND"] = "memory"
    tool = import_module("langchain_kernelbox").KernelBoxTool()
    bench.stack.callback(tool.destroy)
    return tool


def jupyter_server(bench: Bench) -> Http:
    port, token = free_port(), secrets.token_hex(16)
    command = [sys.executable, "-m", "jupyter_server", f"--ip={LOOPBACK}", f"--port={port}"]
    command += ["--no-browser", "--allow-root", "--log-level=ERROR", "--ServerApp.port_retries=0"]
    command += ["--ServerApp.terminals_enabled=False"]
    command += ["--ZMQChannelsWebsocketConnection.limit_rate=False"]
    ipython = bench.directory()
    (ipython / "profile_default").mkdir()
    (ipython / "profile_default" / "ipython_config.py").write_text(f"c.{_NO_HISTORY[2:]}\n")
    _server(bench, port, *command, JUPYTER_TOKEN=token, IPYTHONDIR=str(ipython))
    return bench.use(closing(Http(port, f"token {token}")))


class LlmSandbox:
    """llm-sandbox's interactive session on our image, with no virtual environment to make."""

    def __init__(self, bench: Bench) -> None:
        self._image, self._label = bench.build.image, _label(bench)

    def open(self) -> Any:
        name, _, value = self._label.partition("=")
        session = import_module("llm_sandbox").InteractiveSandboxSession(
            image=self._image,
            keep_template=True,
            skip_environment_setup=True,
            workdir="/tmp",
            runtime_configs={
                "entrypoint": ["sleep", "infinity"],
                "stop_signal": "SIGKILL",
                "network_mode": "none",
                "labels": {name: value},
            },
        )
        session._python_exec_path, session._pip_exec_path = "python3", "python3 -m pip"
        session.settings.poll_interval = 0.005
        session.open()
        return session

    @staticmethod
    def evaluate(session: Any, code: str) -> str:
        return str(session.run(code).stdout).strip().rpartition(" ")[2]


class Docker:
    """Our image under plain Docker, with no network and no limits."""

    def __init__(self, bench: Bench) -> None:
        self._image = bench.build.image
        self._run = ["docker", "run", "--detach", "--network=none", f"--label={_label(bench)}"]

    def idle_container(self, workspace: Path) -> str:
        options = [f"--volume={workspace}:/workspace", "--entrypoint=sleep"]
        return run(*self._run, *options, self._image, "infinity")

    def time_first_result(self, expression: str, wanted: str) -> float:
        """Time a new container's stock ipykernel, reached as soon as its unix socket exists."""
        with tempfile.TemporaryDirectory() as shared:
            path, info = write_connection_file(
                f"{shared}/kernel.json", ip=f"{shared}/socket", transport="ipc", key=b"bench"
            )
            client = BlockingKernelClient(connection_file=path)
            client.load_connection_file()
            command = [*self._run, f"--volume={shared}:{shared}", f"--user={os.getuid()}"]
            command += ["--env=HOME=/tmp", "--entrypoint=python3", self._image]
            command += ["-m", "ipykernel_launcher", "-f", path, _NO_HISTORY]
            containers = []

            def first_result() -> object:
                containers.append(run(*command))
                wait_until(Path(f"{shared}/socket-{info['shell_port']}").exists, "a kernel", 0.005)
                client.start_channels(iopub=False, stdin=False, hb=False, control=False)
                # The reply itself holds the value, so there is no wait for a subscription.
                client.execute("", user_expressions={"value": expression}, allow_stdin=False)
                reply = client.get_shell_msg(timeout=DEADLINE)["content"]
                return reply["user_expressions"]["value"]["data"]["text/plain"]

            try:
                return checked(first_result, wanted)
            finally:
                client.stop_channels()
                if containers:
                    run("docker", "rm", "--force", *containers)
