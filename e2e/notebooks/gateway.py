"""An unmodified Jupyter server whose kernels are the daemon's."""

import json
import os
import secrets
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager

import httpx
import nbformat
import websocket
from harness import DEADLINE, held_port, wait_until


@contextmanager
def jupyter(module, daemon, directory, *flags):
    """Yields a client of the server. Leaving the block shuts it down, as its user would."""
    token, runtime, log = secrets.token_hex(16), directory / "runtime", directory / "jupyter.log"
    root = directory / "root"
    root.mkdir()
    env = os.environ | {
        "HOME": str(directory),
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTER_TOKEN": token,
        "JUPYTER_GATEWAY_AUTH_TOKEN": daemon.key,
        "JUPYTER_GATEWAY_CONNECT_TIMEOUT": str(DEADLINE),
        "JUPYTER_GATEWAY_REQUEST_TIMEOUT": str(DEADLINE),
    }
    port = held_port()
    command = [sys.executable, "-m", module, "--gateway-url", daemon.url, *flags]
    command += ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port.getsockname()[1]}"]

    def address():
        assert process.poll() is None, log.read_text()
        for file in runtime.glob("jpserver-*.json"):
            if (text := file.read_text()).endswith("}"):
                return json.loads(text)["url"]
        return None

    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=root, env=env, stdout=output, stderr=output)
    try:
        with httpx.Client(
            base_url=wait_until(address),
            headers={"Authorization": f"token {token}"},
            timeout=DEADLINE,
            trust_env=False,
            transport=httpx.HTTPTransport(retries=8),
        ) as server:
            server.token = token
            yield server
            server.post("api/shutdown").raise_for_status()
        assert process.wait(DEADLINE) == 0
    finally:
        process.kill()
        process.wait()
        port.close()
        print(log.read_text())


def run_notebook(server, kernel_id, notebook):
    """Sends every cell at once, as Run All does, and returns the status of each."""
    url = str(server.base_url).replace("http", "ws", 1) + f"api/kernels/{kernel_id}/channels"
    cells = {cell.id: cell for cell in notebook.cells}
    session, statuses, idle = uuid.uuid4().hex, {}, set()
    address = f"{url}?session_id={session}&token={server.token}"
    with closing(websocket.create_connection(address, timeout=DEADLINE)) as socket:

        def send(channel, kind, msg_id, **content):
            header = {"msg_id": msg_id, "msg_type": kind, "session": session}
            socket.send(json.dumps({"channel": channel, "header": header, "content": content}))

        # A prompt holds the kernel until all the cells are queued behind it.
        send("shell", "execute_request", "hold", code="input();", allow_stdin=True)
        while json.loads(socket.recv())["msg_type"] != "input_request":
            pass
        for cell in notebook.cells:
            send("shell", "execute_request", cell.id, code=cell.source)
        send("stdin", "input_reply", "release", value="")
        while len(statuses) < len(cells) or len(idle) < len(cells):
            message = json.loads(socket.recv())
            parent, content = message["parent_header"].get("msg_id"), message["content"]
            if parent not in cells:
                continue
            if message["msg_type"] == "execute_reply":
                statuses[parent] = content["status"]
            elif message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
                cells[parent].outputs.append(nbformat.v4.output_from_msg(message))
            elif content.get("execution_state") == "idle":
                idle.add(parent)
    return [statuses[cell.id] for cell in notebook.cells]
