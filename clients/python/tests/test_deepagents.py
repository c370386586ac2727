"""KernelBoxSandbox and real deep agents, against the real daemon."""

import asyncio

import pytest
from deepagents import create_deep_agent
from harness import DEADLINE, problem
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from kernelboxd import Client, NotFoundError, OverloadedError, SessionOptions
from kernelboxd.deepagents import KernelBoxSandbox
from kernelboxd.langchain import KernelBoxTool


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def run_agent(mode, thread, backend, *steps):
    """Have a deep agent make these tool calls in turn, and give what each returned."""
    script = [
        AIMessage("", tool_calls=[{"name": tool, "args": args, "id": f"call{i}"}])
        for i, (tool, args) in enumerate(steps)
    ]
    model = ScriptedModel(messages=iter([*script, "Done."]))
    agent = create_deep_agent(model, [KernelBoxTool()], backend=backend)
    args = {"messages": ["Go."]}, {"configurable": {"thread_id": thread}}
    state = agent.invoke(*args) if mode == "sync" else asyncio.run(agent.ainvoke(*args))
    return [message.text for message in state["messages"] if message.type == "tool"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_agent_runs_its_script_and_the_large_result_is_offloaded(
    daemon, new_session, mode, monkeypatch
):
    monkeypatch.setattr("deepagents.middleware.filesystem.GLOB_TIMEOUT", DEADLINE)
    script = "for i in range(10_000): print(f'row {i:05} of report')"
    _, ran, found, globbed, from_kernel = run_agent(
        mode,
        new_session,
        KernelBoxSandbox(),
        ("write_file", {"file_path": "/workspace/report.py", "content": script}),
        ("execute", {"command": "python report.py"}),
        ("grep", {"pattern": "row 05000", "path": "/large_tool_results", "output_mode": "content"}),
        ("glob", {"pattern": "*.py", "path": "/workspace"}),
        ("python_repl_stateful", {"code": "print(open('report.py').read())"}),
    )
    (entry,) = daemon.client.list_directory(new_session, "/large_tool_results").entries
    path = f"/large_tool_results/{entry.name}"
    assert path in ran
    assert len(ran) < 5000
    report = "".join(f"row {i:05} of report\n" for i in range(10_000)).encode()
    assert len(report) == 200_000
    assert report in daemon.client.download(new_session, path)
    assert "row 05000 of report" in found
    assert "/workspace/report.py" in globbed
    assert from_kernel == f"STDOUT:\n{script}"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_model_is_told_of_older_files_and_refused_hosts(daemon, new_session, mode):
    client = daemon.client
    client.execute(new_session, "1")
    before = client.checkpoint(new_session)
    client.upload(new_session, "later.txt", b"x")
    client.restore(new_session, before.id)
    assert client.run_command(new_session, "true", observe=True).notice == ""
    listed, first, second, fetched = run_agent(
        mode,
        new_session,
        KernelBoxSandbox(),
        ("ls", {"path": "/workspace"}),
        ("execute", {"command": "ls"}),
        ("execute", {"command": "ls"}),
        ("execute", {"command": "curl -s https://example.invalid"}),
    )
    assert "[NOTICE: The session was restored to a checkpoint." in first
    assert "NOTICE" not in listed + second
    assert "the operator has not allowed access to example.invalid" in fetched


def test_one_backend_gives_each_thread_its_own_sandbox(session, new_session, name):
    backend = KernelBoxSandbox()
    step = ("execute", {"command": f"echo x >> {name}; wc -l < {name}"})
    counts = [run_agent("sync", t, backend, step)[0][0] for t in (session, new_session, session)]
    assert counts == ["1", "1", "2"]
    with pytest.raises(ValueError, match="no thread id"):
        backend.execute("true")


def test_only_a_created_sandbox_is_destroyed(daemon):
    with KernelBoxSandbox.create() as owned:
        owned.write("/conversation_history/summary.md", "kept")
        with KernelBoxSandbox.attach(owned.id), KernelBoxSandbox(owned.id):
            pass
        assert daemon.client.download(owned.id, "/conversation_history/summary.md") == b"kept"
    owned.close()
    with pytest.raises(NotFoundError):
        KernelBoxSandbox.attach(owned.id)


async def test_only_a_created_sandbox_is_destroyed_async(daemon):
    async with await KernelBoxSandbox.acreate() as owned:
        async with await KernelBoxSandbox.aattach(owned.id) as attached:
            await attached.aupload_files([("/workspace/a", b"kept")])
        assert (await owned.adownload_files(["/workspace/a"]))[0].content == b"kept"
    with pytest.raises(NotFoundError):
        await KernelBoxSandbox.aattach(owned.id)


def test_options_hold_when_an_upload_comes_first(new_session):
    sandbox = KernelBoxSandbox(new_session, options=SessionOptions(env={"WHO": "me"}))
    assert sandbox.download_files(["/workspace/a"])[0].error == "file_not_found"
    sandbox.upload_files([("/workspace/a", b"")])
    assert sandbox.execute("echo $WHO").output == "me\n"


def test_files_fail_one_by_one(session, name):
    sandbox, good = KernelBoxSandbox(session), f"/workspace/{name}"
    paths = ["/etc/a", "relative", good, "/workspace", f"{good}/below"]
    sent = sandbox.upload_files([*((path, b"x") for path in paths), (good, bytes(33 << 20))])
    expected = ["permission_denied", "invalid_path", None, "is_directory", "invalid_path"]
    assert [response.error for response in sent[:-1]] == expected
    assert sent[-1].error.startswith("too_large")
    got = sandbox.download_files(paths)
    assert [response.error for response in got] == ["file_not_found", *expected[1:]]
    assert [response.content for response in got] == [None, None, b"x", None, None]


def test_the_model_hears_of_timeouts_and_bad_arguments(session):
    stopped = KernelBoxSandbox(session, timeout=0.2).execute("sleep 600")
    assert stopped.exit_code == 124
    assert "timed out" in stopped.output
    refused = KernelBoxSandbox(session).execute("true", timeout=10**9)
    assert refused.exit_code == 126
    assert "timeout" in refused.output


def test_an_outage_is_not_taken_for_an_empty_folder(stub):
    stub.script = [problem(503, "at_capacity")]
    with pytest.raises(OverloadedError):
        KernelBoxSandbox("t", client=Client(stub.url, retry_for=0)).ls("/workspace")
