"""Retries, settings and odd answers, against a stub that gives what a healthy daemon will not."""

import asyncio
import inspect
import json
import pickle
import ssl
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from harness import HANG_UP, Stub, answer, problem, serving

from kernelboxd import (
    AsyncClient,
    Client,
    KernelBoxError,
    Output,
    OverloadedError,
    Reply,
    SessionOptions,
    UnreachableError,
    _attempts,
    _calls,
    _transport,
)
from kernelboxd._readers import _EventParser

OK = answer({"status": "ok", "text": "done"})
RAN = answer({"exit_code": 0})


@pytest.fixture
def pauses(monkeypatch):
    """The waits between attempts, on a clock that moves only by them."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(_transport, "time", SimpleNamespace(sleep=taken.append))
    monkeypatch.setattr(_transport, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    monkeypatch.setattr(_attempts, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


def test_execute_retries_with_one_key(connect, stub, pauses):
    stub.script = [
        problem(429, "queue_full", Retry_After=7),
        problem(503, "engine_unavailable"),
        HANG_UP,
        answer(b"<h1>Bad Gateway</h1>", 502),
        answer(b'{"status":', Content_Length=99),
        OK,
    ]
    client = connect(stub.url)
    assert client.execute("t", "1").text == "done"
    client.execute("t", "1")
    *retried, next_call = [json.loads(r.body)["idempotency_key"] for r in stub.requests]
    assert len(retried) == 6
    assert set(retried) == {retried[0]} != {next_call}
    assert pauses[0] >= 7 > pauses[1]


def test_retries_end(connect, stub, pauses):
    stub.script = [problem(503, "at_capacity", Retry_After=1)]
    with pytest.raises(OverloadedError, match="at_capacity: about at_capacity"):
        connect(stub.url, retry_for=30).execute("t", "1")
    assert 29 <= sum(pauses) <= 30


@pytest.mark.parametrize(
    "failure",
    [problem(500, "internal"), problem(409, "new_code"), problem(429, "x", Retry_After=3600)],
)
def test_what_waiting_cannot_mend_is_not_retried(connect, stub, failure):
    stub.script = [failure, OK]
    with pytest.raises(KernelBoxError) as caught:
        connect(stub.url).execute("t", "1")
    assert pickle.loads(pickle.dumps(caught.value)).status == failure[0]


def test_a_daemon_that_was_never_there_fails_at_once(connect, dead_url, pauses):
    with pytest.raises(UnreachableError, match=r"unreachable: .*`kernelboxd serve`"):
        connect(dead_url).execute("t", "1")
    assert pauses == []


def test_a_daemon_that_has_gone_is_waited_for_once(connect, dead_url, pauses):
    Client(dead_url)._target.endpoint.reached = True
    for _ in range(2):
        with pytest.raises(UnreachableError, match="`kernelboxd serve`"):
            connect(dead_url, retry_for=20).run_command("t", "true")
        assert sum(pauses) == pytest.approx(20)


def test_a_command_is_retried_only_if_it_cannot_have_run(connect, stub, pauses):
    client = connect(stub.url)
    stub.script = [problem(503, "at_capacity"), problem(429, "quota_exceeded"), RAN]
    assert client.run_command("t", "true").exit_code == 0
    for failure in (HANG_UP, problem(503, "sandbox_unavailable"), answer(b"", 504)):
        stub.script = [failure, RAN]
        with pytest.raises(KernelBoxError):
            client.run_command("t", "true")


def test_an_upload_is_retried_only_if_it_can_be_read_again(connect, stub, pauses):
    script = [problem(503, "at_capacity"), answer({"path": "/f", "size": 2})]
    stub.script = list(script)
    connect(stub.url).upload("t", "/f", b"ab")
    assert [request.body for request in stub.requests] == [b"ab", b"ab"]
    stub.script = list(script)
    with pytest.raises(OverloadedError):
        connect(stub.url).upload("t", "/f", iter([b"a", b"b"]))


def test_a_download_cut_short_raises(connect, stub):
    stub.script = [answer(b"half", Content_Length=8), answer(b"the rest")]
    chunks = connect(stub.url).stream_download("t", "/f")
    assert next(chunks) == b"half"
    with pytest.raises(UnreachableError, match="connection_lost"):
        next(chunks)


def test_read_timeouts_cover_the_queue_and_the_cell():
    def read_timeout(timeout):
        call = _calls.execute("t", "1", timeout=timeout, idempotency_key=None, options=None)
        return call.read_timeout

    assert read_timeout(7200) > 300 + 7200
    assert read_timeout(None) > 300 + 3600


EVENTS = (
    b": alive\r\n\r\nevent: novel\ndata: 1\n\n"
    b'event: stdout\r\ndata: {"text":"\xe2\x80\xa8"}\r\n\r\n'
    b'event:reply\ndata: {"status":"novel",\ndata: "text":"t","files":null,"novel":1}\n\n'
)


def test_new_fields_values_and_events_are_tolerated(connect, stub):
    stub.script = [answer(EVENTS)]
    assert list(connect(stub.url).stream_execute("t", "1")) == [
        Output(stream="stdout", text="\u2028"),
        Reply(status="novel", text="t"),
    ]


def test_events_do_not_depend_on_chunking():
    parser = _EventParser()
    one_by_one = [event for byte in EVENTS for event in parser.feed(bytes([byte]))]
    assert len(one_by_one) == 3
    assert one_by_one == list(_EventParser().feed(EVENTS))


def test_a_gap_in_a_stream_is_marked(connect, stub):
    stub.script = [answer(b'event: omitted\ndata: {"bytes":9}\n\n' + EVENTS)]
    assert [e.stream for e in list(connect(stub.url).stream_execute("t", "1"))[:-1]] == [
        "notice",
        "stdout",
    ]


def test_a_problem_in_a_stream_raises(connect, stub):
    stub.script = [answer(b'event: error\ndata: {"status":503,"code":"draining"}\n\n'), RAN]
    with pytest.raises(OverloadedError, match="draining"):
        list(connect(stub.url).stream_command("t", "true"))


@pytest.mark.parametrize("odd", [answer(b"<html>"), answer([]), answer({}), answer(b"no", 404)])
def test_another_server_is_named_as_such(connect, stub, odd):
    stub.script = [odd]
    with pytest.raises(KernelBoxError, match=r"bad_response: .*check the URL"):
        connect(stub.url).execute("t", "1")


def test_sessions_span_pages_and_times_have_any_precision(connect, stub):
    times = {
        "created_at": "2030-01-02T03:04:05.123456789Z",
        "last_used_at": "2030-01-02T03:04:05.5Z",
    }
    stub.script = [
        answer({"sessions": [{"id": id_, "status": "idle", **times}], "next_cursor": cursor})
        for id_, cursor in (("a", "c/+"), ("b", None))
    ]
    first, second = connect(stub.url).list_sessions()
    assert (first.id, second.id) == ("a", "b")
    assert stub.requests[1].path.endswith("?cursor=c%2F%2B")
    assert first.created_at == datetime(2030, 1, 2, 3, 4, 5, 123456, timezone.utc)
    assert first.last_used_at.microsecond == 500000


@pytest.mark.parametrize("thread", ["", ".", "..", "é" * 129, None, True, 1.5])
def test_bad_thread_ids_are_never_sent(dead_url, thread):
    with pytest.raises((ValueError, TypeError), match="A session id is"):
        Client(dead_url).delete_session(thread)


def test_deleting_needs_a_label(dead_url):
    with pytest.raises(ValueError, match="at least one label"):
        Client(dead_url).delete_sessions(labels={})


@pytest.fixture
def proxy(monkeypatch):
    with serving(Stub()) as server:
        server.script = [answer({"status": "ok", "text": "by proxy"})]
        for variable in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(variable, server.url)
        for variable in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(variable, raising=False)
        yield server


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_proxy_does_not_capture_loopback(connect, stub, proxy, host):
    stub.script = [OK]
    assert connect(stub.url.replace("127.0.0.1", host)).execute("t", "1").text == "done"


def test_another_host_goes_by_proxy_and_never_sees_the_generated_key(
    connect, proxy, name, tmp_path, monkeypatch
):
    (tmp_path / "api-key").write_text("local-secret")
    monkeypatch.setenv("KERNELBOX_DATA_DIR", str(tmp_path))
    monkeypatch.delenv("KERNELBOX_API_KEY", raising=False)
    assert connect(f"http://{name}.invalid").execute("t", "1").text == "by proxy"
    assert "Authorization" not in proxy.requests[0].headers


def test_plain_http_loads_no_certificates(connect, stub, monkeypatch):
    monkeypatch.delattr(ssl, "create_default_context")
    stub.script = [OK]
    assert connect(stub.url).execute("t", "1").text == "done"


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_secrets_are_never_shown(kind):
    assert repr(kind("http://localhost:1", "secret")) == f"{kind.__name__}('http://localhost:1')"
    assert "secret" not in repr(SessionOptions(env={"A": "secret"}))
    for url, key in (("http://u:secret@localhost", "k"), ("secret:80", "k"), (None, "secret\nx")):
        with pytest.raises(ValueError, match="must") as caught:
            kind(url, key)
        assert "secret" not in str(caught.value)


def test_both_clients_take_the_same_arguments():
    def methods(kind):
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()]
            for name, f in inspect.getmembers(kind, inspect.isfunction)
        }

    assert methods(AsyncClient) == methods(Client)
