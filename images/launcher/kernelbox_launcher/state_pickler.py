"""The C pickler, and the choice of how each type is saved."""

import copyreg
import enum
import pickle
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from . import state_arrays, state_code, state_modules, state_objects
from . import state_rebuild as rebuild
from .limits import Json
from .state_format import RefusalError

_PROTOCOL = 5
_FRAME_HEADER = 9
_APART_BYTES = 64 << 10

# Objects that every kernel has. They start the memo, since a dict or list has no other hook.
_SHARED = (
    ("__main__", "__dict__"),
    ("builtins", "__dict__"),
    ("os", "environ"),
    ("os", "environb"),
    ("sys", "modules"),
    ("sys", "path"),
    ("sys", "argv"),
    ("sys", "__stdout__"),
    ("sys", "__stderr__"),
)
_PREAMBLE = b"".join(f"c{module}\n{name}\n".encode() + pickle.MEMOIZE for module, name in _SHARED)

Reduce = Callable[[Any], Any]


class Sink:
    """Keeps what a pickler writes, less its frame headers, which one insertion would all move."""

    def __init__(self, on_write: Callable[[int], None]) -> None:
        self.pieces: list[Any] = [_PREAMBLE + pickle.STOP]
        self.size = len(self.pieces[0])
        self._on_write = on_write
        self.begin()

    def begin(self) -> None:
        self._at_start, self._payload_is_next = True, False

    def write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        if self._payload_is_next:  # a long string, which is written outside any frame
            self._payload_is_next = False
        else:
            if self._at_start:
                self._keep(view[:2])
                view, self._at_start = view[2:], False
            framed = 0
            if bytes(view[:1]) == pickle.FRAME:
                framed, view = int.from_bytes(view[1:_FRAME_HEADER], "little"), view[_FRAME_HEADER:]
            self._payload_is_next = len(view) > framed
        self._keep(view)
        self._on_write(self.size)

    def _keep(self, view: memoryview) -> None:
        self.pieces.append(view)
        self.size += len(view)


class Pickler(pickle.Pickler):
    def __init__(self, reducer: "Reducer", sink: Sink) -> None:
        super().__init__(sink, _PROTOCOL, buffer_callback=self._keep_in_band)
        self.sink = sink
        self.buffers: list[tuple[Json, memoryview]] = []
        self._reducer = reducer
        shared = (getattr(sys.modules[module], name) for module, name in _SHARED)
        self.memo = {id(value): (at, value) for at, value in enumerate(shared)}

    def reducer_override(self, obj: Any) -> Any:
        reduce = self._reducer[type(obj)]
        return reduce(obj) if reduce else NotImplemented

    def add(self, value: object) -> None:
        self.sink.begin()
        self.dump(value)

    def mark(self) -> int:
        """Adds a pickle that only tells the size of the memo, which it returns."""
        marker: list[None] = []
        self.add((marker, marker))
        written = bytes(self.sink.pieces[-1])  # ] MEMOIZE GET index TUPLE2 MEMOIZE STOP
        return int.from_bytes(written[3:-3], "little") + 2

    def pad(self, count: int) -> None:
        """Adds a pickle that takes count + 1 places in the memo."""
        self.add([[] for _ in range(count)])

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if len(memory) < _APART_BYTES:
            return True
        self.buffers.append(({"size": len(memory), **state_arrays.layout(buffer)}, memory))
        return False


class Reducer(dict[type, Reduce | None]):
    """Each type's reducer, or None where pickle's own way is right."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.sources: dict[str, str] = {}
        self.runs_users_code = False  # when it is loaded
        self._globals = state_modules.Globals()

    def __missing__(self, kind: type) -> Reduce | None:
        self.runs_users_code |= state_objects.has_users_hooks(kind)
        self[kind] = reduce = self._choose(kind)
        return reduce

    def _choose(self, kind: type) -> Reduce | None:
        if issubclass(kind, type):
            return state_code.reduce_class
        if kind is FunctionType:
            return state_code.reduce_function
        if kind is CodeType:
            return partial(state_code.reduce_code, self.sources)
        if issubclass(kind, ModuleType):
            return self._module
        if kind is state_code.Call:
            return state_code.Call.reduce
        if issubclass(kind, enum.Enum) and not state_modules.is_importable(kind):
            return state_code.reduce_member
        reduce = state_arrays.reducer_for(kind) or state_objects.reducer_for(kind)
        if not reduce and _has_own_reduce(kind):
            reduce = state_objects.reduce_checked
        if self._globals.may_hold(kind):
            return partial(self._shared_or, reduce)
        return reduce

    def _shared_or(self, reduce: Reduce | None, obj: Any) -> Any:
        if home := self._globals.find(obj):
            return rebuild.module_global, (*home, type(obj))
        return reduce(obj) if reduce else NotImplemented

    def _module(self, module: ModuleType) -> Any:
        if not (name := state_modules.importable_name(module)):
            raise RefusalError("holds a module that cannot be imported again")
        self.modules.add(name)
        return rebuild.module, (name,)


def _has_own_reduce(kind: type) -> bool:
    own: Any = kind
    inherited = own.__reduce_ex__ is object.__reduce_ex__ and own.__reduce__ is object.__reduce__
    return not inherited and kind not in copyreg.dispatch_table
