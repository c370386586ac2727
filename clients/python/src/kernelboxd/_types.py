"""What calls take and return. Statuses are plain strings, since a newer daemon may add some."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

SessionID = str | int | UUID


@dataclass(frozen=True, kw_only=True, slots=True)
class SessionOptions:
    """How to set a session up when a call has to create it. Times are in seconds."""

    profile: str | None = None
    env: Mapping[str, str] | None = field(default=None, repr=False)  # may hold secrets
    labels: Mapping[str, str] | None = None
    ttl: float | None = None
    idle_ttl: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Session:
    """A thread's sandbox. ``status`` is idle, busy, starting, hibernated or expired."""

    id: str
    status: str
    kernel_id: str = ""
    profile: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    generation: int = 0
    created_at: datetime
    last_used_at: datetime
    expires_at: datetime | None = None
    ttl: float | None = None
    idle_ttl: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Output:
    """A piece of streamed text. ``stream`` is stdout, stderr, or notice where some is left out."""

    stream: str
    text: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Display:
    """A plot or other rich output, by MIME type. Binary types are in base64."""

    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, slots=True)
class CellError:
    """The exception that ended a cell."""

    name: str = ""
    value: str = ""
    traceback: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class File:
    """A file in the sandbox, with its size in bytes."""

    path: str
    size: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Skipped:
    """A variable or a file that a checkpoint lacks."""

    name: str
    reason: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Checkpoint:
    """A session's saved variables and files.

    Attributes:
        kind: manual, auto or step.
        execution: The number of the last cell before it.
        bytes: The size of its variables and files.
        stored_bytes: What it added to the store.
    """

    id: str
    kind: str = ""
    created_at: datetime
    execution: int = 0
    bytes: int = 0
    stored_bytes: int = 0
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Usage:
    """What a sandbox is using now. ``pids`` counts processes and threads."""

    memory_bytes: int = 0
    disk_bytes: int = 0
    pids: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Reply:
    """The outcome of a cell.

    Attributes:
        status: ok, error, timeout, interrupted, crashed or aborted.
        text: The whole outcome, written and cut to size for a model.
        result: The last expression's value as text, if it had one.
        files: What the cell made or changed under /workspace.
        state: What became of the variables: kept, restored, rewound or lost.
        replayed: An earlier request with the same idempotency key ran the code.
        checkpoint: The one that the call asked for. If that failed, ``text`` says why.
    """

    status: str
    text: str
    stdout: str = ""
    stderr: str = ""
    result: str | None = None
    error: CellError | None = None
    displays: tuple[Display, ...] = ()
    files: tuple[File, ...] = ()
    truncated: bool = False
    state: str = ""
    generation: int = 0
    replayed: bool = False
    execution_id: str = ""
    duration_ms: float = 0
    checkpoint: Checkpoint | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Execution:
    """A cell in a session's history."""

    id: str
    number: int = 0
    source: str = ""
    language: str = ""
    code: str = ""
    status: str
    text: str = ""
    started_at: datetime
    duration_ms: float = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Variable:
    """A name in the kernel, with the length or shape of its value where it has one."""

    name: str
    type: str
    size: int | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Namespace:
    """The kernel's variables. ``truncated`` says that there are more."""

    variables: tuple[Variable, ...] = ()
    truncated: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class CommandResult:
    """The outcome of a shell command. ``output`` is stdout and stderr interleaved.

    ``notice`` tells of lost files, once, and of hosts that the command was refused.
    """

    exit_code: int
    output: str = ""
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    timed_out: bool = False
    cancelled: bool = False
    disk_full: bool = False
    duration_ms: float = 0
    notice: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class DirectoryEntry:
    """One name in a directory. ``type`` is file, directory, symlink or other."""

    name: str
    type: str
    size: int = 0
    mode: int = 0
    modified_at: datetime


@dataclass(frozen=True, kw_only=True, slots=True)
class Directory:
    """A listing. ``truncated`` says that there are more entries."""

    path: str
    entries: tuple[DirectoryEntry, ...] = ()
    truncated: bool = False
