"""Every route, through both clients, against the real daemon."""

import base64
import dataclasses
import io
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from harness import held_cell, wait_started

from kernelboxd import (
    AsyncClient,
    Client,
    CommandResult,
    Display,
    File,
    KernelBoxError,
    NotFoundError,
    Output,
    Reply,
    SessionOptions,
    Variable,
)


def test_execute_keeps_state(client, session):
    client.execute(session, "x = 6")
    reply = client.execute(session, "print('hé'); x * 7")
    assert (reply.status, reply.stdout, reply.result) == ("ok", "hé\n", "42")
    assert reply.text == "STDOUT:\nhé\n\nRETURN VALUE:\n42"
    assert (reply.state, reply.error, reply.replayed) == ("kept", None, False)
    with pytest.raises(dataclasses.FrozenInstanceError):
        reply.status = "error"


def test_failing_code_is_a_reply(client, session):
    reply = client.execute(session, "1 / 0")
    assert (reply.status, reply.error.name) == ("error", "ZeroDivisionError")
    assert "1 / 0" in reply.error.traceback
    assert client.execute(session, "while True: pass", timeout=0.2).status == "timeout"


def test_execute_arguments(client, session, name):
    reply = client.execute(session, f"seq 9999 | tee {name}", language="bash", max_output_chars=900)
    assert reply.truncated
    assert len(reply.text) <= 900
    assert File(path=f"/workspace/{name}", size=48888) in reply.files


def test_a_key_runs_code_once(client, session, name):
    code = "n = globals().get('n', 0) + 1; n"
    replies = [client.execute(session, code, idempotency_key=name) for _ in range(2)]
    assert [(r.result, r.replayed) for r in replies] == [("1", False), ("1", True)]
    with pytest.raises(KernelBoxError) as caught:
        client.execute(session, "2", idempotency_key=name)
    assert (caught.value.code, caught.value.status) == ("idempotency_conflict", 409)


def test_problems_keep_their_code(client, connect, session):
    with pytest.raises(KernelBoxError, match=r"invalid_request: .*language"):
        client.execute(session, "1", language="cobol")
    with pytest.raises(KernelBoxError, match=r"invalid_request: .*language"):
        list(client.stream_execute(session, "1", language="cobol"))
    with pytest.raises(NotFoundError, match="session_not_found"):
        client.get_session("nobody")
    with pytest.raises(KernelBoxError, match="unauthorized"):
        connect(api_key="wrong").get_session(session)


def test_stream_execute(client, session):
    code = "import sys; print('a\\u2028b'); print('c', file=sys.stderr); display('d'); 5"
    *events, reply = client.stream_execute(session, code)
    for stream, text in (("stdout", "a\u2028b\n"), ("stderr", "c\n")):
        assert "".join(e.text for e in events if getattr(e, "stream", "") == stream) == text
    assert Display(data={"text/plain": "'d'"}) in events
    assert isinstance(reply, Reply)
    assert reply.result == "5"


def test_interrupt(client, daemon, session, name):
    assert client.interrupt(session) is False
    with ThreadPoolExecutor() as pool:
        running = pool.submit(daemon.client.execute, session, held_cell(name))
        wait_started(daemon, session, name)
        assert client.interrupt(session, idempotency_key="another") is False
        assert client.interrupt(session) is True
        assert running.result().status == "interrupted"


def test_variables(client, session):
    client.execute(session, "import numpy; grid = numpy.zeros((2, 3)); row = [1, 2]")
    found = {variable.name: variable for variable in client.variables(session).variables}
    assert found["row"] == Variable(name="row", type="list", size=2)
    assert found["grid"].shape == (2, 3)


def test_session_life(client, new_session):
    options = SessionOptions(
        env={"TOKEN": "t"}, labels={"run": new_session, "a": "b=&"}, ttl=900, idle_ttl=800
    )
    made = client.ensure_session(new_session, options=options)
    assert (made.id, made.labels, made.ttl) == (new_session, options.labels, 900)
    assert abs(made.created_at - datetime.now(timezone.utc)) < timedelta(minutes=10)
    assert made.idle_ttl == 800
    assert made.expires_at > made.created_at
    assert client.execute(new_session, "import os; os.environ['TOKEN']").result == "'t'"
    assert [s.id for s in client.list_sessions(labels=options.labels)] == [new_session]
    assert list(client.list_sessions(labels=options.labels, status="expired")) == []

    assert client.restart(new_session).generation > made.generation
    assert client.execute(new_session, "os", observe=True).error.name == "NameError"
    history = sorted(client.executions(new_session), key=lambda execution: execution.number)
    assert [(e.code[:9], e.status) for e in history] == [("import os", "ok"), ("os", "error")]
    assert client.execute(new_session, "1").text.startswith("NOTICE:")

    assert client.delete_sessions(labels={"run": new_session}) == 1
    client.delete_session(new_session)
    assert list(client.list_sessions(labels=options.labels)) == []


def test_history_spans_pages(client, session, name):
    for i in range(120):
        client.execute(session, f"# {name} {i}")
    codes = [execution.code for execution in client.executions(session) if name in execution.code]
    assert sorted(codes) == sorted(f"# {name} {i}" for i in range(120))


@pytest.mark.parametrize("thread", [7, uuid.UUID(int=7), "../a/./b//..", " 100% ?#&+ %2e 話"])
def test_thread_ids_arrive_unchanged(daemon, thread):
    assert daemon.client.ensure_session(thread).id == str(thread)
    assert daemon.client.execute(thread, "1").result == "1"
    daemon.client.delete_session(str(thread))
    with pytest.raises(NotFoundError):
        daemon.client.get_session(thread)


def test_run_command(client, session):
    result = client.run_command(session, "pwd; echo $A >&2; exit 3", cwd="/tmp", env={"A": "b"})
    assert (result.exit_code, result.stdout, result.stderr) == (3, "/tmp\n", "b\n")
    raw = client.run_command(session, r"printf '\xff\0'", encoding="base64")
    assert base64.b64decode(raw.output) == b"\xff\0"
    assert client.run_command(session, "sleep 600", timeout=0.1).timed_out


def test_stream_and_cancel_command(client, session, name):
    events = client.stream_command(session, "echo up; sleep 600", command_id=name)
    assert next(events) == Output(stream="stdout", text="up\n")
    client.cancel_command(session, name)
    (result,) = events
    assert isinstance(result, CommandResult)
    assert result.cancelled


def test_files(client, session, name):
    path, data = f"{name}/a b+&%20#話.bin", os.urandom(3 << 20)
    assert client.upload(session, path, data) == File(path=f"/workspace/{path}", size=len(data))
    assert client.download(session, path) == data
    chunks = list(client.stream_download(session, path))
    assert len(chunks) > 1
    assert b"".join(chunks) == data

    (entry,) = client.list_directory(session, name).entries
    assert (f"{name}/{entry.name}", entry.type, entry.size) == (path, "file", len(data))
    assert entry.mode & 0o600 == 0o600
    assert entry.modified_at.tzinfo is not None

    with pytest.raises(KernelBoxError, match="directory_not_empty"):
        client.delete_file(session, name)
    client.delete_file(session, name, recursive=True)
    with pytest.raises(NotFoundError, match="file_not_found"):
        client.download(session, path)


def test_upload_sources(client, session, name, tmp_path):
    (tmp_path / "f").write_bytes(b"skip|rest")
    with (tmp_path / "f").open("rb") as file:
        file.seek(5)
        for source, data in ((file, b"rest"), (iter([b"a", b"", b"b"]), b"ab"), (b"", b"")):
            client.upload(session, name, source)
            assert client.download(session, name) == data
    for source in ("text", io.StringIO("text"), tmp_path):
        with pytest.raises(TypeError, match="binary file"):
            client.upload(session, name, source)


def test_a_large_upload_that_is_refused_unread_says_why(client, session, name):
    with pytest.raises(KernelBoxError, match="permission_denied"):
        client.upload(session, "/etc/a", bytes(30 << 20))
    with pytest.raises(KernelBoxError, match="too_large"):
        client.upload(session, name, bytes((32 << 20) + 1))
    with pytest.raises(NotFoundError):
        client.download(session, name)


async def test_upload_from_an_async_iterable(session, name):
    async def pieces():
        yield b"a"
        yield b"b"

    assert (await AsyncClient().upload(session, name, pieces())).size == 2


def test_the_generated_key_is_found(daemon, session, monkeypatch):
    monkeypatch.delenv("KERNELBOX_API_KEY")
    monkeypatch.setenv("KERNELBOX_DATA_DIR", str(daemon.data_dir))
    assert Client().execute(session, "1").result == "1"
