"""What every section measures with."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ..daemon import Build
from .clients import Ours
from .machine import is_quiet
from .results import Row

T = TypeVar("T")
# Does something once, checks the outcome, and gives the milliseconds of the part that counts.
Trial = Callable[[], float]


@dataclass
class Bench:
    """One section's means. Its rows can only be made from its own samples."""

    build: Build
    scratch: Path
    quick: bool
    stack: ExitStack
    samples: dict[str, list[float]] = field(default_factory=dict)

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def use(self, resource: AbstractContextManager[T]) -> T:
        return self.stack.enter_context(resource)

    def directory(self) -> Path:
        return Path(self.use(tempfile.TemporaryDirectory(dir=self.scratch)))

    def ours(self, *flags: str) -> Ours:
        client = Ours(self.use(self.build.serve("--pool=0", *flags)))
        self.stack.callback(client.close)
        return client

    def settle(self, patience: float = 3, window: float = 0.1) -> None:
        """Let work that is left over from one trial end, so that the next does not pay for it."""
        deadline = time.monotonic() + patience
        while not self.quick and not is_quiet(window) and time.monotonic() < deadline:
            pass

    def interleave(self, trials: Mapping[str, Trial], rounds: int, each: int = 1) -> None:
        """Give each trial a turn in every round, starting with another each time.

        A turn of several runs starts with one more, which is not counted. Where a turn is one
        run, there is a round that is not counted.
        """
        names = list(trials)
        for number in range(0 if each > 1 else -1, rounds):
            shift = number % len(names)
            for name in names[shift:] + names[:shift]:
                self.settle()
                times = [trials[name]() for _ in range(each + (each > 1))][-each:]
                if number >= 0:
                    self.samples.setdefault(name, []).extend(times)

    def record(self, name: str, value: float) -> None:
        self.samples.setdefault(name, []).append(value)

    def median(self, name: str) -> float:
        return statistics.median(self.samples[name])

    def compare(self, ours: str, against: str, limit: float | None = None, unit: str = "ms") -> Row:
        return Row(ours, self.median(ours), unit, against, self.median(against), limit)


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def timed(action: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = action()
    return (time.perf_counter() - start) * 1000, result


def expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise ValueError(f"got {got!r:.300}, not {wanted!r:.300}")


def checked(action: Callable[[], object], wanted: object) -> float:
    elapsed, got = timed(action)
    expect(got, wanted)
    return elapsed


def warm_cell(evaluate: Callable[[str], str], warm_up: int = 20) -> Trial:
    """Make the trial of `x += 1; x`, which fails if a cell is skipped, repeated or misplaced."""
    expect(evaluate("x = 0; x"), "0")
    x = 0

    def trial() -> float:
        nonlocal x
        x += 1
        return checked(lambda: evaluate("x += 1; x"), str(x))

    for _ in range(warm_up):
        trial()
    return trial
