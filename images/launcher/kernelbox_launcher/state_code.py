"""Saves functions and classes that cannot be imported, as the cells' own cannot."""

import abc
import linecache
import marshal
import sys
import types
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from . import state_rebuild as rebuild
from .state_format import BYTECODE, RefusalError
from .state_modules import is_importable

_HEAP_TYPE = 1 << 9
_FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__", "__dict__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__type_params__"),
)
_METHODS = (FunctionType, classmethod, staticmethod, property)
_LAYOUT = (types.MemberDescriptorType, types.GetSetDescriptorType)
# Setting one of these later would be too late, or would change the class itself.
_AT_BIRTH = ("__module__", "__slots__", "__dict__", "__class__", "__name__")
_CACHES = ("_abc_impl", "__slotnames__")
_UNNAMED_TYPES = {kind: name for name, kind in vars(types).items() if isinstance(kind, type)}


class Call:
    """Loads as the result of a call."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._reduced = function, args

    def reduce(self) -> Any:
        return self._reduced


def with_state(make: Any, args: tuple[Any, ...], fill: Any, state: object) -> Any:
    """Makes the object first and fills it afterwards, so that its state may refer to it."""
    return make, args, state, None, None, fill


def static_base(kind: type) -> Any:
    """The nearest ancestor that is written in C."""
    return next(base for base in kind.__mro__ if not base.__flags__ & _HEAP_TYPE)


def reduce_code(sources: dict[str, str], code: CodeType) -> Any:
    entry: Any = linecache.cache.get(code.co_filename, ())
    if code.co_filename.startswith("<") and len(entry) == 4:
        sources[code.co_filename] = "".join(entry[2])
    # Later versions of marshal write differently as reference counts change.
    return rebuild.code, (BYTECODE, marshal.dumps(code, 2))


def reduce_function(function: FunctionType) -> Any:
    if is_importable(function):
        return NotImplemented
    scope: object = function.__globals__
    name = function.__globals__.get("__name__")
    if getattr(sys.modules.get(str(name)), "__dict__", None) is scope and name != "__main__":
        scope = Call(vars, sys.modules[str(name)])
    state = {key: getattr(function, key) for key in _FUNCTION_ATTRIBUTES if hasattr(function, key)}
    args = function.__code__, scope, function.__closure__
    return with_state(rebuild.function, args, rebuild.set_attributes, state)


def reduce_class(cls: type) -> Any:
    if is_importable(cls):
        return NotImplemented
    if not cls.__flags__ & _HEAP_TYPE:
        if cls not in _UNNAMED_TYPES:
            return NotImplemented
        return getattr, (types, _UNNAMED_TYPES[cls])
    if static_base(type(cls)) is not type:
        raise RefusalError(f"holds a class that an extension made ({cls.__name__})")
    contents = {
        name: value
        for name, value in vars(cls).items()
        if name not in _CACHES and not (type(value) in _LAYOUT and value.__objclass__ is cls)
    }
    birth = {name: contents.pop(name) for name in _AT_BIRTH if name in contents}
    birth["__qualname__"] = cls.__qualname__
    # Methods go first: the class's data may hold instances, which need them to load.
    methods = {name: value for name, value in contents.items() if type(value) in _METHODS}
    special = {name: value for name, value in contents.items() if name.startswith("__")}
    early = [Call(rebuild.set_members, cls, members) for members in (methods, special)]
    state = early, contents, _registered(cls)
    args = BYTECODE, type(cls), cls.__name__, cls.__bases__, birth
    return with_state(rebuild.empty_class, args, rebuild.fill_class, state)


def _registered(cls: type) -> list[type]:
    if not isinstance(cls, abc.ABCMeta):
        return []
    found = (ref() for ref in abc._get_dump(cls)[0])  # type: ignore[attr-defined]
    return sorted(filter(None, found), key=lambda kind: kind.__qualname__)


def reduce_member(member: Any) -> Any:
    """An Enum's member is saved as a plain instance, since its class is made empty."""
    base = static_base(type(member))
    if hasattr(base, "__getnewargs__"):
        args = base.__getnewargs__(member)
    else:
        args = () if base is object else base.__reduce__(member)[1]
    state = object.__getstate__(member)
    return with_state(rebuild.instance, (type(member), base, args), rebuild.set_state, state)
