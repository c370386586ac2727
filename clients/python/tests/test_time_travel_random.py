"""Random turns, replays, forks and pauses always leave the state that the history implies.

Each cell adds its own word to a variable and to a file, and reports both. The oracle is the graph's
state, in which each node lists the words that it sent. KERNELBOX_TEST_SEEDS sets how many
histories to try.
"""

import ast
import asyncio
import operator
import os
import random
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from harness import Daemon
from langchain_core.messages import AIMessage, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from kernelboxd import _travel
from kernelboxd.langchain import KernelBoxTool

SEEDS = int(os.environ.get("KERNELBOX_TEST_SEEDS", "3"))
OPERATIONS = 12

CELL = """
words = globals().get("words", []) + [{0!r}]
with open("words", "a") as file:
    print({0!r}, file=file)
del file
print((words, open("words").read().split()))
"""


class State(MessagesState):
    todo: list  # batches: a kind, and the words of cells that run side by side
    batch: list | None
    sent: Annotated[list, operator.add]


class Errand(TypedDict):
    word: str
    pause: bool
    before: list
    beside: list
    sent: list


class Sent(TypedDict):
    sent: list


def expect(text, before, beside):
    """The variable and the file hold all the words before, and at most those beside as well."""
    words, lines = ast.literal_eval(text.removeprefix("STDOUT:\n"))
    assert words == lines
    assert Counter(before) <= Counter(words) <= Counter(before + beside), "the state is wrong"


def plan(state):
    batch, *todo = state["todo"] or [None]
    calls = [
        {"name": "python_repl_stateful", "args": {"code": CELL.format(word)}, "id": str(i)}
        for i, word in enumerate(batch[1] if batch else [])
    ]
    trimmed = [RemoveMessage(REMOVE_ALL_MESSAGES), AIMessage("", tool_calls=calls)]
    return {"todo": todo, "batch": batch, "messages": trimmed}


def route(state):
    if not state["batch"]:
        return END
    kind, words = state["batch"]
    if kind in ("tools", "plan"):
        return kind
    beside = [word + part for word in words for part in "ab"]
    errand = {"before": state["sent"], "beside": beside}
    pause = words[0] if kind == "pause" else None
    return [Send("errand", errand | {"word": word, "pause": word == pause}) for word in words]


def node(runnable, request, result):
    async def acall(state):
        return result(state, await runnable.ainvoke(request(state)))

    return RunnableLambda(lambda state: result(state, runnable.invoke(request(state))), acall)


def build(saver, tool):
    def ran_tools(state, update):
        for message in update["messages"]:
            expect(message.content, state["sent"], state["batch"][1])
        return update | {"sent": state["batch"][1]}

    def half(part):
        def ran(state, text):
            # Replaying a paused fork, LangGraph starts some subgraphs over with their old values.
            sent = state["sent"] if part == "b" else []
            expect(text, state["before"] + sent, state["beside"])
            if part == "b" and state["pause"]:
                interrupt("go on?")
            return {"sent": [*sent, state["word"] + part]}

        return node(tool, lambda state: CELL.format(state["word"] + part), ran)

    errand = StateGraph(Errand, output_schema=Sent)
    errand.add_sequence([("a", half("a")), ("b", half("b"))]).add_edge(START, "a")
    graph = StateGraph(State).add_node(plan).add_node("errand", errand.compile())
    graph.add_node("tools", node(ToolNode([tool]), lambda state: state, ran_tools))
    for name in (START, "tools", "errand"):
        graph.add_edge(name, "plan")
    return graph.add_conditional_edges("plan", route).compile(checkpointer=saver)


class History:
    """A thread that gets a new connection, graph and tool for each operation."""

    def __init__(self, daemon, database, thread_id, seed, *, time_travel):
        self.daemon, self.database, self.time_travel = daemon, str(database), time_travel
        self.thread = {"configurable": {"thread_id": thread_id}}
        self.random = random.Random(seed)
        self.words = (f"w{n}" for n in range(10_000))

    def graph(self, saver):
        return build(saver, KernelBoxTool(client=self.daemon.client, time_travel=self.time_travel))

    def using(self, work):
        with SqliteSaver.from_conn_string(self.database) as saver:
            return work(self.graph(saver))

    def invoke(self, *args):
        async def ainvoke():
            async with AsyncSqliteSaver.from_conn_string(self.database) as saver:
                return await self.graph(saver).ainvoke(*args, durability=durability)

        durability = self.random.choice(["async", "async", "sync"])
        if self.random.random() < 0.5:
            return asyncio.run(ainvoke())
        return self.using(lambda graph: graph.invoke(*args, durability=durability))

    def points(self):
        return self.using(lambda graph: list(graph.get_state_history(self.thread)))

    def todo(self):
        kinds = self.random.choices(["tools", "errand", "pause", "plan"], [4, 2, 2, 1], k=2)
        counts = self.random.choices([1, 1, 2, 3], k=self.random.randint(1, 2))
        batches = zip(kinds, counts, strict=False)
        return {"todo": [[kind, [next(self.words) for _ in range(n)]] for kind, n in batches]}

    def operate(self):
        points = self.points()
        head, point = points[0], self.random.choice(points)
        kinds = {"turn": 2, "replay": 2, "branch": 1, "fork": 2}
        if head.interrupts:
            kinds |= {"resume": 8, "replay the head": 4, "fork the head": 2}
        (kind,) = self.random.choices(list(kinds), list(kinds.values()))
        print(kind, point.metadata["step"], point.metadata["source"], point.next)
        point = head if kind.endswith("head") else point
        if kind == "turn":
            self.invoke(self.todo(), self.thread)
        elif kind == "resume":
            self.invoke(Command(resume=True), self.thread)
        elif kind == "branch":
            self.invoke(self.todo(), point.config)
        elif kind.startswith("replay"):
            self.invoke(None, point.config)
        else:
            fork = self.using(lambda graph: graph.update_state(point.config, self.todo(), "tools"))
            self.invoke(None, fork)

    def disturb(self):
        chance = self.random.random()
        if chance < 0.1:
            self.daemon.kill()
            self.daemon.start()
        if chance < 0.4:
            _travel._links.clear()  # as in a new process

    def run(self):
        self.invoke(self.todo(), self.thread)
        for _ in range(OPERATIONS):
            self.operate()
            self.disturb()
        # With nothing beside it, a cell sees exactly its history.
        ends = [point for point in self.points() if not point.next]
        for end in ends[:1] + self.random.sample(ends, min(2, len(ends))):
            state = self.invoke({"todo": [["tools", [next(self.words)]]]}, end.config)
            assert state["sent"][:-1] == end.values["sent"]


@pytest.fixture(scope="module")
def restartable(tmp_path_factory):
    flags = ["--pool", "1", "--max-checkpoints", "200"]
    with Daemon(tmp_path_factory.mktemp("daemon"), *flags) as daemon:
        yield daemon


@pytest.fixture
def history(restartable, tmp_path, name):
    yield lambda seed, **options: History(restartable, tmp_path / "db", name, seed, **options)
    restartable.client.delete_session(name)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_state_is_what_the_history_implies(history, seed):
    history(seed, time_travel=True).run()


def test_without_time_travel_it_is_not(history):
    with pytest.raises(AssertionError, match="the state is wrong"):
        history(0, time_travel=False).run()
