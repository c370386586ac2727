"""KernelBoxTool in real graphs, against the real daemon."""

import asyncio
import base64
import gc
import uuid

import pytest
from harness import held_cell, problem, started
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from kernelboxd import (
    Client,
    KernelBoxError,
    NotFoundError,
    SessionOptions,
    UnreachableError,
    _rerun,
)
from kernelboxd.langchain import KernelBoxTool, get_session_id_from_config

COUNT = "n = globals().get('n', 0) + 1; n"


def value(n):
    return f"RETURN VALUE:\n{n}"


def thread(thread_id):
    return {"configurable": {"thread_id": thread_id}}


def call(call_id="c", **args):
    return {"name": "python_repl_stateful", "id": call_id, "args": args, "type": "tool_call"}


def asking(*calls):
    return {"messages": [AIMessage("", tool_calls=list(calls))]}


def graph_of(node, *, saved=True, **settings):
    graph = StateGraph(MessagesState).add_node("tools", node, **settings).add_edge(START, "tools")
    return graph.compile(checkpointer=InMemorySaver() if saved else None)


def answers(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda runnable, *args: runnable.invoke(*args)
    return lambda runnable, *args: asyncio.run(runnable.ainvoke(*args))


def test_a_program_for_langchain_kernelbox_works(daemon, new_session):
    tool = KernelBoxTool(session_id=new_session)
    assert (tool.name, tool.session_id) == ("python_repl_stateful", new_session)
    assert tool.run("x = 42") == "Execution completed successfully without output."
    assert tool.run({"code": "print(x)", "timeout": 30}) == "STDOUT:\n42"
    assert tool.invoke({"code": "echo hi", "language": "bash"}, thread("other")) == "STDOUT:\nhi"
    tool.destroy()
    with pytest.raises(NotFoundError):
        daemon.client.get_session(new_session)


def test_what_the_model_is_shown():
    parameters = convert_to_openai_tool(KernelBoxTool())["function"]["parameters"]
    assert list(parameters["properties"]) == ["code", "language", "timeout"]
    assert parameters["required"] == ["code"]
    assert parameters["properties"]["language"]["enum"] == ["python", "bash"]


def test_session_id_from_config():
    for thread_id in ("a", 0, uuid.UUID(int=1)):
        assert get_session_id_from_config(thread(thread_id), default="d") == str(thread_id)
    for config in (None, {}, thread(None)):
        assert get_session_id_from_config(config, default="d") == "d"
        with pytest.raises(ValueError, match="no thread id"):
            get_session_id_from_config(config)


def test_the_thread_is_read_at_each_call_and_without_one_the_session_is_private(daemon, session):
    tool = KernelBoxTool(options=SessionOptions(env={"WHO": "me"}, labels={"a": "b"}, ttl=900))
    assert tool.invoke("import os; os.environ['WHO']") == value("'me'")
    made = daemon.client.get_session(tool.session_id)
    assert (made.labels, made.ttl) == ({"a": "b"}, 900)
    assert KernelBoxTool().session_id != tool.session_id

    tool.options = None
    assert tool.invoke(COUNT, thread(session)) == value(1)
    assert tool.invoke(COUNT) == value(1)
    assert tool.invoke(COUNT, thread(session)) == value(2)
    asyncio.run(tool.adestroy())
    with pytest.raises(NotFoundError):
        daemon.client.get_session(tool.session_id)


def test_a_node_that_builds_a_new_tool_each_time(session, invoke):
    def node(state, config):
        tool = KernelBoxTool(session_id=get_session_id_from_config(config))
        return {"messages": [tool.invoke(c) for c in state["messages"][-1].tool_calls]}

    graph = graph_of(node)
    invoke(graph, asking(call(code="x = 6")), thread(session))
    assert answers(invoke(graph, asking(call(code="x * 7")), thread(session)))[-1] == value(42)


@pytest.mark.parametrize("tool_input", [call(code=COUNT), {"code": COUNT}], ids=["call", "args"])
def test_a_resumed_node_does_not_run_its_code_twice(session, invoke, tool_input):
    seen = []

    def node(_):
        seen.extend(KernelBoxTool().invoke(tool_input) for _ in range(2))
        interrupt("go on?")
        seen.append(KernelBoxTool().run(COUNT))

    graph = graph_of(node)
    assert "__interrupt__" in invoke(graph, asking(), thread(session))
    invoke(graph, Command(resume=True), thread(session))
    assert [getattr(s, "content", s) for s in seen] == [value(n) for n in (1, 2, 1, 2, 3)]


def test_a_retried_node_does_not_run_its_code_twice(session, invoke):
    seen = []

    def node(_):
        seen.append(KernelBoxTool().run(COUNT))
        if len(seen) < 3:
            raise ConnectionError

    graph = graph_of(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    invoke(graph, asking(), thread(session))
    assert seen == [value(1)] * 3


async def test_a_resumed_async_node_in_a_subgraph_keeps_parallel_calls_apart(session):
    seen = []

    async def node(_):
        calls = [call(call_id, code=COUNT) for call_id in ("ab" if seen else "ba")]
        messages = await asyncio.gather(*map(KernelBoxTool().ainvoke, calls))
        seen.append({message.tool_call_id: message.content for message in messages})
        interrupt("go on?")

    graph = graph_of(graph_of(node, saved=False))
    await graph.ainvoke(asking(), thread(session))
    await graph.ainvoke(Command(resume=True), thread(session))
    assert seen[0] == seen[1]
    assert sorted(seen[0].values()) == [value(1), value(2)]


@pytest.mark.parametrize("saved", [True, False])
def test_a_call_id_reused_in_later_turns_runs(session, invoke, saved):
    graph = graph_of(ToolNode([KernelBoxTool()]), saved=saved)
    for n in (1, 2, 3):
        assert answers(invoke(graph, asking(call(code=COUNT)), thread(session)))[-1] == value(n)


def test_parallel_calls_all_run(session, invoke):
    calls = [call(call_id, code=COUNT) for call_id in "abcaaa"]
    state = invoke(graph_of(ToolNode([KernelBoxTool()])), asking(*calls), thread(session))
    assert sorted(answers(state)) == [value(n) for n in range(1, 7)]


def test_langgraph_still_has_the_private_names_and_counts_are_freed():
    keys = []
    graph = graph_of(lambda _, config: keys.append(_rerun.rerun_key(config["configurable"], "x")))
    graph.invoke(asking(), thread("t"))
    assert keys[0].endswith("-1")
    gc.collect()
    assert len(_rerun._seen) == 0


def test_without_the_private_names_code_runs(session):
    config = {"configurable": {"thread_id": session, "checkpoint_ns": "tools:1"}}
    assert [KernelBoxTool().invoke(COUNT, config) for _ in range(2)] == [value(1), value(2)]


async def test_cancelling_a_graph_stops_its_cell(daemon, session, name):
    graph = graph_of(ToolNode([KernelBoxTool()]))
    run = asyncio.create_task(graph.ainvoke(asking(call(code=held_cell(name))), thread(session)))
    await started(daemon, session, name)
    run.cancel()
    with pytest.raises(asyncio.CancelledError):
        await run
    assert await KernelBoxTool(session).ainvoke("1") == value(1)
    (held,) = (e for e in daemon.client.executions(session) if name in e.code)
    assert held.status == "interrupted"


def test_plots_reach_the_model_as_images(session):
    plot = call(code="import matplotlib.pyplot as plt; plt.plot([2, 9, 4]); plt.show()")
    text, image = KernelBoxTool(session, images=True).invoke(plot).content_blocks
    assert text["text"].startswith("DISPLAY:")
    assert (image["type"], image["mime_type"]) == ("image", "image/png")
    assert base64.b64decode(image["base64"]).startswith(b"\x89PNG")
    assert KernelBoxTool(session).invoke(plot).content.startswith("DISPLAY:")
    assert KernelBoxTool(session, images=True).invoke("1") == value(1)


def test_images_that_a_provider_would_refuse_are_left_out_and_counted(session):
    code = """
import base64
png = b"\\x89PNG\\r\\n\\x1a\\n"
for data in [b"not a picture", png + bytes(4 << 20), *[png] * 9]:
    display({"image/png": base64.b64encode(data).decode()}, raw=True)
"""
    text, *images = KernelBoxTool(session, images=True).invoke(code)
    assert len(images) == 8
    assert "3 of 11 images not shown" in text["text"]


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({"script": "1"}, "code"),
        ({"code": "1", "language": "cobol"}, "language"),
        ({"code": "1", "timeout": -1}, "timeout"),
        ({"code": "1", "timeout": 10**9}, "timeout"),
        ({"code": "#" * (2 << 20)}, "code"),
    ],
)
def test_bad_arguments_go_back_to_the_model(session, invoke, args, named):
    graph = graph_of(ToolNode([KernelBoxTool()]))
    message = invoke(graph, asking(call(**args)), thread(session))["messages"][-1]
    assert message.status == "error"
    assert named in message.content.removeprefix("ERROR: The code was not run.")


def test_loose_arguments_are_understood(session):
    args = {"code": "echo hi", "language": "Shell", "timeout": 0}
    assert KernelBoxTool(session).invoke(args) == "STDOUT:\nhi"


def test_overload_goes_back_to_the_model(stub, invoke):
    stub.script = [problem(503, "at_capacity")]
    graph = graph_of(ToolNode([KernelBoxTool(client=Client(stub.url, retry_for=0))]))
    message = invoke(graph, asking(call(code="1")), thread("t"))["messages"][-1]
    assert message.status == "error"
    assert "about at_capacity" in message.content


def test_what_only_the_operator_can_mend_raises(daemon, dead_url, invoke):
    def run(**settings):
        invoke(graph_of(ToolNode([KernelBoxTool(**settings)])), asking(call(code="1")), thread("t"))

    with pytest.raises(UnreachableError, match="`kernelboxd serve`"):
        run(client=Client(dead_url))
    with pytest.raises(KernelBoxError, match="unauthorized"):
        run(client=Client(api_key="wrong"))
    with pytest.raises(KernelBoxError, match="nonesuch"):
        run(options=SessionOptions(profile="nonesuch"))
    with pytest.raises(ValueError, match="profile"):
        run(profile="nonesuch")


def test_secrets_are_never_shown():
    tool = KernelBoxTool(
        client=Client(api_key="secret"), options=SessionOptions(env={"A": "secret"})
    )
    assert "secret" not in f"{tool!r} {tool.model_dump()} {tool.to_json()}"
