"""Saving, waking and forking."""

import uuid
from collections.abc import Iterator
from functools import partial

from .bench import Bench, checked, expect
from .clients import Ours
from .machine import MB
from .results import Row
from .starts import first_result

# Ten columns of eight bytes: six of noise, and four that compress as codes and counts do.
_MAKE_FRAME = """
import numpy as np, pandas as pd
rng = np.random.default_rng({seed})
df = pd.DataFrame(
    {{f"f{{i}}": rng.random({rows}) for i in range(6)}}
    | {{f"n{{i}}": rng.integers(0, 1000, {rows}) for i in range(4)}}
)
"""
_TIME_DUMP = """
import os, pickle, time
start = time.perf_counter()
with open("frame.pickle", "wb") as file:
    pickle.dump(df, file, protocol=5)
(time.perf_counter() - start) * 1000
"""
_TIME_LOAD = """
start = time.perf_counter()
with open("frame.pickle", "rb") as file:
    loaded = pickle.load(file)
elapsed = (time.perf_counter() - start) * 1000
assert loaded.equals(df)
del loaded, file
os.remove("frame.pickle")
elapsed
"""
# The longest time for which a thread that wants to run every millisecond cannot. Its state
# hangs on sys, which no checkpoint holds.
_START_WATCH = """
import sys, threading
def watch():
    last = time.perf_counter()
    while sys.watching:
        time.sleep(0.001)
        now = time.perf_counter()
        sys.longest, last = max(sys.longest, now - last), now
sys.watching, sys.longest = True, 0
threading.Thread(target=watch).start()
del watch
"""
_END_WATCH = "sys.watching = False; sys.longest * 1000"
_DIGEST = "int(pd.util.hash_pandas_object(df).sum())"
_SMALL_STATE = """
import json
totals = {f"item {n}": n for n in range(1000)}
def total():
    return sum(totals.values())
with open("totals.json", "w") as file:
    json.dump(totals, file)
del file
"""
_SMALL_CHECK, _SMALL_VALUE = "total() + len(json.load(open('totals.json')))", "500500"


def frame(bench: Bench) -> Iterator[Row]:
    megabytes = bench.size(200, 20)
    # pickle.load is timed with pandas imported, so the pool's kernels have it too.
    ours = bench.ours("--pool=1", "--startup=import pandas", "--checkpoint-delay=1h")
    for seed in range(bench.size(3, 1)):
        _frame_round(bench, ours, seed, rows=megabytes * MB // 80)
    what = f"a {megabytes} MB dataframe"
    for measure, name, unit, baseline, limit in (
        (f"Kernel's pause to save {what}", "pause", "ms", "pickle.dump", 1 / 10),
        ("The whole checkpoint", "checkpoint", "ms", "pickle.dump", None),
        (f"Waking with {what}", "wake", "ms", "pickle.load", 3),
        ("Stored after a small change", "second", "MB", "the first checkpoint", 0.02),
    ):
        yield Row(measure, bench.median(name), unit, baseline, bench.median(baseline), limit)


def _frame_round(bench: Bench, ours: Ours, seed: int, rows: int) -> None:
    session = f"frame-{seed}"
    evaluate = partial(ours.evaluate, session)
    evaluate(_MAKE_FRAME.format(seed=seed, rows=rows))
    ours.await_pool()
    for name, code in (("pickle.dump", _TIME_DUMP), ("pickle.load", _TIME_LOAD)):
        bench.settle()
        bench.record(name, float(evaluate(code)))

    def save(name: str) -> object:
        saved = ours.post(session, "checkpoints")
        bench.record(name, saved["stored_bytes"] / MB)
        return saved["skipped"]

    bench.settle()
    evaluate(_START_WATCH)
    bench.record("checkpoint", checked(lambda: save("the first checkpoint"), []))
    bench.record("pause", float(evaluate(_END_WATCH)))
    evaluate("df.iloc[len(df) // 2, 0] = -1.0; note = 'changed'")
    expect(save("second"), [])

    digest = evaluate(_DIGEST)
    expect(ours.post(session, "hibernate")["status"], "hibernated")
    bench.settle()
    bench.record("wake", checked(lambda: evaluate("len(df)"), str(rows)))
    expect(evaluate(_DIGEST), digest)
    ours.delete(session)


def wake(bench: Bench) -> Iterator[Row]:
    ours = bench.ours("--pool=2", "--checkpoint-delay=1h")
    for session in ("sleeper", "parent"):
        ours.execute(session, _SMALL_STATE)

    def woken() -> float:
        expect(ours.post("sleeper", "hibernate")["status"], "hibernated")
        bench.settle()
        elapsed = checked(lambda: ours.evaluate("sleeper", _SMALL_CHECK), _SMALL_VALUE)
        ours.await_pool()
        return elapsed

    def forked() -> float:
        child = uuid.uuid4().hex
        ours.execute("parent", f"last_child = {child!r}")  # So each fork needs a new checkpoint.

        def fork_and_run() -> str:
            ours.post("parent", "fork", to=child)
            return ours.evaluate(child, f"{_SMALL_CHECK}, last_child")

        elapsed = checked(fork_and_run, f"({_SMALL_VALUE}, {child!r})")
        ours.delete(child)
        ours.await_pool()
        return elapsed

    cold = partial(first_result, bench.ours())
    trials = {"Waking a small session": woken, "Forking a small session": forked}
    ours.await_pool()
    bench.interleave({**trials, "our cold start": cold}, rounds=bench.size(5, 1))
    for name in trials:
        yield bench.compare(name, "our cold start", 1 / 5)
