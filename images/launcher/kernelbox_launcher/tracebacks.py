"""Short, plain tracebacks for a model: where its own code failed, and little else."""

import builtins
import contextlib
import io
import linecache
import os
import re
import sys
import traceback
from itertools import groupby
from typing import NamedTuple

from .commands import BashError
from .limits import Json, shorten

_VALUE_CHARS = 4000
_LINE_CHARS = 240
_FRAMES = 14
_CAUSES = 3
_GROUP_MEMBERS = 5
_GROUP_DEPTH = 3
_LINES = 80
_LONGEST_CYCLE = 6

_MACHINERY = re.compile(r"(kernelbox_launcher|IPython|ipykernel|importlib|decorator)(\.|$)")
_LIBRARY_ROOT = re.compile(rf".*/(site|dist)-packages/|{re.escape(os.path.dirname(os.__file__))}/")
_HINT = re.compile(r"\. (Did you (?:mean|forget)[^\n]*)")
_GROUP = getattr(builtins, "BaseExceptionGroup", ())


class _Frame(NamedTuple):
    file: str
    line: int
    function: str

    def is_library(self) -> bool:
        if self.file.startswith("<"):
            return self.file.startswith("<frozen")
        # Compiled extensions give paths such as pandas/_libs/index.pyx.
        return bool(_LIBRARY_ROOT.match(self.file)) or not os.path.exists(self.file)

    def __str__(self) -> str:
        text = f"{_LIBRARY_ROOT.sub('', self.file)}:{self.line}"
        if self.function != "<module>":
            text += f" in {self.function}"
        source = linecache.getline(self.file, self.line).strip()
        if not source or (source.startswith("raise") and self.is_library()):
            return text
        return f"{text}: {shorten(source, _LINE_CHARS)}"


def name(error: BaseException) -> str:
    return shorten(type(error).__name__, _LINE_CHARS)


def value(error: BaseException, limit: int = _VALUE_CHARS) -> str:
    """Returns an exception's message, bounded, even if its __str__ fails."""
    try:
        if isinstance(error, SystemExit) and isinstance(error.code, int):
            return f"exit code {error.code:d}"
        located = isinstance(error, SyntaxError) and error.lineno and error.msg
        return shorten(str(located or error), limit)
    except BaseException:
        return "<str() of the exception failed>"


def describe(error: BaseException) -> list[str]:
    """Returns the lines that follow "Name: value"."""
    if isinstance(error, BashError):
        return []
    try:
        lines = _with_causes(error, depth=0)
    except Exception as problem:  # an exception's attributes can be anything
        return [f"(no traceback: {name(problem)})"]
    return _without_middle(lines, _LINES, "lines")


def failure(error: BaseException, lines: list[str]) -> Json:
    """Returns the content of an error message."""
    return {"ename": name(error), "evalue": value(error), "traceback": lines}


def is_group(error: BaseException) -> bool:
    return isinstance(error, _GROUP)


def _with_causes(error: BaseException, depth: int) -> list[str]:
    lines = _body(error, depth)
    causes, said = [], {_title(error)}
    for link, cause in chain(error):
        frames = _frames(cause)
        if any(not frame.is_library() for frame in frames):
            causes.append([f"{link} {_title(cause)}", *_indent(_body(cause, depth))])
        elif _title(cause) not in said:
            causes.append([f"{link} {_title(cause)}"])
        said.add(_title(cause))
    if len(causes) > _CAUSES:
        causes[_CAUSES - 1 : -1] = [[f"[{len(causes) - _CAUSES} more causes]"]]
    return lines + [line for cause in causes for line in cause]


def chain(error: BaseException) -> list[tuple[str, BaseException]]:
    links: list[tuple[str, BaseException]] = []
    seen = {id(error)}
    while len(links) < 100:
        if error.__cause__ is not None:
            link, error = "Caused by", error.__cause__
        elif error.__context__ is not None and not error.__suppress_context__:
            link, error = "While handling", error.__context__
        else:
            break
        if id(error) in seen:
            break
        seen.add(id(error))
        links.append((link, error))
    return links


def _body(error: BaseException, depth: int) -> list[str]:
    frames = _frames(error)
    shown = [frame for frame in frames[:-1] if not frame.is_library()] + frames[-1:]
    lines = _without_middle(_collapse(shown), _FRAMES, "frames")
    if isinstance(error, SyntaxError):
        lines += _syntax(error)
    lines += _hint(error)
    lines += [shorten(str(note), 1000) for note in getattr(error, "__notes__", ())[:5]]
    if is_group(error) and depth < _GROUP_DEPTH:
        members = error.exceptions  # type: ignore[attr-defined, unused-ignore]
        for number, member in enumerate(members[:_GROUP_MEMBERS], 1):
            lines += [f"{number}. {_title(member)}", *_indent(_with_causes(member, depth + 1))]
        if len(members) > _GROUP_MEMBERS:
            lines.append(f"[{len(members) - _GROUP_MEMBERS} more exceptions]")
    return lines


def _frames(error: BaseException) -> list[_Frame]:
    return [
        _Frame(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not _MACHINERY.match(str(frame.f_globals.get("__name__")))
    ]


def _collapse(frames: list[_Frame]) -> list[str]:
    """Shows a recursion, direct or mutual, once."""
    lines: list[str] = []
    at = 0
    while at < len(frames):
        size, times = next(
            ((n, t) for n in range(1, _LONGEST_CYCLE + 1) if (t := _repeats(frames, at, n)) > 2),
            (1, 1),
        )
        lines += map(str, frames[at : at + size])
        if times > 1:
            what = "frame" if size == 1 else f"{size} frames"
            lines.append(f"[last {what} repeated {times - 1} more times]")
        at += size * times
    return lines


def _repeats(frames: list[_Frame], at: int, size: int) -> int:
    blocks = (frames[start : start + size] for start in range(at, len(frames), size))
    return sum(1 for _ in next(groupby(blocks))[1])


def _syntax(error: SyntaxError) -> list[str]:
    if not error.lineno:
        return []
    place = f"{error.filename}:{error.lineno}"
    text = (error.text or linecache.getline(error.filename or "", error.lineno)).split("\n")[0]
    if not text.strip():
        return [place]
    column = min(max((error.offset or 1) - 1, 0), len(text))
    start = max(len(text) - len(text.lstrip()), column - _LINE_CHARS // 2)
    return [place, "  " + text[start : start + _LINE_CHARS], "  " + " " * (column - start) + "^"]


def _hint(error: BaseException) -> list[str]:
    """Returns Python's own "Did you mean", which is not part of an exception's message."""
    if not isinstance(error, (NameError, AttributeError, ImportError)):
        return []
    if sys.version_info >= (3, 12):
        report = traceback.TracebackException.from_exception(error, lookup_lines=False)
        text = "".join(report.format_exception_only())
    else:  # only the interpreter's own printer works it out
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            sys.__excepthook__(type(error), error, error.__traceback__)
        text = printed.getvalue().rstrip("\n").rpartition("\n")[2]
    hints = _HINT.findall(text)[-1:]
    return [shorten(hint, _LINE_CHARS) for hint in hints if hint not in value(error)]


def _title(error: BaseException) -> str:
    # A worker process sends its whole traceback as a cause's message.
    limit = 2000 if name(error).endswith("RemoteTraceback") else 400
    return f"{name(error)}: {value(error, limit)}".removesuffix(": ")


def _indent(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]


def _without_middle(lines: list[str], limit: int, what: str) -> list[str]:
    if len(lines) <= limit + 1:
        return lines
    return [*lines[: limit // 2], f"[{len(lines) - limit} more {what}]", *lines[-limit // 2 :]]
