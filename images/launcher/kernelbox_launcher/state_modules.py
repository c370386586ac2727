"""Tells what belongs to a module, and so is found again by importing it."""

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .limits import Json

Home = tuple[str, str]  # a module, and a dotted name in it

_KERNEL = ("__main__", "__mp_main__", "builtins", "sys", "IPython", "kernelbox_launcher")
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset)
_STDLIB = sys.modules["os"].__file__.rpartition("/")[0]  # type: ignore[union-attr]
# They have state and a way to pickle it, but a copy would no longer be the library's own.
_SINGLETONS = {("random", "Random"), ("numpy.random.mtrand", "RandomState")}
_SINGLETONS |= {("matplotlib", "RcParams"), ("numpy.ma.core", "MaskedConstant")}


def module_of(kind: type) -> str:
    return str(getattr(kind, "__module__", ""))


def is_importable(obj: Any, name: str | None = None) -> bool:
    """Tells whether a function or class is what its own name leads to, outside the cells."""
    module = getattr(obj, "__module__", None)
    if module == "__main__" or not isinstance(module, str):
        return False
    found = sys.modules.get(module)
    for attribute in (name or getattr(obj, "__qualname__", "")).split("."):
        found = getattr(found, attribute, None)
    return found is obj


def is_users(kind: type) -> bool:
    """Tells whether a class comes from a cell, or from a module that was not installed."""
    name = module_of(kind)
    return name == "__main__" or _is_users(_contents(sys.modules.get(name)))


def importable_name(value: object) -> str | None:
    if not issubclass(type(value), ModuleType):
        return None
    name = _contents(value).get("__name__")
    return name if isinstance(name, str) and sys.modules.get(name) is value else None


def submodules(packages: set[str]) -> list[str]:
    """The public modules that have been imported below these, as by `import xml.dom.minidom`."""
    prefixes = tuple(f"{name}." for name in packages)
    return [
        name
        for name in list(sys.modules)
        if name.startswith(prefixes)
        and "._" not in name
        and getattr(_contents(sys.modules[name]).get("__spec__"), "name", None) == name
    ]


def homes(values: Json) -> dict[str, list[Home]]:
    """Finds the variables that are also a module's data, as after `from settings import CONFIG`."""
    # With only the namespace, `values` and this call referring to it, no module does.
    shared = [name for name in values if sys.getrefcount(values[name]) > 3]
    definitions = (type, FunctionType, ModuleType)
    wanted = {
        id(values[name]): type(values[name]) in (dict, list, set)
        for name in shared
        if type(values[name]) not in _IMMUTABLE and not issubclass(type(values[name]), definitions)
    }
    found: dict[int, list[Home]] = {}
    for module, contents in _modules() if wanted else ():
        own = _is_users(contents)
        if own or any(wanted.values()):
            for name, value in list(contents.items()):
                if id(value) in wanted and (own or wanted[id(value)]) and name[:2] != "__":
                    found.setdefault(id(value), []).append((module, name))
    return {name: found[id(values[name])] for name in shared if id(values[name]) in found}


class Globals:
    """Finds sentinels and other objects that a module made, and may compare by identity."""

    def __init__(self) -> None:
        self._by_package: dict[str, dict[int, Home]] = {}
        self._by_type: dict[type, dict[int, Home]] = {}

    def may_hold(self, kind: type) -> bool:
        own: Any = kind
        by_identity = own.__eq__ is object.__eq__ and own.__reduce__ is object.__reduce__
        if kind is object:
            self._by_type[kind] = dict(_bare_objects())
        elif by_identity or (module_of(kind), kind.__name__) in _SINGLETONS:
            self._by_type[kind] = self._package(module_of(kind).partition(".")[0])
        return bool(self._by_type.get(kind))

    def find(self, obj: object) -> Home | None:
        home = self._by_type[type(obj)].get(id(obj))
        if home and _is_users(_contents(sys.modules[home[0]])) and object.__getstate__(obj):
            return None  # the user's data: it is saved, and homes() puts it back
        return home

    def _package(self, package: str) -> dict[int, Home]:
        if package not in self._by_package:
            found = self._by_package[package] = {}
            for module, contents in _modules(package):
                for name, value in list(contents.items()):
                    if id(value) not in found or module == module_of(type(value)):
                        found[id(value)] = module, name
        return self._by_package[package]


def _bare_objects() -> Iterator[tuple[int, Home]]:
    for module, contents in reversed(list(_modules())):  # so that the first importer wins
        for name, value in list(contents.items()):
            if type(value) is object:
                yield id(value), (module, name)
            elif issubclass(type(value), type) and vars(value).get("__module__") == module:
                for attribute, member in list(vars(value).items()):
                    if type(member) is object:
                        yield id(member), (module, f"{name}.{attribute}")


def _modules(package: str | None = None) -> Iterator[tuple[str, Json]]:
    for name in list(sys.modules):
        top = name.partition(".")[0]
        if top not in _KERNEL and package in (None, top):
            contents = _contents(sys.modules[name])
            if contents.get("__name__") == name:
                yield name, contents


def _contents(module: object) -> Json:
    """Unlike vars(), does not make a lazy module load."""
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _is_users(contents: Json) -> bool:
    file = contents.get("__file__")
    if contents.get("__package__") == __package__:
        return False
    return isinstance(file, str) and "-packages/" not in file and not file.startswith(_STDLIB)
