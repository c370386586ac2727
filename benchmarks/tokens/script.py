"""Reads the model-written scripts.

A script is a list of entries, each starting a line:

    [user] TEXT      begins a turn
    [cell KIND]      the lines after it are one tool call; KIND is for the report
    [needs] TEXT     a fact that the call's result must hold, as later steps rest on it
    [answer] TEXT    ends the turn; each **value** must be in the last call's result
"""

import re
from dataclasses import dataclass, field

from .data import FILES, SCRIPTS, Files

KINDS = ("plain", "fails", "progress", "plot", "long")
_ENTRY = re.compile(r"^\[(user|cell|needs|answer)(?: (\w+))?\]", re.MULTILINE)


@dataclass
class Step:
    code: str
    kind: str
    needs: list[str] = field(default_factory=list)


@dataclass
class Turn:
    prompt: str
    steps: list[Step] = field(default_factory=list)
    answer: str = ""

    @property
    def values(self) -> list[str]:
        return re.findall(r"\*\*(.+?)\*\*", self.answer)

    def is_answered_by(self, text: str) -> bool:
        text = re.sub(r"(?<=\d),(?=\d{3})", "", text)
        return all(
            re.search(rf"(?<![\w.]){re.escape(value)}(?!\w|\.\d)", text) for value in self.values
        )


@dataclass
class Task:
    name: str
    files: Files
    turns: list[Turn]

    @property
    def steps(self) -> list[Step]:
        return [step for turn in self.turns for step in turn.steps]


def load(name: str) -> Task:
    turns: list[Turn] = []
    pieces = _ENTRY.split((SCRIPTS / f"{name}.txt").read_text(encoding="utf-8"))[1:]
    for entry, kind, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if entry == "user":
            turns.append(Turn(text.strip()))
        elif entry == "cell":
            turns[-1].steps.append(Step(text.strip(), kind or "plain"))
        elif entry == "needs":
            turns[-1].steps[-1].needs.append(text.strip())
        else:
            turns[-1].answer = text.strip()
    return Task(name, FILES[name](), turns)
