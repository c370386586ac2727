"""Time travel in real graphs, against the real daemon."""

import asyncio
import json
import threading
from typing import TypedDict
from urllib.parse import parse_qs, urlsplit

import pytest
from deepagents import create_deep_agent
from harness import Daemon, answer, problem
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from kernelboxd import Client, KernelBoxError, _travel
from kernelboxd.deepagents import KernelBoxSandbox
from kernelboxd.langchain import KernelBoxTool

RAN = answer({"status": "ok", "text": ""})


class State(TypedDict):
    code: str | None
    result: str


def add(word):
    return f"s = globals().get('s', '') + {word!r}; print(s)"


def cell(code, **settings):
    return KernelBoxTool(time_travel=True, **settings).invoke(code).removeprefix("STDOUT:\n")


def run_code(state):
    return {"result": cell(state["code"]) if state["code"] else ""}


def chain(*nodes, saver=None, **settings):
    graph = StateGraph(State).add_edge(START, "0")
    for i, node in enumerate(nodes):
        graph.add_node(str(i), node, **settings)
        if i:
            graph.add_edge(str(i - 1), str(i))
    return graph.compile(checkpointer=saver)


class Thread:
    def __init__(self, thread_id, *nodes, saver=None, **settings):
        self.graph = chain(*nodes or [run_code], saver=saver or InMemorySaver(), **settings)
        self.config = {"configurable": {"thread_id": thread_id}}

    def turn(self, code, after=None):
        return self.graph.invoke({"code": code}, after or self.config).get("result")

    def resume(self):
        return self.graph.invoke(Command(resume=True), self.config)["result"]

    @property
    def head(self):
        return self.graph.get_state(self.config).config


def test_only_a_change_of_branch_restores(daemon, new_session):
    thread, client = Thread(new_session), daemon.client
    thread.turn(add("a"))
    a, generation = thread.head, client.get_session(new_session).generation
    for _ in range(50):  # more than the first two pages of parents
        thread.turn(None)
    assert [thread.turn(add(word)) for word in "bc"] == ["ab", "abc"]
    assert client.get_session(new_session).generation == generation

    abandoned = thread.head
    client.hibernate(new_session)
    assert thread.turn(add("d"), a) == "ad"
    client.hibernate(new_session)
    assert thread.turn(add("e")) == "ade"
    assert thread.turn(add("f"), abandoned) == "abcf"


def test_interrupts_and_retries_do_not_run_code_twice(daemon, new_session):
    failures = [ConnectionError()]

    def node(state):
        cell(add("a"))
        interrupt("go on?")
        cell(add("b"))
        if failures:
            raise failures.pop()
        return run_code(state)

    thread = Thread(new_session, node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    thread.turn(add("c"))
    daemon.client.upload(new_session, "approval", b"")
    daemon.client.hibernate(new_session)
    assert thread.resume() == "abc"
    assert len(list(daemon.client.executions(new_session))) == 3


def test_a_replay_of_a_paused_fork_starts_it_over(daemon, new_session):
    def pause(_):
        interrupt("go on?")

    thread = Thread(new_session, chain(run_code, pause, run_code))
    thread.turn(add("a"))
    for _ in range(2):  # LangGraph makes a fork for the first, and reuses it for the second
        thread.graph.invoke(None, thread.head)
    assert thread.resume() == "aa"


def test_an_upload_belongs_to_the_history_that_follows_it(daemon, new_session):
    thread, client = Thread(new_session), daemon.client
    listing = "import os; print(*sorted(os.listdir()), sep='')"
    client.upload(new_session, "a", b"")
    assert thread.turn(listing) == "a"
    before = thread.head
    client.upload(new_session, "b", b"")
    thread.turn(None)
    after = thread.head
    assert thread.turn("open('c', 'w').close()\n" + listing) == "abc"
    assert thread.turn(listing, after) == "ab"
    client.upload(new_session, "d", b"")
    assert thread.turn(listing, before) == "ad"


def test_a_collected_checkpoint_is_an_error_that_changes_nothing(tmp_path, monkeypatch):
    with Daemon(tmp_path, "--pool", "0", "--max-checkpoints", "2") as daemon:
        for name, value in daemon.env.items():
            monkeypatch.setenv(name, value)
        thread = Thread("t")
        thread.turn(add("a"))
        first = thread.head
        for word in "bcd":
            thread.turn(add(word))
        last = thread.head
        with pytest.raises(KernelBoxError, match=r"checkpoint_collected.*--max-checkpoints"):
            thread.turn(add("x"), first)
        assert thread.turn(add("e"), last) == "abcde"


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_deep_agent_s_files_follow_the_branch(daemon, new_session, mode):
    saver, thread = InMemorySaver(), {"configurable": {"thread_id": new_session}}

    def turn(after, tool, **args):
        script = [AIMessage("", tool_calls=[{"name": tool, "args": args, "id": "c"}]), "Done."]
        agent = create_deep_agent(
            ScriptedModel(messages=iter(script)),
            [KernelBoxTool(time_travel=True)],
            backend=KernelBoxSandbox(time_travel=True),
            checkpointer=saver,
        )
        call = {"messages": ["Go."]}, after
        state = agent.invoke(*call) if mode == "sync" else asyncio.run(agent.ainvoke(*call))
        return agent.get_state(thread).config, state["messages"][-2].text

    first, _ = turn(thread, "write_file", file_path="/workspace/a", content="one\n")
    second, _ = turn(first, "execute", command="echo two >> a")
    _, text = turn(first, "read_file", file_path="/workspace/a")
    assert ("one" in text, "two" in text) == (True, False)
    _, text = turn(second, "python_repl_stateful", code="print(open('a').read().split())")
    assert "['one', 'two']" in text


def stubbed(stub):
    return lambda state: {"result": state["code"] and cell("1", client=Client(stub.url))}


class CountingSaver(InMemorySaver):
    loads = 0

    def get_tuple(self, config):
        self.loads += "checkpoint_id" in config["configurable"]
        return super().get_tuple(config)


def test_a_linear_turn_reads_and_sends_little_however_long_the_thread(stub, name):
    stub.script, saver = [RAN], CountingSaver()
    thread = Thread(name, stubbed(stub), saver=saver)
    for _ in range(100):
        thread.turn(None)
    for most in (15, 3):
        saver.loads = 0
        thread.graph.invoke({"code": "1"}, thread.config, durability="sync")
        assert saver.loads <= most
        assert len(json.loads(stub.requests[-1].body)["step"]["parents"]) == 8


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_older_parents_go_in_pages_that_fit_a_url(stub, name, mode):
    def node(state):
        sandbox = KernelBoxSandbox(client=Client(stub.url), time_travel=True)
        if state["code"] and mode == "sync":
            sandbox.download_files(["/a"])
        elif state["code"]:
            asyncio.run(sandbox.adownload_files(["/a"]))

    thread = Thread(name, node)
    for _ in range(90):
        thread.turn(None)
    stub.script = [*[problem(409, "more_ancestors_needed")] * 3, answer(b"")]
    thread.turn("1")
    assert max(len(request.path) for request in stub.requests) < 8000
    steps = [json.loads(parse_qs(urlsplit(r.path).query)["step"][0]) for r in stub.requests]
    assert [step["more"] for step in steps] == [True, True, True, False]
    assert len({parent["id"] for step in steps for parent in step["parents"]}) == 2 * 90 + 1


class SlowSaver(InMemorySaver):
    """Saves nothing until someone has asked for a checkpoint that is not there."""

    def __init__(self):
        super().__init__()
        self.missed = threading.Event()

    def get_tuple(self, config):
        saved = super().get_tuple(config)
        if saved is None and "checkpoint_id" in config["configurable"]:
            self.missed.set()
        return saved

    def put(self, *args):
        assert self.missed.wait(120)
        return super().put(*args)


def test_a_checkpoint_that_is_not_saved_yet_is_awaited(stub, name):
    stub.script = [RAN]
    Thread(name, stubbed(stub), saver=SlowSaver()).turn("1")
    (parent,) = json.loads(stub.requests[0].body)["step"]["parents"]
    assert parent["input"]


def test_the_wait_is_bounded(stub, name, monkeypatch):
    monkeypatch.setattr(_travel, "_SAVE_TIMEOUT", 0.05)
    monkeypatch.setattr(InMemorySaver, "put", lambda _, config, *__: config)
    with pytest.raises(KernelBoxError, match=r"history_unavailable.*did not save"):
        Thread(name, stubbed(stub)).turn("1")


def test_a_pruned_history_is_not_taken_for_a_new_thread(stub, name):
    saver = InMemorySaver()
    thread = Thread(name, stubbed(stub), saver=saver)
    thread.turn(None)
    saved = saver.storage[name][""]
    del saved[min(saved)]
    stub.script = [problem(409, "more_ancestors_needed")]
    with pytest.raises(KernelBoxError, match="history_unavailable"):
        thread.turn("1")
    assert json.loads(stub.requests[0].body)["step"]["more"]


def test_what_cannot_work_is_refused(stub, name):
    thread = Thread(name, chain(stubbed(stub)))
    with pytest.raises(KernelBoxError, match='not "exit"'):
        thread.graph.invoke({"code": "1"}, thread.config, durability="exit")
    with pytest.raises(KernelBoxError, match="needs a checkpointer"):
        chain(stubbed(stub)).invoke({"code": "1"}, thread.config)
    with pytest.raises(KernelBoxError, match="release of LangGraph"):
        _travel.place_of({"checkpoint_map": {"": "id"}})
    assert not stub.requests


def test_the_middle_of_a_subgraph_with_its_own_memory_is_refused(stub, name):
    def node(state):
        stubbed(stub)(state)
        interrupt("go on?")

    stub.script = [RAN]
    thread = Thread(name, chain(stubbed(stub), node, saver=True))
    thread.turn("1")
    outside = thread.head
    inside = thread.graph.get_state(thread.config, subgraphs=True).tasks[0].state.config
    thread.resume()
    with pytest.raises(KernelBoxError, match="inside a subgraph"):
        thread.graph.invoke(None, inside)
    thread.graph.invoke(None, outside)


def test_a_subgraph_that_saves_nothing_and_a_call_outside_a_graph_work(stub, name):
    stub.script = [RAN]
    Thread(name, chain(stubbed(stub), saver=False)).turn("1")
    cell("1", client=Client(stub.url))
    assert ["step" in json.loads(request.body) for request in stub.requests] == [True, False]
