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
from harness import DEADLINE, wait_until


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
    }
    command = [sys.executable, "-m", module, "--gateway-url", daemon.url, *flags]
    command += ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]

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
        print(log.read_text())


def run_notebook(server, kernel_id, notebook):
    """Sends every cell at once, as Run All does, and returns the status of each."""
    url = str(server.base_url).replace("http", "ws", 1) + f"api/kernels/{kernel_id}/channels"
    cells = {cell.id: cell for cell in notebook.cells}
    session, statuses, idle = uuid.uuid4().hex, {}, set()
    address = f"{url}?session_id={session}&token={server.token}"
    with closing(websocket.create_connection(address, timeout=DEADLINE)) as socket:
        for cell in notebook.cells:
            header = {"msg_id": cell.id, "msg_type": "execute_request", "session": session}
            request = {"channel": "shell", "header": header, "content": {"code": cell.source}}
            socket.send(json.dumps(request))
        while len(statuses) < len(cells) or len(idle) < len(cells):
            message = json.loads(socket.recv())
            parent, content = message["parent_header"].get("msg_id"), message["content"]
            if message["msg_type"] == "execute_reply":
                statuses[parent] = content["status"]
            elif message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
                cells[parent].outputs.append(nbformat.v4.output_from_msg(message))
            elif content.get("execution_state") == "idle" and parent in cells:
                idle.add(parent)
    return [statuses[cell.id] for cell in notebook.cells]
