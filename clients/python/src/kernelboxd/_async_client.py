"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Mapping

from . import _calls
from ._endpoint import Target
from ._transport import asend, astream
from ._types import (
    Checkpoint,
    CommandResult,
    Directory,
    Display,
    Execution,
    File,
    Namespace,
    Output,
    Reply,
    Session,
    SessionID,
    SessionOptions,
    Usage,
)
from ._upload import Source, Upload, from_loop


class AsyncClient:
    """``Client`` for asyncio, with the same arguments. It serves any number of event loops."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, retry_for: float = 60
    ) -> None:
        self._target = Target(url, api_key, retry_for)

    def __repr__(self) -> str:
        return f"AsyncClient({self._target.endpoint.url!r})"

    async def execute(
        self,
        session_id: SessionID,
        code: str,
        *,
        language: str = "python",
        timeout: float | None = None,
        max_output_chars: int | None = None,
        observe: bool = False,
        checkpoint: bool = False,
        idempotency_key: str | None = None,
        options: SessionOptions | None = None,
    ) -> Reply:
        """Run a cell at most once, creating the session if needed. Failing code is a Reply too."""
        call = _calls.execute(
            session_id,
            code,
            language=language,
            timeout=timeout,
            max_output_chars=max_output_chars,
            observe=observe or None,
            checkpoint=checkpoint or None,
            idempotency_key=idempotency_key,
            options=options,
        )
        return await asend(self._target, call)

    def stream_execute(
        self,
        session_id: SessionID,
        code: str,
        *,
        language: str = "python",
        timeout: float | None = None,
        max_output_chars: int | None = None,
        observe: bool = False,
        checkpoint: bool = False,
        idempotency_key: str | None = None,
        options: SessionOptions | None = None,
    ) -> AsyncGenerator[Output | Display | Reply, None]:
        """Like ``execute``, but yield outputs and then the Reply. Closing early stops the cell."""
        call = _calls.execute(
            session_id,
            code,
            language=language,
            timeout=timeout,
            max_output_chars=max_output_chars,
            observe=observe or None,
            checkpoint=checkpoint or None,
            idempotency_key=idempotency_key,
            options=options,
        )
        return astream(self._target, _calls.streamed_execute(call))

    async def interrupt(self, session_id: SessionID, *, idempotency_key: str | None = None) -> bool:
        """Stop the running cell, or just the call with that key. Say whether there was one."""
        return await asend(self._target, _calls.interrupt(session_id, idempotency_key))

    async def restart(self, session_id: SessionID) -> Session:
        """Start a new kernel. Variables are lost and files stay."""
        return await asend(self._target, _calls.restart(session_id))

    async def variables(self, session_id: SessionID) -> Namespace:
        """Describe the kernel's variables."""
        return await asend(self._target, _calls.variables(session_id))

    async def executions(self, session_id: SessionID) -> AsyncIterator[Execution]:
        """Yield the session's history, fetching pages as needed."""
        cursor = None
        while True:
            page = await asend(self._target, _calls.executions(session_id, cursor))
            for execution in page.executions:
                yield execution
            if not (cursor := page.next_cursor):
                return

    async def usage(self, session_id: SessionID) -> Usage:
        """Measure the session's sandbox without waking or renewing it."""
        return await asend(self._target, _calls.usage(session_id))

    async def checkpoint(self, session_id: SessionID) -> Checkpoint:
        """Save the variables and files. ``Checkpoint.skipped`` names what could not be saved."""
        return await asend(self._target, _calls.checkpoint(session_id))

    async def checkpoints(self, session_id: SessionID) -> tuple[Checkpoint, ...]:
        """List the session's checkpoints, oldest first, without waking or renewing it."""
        return await asend(self._target, _calls.checkpoints(session_id))

    async def restore(self, session_id: SessionID, checkpoint_id: str) -> Session:
        """Put the variables and files back to a checkpoint."""
        return await asend(self._target, _calls.restore(session_id, checkpoint_id))

    async def fork(
        self, session_id: SessionID, to: SessionID, *, checkpoint_id: str | None = None
    ) -> Session:
        """Make the new, independent session ``to`` from the present state or a checkpoint."""
        return await asend(self._target, _calls.fork(session_id, to, checkpoint_id))

    async def hibernate(self, session_id: SessionID) -> Session:
        """Save the session and free its sandbox. The next cell, command or file call wakes it."""
        return await asend(self._target, _calls.hibernate(session_id))

    async def ensure_session(
        self, session_id: SessionID, *, options: SessionOptions | None = None
    ) -> Session:
        """Get the session, creating it if needed."""
        return await asend(self._target, _calls.ensure_session(session_id, options))

    async def get_session(self, session_id: SessionID) -> Session:
        """Get the session without waking or renewing it."""
        return await asend(self._target, _calls.get_session(session_id))

    async def list_sessions(
        self, *, labels: Mapping[str, str] | None = None, status: str | None = None
    ) -> AsyncIterator[Session]:
        """Yield the sessions with all these labels and this status, fetching pages as needed."""
        cursor = None
        while True:
            page = await asend(self._target, _calls.list_sessions(labels, status, cursor))
            for session in page.sessions:
                yield session
            if not (cursor := page.next_cursor):
                return

    async def delete_session(self, session_id: SessionID) -> None:
        """Remove the session with its variables and files, if it exists."""
        await asend(self._target, _calls.delete_session(session_id))

    async def delete_sessions(self, *, labels: Mapping[str, str]) -> int:
        """Remove the sessions that have all these labels, and count them."""
        return await asend(self._target, _calls.delete_sessions(labels))

    async def run_command(
        self,
        session_id: SessionID,
        command: str,
        *,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        encoding: str | None = None,
        command_id: str | None = None,
        observe: bool = False,
        options: SessionOptions | None = None,
    ) -> CommandResult:
        """Run a shell command beside the kernel, creating the session if needed.

        It is never sent again once it may have run. With ``encoding="base64"`` the output comes in
        base64, exact to the byte. ``command_id`` names it for ``cancel_command``.
        ``observe`` leaves any notice for a command whose output the model reads.
        """
        call = _calls.command(
            session_id,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            encoding=encoding,
            command_id=command_id,
            observe=observe or None,
            options=options,
        )
        return await asend(self._target, call)

    def stream_command(
        self,
        session_id: SessionID,
        command: str,
        *,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        encoding: str | None = None,
        command_id: str | None = None,
        observe: bool = False,
        options: SessionOptions | None = None,
    ) -> AsyncGenerator[Output | CommandResult, None]:
        """Like ``run_command``, but yield output and then the result. Closing early stops it."""
        call = _calls.command(
            session_id,
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            encoding=encoding,
            command_id=command_id,
            observe=observe or None,
            options=options,
        )
        return astream(self._target, _calls.streamed_command(call))

    async def cancel_command(self, session_id: SessionID, command_id: str) -> None:
        """Stop a command and the processes that it started."""
        await asend(self._target, _calls.cancel_command(session_id, command_id))

    async def upload(
        self, session_id: SessionID, path: str, data: Source | AsyncIterable[bytes]
    ) -> File:
        """Write a file atomically, making its parents and the session if needed."""
        if isinstance(data, AsyncIterable):
            data = from_loop(data, asyncio.get_running_loop())
        return await asend(self._target, _calls.upload(session_id, path, Upload(data)))

    async def download(self, session_id: SessionID, path: str) -> bytes:
        """Read a whole file."""
        return await asend(self._target, _calls.download(session_id, path))

    def stream_download(self, session_id: SessionID, path: str) -> AsyncGenerator[bytes, None]:
        """Yield a file in pieces. A download that is cut short raises."""
        return astream(self._target, _calls.stream_download(session_id, path))

    async def list_directory(self, session_id: SessionID, path: str = "/workspace") -> Directory:
        """List a directory."""
        return await asend(self._target, _calls.list_directory(session_id, path))

    async def delete_file(
        self, session_id: SessionID, path: str, *, recursive: bool = False
    ) -> None:
        """Remove a file or an empty directory, or with ``recursive`` a whole tree."""
        await asend(self._target, _calls.delete_file(session_id, path, recursive=recursive))
