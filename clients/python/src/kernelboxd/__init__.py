"""Client for kernelboxd: a lasting, sandboxed Python for each agent conversation."""

from ._async_client import AsyncClient
from ._client import Client
from ._errors import KernelBoxError, NotFoundError, OverloadedError, UnreachableError
from ._types import (
    CellError,
    Checkpoint,
    CommandResult,
    Directory,
    DirectoryEntry,
    Display,
    Execution,
    File,
    Namespace,
    Output,
    Reply,
    Session,
    SessionOptions,
    Skipped,
    Usage,
    Variable,
)

__all__ = [
    "AsyncClient",
    "CellError",
    "Checkpoint",
    "Client",
    "CommandResult",
    "Directory",
    "DirectoryEntry",
    "Display",
    "Execution",
    "File",
    "KernelBoxError",
    "Namespace",
    "NotFoundError",
    "Output",
    "OverloadedError",
    "Reply",
    "Session",
    "SessionOptions",
    "Skipped",
    "UnreachableError",
    "Usage",
    "Variable",
]
