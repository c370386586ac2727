"""A warm cell, by each way in."""

import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from kernelboxd import Client
from kernelboxd.langchain import KernelBoxTool

from . import peers
from .bench import Bench, Trial, percentile, warm_cell
from .clients import Channels, Ours
from .results import Row


def _with_key(ours: Ours, code: str) -> str:
    return ours.evaluate("keyed", code, idempotency_key=uuid.uuid4().hex)


def cell(bench: Bench) -> Iterator[Row]:
    stores = {
        "embedded store": bench.ours(),
        "Redis": bench.ours(f"--redis-url={peers.redis_url(bench)}"),
    }
    trials: dict[str, Trial] = {
        "jupyter_client": warm_cell(peers.stock_kernel(bench)),
        "KernelBox": warm_cell(peers.KernelBox(bench).new_kernel()),
    }
    for store, ours in stores.items():
        trials[f"Warm cell, {store}"] = warm_cell(partial(ours.evaluate, "plain"))
        trials[f"Warm cell with a key, {store}"] = warm_cell(partial(_with_key, ours))
    bench.interleave(trials, rounds=bench.size(12, 2), each=bench.size(60, 10))
    for store in stores:
        plain = f"Warm cell, {store}"
        p50, p99 = bench.median(plain), percentile(bench.samples[plain], 0.99)
        yield bench.compare(plain, "jupyter_client", 0.7)
        yield bench.compare(plain, "KernelBox", 1 / 4)
        yield Row(f"{plain}, p99", p99, "ms", "our p50", p50, 3)
        keyed = f"Warm cell with a key, {store}"
        yield Row(keyed, bench.median(keyed), "ms", "ours with no key", p50, 1.25)


def websocket(bench: Bench) -> Iterator[Row]:
    ours = bench.ours()
    trials = {"our HTTP": warm_cell(partial(ours.evaluate, "plain"))}
    servers = {"Warm cell by websocket": ours, "Jupyter Server": peers.jupyter_server(bench)}
    for name, server in servers.items():
        trials[name] = warm_cell(bench.use(closing(Channels(server))).evaluate)
    bench.interleave(trials, rounds=bench.size(9, 2), each=bench.size(50, 10))
    yield bench.compare("Warm cell by websocket", "our HTTP", 1.25)
    yield bench.compare("Warm cell by websocket", "Jupyter Server")


def _in_graph(tool: BaseTool) -> peers.Evaluate:
    builder = StateGraph(MessagesState)
    builder.add_node("tools", ToolNode([tool]))
    builder.add_edge(START, "tools")
    graph = builder.compile()

    def evaluate(code: str) -> str:
        call = {"name": tool.name, "args": {"code": code}, "id": uuid.uuid4().hex}
        state: MessagesState = {"messages": [AIMessage("", tool_calls=[call])]}
        final = graph.invoke(state, {"configurable": {"thread_id": "graph"}})
        return str(final["messages"][-1].content).removeprefix("RETURN VALUE:\n")

    return evaluate


def tool(bench: Bench) -> Iterator[Row]:
    daemon = bench.ours().daemon
    ours = KernelBoxTool(client=Client(daemon.url, daemon.key))
    trials = {
        "KernelBoxTool in a graph": warm_cell(_in_graph(ours)),
        "langchain-kernelbox": warm_cell(_in_graph(peers.original_tool(bench))),
    }
    bench.interleave(trials, rounds=bench.size(8, 2), each=bench.size(25, 5))
    yield bench.compare("KernelBoxTool in a graph", "langchain-kernelbox", 1 / 3)
