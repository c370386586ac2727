"""What saved pickles call. Checkpoints hold these names and arguments, so neither may change."""

import abc
import contextlib
import ctypes
import functools
import importlib
import marshal
import os
import types
import weakref
from collections.abc import Iterator
from typing import Any

from .limits import Json
from .state_format import BYTECODE, PYTHON, RefusalError

_IMMUTABLE_TYPE = 1 << 8

# Modules


def module(name: str) -> types.ModuleType:
    return importlib.import_module(name)


def module_global(name: str, path: str, kind: type) -> object:
    found = functools.reduce(getattr, path.split("."), module(name))
    if type(found) is not kind:
        raise RefusalError(f"it held {name}.{path}, which is now something else")
    return found


# Functions and classes


def _check_python(bytecode: str) -> None:
    if bytecode != BYTECODE:
        saved = bytecode.partition("/")[0]
        raise RefusalError(f"its code was compiled by another Python ({saved}; this is {PYTHON})")


def code(bytecode: str, data: bytes) -> Any:
    _check_python(bytecode)
    return marshal.loads(data)


def cell() -> types.CellType:
    return types.CellType()


def function(body: types.CodeType, scope: Json, closure: Any) -> types.FunctionType:
    return types.FunctionType(body, scope, closure=closure)


def lru_cache(wrapped: Any, maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(wrapped)


def descriptor(kind: type[property], *parts: Any) -> property:
    made = property.__new__(kind)
    property.__init__(made, *parts)
    return made


def empty_class(bytecode: str, meta: Any, name: str, bases: tuple[type, ...], birth: Json) -> Any:
    """Runs no metaclass and no __init_subclass__: what they did is in the saved members."""
    _check_python(bytecode)
    with _without_subclass_hooks(bases):
        cls = type.__new__(meta, name, bases, birth)
    if isinstance(cls, abc.ABCMeta):
        abc._abc_init(cls)  # type: ignore[attr-defined]
    return cls


@contextlib.contextmanager
def _without_subclass_hooks(bases: tuple[type, ...]) -> Iterator[None]:
    hooks = {
        ancestor: vars(ancestor)["__init_subclass__"]
        for base in bases
        for ancestor in base.__mro__
        if "__init_subclass__" in vars(ancestor) and not ancestor.__flags__ & _IMMUTABLE_TYPE
    }
    try:
        for ancestor in hooks:
            type.__setattr__(ancestor, "__init_subclass__", classmethod(lambda _: None))
        yield
    finally:
        for ancestor, hook in hooks.items():
            type.__setattr__(ancestor, "__init_subclass__", hook)


def set_members(cls: type, members: Json) -> None:
    for name, value in members.items():
        type.__setattr__(cls, name, value)


def fill_class(cls: Any, state: tuple[object, Json, list[type]]) -> None:
    _, members, registered = state
    for name in members:  # so that they return to their first order
        if name[:2] != "__" and name in vars(cls):
            type.__delattr__(cls, name)
    set_members(cls, members)
    for subclass in registered:
        abc.ABCMeta.register(cls, subclass)


# Instances


def instance(cls: type, base: Any, args: tuple[Any, ...]) -> Any:
    return base.__new__(cls, *args)


def exception(cls: type, base: Any, args: tuple[Any, ...]) -> Any:
    error = base.__new__(cls, *args)
    base.__init__(error, *args)
    return error


def set_attributes(obj: object, attributes: Json) -> None:
    for name, value in attributes.items():
        object.__setattr__(obj, name, value)


def set_state(obj: object, state: Any) -> None:
    """The inverse of object.__getstate__."""
    contents, slots = state if isinstance(state, tuple) else (state, {})
    if contents:
        object.__getattribute__(obj, "__dict__").update(contents)
    set_attributes(obj, slots)


def fill_instance(obj: Any, state: tuple[Any, Any]) -> None:
    attributes, items = state
    set_state(obj, attributes)
    if items:
        (dict.update if issubclass(type(obj), dict) else list.extend)(obj, items)


def closed_file(name: object, mode: str, encoding: str | None) -> object:
    with open(os.devnull, mode.replace("x", "w"), encoding=encoding) as file:
        buffered: Any = getattr(file, "buffer", file)
        buffered.raw.name = name
    return file


def weak_reference(target: object) -> object:
    return weakref.ref(set() if target is None else target)


# numpy and pandas


def empty_array(dtype: Any, shape: Any, strides: Any, kind: Any = None) -> Any:
    ndarray = module("numpy").ndarray
    return ndarray.__new__(kind or ndarray, shape, dtype, strides=strides)


def address_of(value: Any) -> int:
    numpy = module("numpy")
    plain = (
        numpy.asarray(value) if isinstance(value, numpy.ndarray) else numpy.frombuffer(value, "B")
    )
    return int(plain.__array_interface__["data"][0])


def in_memory_order(value: Any) -> Any:
    plain = module("numpy").asarray(value)
    return plain.transpose(sorted(range(plain.ndim), key=lambda axis: -plain.strides[axis]))


def memory_of(value: Any) -> Any:
    """The bytes of an array with no gaps, whatever its type and order."""
    memory: Any = (ctypes.c_ubyte * value.nbytes).from_address(address_of(value))
    memory.array = value
    return memory


def array(data: Any, kind: type, dtype: Any, shape: Any, strides: Any, writeable: bool) -> Any:
    was_read_in_place = hasattr(data, "dtype")
    if was_read_in_place and data.dtype == dtype and not dtype.metadata and type(data) is kind:
        made: Any = data
    else:
        made = empty_array(dtype, shape, strides, kind)
        source = memory_of(data) if was_read_in_place else data
        memoryview(memory_of(made)).cast("B")[:] = memoryview(source).cast("B")
    made.flags.writeable = writeable
    return made


def unfilled_array(kind: type, dtype: Any, shape: Any, strides: Any) -> Any:
    return empty_array(dtype, shape, strides, kind)


def fill_object_array(made: Any, filling: tuple[list[Any], bool, Any]) -> None:
    items, writeable, state = filling
    numpy = module("numpy")
    numpy.asarray(made)[...] = numpy.fromiter(items, object, len(items)).reshape(made.shape)
    made.flags.writeable = writeable
    set_state(made, state)


def view(
    owner: Any, offset: int, kind: type, dtype: Any, shape: Any, strides: Any, writeable: bool
) -> Any:
    ndarray = module("numpy").ndarray
    locked = writeable and isinstance(owner, ndarray) and not owner.flags.writeable
    if locked:  # the view was taken before its base was locked
        owner.flags.writeable = True
    if not isinstance(owner, ndarray):
        memory = memoryview(owner)  # which, as before, keeps a bytearray from being resized
    else:
        memory = owner if owner.flags.forc else in_memory_order(owner)
    made = ndarray.__new__(kind, shape, dtype, memory, offset, strides)
    made.flags.writeable = writeable
    if locked:
        owner.flags.writeable = False
    return made


def block(kind: Any, values: Any, placement: Any, where: Any, ndim: int, references: Any) -> Any:
    return kind(values, placement=placement(where), ndim=ndim, refs=references)


def share_index(index: Any, references: Any) -> None:
    index._references = references
    references.add_index_reference(index)
