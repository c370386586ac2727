"""The time to a new thread's first result."""

import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from . import peers
from .bench import Bench, checked, expect, timed, warm_cell
from .clients import Channels, Ours
from .results import Row

_CODE, _VALUE = "6 * 7", "42"


def first_result(ours: Ours) -> float:
    session = uuid.uuid4().hex
    elapsed = checked(lambda: ours.evaluate(session, _CODE), _VALUE)
    ours.delete(session)
    return elapsed


def pool(bench: Bench) -> Iterator[Row]:
    ours, kernelbox = bench.ours("--pool=2"), peers.KernelBox(bench)
    jupyter = peers.jupyter_server(bench)
    ours.await_pool()

    def from_pool() -> float:
        elapsed = first_result(ours)
        ours.await_pool()
        return elapsed

    def from_kernelbox() -> float:
        elapsed = checked(lambda: kernelbox.first_result(_CODE), _VALUE)
        kernelbox.wipe()
        return elapsed

    def from_jupyter() -> float:
        opening, channels = timed(lambda: Channels(jupyter))
        with closing(channels):
            return opening + checked(lambda: channels.evaluate(_CODE), _VALUE)

    name = "First result, from the pool"
    trials = {name: from_pool, "KernelBox": from_kernelbox, "Jupyter Server": from_jupyter}
    bench.interleave(trials, rounds=bench.size(7, 1))
    yield bench.compare(name, "KernelBox", 1 / 25)
    yield bench.compare(name, "Jupyter Server")


def cold(bench: Bench) -> Iterator[Row]:
    name, baseline = "First result, pool empty", "docker run of ipykernel"
    trials = {
        name: partial(first_result, bench.ours()),
        baseline: partial(peers.Docker(bench).time_first_result, _CODE, _VALUE),
    }
    bench.interleave(trials, rounds=bench.size(7, 1))
    yield bench.compare(name, baseline, 1.2)


def llm_sandbox(bench: Bench) -> Iterator[Row]:
    ours, peer = bench.ours(), peers.LlmSandbox(bench)

    def from_peer() -> float:
        opening, session = timed(peer.open)
        with closing(session):
            running, result = timed(lambda: peer.evaluate(session, _CODE))
        expect(result, _VALUE)
        return opening + running

    name, baseline = "First result, pool empty", "llm-sandbox, new session"
    bench.interleave({name: partial(first_result, ours), baseline: from_peer}, bench.size(3, 1))
    yield bench.compare(name, baseline)

    session = bench.use(closing(peer.open()))
    trials = {
        "Warm cell": warm_cell(partial(ours.evaluate, "plain")),
        "llm-sandbox": warm_cell(partial(peer.evaluate, session), warm_up=1),
    }
    bench.interleave(trials, rounds=bench.size(3, 1), each=bench.size(5, 2))
    yield bench.compare("Warm cell", "llm-sandbox")
