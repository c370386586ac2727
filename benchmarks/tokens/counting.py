"""Counts conversations in o200k_base tokens."""

import json
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .conversation import Conversation, Message

_FRAMING = 4  # A message's role and delimiters.


def count(texts: Iterable[str]) -> list[int]:
    done = subprocess.run(
        ["go", "run", "."],
        input="\n".join(map(json.dumps, texts)),
        stdout=subprocess.PIPE,
        text=True,
        cwd=Path(__file__).with_name("count"),
        check=True,
    )
    return [int(line) for line in done.stdout.split()]


@dataclass(frozen=True)
class Cost:
    """What a conversation has cost by the end of a turn."""

    schema: int
    results: list[int]  # One for each tool call.
    once: int  # The schema and every message, each once.
    cumulative: int  # The prompts of all the model's calls.


def costs(talk: Conversation) -> list[Cost]:
    schema = json.dumps(talk.schema, separators=(",", ":"))
    schema_size, *sizes = count([schema, *map(_text, talk.messages)])
    return [_cost(schema_size, talk.messages[:end], sizes[:end]) for end in talk.turn_ends]


def _cost(schema: int, messages: Sequence[Message], sizes: Sequence[int]) -> Cost:
    once, cumulative, results = schema, 0, []
    for message, size in zip(messages, sizes, strict=True):
        if message["role"] == "assistant":
            cumulative += once
        elif message["role"] == "tool":
            results.append(size)
        once += _FRAMING + size
    return Cost(schema, results, once, cumulative)


def _text(message: Message) -> str:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return (message["content"] or "") + "".join(f["name"] + f["arguments"] for f in functions)
