"""Draws each ratio of a run against its target."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .results import Run, figure

_COLOURS = {"met": "#2a7ab0", "missed": "#e08a2e", "": "#a9b1ba"}
_INK = "#24292f"


def draw(run: Run, path: Path) -> None:
    rows = [(row, row.ratio) for s in run.sections for row in s.rows if row.ratio]
    chart = Figure(figsize=(11.5, 1.5 + 0.3 * len(rows)), dpi=130, layout="constrained")
    axes = chart.subplots()
    axes.set_xscale("log")
    for y, (row, ratio) in enumerate(rows):
        axes.barh(y, abs(ratio - 1), 0.62, min(ratio, 1), color=_COLOURS[row.verdict])
        if row.limit:
            axes.vlines(row.limit, y - 0.42, y + 0.42, color=_INK, linewidth=2)
    names = [f"{row.measure.replace('`', '')}  vs  {row.against}" for row, _ in rows]
    figures = [f"{figure(row.ours, '')} vs {figure(row.baseline, row.unit)}" for row, _ in rows]
    axes.set_yticks(range(len(rows)), names)
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(rows)), figures)
    marks = [1.0, *(ratio for _, ratio in rows), *(row.limit for row, _ in rows if row.limit)]
    axes.set(xlim=(min(marks) / 1.5, max(marks) * 1.5), ylim=(len(rows) - 0.4, -0.6))
    axes.axvline(1, color=_INK, linewidth=0.8)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Ours as a multiple of the baseline; further left is better")
    axes.grid(axis="x", color="#e3e6ea")
    axes.set_axisbelow(True)
    for side in (axes, right):
        side.tick_params(length=0, labelsize=9)
        side.spines[:].set_visible(False)
    keys = [Patch(color=colour, label=name or "no target") for name, colour in _COLOURS.items()]
    target = Line2D([], [], color=_INK, marker="|", ms=11, mew=2, linestyle="", label="target")
    chart.legend(handles=[*keys, target], loc="outside lower center", ncols=4, frameon=False)
    title = "kernelboxd beside its baselines"
    chart.suptitle(title if run.whole else f"{title} (a partial or quick run)", weight="bold")
    chart.savefig(path)
