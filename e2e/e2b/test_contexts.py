"""Contexts, each of which is a kernel."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from sdk import endless_cell, stderr, stdout, value


def queued_cell(daemon, sandbox, context):
    """An endless cell. The headers of its response show that it has joined the line."""
    headers = {"X-Access-Token": sandbox.traffic_access_token}
    cell = {"code": "import time; time.sleep(3000)", "context_id": context.id}
    return httpx.stream(
        "POST", f"{daemon.url}/execute", headers=headers, json=cell, timeout=None, trust_env=False
    )


def test_a_context_has_its_own_variables_and_directory(box, daemon):
    context = box.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    default, *others = box.list_code_contexts()
    assert (default.id, default.cwd, others) == ("default", "/home/user", [context])
    box.run_code("mine = 'default'")
    assert box.run_code("mine", context=context).error.name == "NameError"
    code = "import os; mine = os.environ['A']; print(os.getcwd()); [1]"
    execution = box.run_code(code, context=context, envs={"A": "other"})
    assert (stdout(execution), execution.results[0].json) == ("/tmp\n", [1])
    assert [value(box, "mine", context=each) for each in (default, context)] == ["default", "other"]

    with pytest.raises(TimeoutException):
        box.run_code("import time; time.sleep(3000)", context=context, timeout=0.5)
    assert value(box, "mine", context=context) == "other"

    with endless_cell(box, context=context) as cell:
        assert value(box, "mine") == "default"
        with queued_cell(daemon, box, context) as queued:
            box.restart_code_context(context)
            assert b"The context was restarted" in queued.read()
        assert "The context was restarted" in cell.result().error.value
    execution = box.run_code("import os; 'mine' in dir(), os.getcwd()", context=context)
    assert (execution.text, stderr(execution)) == ("(False, '/tmp')", "")

    box.remove_code_context(context)
    assert box.list_code_contexts() == [default]
    for call in (box.restart_code_context, box.remove_code_context):
        with pytest.raises(NotFoundException, match="context was not found"):
            call(context)
    with pytest.raises(NotFoundException, match="context was not found"):
        box.run_code("1", context=context)


def test_contexts_of_every_kind_up_to_the_limit(create):
    sandbox = create(envs={"GREETING": "hello"})
    value(sandbox, "import os; os.mkdir('sub'); x = 1")
    shell = sandbox.create_code_context(language="bash", cwd="sub")
    assert (
        stdout(sandbox.run_code("echo $GREETING $PWD", context=shell)) == "hello /home/user/sub\n"
    )

    fragile = sandbox.create_code_context()
    error = sandbox.run_code("import os; os._exit(7)", context=fragile).error
    assert (error.name, "exit code 7" in error.value) == ("KernelDied", True)
    assert (value(sandbox, "1", context=fragile), value(sandbox, "x")) == ("1", "1")

    sandbox.restart_code_context("default")
    assert value(sandbox, "import os; 'x' in dir(), os.getcwd()") == "(False, '/home/user')"

    for _ in range(4):
        sandbox.create_code_context()
    with ThreadPoolExecutor(3) as pool:  # they race for the last two places
        made = [pool.submit(sandbox.create_code_context) for _ in range(3)]
    (refusal,) = filter(None, (each.exception() for each in made))
    assert "at most 8 contexts" in str(refusal)

    with endless_cell(sandbox, context=fragile) as cell:
        sandbox.kill()
        with pytest.raises(TimeoutException, match="sandbox was killed"):
            cell.result()


def test_bad_input(box):
    with pytest.raises(SandboxException, match='"python" or "bash", not "r"'):
        box.create_code_context(language="r")
    with pytest.raises(NotFoundException, match="/nowhere"):
        box.create_code_context(cwd="/nowhere")
    with pytest.raises(SandboxException, match="cannot be removed"):
        box.remove_code_context("default")
    assert len(box.list_code_contexts()) == 1
