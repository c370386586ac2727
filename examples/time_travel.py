"""Rewind a LangGraph thread by two steps and branch. The sandbox's variables and files follow.

    pip install "./clients/python[langchain]" langgraph
    python examples/time_travel.py

In place of a model, each turn hands the graph a tool call.
"""

import sys
import uuid

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from kernelboxd import Client, KernelBoxError
from kernelboxd.langchain import KernelBoxTool

tool = KernelBoxTool(time_travel=True)
graph = (
    StateGraph(MessagesState)
    .add_node("tools", ToolNode([tool]))
    .add_edge(START, "tools")
    .compile(checkpointer=InMemorySaver())
)


def turn(after: RunnableConfig, code: str, expected: str) -> RunnableConfig:
    """Run code from a point in the thread, and give the point that it leads to."""
    code += "\nprint(price, open('notes.txt').read().split())"
    call = {"name": tool.name, "args": {"code": code}, "id": str(uuid.uuid4())}
    state = graph.invoke(MessagesState(messages=[AIMessage("", tool_calls=[call])]), after)
    result = state["messages"][-1].text.removeprefix("STDOUT:\n")
    print(f"  {code.splitlines()[0]:<44} {result}")
    if result != expected:
        sys.exit(f"Expected {expected!r}.")
    thread_id = after["configurable"]["thread_id"]
    return graph.get_state({"configurable": {"thread_id": thread_id}}).config


NOTE = """def note(word):
    with open('notes.txt', 'a') as notes:
        print(word, file=notes)
"""


def main(thread_id: str) -> None:
    Client().execute(thread_id, NOTE)  # before the first turn, so every branch has it

    print("Three steps:")
    start: RunnableConfig = {"configurable": {"thread_id": thread_id}}
    listed = turn(start, "price = 100; note('listed')", "100 ['listed']")
    doubled = turn(listed, "price *= 2; note('doubled')", "200 ['listed', 'doubled']")
    taxed = turn(doubled, "price += 40; note('taxed')", "240 ['listed', 'doubled', 'taxed']")

    print("Two steps back, and another way:")
    reduced = turn(listed, "price -= 25; note('reduced')", "75 ['listed', 'reduced']")

    print("Each branch is as it was left:")
    turn(taxed, "# the first", "240 ['listed', 'doubled', 'taxed']")
    turn(reduced, "# the second", "75 ['listed', 'reduced']")


if __name__ == "__main__":
    thread = f"time-travel-{uuid.uuid4()}"
    try:
        try:
            main(thread)
        finally:
            KernelBoxTool(thread).destroy()
    except KernelBoxError as error:
        sys.exit(str(error))
