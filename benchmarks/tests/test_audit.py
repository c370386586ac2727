"""The token audit, against the real daemon and a stand-in for a model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from benchmarks.tokens import checks, script
from benchmarks.tokens.__main__ import main
from benchmarks.tokens.conversation import Conversation
from benchmarks.tokens.counting import costs, count
from benchmarks.tokens.data import FILES
from benchmarks.tokens.script import Step, Task, Turn

CHAIN = ["--tasks", "chain", "--short"]


class StandIn(BaseHTTPRequestHandler):
    """Makes two faulty calls, follows the chain, and answers with the last result that it read."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request))
        name = request["tools"][0]["function"]["name"]
        steps = script.load("chain").turns[0].steps
        calls = [("search", "{}"), (name, "{not json")]
        calls += [(name, json.dumps({"code": step.code})) for step in steps]
        results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
        if len(results) < len(calls):
            function = dict(zip(("name", "arguments"), calls[len(results)], strict=True))
            call = {"id": f"c{len(results)}", "type": "function", "function": function}
            message = {"content": None, "tool_calls": [call]}
        else:
            message = {"content": f"It is {results[-1].split()[-1]}."}
        body = json.dumps({"choices": [{"message": message}], "usage": {"prompt_tokens": 7}})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def endpoint():
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_the_chain_replays(tmp_path):
    assert main([*CHAIN, "--tools", "stateless", "kernelboxd", "--out", str(tmp_path)]) == 0

    assert (tmp_path / "replay.md").read_text().startswith("Replay of model-written scripts")
    talks = json.loads((tmp_path / "replay.json").read_text())["chain"]
    ours, stateless = talks["kernelboxd"], talks["stateless"]
    assert ours["messages"][-2]["content"] == "STDOUT:\n5120"
    assert stateless["messages"][-2]["content"] == "5120\n"
    assert "a = 10" in stateless["messages"][-3]["tool_calls"][0]["function"]["arguments"]
    assert ours["costs"][0]["once"] < stateless["costs"][0]["once"]


def test_a_live_model_drives_our_tool(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-stand-in")
    live = ["--live", f"http://127.0.0.1:{endpoint.server_port}/v1", "--model", "stand-in"]
    assert main([*CHAIN, "--tools", "kernelboxd", "--out", str(tmp_path), *live]) == 0

    path, authorization, request = endpoint.seen[-1]
    assert (path, authorization) == ("/v1/chat/completions", "Bearer key-of-the-stand-in")
    assert request["model"] == "stand-in"
    results = [m["content"] for m in request["messages"] if m["role"] == "tool"]
    assert [result.startswith("ERROR") for result in results] == [True] * 2 + [False] * 10
    report = " ".join((tmp_path / "live.md").read_text().split())
    assert report.startswith("Live run with the model `stand-in`")
    assert f"| chain | kernelboxd | right | 1 | 12 | {13 * 7} |" in report
    assert not (tmp_path / "replay.md").exists()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--live", "http://127.0.0.1:1", "--model", "m"], "--unsandboxed"),
        (["--live", "http://127.0.0.1:1"], "go together"),
        (["--live", "http://127.0.0.1:1", "--model", "m", "--unsandboxed", "--publish"], "replay"),
        (["--short", "--publish"], "whole replay"),
    ],
)
def test_bad_flags_are_refused(flags, complaint, capsys):
    with pytest.raises(SystemExit):
        main(flags)
    assert complaint in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("name", FILES)
def test_each_script_answers_at_ten_steps_and_fifty(name):
    turns = script.load(name).turns
    assert [len(turn.steps) for turn in turns] == [10, 40]
    assert all(turn.values for turn in turns)
    assert {step.kind for turn in turns for step in turn.steps} <= set(script.KINDS)


def talk_of(*results):
    talk = Conversation({})
    for result in results:
        talk.add("assistant", "hello world")
        talk.add("tool", result)
    talk.turn_ends.append(len(talk.messages))
    return talk


def test_both_ways_of_counting():
    talk = talk_of("hello", "hello world")
    schema, system, one, two = count(["{}", talk.messages[0]["content"], "hello", "hello world"])
    assert (one, two) == (1, 2)
    (cost,) = costs(talk)
    first_prompt = schema + 4 + system
    second_prompt = first_prompt + 4 + two + 4 + one
    assert cost.results == [1, 2]
    assert cost.cumulative == first_prompt + second_prompt
    assert cost.once == second_prompt + 2 * (4 + two)


def test_the_checks_can_fail():
    steps = [Step("", "fails", ["KeyError: 'k'"]), Step("", "plain")]
    task = Task("task", {}, [Turn("", steps, "It is **42**.")])
    good = talk_of("ERROR: KeyError: 'k'", "STDOUT:\nname  7\n\nRETURN VALUE:\n42")
    bad = talk_of("fine", "STDOUT:\nname 8\n\nRETURN VALUE:\n42.5")

    def faults(talk):
        return [
            len(list(found))
            for found in (
                checks.wrong_outcomes(task, talk),
                checks.missing_facts(task, talk),
                checks.lines_left_out(task, good, talk),
            )
        ]

    assert faults(good) == [0, 0, 0]
    assert faults(bad) == [2, 1, 2]
