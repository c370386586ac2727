"""Client for kernelboxd: a lasting, sandboxed Python for each agent conversation."""

from ._async_client import AsyncClient
from ._client import Client
from ._errors import KernelBoxError, NotFoundError, OverloadedError, UnreachableError
from ._types import (
    CellError,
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
    Variable,
)

__all__ = [
    "AsyncClient",
    "CellError",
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
    "UnreachableError",
    "Variable",
]
