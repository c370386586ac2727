"""Each route as a value: what to send, how to read the answer, and whether it may be sent twice."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode
from uuid import UUID

from ._decode import decode
from ._readers import ChunkReader, EventReader, Reader, WholeReader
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
from ._upload import Upload

T = TypeVar("T")
U = TypeVar("U")
Step = Mapping[str, Any]  # a place in a graph's history, as the HTTP API takes it

_MAX_ID_BYTES = 256
# The daemon's default --queue-timeout, and room to start a sandbox and to stop a stubborn cell.
_LONGEST_WAIT = 300.0 + 120.0
# Its default --max-timeout: the most that a call with no timeout of its own is likely to be given.
_LONGEST_RUN = 3600.0
# Its bound on saving or loading a checkpoint.
_LONGEST_SAVE = _LONGEST_WAIT + 600.0

_TEXT_EVENTS: dict[str, Callable[[bytes], Any]] = {
    "stdout": partial(decode, Output, stream="stdout"),
    "stderr": partial(decode, Output, stream="stderr"),
    "omitted": lambda _: Output(stream="notice", text="[Output was left out of this stream.]\n"),
}


@dataclass(slots=True, repr=False)
class Call(Generic[T]):
    method: str
    path: str
    reader: Reader[T]
    body: bytes | Upload | None = None
    accept: str = "application/json"
    repeatable: bool = True  # sending it again after it has run does no harm
    read_timeout: float = _LONGEST_WAIT
    cancel: "Cancel | None" = None  # for work that outlives a hang-up

    def streamed(self, reader: Reader[U]) -> "Call[U]":
        accept = "text/event-stream"
        return Call(
            self.method,
            self.path,
            reader,
            self.body,
            accept,
            self.repeatable,
            self.read_timeout,
            self.cancel,
        )


@dataclass(frozen=True, slots=True)
class Cancel:
    session_id: SessionID
    idempotency_key: str


@dataclass(frozen=True, kw_only=True)
class SessionPage:
    sessions: tuple[Session, ...] = ()
    next_cursor: str | None = None


@dataclass(frozen=True, kw_only=True)
class ExecutionPage:
    executions: tuple[Execution, ...] = ()
    next_cursor: str | None = None


@dataclass(frozen=True)
class _Checkpoints:
    checkpoints: tuple[Checkpoint, ...] = ()


@dataclass(frozen=True)
class _Deleted:
    deleted: int


@dataclass(frozen=True)
class _Interrupted:
    interrupted: bool


def execute(
    session_id: SessionID,
    code: str,
    *,
    timeout: float | None,
    idempotency_key: str | None,
    options: SessionOptions | None,
    **fields: object,
) -> Call[Reply]:
    key = idempotency_key or secrets.token_hex(16)
    body = _json(
        code=code, timeout=timeout, idempotency_key=key, session=_options(options) or None, **fields
    )
    path = _session(session_id, "execute")
    return Call(
        "POST",
        path,
        _read(Reply),
        body,
        read_timeout=_patience(timeout),
        cancel=Cancel(session_id, key),
    )


def streamed_execute(call: Call[Reply]) -> Call[Output | Display | Reply]:
    return call.streamed(
        EventReader[Output | Display | Reply](
            Reply, _TEXT_EVENTS | {"display": partial(decode, Display)}
        )
    )


def interrupt(session_id: SessionID, idempotency_key: str | None) -> Call[bool]:
    reader = WholeReader(lambda body: decode(_Interrupted, body).interrupted)
    body = _json(idempotency_key=idempotency_key)
    # Without a key, a second request could stop the next cell.
    return Call(
        "POST", _session(session_id, "interrupt"), reader, body, repeatable=bool(idempotency_key)
    )


def restart(session_id: SessionID) -> Call[Session]:
    return Call("POST", _session(session_id, "restart"), _read(Session), repeatable=False)


def variables(session_id: SessionID) -> Call[Namespace]:
    return Call("GET", _session(session_id, "variables"), _read(Namespace))


def executions(session_id: SessionID, cursor: str | None) -> Call[ExecutionPage]:
    return Call(
        "GET", _session(session_id, "executions") + _query(cursor=cursor), _read(ExecutionPage)
    )


def usage(session_id: SessionID) -> Call[Usage]:
    return Call("GET", _session(session_id, "usage"), _read(Usage))


def checkpoint(session_id: SessionID) -> Call[Checkpoint]:
    path = _session(session_id, "checkpoints")
    return Call("POST", path, _read(Checkpoint), read_timeout=_LONGEST_SAVE)


def checkpoints(session_id: SessionID) -> Call[tuple[Checkpoint, ...]]:
    reader = WholeReader(lambda body: decode(_Checkpoints, body).checkpoints)
    return Call("GET", _session(session_id, "checkpoints"), reader)


def restore(session_id: SessionID, checkpoint_id: str) -> Call[Session]:
    path, body = _session(session_id, "restore"), _json(checkpoint=checkpoint_id)
    # A second restore could take back another caller's cell.
    return Call("POST", path, _read(Session), body, repeatable=False, read_timeout=_LONGEST_SAVE)


def fork(session_id: SessionID, to: SessionID, checkpoint_id: str | None) -> Call[Session]:
    if checkpoint_id == "":  # the daemon would fork the present state
        raise ValueError("A checkpoint id cannot be empty.")
    path, body = _session(session_id, "fork"), _json(to=session_text(to), checkpoint=checkpoint_id)
    return Call("POST", path, _read(Session), body, repeatable=False, read_timeout=_LONGEST_SAVE)


def hibernate(session_id: SessionID) -> Call[Session]:
    path = _session(session_id, "hibernate")
    return Call("POST", path, _read(Session), read_timeout=_LONGEST_SAVE)


def ensure_session(session_id: SessionID, options: SessionOptions | None) -> Call[Session]:
    return Call("PUT", _session(session_id), _read(Session), _json(**_options(options)))


def get_session(session_id: SessionID) -> Call[Session]:
    return Call("GET", _session(session_id), _read(Session))


def list_sessions(
    labels: Mapping[str, str] | None, status: str | None, cursor: str | None
) -> Call[SessionPage]:
    query = _query(label=_selectors(labels or {}), status=status, cursor=cursor)
    return Call("GET", "/v1/sessions" + query, _read(SessionPage))


def delete_session(session_id: SessionID) -> Call[None]:
    return Call("DELETE", _session(session_id), _ignore())


def delete_sessions(labels: Mapping[str, str]) -> Call[int]:
    if not labels:
        raise ValueError("Give at least one label to choose the sessions to delete.")
    reader = WholeReader(lambda body: decode(_Deleted, body).deleted)
    return Call("DELETE", "/v1/sessions" + _query(label=_selectors(labels)), reader)


def command(
    session_id: SessionID,
    command: str,
    *,
    timeout: float | None,
    env: Mapping[str, str] | None,
    options: SessionOptions | None,
    **fields: object,
) -> Call[CommandResult]:
    env = dict(env) if env else None
    body = _json(
        command=command, timeout=timeout, env=env, session=_options(options) or None, **fields
    )
    path = _session(session_id, "commands")
    return Call(
        "POST", path, _read(CommandResult), body, repeatable=False, read_timeout=_patience(timeout)
    )


def streamed_command(call: Call[CommandResult]) -> Call[Output | CommandResult]:
    return call.streamed(EventReader[Output | CommandResult](CommandResult, _TEXT_EVENTS))


def cancel_command(session_id: SessionID, command_id: str) -> Call[None]:
    return Call(
        "DELETE", _session(session_id, "commands", _segment(command_id, "A command id")), _ignore()
    )


def upload(session_id: SessionID, path: str, body: Upload, step: Step | None = None) -> Call[File]:
    query = _query(path=path, step=_compact(step))
    return Call("PUT", _session(session_id, "files") + query, _read(File), body)


def download(session_id: SessionID, path: str, step: Step | None = None) -> Call[bytes]:
    query = _query(path=path, step=_compact(step))
    return Call("GET", _session(session_id, "files") + query, WholeReader(bytes), accept="*/*")


def stream_download(session_id: SessionID, path: str) -> Call[bytes]:
    return Call(
        "GET", _session(session_id, "files") + _query(path=path), ChunkReader(), accept="*/*"
    )


def list_directory(session_id: SessionID, path: str) -> Call[Directory]:
    return Call("GET", _session(session_id, "directory") + _query(path=path), _read(Directory))


def delete_file(session_id: SessionID, path: str, *, recursive: bool) -> Call[None]:
    query = _query(path=path, recursive="true" if recursive else None)
    return Call("DELETE", _session(session_id, "files") + query, _ignore(), repeatable=False)


def session_text(session_id: object) -> str:
    """Give the text by which the daemon knows a thread id."""
    if isinstance(session_id, bool) or not isinstance(session_id, (str, int, UUID)):
        raise TypeError(
            f"A session id is a str, an int or a UUID, not {type(session_id).__name__}."
        )
    return session_id if isinstance(session_id, str) else str(session_id)


def _session(session_id: SessionID, *rest: str) -> str:
    return "/".join(("/v1/sessions", _segment(session_text(session_id), "A session id"), *rest))


def _segment(text: str, what: str) -> str:
    # Sent as they are, "", "." and ".." would name another route.
    if text in (".", "..") or not 1 <= len(text.encode()) <= _MAX_ID_BYTES:
        raise ValueError(
            f'{what} is 1 to {_MAX_ID_BYTES} bytes other than "." and "..", not {text[:40]!r}.'
        )
    return quote(text, safe="")


def _query(**values: str | list[str] | None) -> str:
    query = urlencode(
        {k: v for k, v in values.items() if v is not None}, doseq=True, errors="surrogateescape"
    )
    return f"?{query}" if query else ""


def _compact(step: Step | None) -> str | None:
    return json.dumps(step, separators=(",", ":")) if step else None


def _selectors(labels: Mapping[str, str]) -> list[str]:
    if any("=" in name for name in labels):  # it would select by another label
        raise ValueError('The name of a label cannot hold "=".')
    return [f"{name}={value}" for name, value in labels.items()]


def _options(options: SessionOptions | None) -> dict[str, Any]:
    if options is None:
        return {}
    values = {
        "profile": options.profile,
        "env": dict(options.env) if options.env else None,
        "labels": dict(options.labels) if options.labels else None,
        "ttl": options.ttl,
        "idle_ttl": options.idle_ttl,
    }
    return {name: value for name, value in values.items() if value is not None}


def _json(**values: object) -> bytes:
    text = json.dumps(
        {k: v for k, v in values.items() if v is not None}, ensure_ascii=False, allow_nan=False
    )
    return text.encode(errors="backslashreplace")  # a lone surrogate becomes its JSON escape


def _patience(timeout: float | None) -> float:
    # The daemon judges the timeout. Here it need only fit a socket's.
    return _LONGEST_WAIT + (min(timeout, 1e6) if timeout and timeout > 0 else _LONGEST_RUN)


def _read(kind: type[T]) -> Reader[T]:
    return WholeReader(partial(decode, kind))


def _ignore() -> Reader[None]:
    return WholeReader(lambda _: None)
