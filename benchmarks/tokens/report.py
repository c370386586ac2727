"""The audit's tables."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..markdown import table
from .checks import answered
from .conversation import Conversation
from .counting import Cost, count
from .script import KINDS, Task
from .tools import ORIGINAL, OURS

TARGET = 0.4
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MEASURES: dict[str, Callable[[Cost], int]] = {
    "Tool results alone": lambda cost: sum(cost.results),
    "The whole conversation, each message once": lambda cost: cost.once,
    "Prompt tokens, summed over the model's calls": lambda cost: cost.cumulative,
}


@dataclass(frozen=True)
class Outcome:
    """One task's conversations and their costs, by tool."""

    task: Task
    talks: Mapping[str, Conversation]
    costs: Mapping[str, Sequence[Cost]]


def tables(outcomes: Sequence[Outcome], tools: Sequence[str], live: bool) -> str:
    header = ["Task", "Turns" if live else "Steps", *_columns(tools)]
    parts = [
        f"### {title}\n\n{table(header, _rows(outcomes, tools, measure, live))}"
        for title, measure in _MEASURES.items()
    ]
    schemas = ", ".join(f"{tool} {outcomes[0].costs[tool][0].schema}" for tool in tools)
    parts.append(f"Each prompt holds the tool's schema. In tokens: {schemas}.")
    if live:
        parts.append(f"### Answers\n\n{_answers(outcomes, tools)}")
    elif realistic := _realistic(outcomes):
        parts.append(
            f"### The realistic tasks' tool results, by kind of step\n\n{_kinds(realistic, tools)}"
        )
        if ORIGINAL in tools and OURS in tools:
            parts += [_verdict(realistic), _without_colour(realistic)]
    return "\n\n".join(parts)


def _realistic(outcomes: Sequence[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.task.name != "chain"]


def _columns(tools: Sequence[str]) -> list[str]:
    return [*tools, *(f"Ours vs {tool}" for tool in tools if tool != OURS and OURS in tools)]


def _cells(counts: Mapping[str, int]) -> list[str]:
    changes = [
        f"{counts[OURS] / theirs - 1:+.1%}" if theirs else ""
        for tool, theirs in counts.items()
        if tool != OURS and OURS in counts
    ]
    return [*(f"{tokens:,}" for tokens in counts.values()), *changes]


def _rows(
    outcomes: Sequence[Outcome], tools: Sequence[str], measure: Callable[[Cost], int], live: bool
) -> list[list[str]]:
    groups = [(outcome.task.name, [outcome]) for outcome in outcomes]
    if len(realistic := _realistic(outcomes)) > 1:
        groups.append(("**all but chain**", realistic))
    rows = []
    for name, group in groups:
        for turn, cost in enumerate(group[0].costs[tools[0]]):
            counts = {tool: sum(measure(o.costs[tool][turn]) for o in group) for tool in tools}
            rows.append([name, str(turn + 1 if live else len(cost.results)), *_cells(counts)])
    return rows


def _kinds(outcomes: Sequence[Outcome], tools: Sequence[str]) -> str:
    steps: Counter[str] = Counter()
    tokens: Counter[tuple[str, str]] = Counter()
    for outcome in outcomes:
        kinds = [step.kind for step in outcome.task.steps]
        steps.update(kinds)
        for tool in tools:
            for kind, size in zip(kinds, outcome.costs[tool][-1].results, strict=True):
                tokens[kind, tool] += size
    groups = {kind: [kind] for kind in KINDS if steps[kind]}
    groups["**all but fails**"] = [kind for kind in groups if kind != "fails"]
    rows = []
    for name, kinds in groups.items():
        counts = {tool: sum(tokens[kind, tool] for kind in kinds) for tool in tools}
        rows.append([name, str(sum(steps[kind] for kind in kinds)), *_cells(counts)])
    return table(["Kind", "Steps", *_columns(tools)], rows)


def _verdict(outcomes: Sequence[Outcome]) -> str:
    missed = [
        f"{outcome.task.name} at {len(ours.results)} steps"
        for outcome in outcomes
        for ours, theirs in zip(outcome.costs[OURS], outcome.costs[ORIGINAL], strict=True)
        if sum(ours.results) > (1 - TARGET) * sum(theirs.results)
    ]
    verdict = f"missed by {', '.join(missed)}" if missed else "met by every realistic task"
    return f"The aim of {TARGET:.0%} fewer tool-result tokens than {ORIGINAL} is {verdict}."


def _without_colour(outcomes: Sequence[Outcome]) -> str:
    texts = (text for outcome in outcomes for text in outcome.talks[ORIGINAL].results)
    theirs = sum(count(_COLOUR.sub("", text) for text in texts))
    ours = sum(sum(outcome.costs[OURS][-1].results) for outcome in outcomes)
    return (
        f"If {ORIGINAL} removed its colour codes, its results for those tasks would be "
        f"{theirs:,} tokens, and ours {ours / theirs - 1:+.1%} against that."
    )


def _answers(outcomes: Sequence[Outcome], tools: Sequence[str]) -> str:
    rows = []
    for outcome in outcomes:
        for tool in tools:
            talk = outcome.talks[tool]
            turns = zip(answered(outcome.task, talk), outcome.costs[tool], talk.billed, strict=True)
            for turn, (right, cost, billed) in enumerate(turns, 1):
                counts = [str(turn), str(len(cost.results)), f"{billed:,}" if billed else "none"]
                rows.append([outcome.task.name, tool, "right" if right else "wrong", *counts])
    header = ["Task", "Tool", "Answer", "Turns", "Tool calls", "The endpoint's prompt tokens"]
    return table(header, rows, text_columns=3)
