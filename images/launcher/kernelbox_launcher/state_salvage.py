"""The slow way to load, for a graph of which some part will not.

Whatever fails is replaced by a placeholder. Each object remembers what it was put into, so a
failure spreads to exactly the values that hold it, and the rest keep their aliases.
"""

import pickle
import signal
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import IO, Any, ClassVar, TypeVar

from .interrupts import interrupts
from .state_format import RefusalError, reason

T = TypeVar("T")

_ATOMS = (type(None), bool, int, float, str, bytes)
_TO_MARK = 0
_SECOND_CHANCE = 1 / 50  # of the usual patience, for code that has hung before


class _Alarm(BaseException):
    """Passes through the user's `except Exception`."""


class HungError(RefusalError):
    pass


class Watchdog:
    """Stops the user's code when it hangs. A cell's own alarm is put back afterwards."""

    def __init__(self, patience: float) -> None:
        self.patience = patience
        self._watching = False

    def __enter__(self) -> "Watchdog":
        self._handler = signal.signal(signal.SIGALRM, self._expire)
        self._timer = signal.setitimer(signal.ITIMER_REAL, 0)
        return self

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *self._timer)

    def call(self, work: Callable[[], T], seconds: float = 0) -> T:
        """Raises HungError after `seconds`, or by default when patience runs out."""
        signal.setitimer(signal.ITIMER_REAL, seconds or self.patience, self.patience)
        try:
            self._watching = True
            return interrupts.call(work)
        except _Alarm:
            raise HungError(f"loading it hung for {self.patience:.3g} s") from None
        finally:
            self._watching = False

    def _expire(self, _signum: int, frame: FrameType | None) -> None:
        while frame:  # a big library is slow to import, and broken for good if that is cut short
            if frame.f_globals.get("__name__") == "importlib._bootstrap":
                return
            frame = frame.f_back
        if self._watching:
            raise _Alarm


class _Placeholder:
    pass


class Salvager(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    metastack: list[list[Any]]
    append: Any

    def __init__(self, stream: IO[bytes], buffers: list[Any], watchdog: Watchdog) -> None:
        super().__init__(stream, buffers=buffers)
        self._stream: Any = stream
        self._watchdog = watchdog
        self.fatal: set[int] = set()  # the positions of steps that must not be run
        self.report: Callable[[int], None] = lambda _: None
        self._hung: set[int] = set()
        self._broken: dict[int, str] = {}
        self._holders: dict[int, list[object]] = {}
        self._alive: list[object] = []  # or an id would come to mean another object

    def why_broken(self, value: object) -> str | None:
        return self._broken.get(id(value))

    def _step(self, run: Callable[[Any], None], count: int, fills: bool) -> None:
        """Runs an opcode that takes `count` values, and makes an object or fills the one below."""
        if count == _TO_MARK:
            inputs, below = list(self.stack), self.metastack[-1]
            depth = len(below)
        else:
            inputs, below, depth = self.stack[-count:], self.stack, len(self.stack) - count
        levels = len(self.metastack) - (count == _TO_MARK)
        target = below[depth - 1] if fills else None
        why = next(filter(None, map(self.why_broken, [target, *inputs])), None)
        why = why or self._run(run, type(target) if fills else inputs[0] if inputs else None)
        if why is not None:
            del self.metastack[levels:], below[depth:]
            self.stack, self.append = below, below.append
            if not fills:
                below.append(_Placeholder())
        self._link(below[-1], inputs, why)

    def _run(self, run: Callable[[Any], None], author: object) -> str | None:
        """Returns why a step failed. `author` is the class or function whose code it runs."""
        position = self._stream.tell()
        if position in self.fatal:
            return "loading it crashed the process"
        self.report(position)
        share = _SECOND_CHANCE if id(author) in self._hung else 1
        try:
            self._watchdog.call(partial(run, self), self._watchdog.patience * share)
        except BaseException as error:
            if isinstance(error, HungError):
                self._hung.add(id(author))
            return reason(error)
        return None

    def _reduce(self) -> None:
        """A call whose result is dropped is a state setter, which fills its first argument."""
        function, args = self.stack[-2:]
        is_setter = self._stream.peek(1)[:1] == pickle.POP and len(args) == 2
        self._step(pickle._Unpickler.dispatch[pickle.REDUCE[0]], 2, fills=False)
        if is_setter:
            self._link(args[0], [function, args[1]], self.why_broken(self.stack[-1]))

    def _tuple(self, run: Callable[[Any], None]) -> None:
        """Always makes the tuple, so that _reduce can see into it."""
        run(self)
        made = self.stack[-1]
        self._link(made, made, next(filter(None, map(self.why_broken, made)), None))

    def _link(self, holder: object, inputs: Any, why: str | None) -> None:
        if type(holder) in _ATOMS:
            return
        self._alive.append(holder)
        for value in inputs:
            if type(value) not in _ATOMS:
                self._alive.append(value)
                self._holders.setdefault(id(value), []).append(holder)
        spreading = [holder] if why else []
        while why and spreading:
            value = spreading.pop()
            if id(value) not in self._broken:
                self._broken[id(value)] = why
                spreading += self._holders.pop(id(value), ())


def _wrap_opcodes() -> None:
    stock, table = pickle._Unpickler.dispatch, Salvager.dispatch
    makers = {pickle.STACK_GLOBAL: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3}
    makers[pickle.FROZENSET] = _TO_MARK
    fillers = {pickle.BUILD: 1, pickle.APPEND: 1, pickle.SETITEM: 2}
    fillers |= dict.fromkeys((pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS), _TO_MARK)
    for opcode, count in (makers | fillers).items():
        run, fills = stock[opcode[0]], opcode in fillers
        table[opcode[0]] = partial(Salvager._step, run=run, count=count, fills=fills)
    for opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
        table[opcode[0]] = partial(Salvager._tuple, run=stock[opcode[0]])
    table[pickle.REDUCE[0]] = Salvager._reduce


_wrap_opcodes()
