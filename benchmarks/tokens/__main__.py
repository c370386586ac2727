"""Count the tokens of the same tasks with three tools."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path

from kernelboxd import Client

from ..daemon import Build, scratch_directory
from ..markdown import publish
from ..processes import ROOT, clean_up_on_sigterm, say
from . import checks, script
from .conversation import Conversation, Model, replay
from .counting import costs
from .data import FILES
from .report import Outcome, tables
from .script import Task
from .tools import ORIGINAL, OURS, TOOLS, open_tool


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="token-audit", description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=FILES, default=list(FILES))
    add("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    add("--short", action="store_true", help="take only each task's first turn, of ten steps")
    add("--out", type=Path, default=ROOT / ".cache" / "token-audit", help="where results go")
    add("--publish", action="store_true", help="rewrite the tables in docs/tokens.md")
    add("--live", metavar="URL", help="an OpenAI-compatible endpoint; its key is OPENAI_API_KEY")
    add("--model", help="the model's name at that endpoint")
    add("--unsandboxed", action="store_true", help="let the baselines run a live model's code")
    args = parser.parse_args(argv)
    if bool(args.live) != bool(args.model):
        parser.error("--live and --model go together")
    if args.live and set(args.tools) != {OURS} and not args.unsandboxed:
        parser.error(
            "the other two tools would run the model's code on this machine, as you. "
            f"Pass --unsandboxed to allow that, or --tools {OURS}."
        )
    whole = set(args.tasks) == set(FILES) and set(args.tools) == set(TOOLS) and not args.short
    if args.publish and (args.live or not whole):
        parser.error("--publish takes a whole replay")
    args.tools = [tool for tool in TOOLS if tool in args.tools]
    return args


def hold(
    task: Task, tools: Sequence[str], model: Model | None, client: Client, scratch: Path
) -> Outcome:
    def converse(name: str) -> Conversation:
        with open_tool(name, task.files, client, scratch) as tool:
            return model.converse(task, tool) if model else replay(task, tool)

    say(f"Running {task.name}.")
    if model:
        talks = {name: converse(name) for name in tools}
    else:
        with ThreadPoolExecutor() as replays:
            talks = dict(zip(tools, replays.map(converse, tools), strict=True))
    return Outcome(task, talks, {name: costs(talk) for name, talk in talks.items()})


def faults(outcome: Outcome) -> Iterator[str]:
    task, talks = outcome.task, outcome.talks
    found = {tool: list(checks.wrong_outcomes(task, talk)) for tool, talk in talks.items()}
    if OURS in talks:
        found[OURS] += checks.missing_facts(task, talks[OURS])
        if ORIGINAL in talks:
            found[OURS] += checks.lines_left_out(task, talks[ORIGINAL], talks[OURS])
    for tool, messages in found.items():
        yield from (f"{task.name}, {tool}: {message}" for message in messages)


def heading(model: Model | None, versions: Sequence[str]) -> str:
    source = (
        f"Live run with the model `{model.name}`"
        if model
        else "Replay of model-written scripts, with no model in the loop"
    )
    today = datetime.now(timezone.utc).date()
    return f"{source}; o200k_base tokens; {today}; {', '.join(versions)}."


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    out = args.out.resolve()
    # Taken out of the environment, which a kernel on this machine would inherit.
    key = os.environ.pop("OPENAI_API_KEY", None)
    model = Model(args.live, args.model, key) if args.live else None
    tasks = [script.load(name) for name in args.tasks]
    if args.short:
        tasks = [replace(task, turns=task.turns[:1]) for task in tasks]
    packages = [] if args.tasks == ["chain"] else [f"--pip=tqdm=={version('tqdm')}"]

    with scratch_directory() as scratch:
        build = Build.copy_to(Path(scratch), *packages)
        versions = [build.version]
        if ORIGINAL in args.tools:
            versions += [f"{name} {version(name)}" for name in (ORIGINAL, "ipython", "pandas")]
        with build.serve("--pool=0") as daemon:
            client = Client(daemon.url, daemon.key)
            outcomes = [hold(task, args.tools, model, client, Path(scratch)) for task in tasks]

    failures = [] if model else [fault for outcome in outcomes for fault in faults(outcome)]
    parts = [heading(model, versions), tables(outcomes, args.tools, live=bool(model))]
    text = "\n\n".join([*parts, *(f"FAILED: {failure}" for failure in failures)])
    save(out / ("live" if model else "replay"), text, outcomes)
    print(text)
    if args.publish and not failures:
        publish(ROOT / "docs" / "tokens.md", text)
    return 1 if failures else 0


def save(stem: Path, text: str, outcomes: Sequence[Outcome]) -> None:
    record = {
        outcome.task.name: {
            tool: asdict(talk) | {"costs": [asdict(cost) for cost in outcome.costs[tool]]}
            for tool, talk in outcome.talks.items()
        }
        for outcome in outcomes
    }
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(text + "\n", encoding="utf-8")
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1))
    say(f"The tables and every conversation are in {stem}.md and .json.")


if __name__ == "__main__":
    clean_up_on_sigterm()
    sys.exit(main())
