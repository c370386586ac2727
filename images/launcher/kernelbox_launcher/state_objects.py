"""Saves, or refuses, the objects that pickle would get wrong or could not explain."""

import functools
import gc
import io
import logging
import operator
import sys
import weakref
from collections.abc import Callable
from types import CellType, MappingProxyType, MethodType
from typing import Any, NoReturn

from . import state_rebuild as rebuild
from .state_code import static_base, with_state
from .state_format import RefusalError
from .state_modules import is_importable, is_users, module_of

# By "module.Class", or by a whole package. Subclasses are refused too.
_REFUSED = {
    "a generator": "builtins.generator builtins.async_generator",
    "a coroutine or task": "builtins.coroutine _asyncio.Future asyncio.events.AbstractEventLoop",
    "a stack frame": "builtins.frame builtins.traceback",
    "an iterator over a dict or set": "builtins.set_iterator builtins.odict_iterator "
    "builtins.dict_keyiterator builtins.dict_valueiterator builtins.dict_itemiterator "
    "builtins.dict_reversekeyiterator builtins.dict_reversevalueiterator "
    "builtins.dict_reverseitemiterator",
    "a view of another object's memory": "builtins.memoryview",
    "a memory map": "mmap.mmap multiprocessing.shared_memory.SharedMemory",
    "a socket": "_socket.socket",
    "a connection": "sqlite3.Connection sqlite3.Cursor multiprocessing.connection._ConnectionBase "
    "multiprocessing.managers.BaseProxy",
    "a thread": "threading.Thread concurrent.futures._base.Executor",
    "a lock": "_thread.lock _thread.RLock multiprocessing.synchronize.SemLock",
    "a process": "subprocess.Popen multiprocessing.process.BaseProcess multiprocessing.pool.Pool "
    "psutil.Process",
    "a temporary file": "tempfile.TemporaryDirectory tempfile._TemporaryFileWrapper",
    "a weak proxy or callback": "weakref.ProxyType weakref.CallableProxyType weakref.finalize "
    "weakref.WeakMethod",
    "a part of the kernel": "kernelbox_launcher ipykernel zmq comm.base_comm.BaseComm",
}
_WHY = {name: why for why, names in _REFUSED.items() for name in names.split()}
_PICKLE_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"}
_PICKLE_HOOKS |= {"__getnewargs__", "__getnewargs_ex__"}
# Unpickling calls these on an object that is still empty.
_TRAPS = {"__new__", "__getattr__", "__getattribute__", "__setattr__", "__setitem__"}
_TRAPS |= {"__iter__", "items", "append", "extend"}


def reducer_for(kind: type) -> Callable[[Any], Any] | None:
    if reduce := _EXACT.get(_name(kind)):
        return reduce
    if issubclass(kind, BaseException):
        return _exception if kind.__reduce__ is static_base(kind).__reduce__ else None
    for base in kind.__mro__:
        if why := _WHY.get(_name(base)) or _WHY.get(module_of(base).partition(".")[0]):
            return functools.partial(_refuse, why)
    if issubclass(kind, io.IOBase) and not issubclass(kind, (io.StringIO, io.BytesIO)):
        return _file
    if issubclass(kind, logging.Logger):
        return _logger
    if issubclass(kind, property):
        return _property
    return _raw_instance if _would_trip(kind) else None


def _name(kind: type) -> str:
    return f"{module_of(kind)}.{kind.__name__}"


def _refuse(what: str, _: object = None) -> NoReturn:
    raise RefusalError(f"is or holds {what}")


def reduce_checked(obj: Any) -> Any:
    """Calls an object's own __reduce__, and makes up for its two usual gaps."""
    kind, reduced = type(obj), obj.__reduce_ex__(5)
    if isinstance(reduced, str):
        if getattr(obj, "__module__", None) != "__main__":
            return reduced
        return _raw_instance(obj)  # its name means nothing to a new kernel
    make, args, state, items, pairs = (*reduced, None, None, None)[:5]
    may_lose_state = state is None and module_of(kind) == "__main__" and _inherits_reduce(kind)
    if may_lose_state and (state := object.__getstate__(obj)):  # a Counter with attributes, say
        return make, args, state, items, pairs, rebuild.set_state
    return reduced


def has_users_hooks(kind: type) -> bool:
    return any(not _PICKLE_HOOKS.isdisjoint(vars(base)) and is_users(base) for base in kind.__mro__)


def _inherits_reduce(kind: type) -> bool:
    own = (base for base in kind.__mro__ if module_of(base) == "__main__")
    return all(_PICKLE_HOOKS.isdisjoint(vars(base)) for base in own)


def _would_trip(kind: type) -> bool:
    *own, base = kind.__mro__[:-1] if issubclass(kind, (dict, list)) else kind.__mro__
    if base not in (object, dict, list) or any(module_of(each) != "__main__" for each in own):
        return False
    return _inherits_reduce(kind) and any(not _TRAPS.isdisjoint(vars(each)) for each in own)


def _raw_instance(obj: Any) -> Any:
    """Saves an instance so that loading calls none of its methods."""
    base = static_base(type(obj))
    if base not in (object, dict, list):
        _refuse(f"a {type(obj).__name__} that can only be found by name")
    items = list(dict.items(obj)) if base is dict else list.copy(obj) if base is list else None
    state = object.__getstate__(obj), items
    return with_state(rebuild.instance, (type(obj), base, ()), rebuild.fill_instance, state)


def _exception(error: BaseException) -> Any:
    """pickle would pass the finished message to __init__ again."""
    base = static_base(type(error))
    _, args, *rest = base.__reduce__(error)
    state = dict(rest[0] or {}) if rest else {}
    for name in ("__cause__", "__context__", "__suppress_context__"):
        state[name] = getattr(error, name)
    return with_state(rebuild.exception, (type(error), base, args), rebuild.set_attributes, state)


def _file(file: Any) -> Any:
    """Every `with open(...) as f` leaves a closed file behind, which is no loss to report."""
    plain = type(file) in (
        io.TextIOWrapper,
        io.BufferedReader,
        io.BufferedWriter,
        io.BufferedRandom,
    )
    if not file.closed:
        _refuse("an open file")
    if not plain or not hasattr(file, "mode"):
        _refuse("a file")
    return rebuild.closed_file, (file.name, file.mode, getattr(file, "encoding", None))


def _logger(logger: logging.Logger) -> Any:
    if any(type(handler) is not logging.NullHandler for handler in logger.handlers):
        _refuse("a logger with handlers")
    state = {name: getattr(logger, name) for name in ("level", "propagate", "disabled", "filters")}
    return with_state(logging.getLogger, (logger.name,), rebuild.set_attributes, state)


def _property(value: property) -> Any:
    args = type(value), value.fget, value.fset, value.fdel, value.__doc__
    return with_state(rebuild.descriptor, args, rebuild.set_state, getattr(value, "__dict__", None))


def _cell(cell: CellType) -> Any:
    try:
        state = {"cell_contents": cell.cell_contents}
    except ValueError:
        state = None
    return with_state(rebuild.cell, (), rebuild.set_attributes, state)


def _method(method: MethodType) -> Any:
    """pickle would look the name up again, in a class that may still be empty."""
    owner = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
    if is_importable(owner) and getattr(method.__self__, method.__name__, None) == method:
        return NotImplemented
    return MethodType, (method.__func__, method.__self__)


def _lru_cache(wrapper: Any) -> Any:
    if is_importable(wrapper):
        return NotImplemented
    state = {name: value for name, value in vars(wrapper).items() if name != "cache_parameters"}
    args = wrapper.__wrapped__, *map(wrapper.cache_parameters().get, ("maxsize", "typed"))
    return with_state(rebuild.lru_cache, args, rebuild.set_state, state)


def _cached_property(value: Any) -> Any:
    state = {name: member for name, member in vars(value).items() if name != "lock"}
    return with_state(functools.cached_property, (value.func,), rebuild.set_state, state)


def _weak_reference(reference: Any) -> Any:
    if reference.__callback__:
        _refuse("a weak proxy or callback")
    return rebuild.weak_reference, (reference(),)


def _weak_mapping(mapping: Any) -> Any:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _view(method: str, view: object) -> Any:
    return operator.methodcaller(method), (gc.get_referents(view)[0],)


def _type_variable(variable: Any) -> Any:
    if is_importable(variable, variable.__name__):
        return NotImplemented
    if sys.version_info < (3, 12):
        return _raw_instance(variable)
    names = ("bound", "covariant", "contravariant", "infer_variance")
    options = {n: getattr(variable, f"__{n}__") for n in names if hasattr(variable, f"__{n}__")}
    make = functools.partial(type(variable), **options)
    return make, (variable.__name__, *getattr(variable, "__constraints__", ()))


def _wrapped_method(value: Any) -> Any:
    return type(value), (value.__func__,)


_EXACT: dict[str, Callable[[Any], Any]] = {
    "builtins.cell": _cell,
    "builtins.method": _method,
    "builtins.classmethod": _wrapped_method,
    "builtins.staticmethod": _wrapped_method,
    "builtins.getset_descriptor": lambda value: (getattr, (value.__objclass__, value.__name__)),
    "builtins.mappingproxy": lambda proxy: (MappingProxyType, (gc.get_referents(proxy)[0],)),
    **{
        f"builtins.{kind}_{method}": functools.partial(_view, method)
        for kind in ("dict", "odict")
        for method in ("keys", "values", "items")
    },
    "functools._lru_cache_wrapper": _lru_cache,
    "functools.cached_property": _cached_property,
    "_struct.Struct": lambda value: (type(value), (value.format,)),
    "typing.TypeVar": _type_variable,
    "typing.ParamSpec": _type_variable,
    "typing.TypeVarTuple": _type_variable,
    "weakref.ReferenceType": _weak_reference,
    "weakref.WeakKeyDictionary": _weak_mapping,
    "weakref.WeakValueDictionary": _weak_mapping,
    "_weakrefset.WeakSet": lambda value: (weakref.WeakSet, (list(value),)),
}
