import base64
import tempfile
from urllib.parse import quote

import httpx
import nbformat
from harness import DEADLINE
from nbclient import NotebookClient
from traitlets.config import Config


def download(daemon, thread):
    return httpx.get(
        f"{daemon.url}/v1/sessions/{quote(thread, safe='')}/notebook",
        headers={"Authorization": f"Bearer {daemon.key}"},
        timeout=DEADLINE,
        trust_env=False,
    )


def export(daemon, thread):
    response = download(daemon, thread).raise_for_status()
    nbformat.validate(response.json())
    return nbformat.reads(response.text, as_version=nbformat.NO_CONVERT)


def run_in_stock_kernel(notebook, directory):
    """Over ipc, since TCP ports are chosen seconds before the kernel binds them."""
    patience = dict.fromkeys(["timeout", "startup_timeout", "iopub_timeout"], DEADLINE)
    with tempfile.TemporaryDirectory(prefix="kb") as sockets:  # a socket's path must be short
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/k"})
        NotebookClient(notebook, config=config, **patience).execute(cwd=directory)


def kinds(cell):
    return list(dict.fromkeys(output.output_type for output in cell.outputs))


def test_the_export_is_valid_and_runs_again(daemon, thread, tmp_path):
    agent = daemon.client
    assert download(daemon, thread).json()["code"] == "session_not_found"
    agent.ensure_session(thread)
    assert export(daemon, thread).cells == []

    agent.execute(thread, "import os; os._exit(1)")
    agent.execute(thread, "total = 41; print('é <b>'); total + 1")
    checkpoint = agent.checkpoint(thread)
    agent.execute(thread, "total = 0")
    agent.restore(thread, checkpoint.id)
    agent.execute(thread, "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);", timeout=DEADLINE)
    agent.execute(thread, "{}['key']")
    agent.execute(thread, "echo from $((1 + 1)) shells; exit 3", language="bash")
    agent.execute(thread, "import time; time.sleep(3600)", timeout=1)
    agent.execute(thread, "from IPython.display import HTML; HTML('<i>rich</i>')")
    agent.execute(thread, "total")

    notebook = export(daemon, thread)
    assert (notebook.nbformat, notebook.nbformat_minor) == (4, 5)
    crash, value, undone, plot, error, bash, timeout, rich, last = notebook.cells
    assert [cell.execution_count for cell in notebook.cells] == list(range(1, 10))
    assert value.outputs[0].text == "é <b>\n"
    assert value.outputs[1].data == {"text/plain": "42"}
    assert base64.b64decode(plot.outputs[-1].data["image/png"]).startswith(b"\x89PNG")
    assert error.outputs[0].traceback[-1] == "KeyError: 'key'"
    assert bash.source.startswith("%%bash\necho")
    assert [crash.outputs[-1].ename, timeout.outputs[-1].ename] == ["KernelDied", "TimeoutError"]
    assert rich.outputs[0].data["text/html"] == "<i>rich</i>"
    assert error.metadata.tags == bash.metadata.tags == ["raises-exception"]
    assert undone.metadata.tags == ["skip-execution"]

    rerun = [value, error, bash, rich, last]
    exported = [kinds(cell) for cell in rerun]
    for cell in notebook.cells:
        cell.outputs = []
    run_in_stock_kernel(notebook, tmp_path)
    assert [kinds(cell) for cell in rerun] == exported
    assert "image/png" in plot.outputs[-1].data
    assert bash.outputs[0].text == "from 2 shells\n"
    assert last.outputs[0].data == {"text/plain": "41"}


def test_a_long_history_keeps_its_newest_cells_and_says_so(daemon, thread):
    for number in range(1, 1005):
        daemon.client.execute(thread, str(number))
    daemon.client.execute(thread, "display({'text/html': {'not': 'text'}}, raw=True)")

    note, *cells, odd = export(daemon, thread).cells
    assert note.source.startswith("Cells 1 to 5 are not in")
    assert [cell.source for cell in cells] == [str(number) for number in range(6, 1005)]
    assert odd.outputs[0].data == {"text/html": '{"not":"text"}'}
