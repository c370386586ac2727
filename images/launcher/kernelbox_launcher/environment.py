"""The directory that a kernel starts in, and the variables that are set for one cell alone."""

import contextlib
import os
from collections.abc import Iterator, Mapping

_DIRECTORY = "KERNELBOX_CWD"


def enter_directory(env: Mapping[str, str]) -> None:
    if _DIRECTORY in env:
        os.chdir(env[_DIRECTORY])


@contextlib.contextmanager
def for_cell(env: object) -> Iterator[None]:
    """Afterwards each variable is as it was, unless the cell has set it itself."""
    given = env if isinstance(env, dict) else {}
    before = {}
    for name, value in given.items():
        with contextlib.suppress(TypeError, ValueError, OSError):  # a notebook can send anything
            old = os.environ.get(name)
            os.environ[name] = value
            before[name] = old
    try:
        yield
    finally:
        for name, old in before.items():
            if os.environ.get(name) != given[name]:
                continue
            if old is None:
                del os.environ[name]
            else:
                os.environ[name] = old
