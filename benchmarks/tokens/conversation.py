"""Conversations in the chat completions form: replayed from a script, or held with a model."""

import json
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import httpx

from .script import Task, Turn
from .tools import Tool

Message = dict[str, Any]
SYSTEM = "You are a data analyst. Work in small steps with the Python tool, and answer briefly."


@dataclass
class Conversation:
    schema: dict[str, Any]
    messages: list[Message] = field(default_factory=lambda: [{"role": "system", "content": SYSTEM}])
    turn_ends: list[int] = field(default_factory=list)
    # The endpoint's own count of prompt tokens as of each turn's end, if it gives one.
    billed: list[int | None] = field(default_factory=list)

    @property
    def results(self) -> list[str]:
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    def add(self, role: str, content: str | None, **more: Any) -> None:
        self.messages.append({"role": role, "content": content, **more})


def replay(task: Task, tool: Tool) -> Conversation:
    talk = Conversation(tool.schema)
    calls = iter(tool.replay(task.steps))
    for turn in task.turns:
        talk.add("user", turn.prompt)
        for sent, result in islice(calls, len(turn.steps)):
            call_id = f"call_{len(talk.messages)}"
            function = {"name": tool.name, "arguments": json.dumps({"code": sent})}
            call = {"id": call_id, "type": "function", "function": function}
            talk.add("assistant", None, tool_calls=[call])
            talk.add("tool", result, tool_call_id=call_id)
        talk.add("assistant", turn.answer)
        talk.turn_ends.append(len(talk.messages))
    return talk


@dataclass(frozen=True)
class Model:
    """A model behind an OpenAI-compatible endpoint."""

    url: str
    name: str
    key: str | None = field(default=None, repr=False)

    def converse(self, task: Task, tool: Tool) -> Conversation:
        talk = Conversation(tool.schema)
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        usage: list[int | None] = []
        with httpx.Client(base_url=self.url, headers=headers, timeout=600) as http:
            for turn in task.turns:
                usage += self._take_turn(http, talk, turn, tool)
                talk.turn_ends.append(len(talk.messages))
                talk.billed.append(None if None in usage else sum(filter(None, usage)))
        return talk

    def _take_turn(
        self, http: httpx.Client, talk: Conversation, turn: Turn, tool: Tool
    ) -> list[int | None]:
        """Go on until the model answers, or has had three times the script's steps."""
        talk.add("user", turn.prompt)
        usage = []
        for _ in range(3 * len(turn.steps)):
            reply = self._complete(http, talk)
            usage.append((reply.get("usage") or {}).get("prompt_tokens"))
            message = reply["choices"][0]["message"]
            if not (calls := message.get("tool_calls")):
                talk.add("assistant", message.get("content") or "")
                break
            talk.add("assistant", message.get("content"), tool_calls=calls)
            for call in calls:
                talk.add("tool", _answer(call["function"], tool), tool_call_id=call["id"])
        return usage

    def _complete(self, http: httpx.Client, talk: Conversation) -> Any:
        request = {"model": self.name, "messages": talk.messages, "tools": [talk.schema]}
        response = http.post("chat/completions", json=request)
        if not response.is_success:
            raise RuntimeError(f"the endpoint said {response.status_code}: {response.text[:500]}")
        return response.json()


def _answer(function: dict[str, Any], tool: Tool) -> str:
    if function["name"] != tool.name:
        return f"ERROR: The only tool is {tool.name}."
    try:
        arguments = json.loads(function["arguments"])
        if not isinstance(arguments, dict):
            raise ValueError("they are not an object")
        return tool.call(arguments)
    except ValueError as error:
        return f"ERROR: Invalid arguments: {error}"
