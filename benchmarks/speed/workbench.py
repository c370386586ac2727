"""Commands and files, beside Docker's own."""

import filecmp
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..processes import run
from . import peers
from .bench import Bench, checked, expect, timed
from .machine import MIB
from .results import Row


def command(bench: Bench) -> Iterator[Row]:
    ours, container = bench.ours(), peers.Docker(bench).idle_container(bench.directory())
    trials = {
        "The command `true`": partial(
            checked, lambda: ours.post("shell", "commands", command="true")["exit_code"], 0
        ),
        "docker exec": partial(checked, lambda: run("docker", "exec", container, "true"), ""),
    }
    bench.interleave(trials, rounds=bench.size(6, 2), each=bench.size(10, 3))
    yield bench.compare("The command `true`", "docker exec", 1 / 10)


def files(bench: Bench) -> Iterator[Row]:
    size = bench.size(256, 16)
    source, copy = (bench.directory() / name for name in ("source", "copy"))
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(size))
    # A checkpoint of the file would otherwise run during Docker's turn.
    ours, route = bench.ours("--checkpoint-delay=1h"), "/v1/sessions/files/files?path=data"
    ours.call("PUT", "/v1/sessions/files", {})
    workspace = bench.directory()
    inside = f"{peers.Docker(bench).idle_container(workspace)}:/workspace/data"

    def there_and_back(
        names: tuple[str, str], up: Callable[[], object], down: Callable[[Path], object]
    ) -> None:
        transfers: list[Callable[[], object]] = [up, partial(down, copy)]
        for name, transfer in zip(names, transfers, strict=True):
            os.sync()
            bench.settle()
            bench.record(name, timed(transfer)[0])
        filecmp.clear_cache()
        expect(filecmp.cmp(source, copy, shallow=False), True)
        copy.unlink()

    our_names = (f"Upload of {size} MiB", f"Download of {size} MiB")
    their_names = ("docker cp, in", "docker cp, out")
    for _ in range(bench.size(3, 1)):
        there_and_back(
            our_names, partial(ours.upload, route, source), partial(ours.download, route)
        )
        ours.call("DELETE", route)
        docker_cp = partial(run, "docker", "cp")
        there_and_back(their_names, partial(docker_cp, source, inside), partial(docker_cp, inside))
        (workspace / "data").unlink()
    for name, baseline in zip(our_names, their_names, strict=True):
        yield bench.compare(name, baseline, 1)
