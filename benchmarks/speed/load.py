"""The daemon with many sessions, and under a flood of output."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import cycle

from . import machine
from .bench import Bench, Trial, expect, warm_cell
from .clients import Ours
from .machine import MB, MIB
from .results import Row

_SANDBOX_BYTES = 70 * MB
_CHECKPOINT_DELAY = 5  # The daemon's default, in seconds.


def _start(ours: Ours, names: Sequence[str]) -> list[Trial]:
    def start(name: str) -> None:
        with closing(Ours(ours.daemon)) as own:
            own.execute(name, "pass")

    workers = ThreadPoolExecutor(3)
    try:
        list(workers.map(start, names))
    finally:
        workers.shutdown(cancel_futures=True)
    return [warm_cell(partial(ours.evaluate, name), warm_up=3) for name in names]


def _let_checkpoints_end(bench: Bench) -> None:
    time.sleep(_CHECKPOINT_DELAY + 1)
    bench.settle(patience=30, window=1)


def sessions(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(20, 2), bench.size(200, 6)
    if machine.available_memory() < many * _SANDBOX_BYTES:
        raise RuntimeError(f"{many} sandboxes need {many * _SANDBOX_BYTES // MB} MB of free memory")
    ours = bench.ours()
    pid = ours.daemon.pid
    live: list[Trial] = []
    memory = {}
    for count in (few, many):
        live += _start(ours, [f"live-{n}" for n in range(len(live), count)])
        _let_checkpoints_end(bench)
        turns = cycle(live)
        for _ in range(bench.size(1200, 30)):
            bench.record(f"Warm cell, {count} live sessions", next(turns)())
        memory[count] = machine.resident(pid)
    expect(len(ours.daemon.containers()), many)
    name = f"Warm cell, {many} live sessions"
    baseline = bench.median(f"Warm cell, {few} live sessions")
    yield Row(name, bench.median(name), "ms", f"ours with {few}", baseline, 1.2)
    each = (memory[many] - memory[few]) / (many - few) / MB
    yield Row("Daemon memory for each live session", each, "MB", limit=0.5)

    _let_checkpoints_end(bench)
    window = bench.size(30, 2)  # The default interval of the reaper, so that it runs once.
    before = machine.cpu_seconds(pid)
    time.sleep(window)
    used = (machine.cpu_seconds(pid) - before) / window * 100
    yield Row(f"Idle daemon with {many} live sessions", used, "% of a core", limit=2)


def flood(bench: Bench) -> Iterator[Row]:
    megabytes, ours = bench.size(1000, 20), bench.ours()
    pid = ours.daemon.pid
    ours.execute("flood", "block = ('x' * 99 + '\\n') * 10_000")
    before = machine.resident(pid)
    machine.reset_peak(pid)
    code = f"for _ in range({megabytes}): print(block, end='')\nprint('the end')"
    reply = ours.execute("flood", code, timeout=600)
    extra = (machine.peak_resident(pid) - before) / MIB
    expect((reply["truncated"], reply["stdout"][-8:]), (True, "the end\n"))
    yield Row(f"Extra daemon memory as a cell prints {megabytes:,} MB", extra, "MiB", limit=64)
    yield Row("That cell's time", reply["duration_ms"] / 1000, "s")


def hibernated(bench: Bench) -> Iterator[Row]:
    count, ours, control = bench.size(2000, 20), bench.ours(), bench.ours()
    for daemon in (ours, control):
        daemon.execute("first", "kept = 42")
        daemon.post("first", "hibernate")
    before = machine.resident(ours.daemon.pid)
    for n in range(1, count):
        expect(ours.post("first", "fork", to=f"asleep-{n}")["status"], "hibernated")
    bench.settle(patience=30)
    extra = (machine.resident(ours.daemon.pid) - before) / MB
    threads = f"{count:,} hibernated threads"
    yield Row(f"Containers of {threads}", len(ours.daemon.containers()), "", limit=0)
    yield Row(f"Daemon memory for {threads}", extra, "MB", limit=20)

    name = f"Warm cell beside {threads}"
    trials = {
        name: warm_cell(partial(ours.evaluate, "plain")),
        "ours beside one": warm_cell(partial(control.evaluate, "plain")),
    }
    bench.interleave(trials, rounds=bench.size(10, 2), each=bench.size(60, 10))
    expect(ours.evaluate(f"asleep-{count - 1}", "kept"), "42")
    yield bench.compare(name, "ours beside one", 1.1)
