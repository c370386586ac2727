"""Pickles a namespace as one graph, in a forked worker that may spoil its own copy."""

import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from . import state_format, state_modules, state_settings
from .limits import Json
from .state_format import Reasons
from .state_pickler import Pickler, Reducer, Sink
from .state_requests import Baseline

_HISTORY = re.compile(r"_i{1,3}|_i?\d+|_[iod]h|_exit_code|__(builtins?|warningregistry)__")
_RECURSION_LIMIT = 20_000  # a long linked list is deep; overflowing the stack only names it
_LARGE_BYTES = 32 << 10
_MIN_PADDING = 1024

Report = Callable[[int | None], None]  # the index in Snapshot.names of what is being worked on


class Snapshot:
    def __init__(self, shell: Any, baseline: Baseline, random_state: Any) -> None:
        namespace, hidden = shell.user_ns, shell.user_ns_hidden
        self._baseline = baseline
        self._count = shell.execution_count
        self._settings = state_settings.getters(random_state)
        self._values = {
            name: value
            for name, value in namespace.items()
            if type(name) is str
            and not _HISTORY.fullmatch(name)
            and not (name in hidden and hidden[name] is value)
        }
        self.names = [*self._values, *self._settings]
        self._steps = {name: step for step, name in enumerate(self.names)}

    def pickle(self, skipped: Reasons, report: Report) -> tuple[Json, list[Any], Json]:
        """Returns the header, the pieces that follow it, and the outcome for the daemon."""
        self._report, self._skipped = report, skipped
        process = state_settings.describe_process(self._baseline)
        homes = state_modules.homes(self._values)
        values = self._values | self._read_settings()
        sys.setrecursionlimit(_RECURSION_LIMIT)
        warnings.simplefilter("ignore")
        modules = {n: m for n, v in values.items() if (m := state_modules.importable_name(v))}
        values = {n: v for n, v in values.items() if n not in modules and n not in skipped}
        reducer = Reducer()
        large = self._probe(values, reducer)
        while not (graph := self._dump(values, large, reducer)):
            pass
        report(None)
        pickler, order = graph
        saved = [name for name in self._values if name not in skipped]
        header = {
            "python": state_format.PYTHON,
            "execution_count": self._count,
            **process,
            "names": saved,
            "unbound": self._unbound(),
            "modules": modules,
            "submodules": state_modules.submodules({*modules.values(), *reducer.modules}),
            "homes": {name: found for name, found in homes.items() if name not in skipped},
            "sources": reducer.sources,
            "rehearse": reducer.runs_users_code,
            "order": order,
            "pickles": pickler.sink.size,
            "buffers": [entry for entry, _ in pickler.buffers],
        }
        in_order = {name: skipped[name] for name in self.names if name in skipped}
        outcome = {"saved": len(saved), "skipped": state_format.listed(in_order)}
        return header, [*pickler.sink.pieces, *(data for _, data in pickler.buffers)], outcome

    def _try(self, name: str, work: Callable[[], object]) -> bool:
        """Runs the user's code on behalf of a name, which is left out if that fails."""
        self._report(self._steps[name])
        worker = os.getpid()
        try:
            work()
        except _LargeError:
            raise
        except BaseException as error:
            self._skipped[name] = state_format.reason(error)
        if os.getpid() != worker:  # the value forked, and only one process may answer
            os._exit(0)
        return name not in self._skipped

    def _read_settings(self) -> Json:
        found: Json = {}

        def read(name: str) -> None:
            if value := self._settings[name]():
                found[name] = value

        for name in self._settings:
            if name not in self._skipped:
                self._try(name, partial(read, name))
        return found

    def _probe(self, values: Json, reducer: Reducer) -> set[str]:
        """Pickles the start of each value alone. That finds the large ones, and most failures."""
        large = set()
        for name, value in values.items():
            try:
                self._try(name, partial(Pickler(reducer, Sink(_stop_if_large)).add, value))
            except _LargeError:
                large.add(name)
        return large

    def _dump(
        self, values: Json, large: set[str], reducer: Reducer
    ) -> tuple[Pickler, list[str | None]] | None:
        """Returns the graph and what each pickle holds, or None if a failure spoilt the memo.

        References are positions in the memo, so one new object changes all that follow. Large
        values therefore go first, each padded so that it can grow without moving the next.
        """
        step = 0

        def rank(name: str) -> tuple[bool, bool]:
            return name not in large, not issubclass(type(values[name]), (type, FunctionType))

        def begin() -> Pickler:
            return Pickler(reducer, Sink(lambda _: self._report(step)))

        pickler, whole, position = begin(), True, 0
        order: list[str | None] = [None]  # the pickler's own preamble
        for name in sorted((name for name in values if name not in self._skipped), key=rank):
            step = self._steps[name]
            order.append(name)
            if not self._try(name, partial(pickler.add, values[name])):
                pickler, whole = begin(), False
            elif name in large and whole:
                end = pickler.mark()
                room = max(_MIN_PADDING, 1 << (end - position).bit_length() >> 3)
                padding = -(end + 1 - position) % room
                pickler.pad(padding)
                position = end + 1 + padding
                order += [None, None]
        return (pickler, order) if whole else None

    def _unbound(self) -> list[str]:
        """Names whose start-up values must not return, as cells had deleted or replaced them."""
        return [
            name
            for name, identity in self._baseline.names.items()
            if name not in vars(_main())
            or (name in self._skipped and id(self._values.get(name)) != identity)
        ]


class _LargeError(pickle.PicklingError):
    pass


def _stop_if_large(size: int) -> None:
    if size > _LARGE_BYTES:
        raise _LargeError


def _main() -> ModuleType:
    return sys.modules["__main__"]
