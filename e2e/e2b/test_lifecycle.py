"""Creating, finding and ending sandboxes."""

from datetime import datetime, timedelta, timezone

import pytest
from e2b import (
    AsyncSandbox,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    Template,
    TimeoutException,
)
from harness import Daemon, wait_until
from sdk import SyncSdk, endless_cell, raw, value

AWKWARD = {"a b&c/é": "100% + x=y&z"}


def now():
    return datetime.now(timezone.utc)


def ids(infos):
    return [info.sandbox_id for info in infos]


def sessions(daemon):
    return {session.id for session in daemon.client.list_sessions()}


def test_create_describe_connect_and_kill(sdk, daemon):
    before = now()
    sandbox = sdk.create(timeout=600, metadata=AWKWARD, envs={"GREETING": "héllo"})
    info = sandbox.get_info()
    assert (info.template_id, info.state) == ("code-interpreter-v1", SandboxState.RUNNING)
    assert info.metadata == sdk.tag | AWKWARD
    assert (info.cpu_count, info.memory_mb, info.allow_internet_access) == (1, 1024, False)
    assert before <= info.started_at <= info.end_at - timedelta(seconds=600) <= now()
    assert (info.lifecycle["on_timeout"], info.paused_expires_at) == ("kill", None)
    assert ids(sdk.list(SandboxQuery(info.metadata)).next_items()) == [sandbox.sandbox_id]

    sandbox.run_code("import os; x = 41")
    again = sdk.connect(sandbox.sandbox_id, timeout=60)
    assert value(again, "x + 1, os.environ['GREETING']") == "(42, 'héllo')"
    assert again.get_info().end_at == info.end_at, "connect never shortens the time"
    assert daemon.client.execute(sandbox.sandbox_id, "x").result == "41"
    for change, seconds in ((again.connect, 900), (again.set_timeout, 300)):
        before = now()
        change(seconds)
        assert before <= again.get_info().end_at - timedelta(seconds=seconds) <= now()

    assert again.is_running()
    with endless_cell(again) as cell:
        assert sandbox.kill() is True
        with pytest.raises(TimeoutException, match="sandbox was killed"):
            cell.result()
    assert not again.is_running()
    assert sandbox.kill() is False
    for call in (again.connect, again.get_info, again.pause, lambda: again.set_timeout(5)):
        with pytest.raises(SandboxNotFoundException):
            call()
    with pytest.raises(TimeoutException, match="was not found"):
        again.run_code("1")
    assert sandbox.sandbox_id not in sessions(daemon)


def test_the_timeout_ends_a_busy_sandbox(create, daemon):
    sandbox = create()
    with endless_cell(sandbox) as cell:
        sandbox.set_timeout(1)
        with pytest.raises(TimeoutException, match="sandbox was killed"):
            cell.result()
    assert sandbox.sandbox_id not in sessions(daemon)


async def test_the_plain_sdks_get_the_default_profile():
    with Sandbox.create() as sandbox:
        info = await AsyncSandbox.get_info(sandbox.sandbox_id)
        assert (info.template_id, info.memory_mb) == ("base", 1024)
        async with await AsyncSandbox.connect(sandbox.sandbox_id) as again:
            assert await again.is_running()
        assert not sandbox.is_running()


def test_templates_are_profiles_and_lists_can_be_filtered(create):
    first, second = create("small", memory_mb=256), create(cpu_count=1, metadata={"odd": "no"})
    third = create()
    third.pause()
    everyone = [third.sandbox_id, second.sandbox_id, first.sandbox_id]
    info = first.get_info()
    assert (info.template_id, info.cpu_count, info.memory_mb) == ("small", 1, 256)
    error = first.run_code("bytearray(b'x') * (300 << 20)").error
    assert (error.name, "256 MiB" in error.value) == ("KernelDied", True)
    assert [Template.exists(name) for name in ("small", "base", "huge")] == [True, True, False]

    def pages(metadata=info.metadata, order=None, limit=None, **query):
        paginator = Sandbox.list(SandboxQuery(metadata, **query), limit=limit, order=order)
        found = []
        while paginator.has_next:
            found.append(ids(paginator.next_items()))
        return found

    assert pages() == [everyone]
    assert pages(limit=2) == [everyone[:2], everyone[2:]]
    assert pages(limit=1, order="asc") == [[each] for each in reversed(everyone)]
    assert pages(state=[SandboxState.PAUSED]) == [[third.sandbox_id]]
    assert pages(state=[SandboxState.RUNNING]) == [everyone[1:]]
    assert pages(state=list(SandboxState)) == [everyone]
    assert pages(template="small") == [[first.sandbox_id]]
    assert pages(started_after=info.started_at + timedelta(milliseconds=1)) == [everyone[:2]]
    assert pages(info.metadata | {"odd": "no"}) == [[second.sandbox_id]]
    assert pages(info.metadata | {"odd": ""}) == [[]]


def test_an_idempotency_key_makes_one_sandbox(create):
    first = create(idempotency_key="once")
    first.run_code("x = 1")
    assert value(create(idempotency_key="once"), "x") == "1"
    with pytest.raises(SandboxException, match="other options"):
        create(idempotency_key="once", timeout=7)


def test_a_call_under_way_never_reaches_the_next_sandbox_with_its_id(create, daemon):
    first, made = create(idempotency_key="twice"), []

    def upload():
        part = '--b\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\nx\r\n'
        yield (part.format("early") + "--b\r\n").encode()
        wait_until(lambda: first.files.exists("early"))
        first.kill()
        made.append(create(idempotency_key="twice"))
        yield (part.format("late").removeprefix("--b\r\n") + "--b--\r\n").encode()

    headers = {"X-Access-Token": first.traffic_access_token}
    headers["Content-Type"] = "multipart/form-data; boundary=b"
    assert raw(daemon, "POST", "/files", headers, content=upload()).status_code == 502
    assert made[0].sandbox_id == first.sandbox_id
    assert not made[0].files.exists("late")


def test_other_sessions_are_out_of_reach(daemon):
    lookalike = "e2b" + "0" * 24
    daemon.client.execute(lookalike, "x = 1")
    assert lookalike not in ids(Sandbox.list().next_items())
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(lookalike)
    assert Sandbox.kill(lookalike) is False
    assert daemon.client.execute(lookalike, "x").result == "1"
    daemon.client.delete_session(lookalike)


def test_a_sandbox_is_never_idle_and_needs_no_checkpoints(tmp_path):
    flags = ["--pool", "0", "--idle-ttl", "1s", "--checkpoint-store", "off"]
    with Daemon(tmp_path, *flags) as daemon, SyncSdk() as sdk:
        there = {"api_url": daemon.url, "sandbox_url": daemon.url, "api_key": f"e2b_{daemon.key}"}
        sandbox = sdk.create(**there)
        sandbox.run_code("x = 1")
        daemon.client.execute("later", "1")
        wait_until(lambda: daemon.client.get_session("later").status == "expired")
        assert value(sandbox, "x") == "1"
        pausing = {"on_timeout": "pause"}
        for call in (sandbox.pause, sandbox.fork, lambda: sdk.create(lifecycle=pausing, **there)):
            with pytest.raises(SandboxException, match="Checkpoints are turned off"):
                call()
        assert sandbox.is_running()


def test_the_javascript_sdks(node_test):
    node_test("lifecycle.test.js")
