"""The blocking client."""

from collections.abc import Generator, Iterator, Mapping

from . import _calls
from ._endpoint import Target
from ._transport import send, stream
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
from ._upload import Source, Upload


class Client:
    """A kernelboxd daemon. Safe to share between threads, free to make, and with nothing to close.

    Args:
        url: By default KERNELBOX_URL, else http://127.0.0.1:8080.
        api_key: By default KERNELBOX_API_KEY, else the key that a daemon on this machine generated.
        retry_for: Seconds to keep trying through overload or a restart of the daemon.
    """

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, retry_for: float = 60
    ) -> None:
        self._target = Target(url, api_key, retry_for)

    def __repr__(self) -> str:
        return f"Client({self._target.endpoint.url!r})"

    def execute(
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
        """Run a cell at most once, creating the session if needed. Failing code is a Reply too.

        Args:
            session_id: The thread whose kernel runs the code.
            code: Python, or a script if ``language`` is bash.
            language: python or bash.
            timeout: Seconds from the start of the cell; by default the daemon's.
            max_output_chars: The budget of ``Reply.text``; by default the daemon's.
            observe: Leave any pending notice for the model's next call.
            checkpoint: Save the state after the cell, as ``Reply.checkpoint``.
            idempotency_key: A later call with this key gets this call's reply; by default random.
            options: How to set the session up if it is new.
        """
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
        return send(self._target, call)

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
    ) -> Generator[Output | Display | Reply, None, None]:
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
        return stream(self._target, _calls.streamed_execute(call))

    def interrupt(self, session_id: SessionID, *, idempotency_key: str | None = None) -> bool:
        """Stop the running cell, or just the call with that key. Say whether there was one."""
        return send(self._target, _calls.interrupt(session_id, idempotency_key))

    def restart(self, session_id: SessionID) -> Session:
        """Start a new kernel. Variables are lost and files stay."""
        return send(self._target, _calls.restart(session_id))

    def variables(self, session_id: SessionID) -> Namespace:
        """Describe the kernel's variables."""
        return send(self._target, _calls.variables(session_id))

    def executions(self, session_id: SessionID) -> Iterator[Execution]:
        """Yield the session's history, fetching pages as needed."""
        cursor = None
        while True:
            page = send(self._target, _calls.executions(session_id, cursor))
            yield from page.executions
            if not (cursor := page.next_cursor):
                return

    def usage(self, session_id: SessionID) -> Usage:
        """Measure the session's sandbox without waking or renewing it."""
        return send(self._target, _calls.usage(session_id))

    def checkpoint(self, session_id: SessionID) -> Checkpoint:
        """Save the variables and files. ``Checkpoint.skipped`` names what could not be saved."""
        return send(self._target, _calls.checkpoint(session_id))

    def checkpoints(self, session_id: SessionID) -> tuple[Checkpoint, ...]:
        """List the session's checkpoints, oldest first, without waking or renewing it."""
        return send(self._target, _calls.checkpoints(session_id))

    def restore(self, session_id: SessionID, checkpoint_id: str) -> Session:
        """Put the variables and files back to a checkpoint."""
        return send(self._target, _calls.restore(session_id, checkpoint_id))

    def fork(
        self, session_id: SessionID, to: SessionID, *, checkpoint_id: str | None = None
    ) -> Session:
        """Make the new, independent session ``to`` from the present state or a checkpoint."""
        return send(self._target, _calls.fork(session_id, to, checkpoint_id))

    def hibernate(self, session_id: SessionID) -> Session:
        """Save the session and free its sandbox. The next cell, command or file call wakes it."""
        return send(self._target, _calls.hibernate(session_id))

    def ensure_session(
        self, session_id: SessionID, *, options: SessionOptions | None = None
    ) -> Session:
        """Get the session, creating it if needed."""
        return send(self._target, _calls.ensure_session(session_id, options))

    def get_session(self, session_id: SessionID) -> Session:
        """Get the session without waking or renewing it."""
        return send(self._target, _calls.get_session(session_id))

    def list_sessions(
        self, *, labels: Mapping[str, str] | None = None, status: str | None = None
    ) -> Iterator[Session]:
        """Yield the sessions with all these labels and this status, fetching pages as needed."""
        cursor = None
        while True:
            page = send(self._target, _calls.list_sessions(labels, status, cursor))
            yield from page.sessions
            if not (cursor := page.next_cursor):
                return

    def delete_session(self, session_id: SessionID) -> None:
        """Remove the session with its variables and files, if it exists."""
        send(self._target, _calls.delete_session(session_id))

    def delete_sessions(self, *, labels: Mapping[str, str]) -> int:
        """Remove the sessions that have all these labels, and count them."""
        return send(self._target, _calls.delete_sessions(labels))

    def run_command(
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
        return send(self._target, call)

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
    ) -> Generator[Output | CommandResult, None, None]:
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
        return stream(self._target, _calls.streamed_command(call))

    def cancel_command(self, session_id: SessionID, command_id: str) -> None:
        """Stop a command and the processes that it started."""
        send(self._target, _calls.cancel_command(session_id, command_id))

    def upload(self, session_id: SessionID, path: str, data: Source) -> File:
        """Write a file atomically, making its parents and the session if needed."""
        return send(self._target, _calls.upload(session_id, path, Upload(data)))

    def download(self, session_id: SessionID, path: str) -> bytes:
        """Read a whole file."""
        return send(self._target, _calls.download(session_id, path))

    def stream_download(self, session_id: SessionID, path: str) -> Generator[bytes, None, None]:
        """Yield a file in pieces. A download that is cut short raises."""
        return stream(self._target, _calls.stream_download(session_id, path))

    def list_directory(self, session_id: SessionID, path: str = "/workspace") -> Directory:
        """List a directory."""
        return send(self._target, _calls.list_directory(session_id, path))

    def delete_file(self, session_id: SessionID, path: str, *, recursive: bool = False) -> None:
        """Remove a file or an empty directory, or with ``recursive`` a whole tree."""
        send(self._target, _calls.delete_file(session_id, path, recursive=recursive))
