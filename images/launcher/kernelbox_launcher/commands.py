"""Shell commands: bash cells, `!cmd` and os.system.

A command writes straight to the kernel's descriptors, so it ends when its shell does, whatever it
left running. It has its own process group, so an interrupt ends it and no earlier cell's child.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from typing import IO, Any

from . import stdio
from .interrupts import interrupts
from .limits import REPLACE

# The script comes on a descriptor, because an argument holds only 128 KiB.
_SCRIPT_FD = 9
_RUN_SCRIPT = f'IFS= read -rd "" -u {_SCRIPT_FD} __cell; exec {_SCRIPT_FD}<&-; eval "$__cell"'
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
_INTERRUPT_GRACE_SECONDS = 0.1


class BashError(Exception):
    """A bash cell failed."""

    def _render_traceback_(self) -> list[str]:
        return [f"BashError: {self}"]


def check_bash(script: str) -> None:
    """Runs a bash cell and raises BashError unless it succeeds."""
    code = bash(script)
    if code > 0:
        raise BashError(f"exit code {code}")
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        raise BashError(f"killed by {names.get(-code, f'signal {-code}')}")


def bash(script: str) -> int:
    """Runs a script and returns its exit code, negative for a signal."""
    with _following(sys.stdout, 1) as stdout, _following(sys.stderr, 2) as stderr:
        return _bash(script, stdout, stderr)


def bash_output(script: str) -> tuple[str, int]:
    """Runs a script and returns its stdout and stderr together, and its exit code."""
    with _memory_file() as output:
        code = _bash(script, output.fileno(), output.fileno())
        return _read(output), code


def system(command: Any) -> int:
    """os.system, without C's habit of ignoring SIGINT until the command ends."""
    sys.audit("os.system", command)
    return _run(["/bin/sh", "-c", os.fsdecode(command)], [])


def _bash(script: str, stdout: int, stderr: int) -> int:
    if "\0" in script:
        raise BashError("a script cannot hold a NUL character")
    with _memory_file() as source:
        source.write(script.encode("utf-8", REPLACE))
        source.seek(0)
        actions: list[tuple[Any, ...]] = [
            (os.POSIX_SPAWN_DUP2, old, new)
            for old, new in ((stdout, 1), (stderr, 2), (source.fileno(), _SCRIPT_FD))
            if old != new
        ]
        actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
        status = _run(["/bin/bash", "-c", _RUN_SCRIPT, "bash"], actions)
    return os.waitstatus_to_exitcode(status)


def _run(argv: list[str], actions: list[tuple[Any, ...]]) -> int:
    stdio.flush()
    pid = 0
    try:
        with interrupts:
            pid = os.posix_spawn(
                argv[0],
                argv,
                os.environ,
                file_actions=actions,
                setpgroup=0,
                setsigdef=(signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ),
            )
        status = os.waitpid(pid, 0)[1]
    except BaseException:
        if pid:
            with contextlib.suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
        raise
    code = os.waitstatus_to_exitcode(status)
    if -code in _STOP_SIGNALS or code - 128 in _STOP_SIGNALS:
        # Whoever is stopping the cell may have reached its child first.
        time.sleep(_INTERRUPT_GRACE_SECONDS)
    return status


@contextlib.contextmanager
def _following(stream: Any, fd: int) -> Iterator[int]:
    """Yields a descriptor that leads where `stream` does, under %%capture too."""
    if not stdio.is_redirected(stream):
        yield fd
        return
    with _memory_file() as output:
        try:
            yield output.fileno()
        finally:
            stream.write(_read(output))


def _memory_file() -> IO[bytes]:
    """A file that needs no free disk."""
    return open(os.memfd_create("kernelbox"), "w+b")


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
