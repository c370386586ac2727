"""What only /mcp does: threads, keys, origins and replicas."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from harness import DEADLINE, Daemon, held_cell, redis_server, wait_started

from clients import ACME_KEY, GLOBEX_KEY, over_http, tenant_flags

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def post(daemon, query=None, headers=None, **body):
    usual = {
        "Authorization": f"Bearer {daemon.key}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    url = f"{daemon.url}/mcp" + (f"?{query}" if query else "")
    headers = usual | (headers or {})
    return httpx.post(url, headers=headers, timeout=DEADLINE, trust_env=False, **body)


async def test_the_first_reply_hands_out_a_thread(daemon):
    async with over_http(daemon) as tools:
        first = await tools.error("run_code", code="x = 41; 1 / 0")
        thread = re.search(r"^THREAD: (\S+)$", first, re.MULTILINE)[1]
        assert "thread" in await tools.error("list_files")
        assert "thread" in await tools.error("reset", thread="")
        assert "not a thread id" in await tools.error("run_code", code="1", thread="..")
    async with over_http(daemon) as tools:
        assert await tools.ok("run_code", code="x + 1", thread=thread) == "RETURN VALUE:\n42"
    daemon.client.delete_session(thread)


async def test_tenants_are_apart(daemon):
    async with over_http(daemon, "same", ACME_KEY) as acme:
        await acme.ok("run_code", code="secret = 1; open('secret', 'w').close()")
    async with over_http(daemon, key=GLOBEX_KEY) as globex:
        assert "creates one" in await globex.error("read_file", path="secret", thread="same")
        assert "NameError" in await globex.error("run_code", code="secret", thread="same")


@pytest.mark.parametrize(
    ("query", "headers", "status", "code"),
    [
        ("", {"Authorization": ""}, 401, "unauthorized"),
        ("", {"Authorization": "Bearer wrong"}, 401, "unauthorized"),
        ("", {"Origin": "https://elsewhere.example"}, 403, "origin_not_allowed"),
        ("", {"Origin": "null"}, 403, "origin_not_allowed"),
        ("thread=", {}, 422, "invalid_request"),
        ("thread=a;b", {}, 422, "invalid_request"),
        ("thread=a&thread=b", {}, 422, "invalid_request"),
        ("thread_id=a", {}, 422, "invalid_request"),
    ],
)
def test_refusals(daemon, query, headers, status, code):
    response = post(daemon, query, headers, json=PING)
    assert (response.status_code, response.json()["code"]) == (status, code)


def test_bodies_are_checked(daemon):
    assert post(daemon, content=b"{").status_code == 400
    assert post(daemon, content=iter([b" " * (16 << 20), b"{}"])).status_code == 413
    assert post(daemon, headers={"Origin": daemon.url}, json=PING).json()["result"] == {}


def test_an_older_client_cancels_its_own_call_without_hanging_up(daemon):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    initialize = PING | {"method": "initialize", "params": hello}
    ours, theirs = (
        {"Mcp-Session-Id": post(daemon, json=initialize).headers["Mcp-Session-Id"]} for _ in "12"
    )
    cell = {"name": "run_code", "arguments": {"code": held_cell("older")}}
    call = PING | {"method": "tools/call", "params": cell}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(post, daemon, "thread=older", ours, json=call)
        wait_started(daemon, "older", "older")
        post(daemon, "thread=older", theirs, json=cancel)
        post(daemon, "thread=older", ours | {"Authorization": f"Bearer {ACME_KEY}"}, json=cancel)
        assert daemon.client.run_command("older", "true").exit_code == 0
        assert daemon.client.get_session("older").status == "busy"
        assert post(daemon, "thread=older", ours, json=cancel).status_code == 202
        assert "KeyboardInterrupt" in reply.result().text


@pytest.fixture
def redis_url(tmp_path):
    with redis_server(tmp_path) as url:
        yield url


@pytest.fixture
def replicas(tmp_path_factory, redis_url):
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    flags = [*tenant_flags(one), "--redis-url", redis_url, "--lease-ttl", "5m"]
    with (
        Daemon(one, *flags) as owner,
        Daemon(two, *flags, "--deployment", owner._deployment) as other,
    ):
        yield owner, other


async def test_any_replica_answers(replicas):
    owner, other = replicas
    async with over_http(owner, "roaming", ACME_KEY) as tools:
        await tools.ok("run_code", code="x = 42; open('big', 'w').write('y' * 5_000_000)")
    async with over_http(other, "roaming", ACME_KEY) as tools:
        assert await tools.ok("run_code", code="x") == "RETURN VALUE:\n42"
        await tools.ok("write_file", path="note", content="by way of another replica")
        assert await tools.ok("read_file", path="note") == "by way of another replica"
        assert "offset 18000" in await tools.ok("read_file", path="big")
        assert "missing" in await tools.error("read_file", path="missing")
    assert "panic" not in other._log.read_text() + owner._log.read_text()


async def test_a_client_carries_on_after_the_daemon_restarts(daemon, thread):
    async with over_http(daemon, thread, mode="legacy") as tools:
        await tools.ok("run_code", code="x = 42")
        daemon.kill()
        await asyncio.to_thread(daemon.start)
        assert (await tools.ok("run_code", code="x")).endswith("42")
