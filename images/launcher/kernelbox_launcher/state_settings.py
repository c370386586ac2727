"""The state outside variables that is kept: the process's own, and libraries' common settings."""

import importlib
import os
import random
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from .limits import Json
from .state_format import Reasons, reason
from .state_requests import Baseline

_DIRECTORY = "(working directory)"
_WIDENED = ("display.width", "display.max_columns")  # by the kernel, so their defaults are choices
_BACKEND_PARAMS = ("backend", "backend_fallback", "interactive")


def describe_process(baseline: Baseline) -> Json:
    """What cells did to the directory, the environment and the path, for the header."""
    try:
        directory = os.getcwd()
    except OSError:
        directory = None
    env: dict[str, str | None] = dict.fromkeys(sorted(baseline.env.keys() - os.environ.keys()))
    env.update((key, value) for key, value in os.environ.items() if baseline.env.get(key) != value)
    path = [(at, p) for at, p in enumerate(sys.path) if _is_added(p, baseline)]
    return {"directory": directory, "env": env, "path": path}


def _is_added(entry: object, baseline: Baseline) -> bool:
    return isinstance(entry, str) and entry not in baseline.path


def restore_process(header: Json) -> None:
    for key, value in header["env"].items():
        if value is None:
            os.environ.pop(key, None)
        else:
            os.environ[key] = value
    for at, entry in header["path"]:
        sys.path.insert(at, entry)


def enter_directory(header: Json) -> Reasons:
    if header["directory"] is None:
        return {_DIRECTORY: "it had been deleted"}
    try:
        os.chdir(header["directory"])
    except OSError as error:
        return {_DIRECTORY: reason(error)}
    return {}


def getters(random_state: Any) -> dict[str, Callable[[], Any]]:
    """The settings of the libraries that are in use. They are saved like variables."""
    found = {
        name: partial(get, sys.modules[module])
        for name, (module, get, _) in _SETTINGS.items()
        if module in sys.modules
    }
    return {**found, _RANDOM: lambda: random_state}


def is_setting(name: str) -> bool:
    return name in _SETTINGS


def restore(name: str, value: Any) -> None:
    module, _, put = _SETTINGS[name]
    put(importlib.import_module(module), value)


def _pandas_options(pandas: Any) -> Json:
    config = pandas._config.config
    options = {key: option.defval for key, option in config._registered_options.items()}
    values = {key: _lookup(config._global_config, key) for key in options}
    return {key: value for key, value in values.items() if value != options[key] or key in _WIDENED}


def _lookup(tree: Any, key: str) -> Any:
    for step in key.split("."):
        tree = tree[step]
    return tree


def _set_pandas_options(pandas: Any, options: Json) -> None:
    for key, value in options.items():
        pandas.set_option(key, value)


def _rc_params(matplotlib: Any) -> Json:
    stock = dict(dict.items(matplotlib.rcParamsOrig))  # reading "backend" would choose one
    return {
        key: value
        for key, value in dict.items(matplotlib.rcParams)
        if key not in _BACKEND_PARAMS and value != stock.get(key)
    }


def _set_rc_params(matplotlib: Any, params: Json) -> None:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.get_backend()  # the inline backend overwrites some of these as it loads
    matplotlib.rcParams.update(params)


def _numpy_options(numpy: Any) -> Any:
    return numpy.get_printoptions(), numpy.geterr()


def _set_numpy_options(numpy: Any, options: Any) -> None:
    numpy.set_printoptions(**options[0])
    numpy.seterr(**options[1])


def _warning_filters(_: Any) -> list[Any]:
    """Libraries add their own filters again when they are imported."""
    return [entry for entry in warnings.filters if entry[2].__module__ == "builtins"]


def _set_warning_filters(_: Any, saved: list[Any]) -> None:
    merged = [*saved, *(entry for entry in warnings.filters if entry not in saved)]
    warnings.resetwarnings()
    warnings.filters.extend(merged)  # type: ignore[attr-defined]


_RANDOM = "(random state)"
# Name: module, getter, setter. Checkpoints hold these names.
_SETTINGS: dict[str, tuple[str, Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    "(pandas options)": ("pandas", _pandas_options, _set_pandas_options),
    "(matplotlib rcParams)": ("matplotlib", _rc_params, _set_rc_params),
    "(numpy options)": ("numpy", _numpy_options, _set_numpy_options),
    "(numpy random state)": (
        "numpy.random",
        lambda m: m.get_state(False),
        lambda m, v: m.set_state(v),
    ),
    "(decimal context)": ("decimal", lambda m: m.getcontext(), lambda m, v: m.setcontext(v)),
    "(recursion limit)": (
        "sys",
        lambda m: m.getrecursionlimit(),
        lambda m, v: m.setrecursionlimit(v),
    ),
    "(warning filters)": ("warnings", _warning_filters, _set_warning_filters),
    _RANDOM: ("random", lambda _: random.getstate(), lambda m, v: m.setstate(v)),
}
