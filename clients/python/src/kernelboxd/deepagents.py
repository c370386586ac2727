"""A Deep Agents backend on kernelboxd. Needs ``kernelboxd[deepagents]``."""

import uuid
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from deepagents.backends.protocol import (
    ExecuteOffloadResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
)
from deepagents.backends.sandbox import BaseSandbox
from langchain_core.runnables import ensure_config

from . import _calls
from ._async_client import AsyncClient
from ._client import Client
from ._errors import KernelBoxError, blames_arguments
from ._transport import asend, send
from ._travel import Place, asend_from, place_of, send_from
from ._types import CommandResult, File, SessionID, SessionOptions
from ._upload import Upload
from .langchain import get_session_id_from_config

__all__ = ["KernelBoxSandbox"]

_TIMED_OUT = 124  # as timeout(1) and Deep Agents' own backends report it
_NOT_RUN = 126

# The daemon's codes that are about one file, as Deep Agents names them.
_FILE_ERRORS = {
    "file_not_found": "file_not_found",
    "session_not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_directory": "is_directory",
    "invalid_path": "invalid_path",
    "not_directory": "invalid_path",
    "not_regular_file": "invalid_path",
    "symlink_loop": "invalid_path",
}
# Those it has no name for. The daemon's explanation is passed on.
_OTHER_FILE_ERRORS = ("disk_full", "too_large", "session_expired")

# The file tools run commands too, and parse their output, so a notice must stay out of those.
_model_reads: ContextVar[bool] = ContextVar("kernelboxd_model_reads", default=False)


class KernelBoxSandbox(BaseSandbox):
    """Gives a deep agent the shell and files of a kernelboxd session.

    A ``KernelBoxTool`` on the same session sees the same files.
    Only a sandbox from ``create`` is ever destroyed.

    Args:
        session_id: The session to use, created when first needed; by default each run's thread id.
        client: The daemon to use, for sync and async calls alike; by default that of ``Client()``.
        options: The profile, environment, labels and lifetimes of the sessions that it creates.
        timeout: Seconds for a command that gives none; by default the daemon's.
        time_travel: As for ``KernelBoxTool``. Give both the same value if they share a session.
    """

    def __init__(
        self,
        session_id: SessionID | None = None,
        *,
        client: Client | AsyncClient | None = None,
        options: SessionOptions | None = None,
        timeout: float | None = None,
        time_travel: bool = False,
    ) -> None:
        self._session_id = None if session_id is None else _calls.session_text(session_id)
        self._target = (client or Client())._target
        self._options = options
        self._timeout = timeout
        self._time_travel = time_travel
        self._owned = False

    @classmethod
    def create(cls, **settings: Any) -> "KernelBoxSandbox":
        """Start a new session, which ``close`` destroys. Keywords are the constructor's."""
        sandbox = cls._owning(settings)
        send(sandbox._target, _calls.ensure_session(sandbox.id, sandbox._options))
        return sandbox

    @classmethod
    async def acreate(cls, **settings: Any) -> "KernelBoxSandbox":
        """Do ``create`` without blocking."""
        sandbox = cls._owning(settings)
        await asend(sandbox._target, _calls.ensure_session(sandbox.id, sandbox._options))
        return sandbox

    @classmethod
    def attach(cls, session_id: SessionID, **settings: Any) -> "KernelBoxSandbox":
        """Use an existing session or raise ``NotFoundError``. Keywords are the constructor's."""
        sandbox = cls(session_id, **settings)
        send(sandbox._target, _calls.get_session(session_id))
        return sandbox

    @classmethod
    async def aattach(cls, session_id: SessionID, **settings: Any) -> "KernelBoxSandbox":
        """Do ``attach`` without blocking."""
        sandbox = cls(session_id, **settings)
        await asend(sandbox._target, _calls.get_session(session_id))
        return sandbox

    @classmethod
    def _owning(cls, settings: dict[str, Any]) -> "KernelBoxSandbox":
        sandbox = cls(uuid.uuid4(), **settings)
        sandbox._owned = True
        return sandbox

    def close(self) -> None:
        """Destroy the session if ``create`` made it."""
        if self._owned:
            send(self._target, _calls.delete_session(self.id))

    async def aclose(self) -> None:
        """Do ``close`` without blocking."""
        if self._owned:
            await asend(self._target, _calls.delete_session(self.id))

    def __enter__(self) -> "KernelBoxSandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "KernelBoxSandbox":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def id(self) -> str:
        """The id of the session that a call made here would use."""
        return (
            get_session_id_from_config(ensure_config())
            if self._session_id is None
            else self._session_id
        )

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run a shell command beside the kernel."""
        call = partial(self._command, command, timeout)
        try:
            return _ran(send_from(self._place(), self._target, call))
        except KernelBoxError as error:
            return _refused(error)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Do ``execute`` without blocking."""
        call = partial(self._command, command, timeout)
        try:
            return _ran(await asend_from(self._place(), self._target, call))
        except KernelBoxError as error:
            return _refused(error)

    def execute_with_offload(self, *args: Any, **kwargs: Any) -> ExecuteOffloadResult:
        """Run the model's own command, whose output also carries any notice."""
        with _for_the_model():
            return super().execute_with_offload(*args, **kwargs)

    async def aexecute_with_offload(self, *args: Any, **kwargs: Any) -> ExecuteOffloadResult:
        """Do ``execute_with_offload`` without blocking."""
        with _for_the_model():
            return await super().aexecute_with_offload(*args, **kwargs)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Write files, in order, to absolute paths. Each succeeds or fails by itself."""
        if self._options:  # an upload would create the session without them
            send(self._target, _calls.ensure_session(self.id, self._options))
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            with _noting_failure(response):
                send_from(self._place(), self._target, partial(self._upload, path, content))
        return responses

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        """Do ``upload_files`` without blocking."""
        if self._options:
            await asend(self._target, _calls.ensure_session(self.id, self._options))
        responses = [FileUploadResponse(path) for path, _ in files]
        for response, (path, content) in zip(responses, files, strict=True):
            with _noting_failure(response):
                await asend_from(self._place(), self._target, partial(self._upload, path, content))
        return responses

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Read files, in order, from absolute paths. Each succeeds or fails by itself."""
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            with _noting_failure(response):
                call = partial(_calls.download, self.id, _absolute(response.path))
                response.content = send_from(self._place(), self._target, call)
        return responses

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        """Do ``download_files`` without blocking."""
        responses = [FileDownloadResponse(path) for path in paths]
        for response in responses:
            with _noting_failure(response):
                call = partial(_calls.download, self.id, _absolute(response.path))
                response.content = await asend_from(self._place(), self._target, call)
        return responses

    def _place(self) -> Place | None:
        return place_of(ensure_config()["configurable"]) if self._time_travel else None

    def _command(
        self, command: str, timeout: float | None, step: _calls.Step | None
    ) -> _calls.Call[CommandResult]:
        return _calls.command(
            self.id,
            command,
            timeout=timeout or self._timeout,
            env=None,
            options=self._options,
            step=step,
            observe=not _model_reads.get(),
        )

    def _upload(self, path: str, content: bytes, step: _calls.Step | None) -> _calls.Call[File]:
        return _calls.upload(self.id, _absolute(path), Upload(content), step)


@contextmanager
def _for_the_model() -> Generator[None, None, None]:
    token = _model_reads.set(True)
    try:
        yield
    finally:
        _model_reads.reset(token)


def _ran(result: CommandResult) -> ExecuteResponse:
    output, exit_code = result.output, result.exit_code
    if result.timed_out:
        output, exit_code = (
            f"{output}\n[The command timed out and was stopped. Give a longer timeout.]",
            _TIMED_OUT,
        )
    elif result.cancelled:
        output += "\n[The command was cancelled.]"
    elif result.disk_full:
        output += "\n[The command was stopped: the disk is full. Delete some files.]"
    if result.notice:
        output += f"\n[NOTICE: {result.notice}]"
    return ExecuteResponse(output, exit_code, result.truncated)


def _refused(error: KernelBoxError) -> ExecuteResponse:
    # The rest must raise: file tools parse output, and would take an outage for an empty folder.
    if not (blames_arguments(error) or error.code == "invalid_path"):
        raise error
    return ExecuteResponse(f"The command was not run. {error.detail}", _NOT_RUN)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise KernelBoxError("invalid_path", "Deep Agents paths are absolute.")
    return path


@contextmanager
def _noting_failure(
    response: FileUploadResponse | FileDownloadResponse,
) -> Generator[None, None, None]:
    try:
        yield
    except KernelBoxError as error:
        if (
            error.code not in _FILE_ERRORS
            and error.code not in _OTHER_FILE_ERRORS
            and not blames_arguments(error)
        ):
            raise
        response.error = _FILE_ERRORS.get(error.code, str(error))
