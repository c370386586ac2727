"""Measure kernelboxd beside its peers."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..daemon import Build, scratch_directory
from ..markdown import publish
from ..processes import ROOT, clean_up_on_sigterm, say
from . import cells, chart, checkpoints, load, machine, starts, workbench
from .bench import Bench
from .results import Row, Run, Section, figure

Measure = Callable[[Bench], Iterator[Row]]
# The largest is last, so that nothing is timed while the engine gets over it.
SECTIONS: dict[str, Measure] = {
    "cell": cells.cell,
    "websocket": cells.websocket,
    "tool": cells.tool,
    "pool": starts.pool,
    "cold": starts.cold,
    "llm-sandbox": starts.llm_sandbox,
    "command": workbench.command,
    "files": workbench.files,
    "flood": load.flood,
    "frame": checkpoints.frame,
    "wake": checkpoints.wake,
    "hibernated": load.hibernated,
    "sessions": load.sessions,
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    add = parser.add_argument
    add("--only", default=",".join(SECTIONS), help="sections, with commas (%(default)s)")
    add("--quick", action="store_true", help="shrink every count, to see that it works")
    add("--publish", action="store_true", help="rewrite docs/performance.md and its chart")
    add("--from", dest="earlier", type=Path, help="take an earlier run's results.json as it is")
    args = parser.parse_args(argv)
    args.only = args.only.split(",")
    if unknown := set(args.only) - set(SECTIONS):
        parser.error(f"no section {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    args.whole = set(args.only) == set(SECTIONS) and not args.quick
    if args.publish and not (Run.load(args.earlier).whole if args.earlier else args.whole):
        parser.error("only a whole run, at full size, can be published")
    if sys.platform != "linux" and not args.earlier:
        parser.error("this needs Linux, with the engine on the same machine")
    return args


def run_section(name: str, measure: Measure, build: Build, scratch: Path, quick: bool) -> Section:
    section, start = Section(name), time.monotonic()
    say(f"{name}:")
    try:
        with ExitStack() as stack:
            for row in measure(Bench(build, scratch, quick, stack, section.samples)):
                section.rows.append(row)
                beside = row.against and f" vs {row.against}: {figure(row.baseline, row.unit)}"
                say(f"  {row.measure}: {figure(row.ours, row.unit)}{beside}  {row.verdict}")
    except Exception as error:
        traceback.print_exc()
        section.failure = " ".join(f"{type(error).__name__}: {error}".split())[:500]
    section.seconds = time.monotonic() - start
    say(f"  {'FAILED' if section.failure else 'done'} in {section.seconds:.0f} s")
    return section


def measure_all(args: argparse.Namespace) -> Run:
    out = ROOT / ".cache" / "bench" / time.strftime("%Y%m%d-%H%M%S")
    out.mkdir(parents=True)
    with scratch_directory() as scratch:
        build = Build.copy_to(Path(scratch))
        run = Run(machine.describe(build), whole=False)
        if args.quick:
            run.setting.append("A quick run: too small for its figures to mean anything")
        for name, measure in SECTIONS.items():
            if name in args.only:
                run.sections.append(run_section(name, measure, build, Path(scratch), args.quick))
                run.whole = args.whole and len(run.sections) == len(SECTIONS)
                run.save(out / "results.json")
    (out / "results.md").write_text(run.markdown() + "\n", encoding="utf-8")
    chart.draw(run, out / "chart.png")
    say(f"The table, the samples and the chart are in {out}.")
    return run


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    run = Run.load(args.earlier) if args.earlier else measure_all(args)
    print(run.markdown())
    if args.publish:
        chart.draw(run, ROOT / "docs" / "performance.png")
        picture = "![Each ratio in the table, against its target](performance.png)"
        publish(ROOT / "docs" / "performance.md", f"{picture}\n\n{run.markdown()}")
    return 1 if any(section.failure for section in run.sections) else 0


if __name__ == "__main__":
    clean_up_on_sigterm()
    sys.exit(main())
