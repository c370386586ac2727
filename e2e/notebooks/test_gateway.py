import base64

import nbformat
from gateway import jupyter, run_notebook
from nbformat.v4 import new_code_cell, new_notebook


def test_jupyter_server_runs_a_notebook_in_a_sandbox(daemon, tmp_path):
    sources = [
        "import getpass; print(getpass.getuser())",
        "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]);",
        "1 / 0",
        "print('after the error')",
    ]
    notebook = new_notebook(cells=[new_code_cell(source) for source in sources])
    own = {"kernelboxd.kernelspec": "python3"}

    with jupyter("jupyter_server", daemon, tmp_path) as server:
        assert server.get("api/kernelspecs").json()["default"] == "python3"
        assert server.get("api/kernelspecs/python3").json()["spec"]["language"] == "python"
        request = {"path": "a.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
        kernel = server.post("api/sessions", json=request).raise_for_status().json()["kernel"]["id"]
        assert run_notebook(server, kernel, notebook) == ["ok", "ok", "error", "aborted"]
        assert [model["id"] for model in server.get("api/kernels").json()] == [kernel]
        assert server.post(f"api/kernels/{kernel}/interrupt").status_code == 204
        assert server.post(f"api/kernels/{kernel}/restart").status_code == 200
        assert [session.generation for session in daemon.client.list_sessions(labels=own)] == [2]

    assert list(daemon.client.list_sessions(labels=own)) == []
    nbformat.validate(notebook)
    user, plot, error, skipped = (cell.outputs for cell in notebook.cells)
    assert "".join(output.text for output in user) == "sandbox_user\n"
    assert base64.b64decode(plot[-1].data["image/png"]).startswith(b"\x89PNG")
    assert error[0].ename == "ZeroDivisionError"
    assert skipped == []
