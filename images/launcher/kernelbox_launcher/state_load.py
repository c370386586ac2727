"""Puts a saved namespace into this kernel."""

import contextlib
import gc
import importlib
import io
import linecache
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import state_format, state_settings
from .limits import Json
from .state_format import Part, Reasons
from .state_salvage import Salvager, Watchdog
from .state_trial import rehearse

_SLOWEST_BYTES_PER_SECOND = 1 << 20


def load(part: Part, shell: Any, seconds: float) -> Reasons:
    """Returns what would not load."""
    header, deadline = part.header, time.monotonic() + seconds
    with Watchdog(seconds * state_format.PATIENCE) as watchdog:
        loader = _Loader(part, shell.user_ns, watchdog)
        home = os.getcwd()
        state_settings.restore_process(header)
        loader.missing.update(state_settings.enter_directory(header))
        loader.attempt("(installed packages)", partial(shell.packages.refresh, True))
        with _also_on_path(home), _without_collections():
            loader.import_modules()
            loader.load_values(deadline)
            loader.rebind_in_modules()
            shell.packages.widen_pandas()
        loader.restore_settings()
    loader.arrange_names()
    _restore_history(header, shell)
    return loader.missing


class _Loader:
    def __init__(self, part: Part, namespace: Json, watchdog: Watchdog) -> None:
        self.missing: Reasons = {}
        self._part = part
        self._header = part.header
        self._namespace = namespace
        self._watchdog = watchdog
        self._settings: Json = {}
        self._fatal: set[int] = set()

    def attempt(self, name: str, work: Callable[[], object]) -> None:
        try:
            self._watchdog.call(work)
        except BaseException as error:
            self.missing[name] = state_format.reason(error)

    def import_modules(self) -> None:
        def bind(name: str, module: str) -> None:
            self._namespace[name] = importlib.import_module(module)

        for name, module in self._header["modules"].items():
            self.attempt(name, partial(bind, name, module))
        for module in self._header["submodules"]:
            if module not in sys.modules and module.rpartition(".")[0] in sys.modules:
                self.attempt(module, partial(importlib.import_module, module))

    def load_values(self, deadline: float) -> None:
        if not self._header["rehearse"] or self._rehearse(deadline):
            with contextlib.suppress(BaseException):
                self._load_quickly()
                return
        failures = self._salvage()
        # A __setstate__ or __hash__ may have needed a global that was loaded after it.
        if any(why.startswith("NameError") for why in failures.values()):
            failures = self._salvage()
        self.missing.update(failures)

    def _rehearse(self, deadline: float) -> bool:
        """Tells whether all will load. If not, notes the steps that crash."""
        if rehearse(lambda _: self._load_quickly(), deadline) is None:
            return True
        while (position := rehearse(self._salvage, deadline)) is not None:
            if position in self._fatal:
                raise RuntimeError("loading the variables crashes the process")
            self._fatal.add(position)
        return False

    def _load_quickly(self) -> None:
        unpickler = pickle.Unpickler(self._stream(), buffers=self._part.buffers)
        seconds = self._watchdog.patience + len(self._part.pickles) / _SLOWEST_BYTES_PER_SECOND
        for name in self._header["order"]:
            self._bind(name, self._watchdog.call(unpickler.load, seconds))

    def _salvage(self, report: Callable[[int], None] = lambda _: None) -> Reasons:
        salvager = Salvager(self._stream(), self._part.buffers, self._watchdog)
        salvager.fatal, salvager.report = self._fatal, report
        failures = {}
        for name in self._header["order"]:
            value = salvager.load()
            if why := salvager.why_broken(value):
                failures[name] = why
                self._namespace.pop(name, None)
                self._settings.pop(name, None)
            else:
                self._bind(name, value)
        return failures

    def _stream(self) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self._part.pickles), 64 << 10)

    def _bind(self, name: str | None, value: object) -> None:
        if name is not None:
            (self._settings if state_settings.is_setting(name) else self._namespace)[name] = value

    def rebind_in_modules(self) -> None:
        def rebind(name: str, module: str, attribute: str) -> None:
            setattr(importlib.import_module(module), attribute, self._namespace[name])

        for name, homes in self._header["homes"].items():
            for module, attribute in homes if name not in self.missing else ():
                self.attempt(f"{module}.{attribute}", partial(rebind, name, module, attribute))

    def restore_settings(self) -> None:
        for name, value in self._settings.items():
            self.attempt(name, partial(state_settings.restore, name, value))

    def arrange_names(self) -> None:
        """Restores the names' order. A start-up value must not pass for one that was lost."""
        for name in (*self._header["unbound"], *self.missing):
            self._namespace.pop(name, None)
        for name in self._header["names"]:
            if name in self._namespace:
                self._namespace[name] = self._namespace.pop(name)


@contextlib.contextmanager
def _also_on_path(directory: str) -> Iterator[None]:
    """A module may have been imported from the workspace before a cell left it."""
    sys.path.append(directory)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            del sys.path[-1 - sys.path[::-1].index(directory)]


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Loading makes no garbage, and looking for some would take most of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _restore_history(header: Json, shell: Any) -> None:
    for file, text in header["sources"].items():
        linecache.cache[file] = len(text), None, io.StringIO(text).readlines(), file
    shell.execution_count = count = header["execution_count"]
    history = shell.history_manager
    for inputs in (history.input_hist_parsed, history.input_hist_raw):
        inputs.extend([""] * (count - len(inputs)))  # so that In[n] is still cell n
