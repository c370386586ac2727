"""The parts of `make bench` that decide what is reported. Nothing here is timed."""

from contextlib import ExitStack

import pytest

from benchmarks.markdown import publish
from benchmarks.speed import chart
from benchmarks.speed.__main__ import main, run_section
from benchmarks.speed.bench import Bench, percentile, warm_cell
from benchmarks.speed.results import Row, Run


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (Row("", 7, baseline=10, limit=0.7), "met"),
        (Row("", 7.1, baseline=10, limit=0.7), "missed"),
        (Row("", 0, limit=0), "met"),
        (Row("", 1, limit=0), "missed"),
        (Row("", 1, baseline=2), ""),
    ],
)
def test_verdicts(row, verdict):
    assert row.verdict == verdict


def test_percentile():
    assert percentile(range(200, 0, -1), 0.99) == 198


def test_a_wrong_result_is_not_timed():
    with pytest.raises(ValueError, match="got '0', not '1'"):
        warm_cell(lambda code: "0")


def test_rounds_rotate_and_warm_up(tmp_path):
    bench, order = Bench(None, tmp_path, True, ExitStack()), []

    def trial(name):
        return lambda: order.append(name) or len(order)

    bench.interleave({"a": trial("a"), "b": trial("b")}, rounds=2, each=2)
    assert "".join(order) == "aaabbbbbbaaa"
    assert bench.samples == {"a": [2, 3, 11, 12], "b": [5, 6, 8, 9]}


def test_a_failed_section_is_cleaned_up_and_reported(tmp_path):
    def measure(bench):
        (bench.directory() / "file").touch()
        yield Row("Before", 3, "ms", "a peer", 2, 1)
        raise RuntimeError("no | engine")

    run = Run(["A machine"], False, [run_section("broken", measure, None, tmp_path, True)])
    assert not list(tmp_path.iterdir())
    text = " ".join(run.markdown().split())
    assert "| broken | Before | a peer | 3 ms | 2 ms | 1.5 x | ≤ 1 x | **missed** |" in text
    assert "The section broken failed: RuntimeError: no | engine" in text

    chart.draw(run, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    run.save(tmp_path / "results.json")
    assert Run.load(tmp_path / "results.json") == run
    assert main(["--from", str(tmp_path / "results.json")]) == 1
    with pytest.raises(SystemExit):
        main(["--from", str(tmp_path / "results.json"), "--publish"])


@pytest.mark.parametrize(
    "flags", [["--only=nothing"], ["--quick", "--publish"], ["--only=cell", "--publish"]]
)
def test_bad_flags_are_refused(flags):
    with pytest.raises(SystemExit):
        main(flags)


def test_publishing_keeps_the_prose(tmp_path):
    page = tmp_path / "page.md"
    begin, end = "<!-- generated: begin -->", "<!-- generated: end -->"
    page.write_text(f"Before\n{begin}\nold\n{end}\nAfter\n")
    publish(page, "new")
    assert page.read_text() == f"Before\n{begin}\n\nnew\n\n{end}\nAfter\n"
    page.write_text("No markers")
    with pytest.raises(ValueError, match="needs"):
        publish(page, "new")
    assert page.read_text() == "No markers"
