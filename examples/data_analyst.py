"""A LangGraph analyst in two conversations at once, each with a Python of its own.

    pip install "./clients/python[langchain]" langgraph
    python examples/data_analyst.py

The model is a script unless you name a real one with --model PROVIDER:NAME, which needs langchain
and that provider's package. The data are share prices that Matplotlib ships as samples; it
credits Stocks.csv to Yahoo Finance.
"""

import argparse
import asyncio
import sys
import uuid
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from kernelboxd import KernelBoxError
from kernelboxd.langchain import KernelBoxTool


def build_analyst(model: BaseChatModel) -> CompiledStateGraph[MessagesState]:
    tools = [KernelBoxTool(images=True)]  # finds each conversation's sandbox by its thread id

    async def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
        return {"messages": [await model.bind_tools(tools).ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think)
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile(checkpointer=InMemorySaver())


@dataclass
class Turn:
    question: str
    cells: dict[str, str]  # the code that the scripted model runs, and what each result must say
    answer: str


IMPORTS = "import pandas as pd\nfrom matplotlib.cbook import get_sample_data\n"

CONVERSATIONS = {
    "stocks": [
        Turn(
            "Load Stocks.csv from Matplotlib's sample data. How big is it?",
            {
                IMPORTS + "stocks = pd.read_csv(get_sample_data('Stocks.csv'), comment='#',\n"
                "                     index_col='Date', parse_dates=True)\n"
                "stocks.shape": "(524, 10)"
            },
            "It has 524 dates for 10 shares and indices.",
        ),
        Turn(
            "What was Apple's highest price?",
            {
                "stocks['Apple'].max()": "KeyError: 'Apple'",
                "print(f'{stocks.AAPL.max():.2f} on {stocks.AAPL.idxmax():%F}')": "177.08",
            },
            "$177.08, in December 2021.",
        ),
        Turn(
            "Plot Apple against IBM. And can you see a variable called msft?",
            {
                "stocks[['AAPL', 'IBM']].dropna().plot(logy=True);": "[image/png attached]",
                "'msft' in globals()": "False",
            },
            "Here is the plot. There is no msft in this conversation.",
        ),
    ],
    "msft": [
        Turn(
            "Load msft.csv from Matplotlib's sample data. How big is it?",
            {IMPORTS + "msft = pd.read_csv(get_sample_data('msft.csv'))\nmsft.shape": "(65, 7)"},
            "It has 65 trading days and 7 columns.",
        ),
        Turn(
            "Which weekday saw the most trading, on average?",
            {
                "msft.groupby(msft.Date.dt.day_name()).Volume.mean().idxmax()": "AttributeError",
                "msft['Date'] = pd.to_datetime(msft.Date, format='%d-%b-%y')\n"
                "msft.groupby(msft.Date.dt.day_name()).Volume.mean().idxmax()": "Wednesday",
            },
            "Wednesday.",
        ),
        Turn(
            "Plot the closing price. And can you see a variable called stocks?",
            {
                "msft.plot(x='Date', y='Close');": "[image/png attached]",
                "'stocks' in globals()": "False",
            },
            "Here is the plot. There is no stocks in this conversation.",
        ),
    ],
}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> "ScriptedModel":
        return self


def choose_model(name: str | None, turns: list[Turn]) -> BaseChatModel:
    if name:
        from langchain.chat_models import init_chat_model

        return init_chat_model(name)
    script: list[AIMessage] = []
    for turn in turns:
        for code in turn.cells:
            call = {"name": "python_repl_stateful", "args": {"code": code}, "id": str(len(script))}
            script.append(AIMessage("", tool_calls=[call]))
        script.append(AIMessage(turn.answer))
    return ScriptedModel(messages=iter(script))


class Conversation:
    def __init__(self, name: str, model: str | None) -> None:
        self.name = name
        self.turns = CONVERSATIONS[name]
        self.thread_id = f"{name}-{uuid.uuid4()}"
        self.analyst = build_analyst(choose_model(model, self.turns))
        self.messages: list[AnyMessage] = []

    async def take_turn(self, number: int) -> None:
        question = MessagesState(messages=[HumanMessage(self.turns[number].question)])
        state = await self.analyst.ainvoke(
            question, {"configurable": {"thread_id": self.thread_id}}
        )
        self.messages = state["messages"]

    def print(self) -> None:
        print(f"=== Conversation: {self.name} ===\n")
        for message in self.messages:
            speaker = {"human": "user", "ai": "model", "tool": "sandbox"}[message.type]
            print(f"{speaker:>7} | " + show(message).replace("\n", "\n        | "), end="\n\n")

    def check(self) -> None:
        expected = [text for turn in self.turns for text in turn.cells.values()]
        results = [show(message) for message in self.messages if message.type == "tool"]
        for text, result in zip(expected, results, strict=True):
            if text not in result:
                sys.exit(f"A cell did not do as scripted. Expected {text!r} in:\n{result}")


def show(message: BaseMessage) -> str:
    parts = [str(message.text)]
    for block in message.content_blocks:
        if block["type"] == "tool_call":
            parts.append(str(block["args"].get("code")))
        elif block["type"] == "image":
            parts.append(f"[{block['mime_type']} attached]")
    return "\n".join(filter(None, parts))


async def main(model: str | None) -> None:
    conversations = [Conversation(name, model) for name in CONVERSATIONS]
    try:
        for number in range(3):
            await asyncio.gather(*(each.take_turn(number) for each in conversations))
    finally:
        for each in conversations:
            await KernelBoxTool(each.thread_id).adestroy()
    for each in conversations:
        each.print()
        if not model:
            each.check()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run an analyst in two conversations at once.")
    parser.add_argument("--model", help="a real chat model, as PROVIDER:NAME")
    try:
        asyncio.run(main(parser.parse_args().model))
    except KernelBoxError as error:
        sys.exit(str(error))
