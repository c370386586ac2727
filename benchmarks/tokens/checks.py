"""Makes sure that a smaller count was not had by saying less or going wrong."""

import re
from collections.abc import Iterator

from .conversation import Conversation
from .script import Task

_FAILURE = re.compile(r"^(ERROR: |Traceback \(most recent call last\))", re.MULTILINE)
_SECTION = re.compile(r"(?:\A|\n\n)(STDOUT:\n|STDERR:\n|ERROR: |RETURN VALUE:\n|\n\[WARNING)")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def wrong_outcomes(task: Task, talk: Conversation) -> Iterator[str]:
    """Name the replayed steps that did not end as written, and the answers not reached."""
    results = iter(enumerate(talk.results, 1))
    for turn in task.turns:
        for step, (number, result) in zip(turn.steps, results, strict=False):
            if bool(_FAILURE.search(result)) != (step.kind == "fails"):
                yield f"step {number} did not end as the script says: {result[-300:]!r}"
            if step is turn.steps[-1] and not turn.is_answered_by(result):
                yield f"step {number} gave {result[-300:]!r}, not {turn.values}"


def missing_facts(task: Task, talk: Conversation) -> Iterator[str]:
    for number, (step, result) in enumerate(zip(task.steps, talk.results, strict=True), 1):
        for fact in step.needs:
            if _words(fact) not in _words(result):
                yield f"step {number} lacks {fact!r}"


def lines_left_out(task: Task, original: Conversation, ours: Conversation) -> Iterator[str]:
    """Name what the original tool showed of a cell's prints, value or error message and we do not.

    Spacing and addresses aside. Both cut long output, in different places, so it is passed over.
    """
    rows = zip(task.steps, original.results, ours.results, strict=True)
    for number, (step, theirs, result) in enumerate(rows, 1):
        if step.kind != "long":
            shown = _words(result)
            for line in _content(theirs):
                if _words(line) not in shown:
                    yield f"step {number} lacks the line {line!r}"


def _content(text: str) -> Iterator[str]:
    pieces = _SECTION.split(text)[1:]
    for heading, body in zip(pieces[::2], pieces[1::2], strict=True):
        lines = [line.rpartition("\r")[2] for line in body.split("\n")]
        if heading.startswith(("STDOUT", "RETURN")):
            yield from lines
        elif heading.startswith("ERROR"):
            yield lines[0]


def _words(text: str) -> str:
    return " ".join(_ADDRESS.sub("0x", text).split())


def answered(task: Task, talk: Conversation) -> list[bool]:
    """Say for each turn whether a model's last word holds the script's values."""
    last = [talk.messages[end - 1] for end in talk.turn_ends]
    return [
        message["role"] == "assistant" and turn.is_answered_by(message["content"])
        for turn, message in zip(task.turns, last, strict=True)
    ]
