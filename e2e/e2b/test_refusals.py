"""What cannot be honoured is refused, in words that the SDK shows."""

import pytest
from e2b import (
    AsyncTemplate,
    BuildException,
    Sandbox,
    SandboxException,
    SandboxQuery,
    Secret,
    Template,
    Volume,
)
from sdk import raw

TOKENS = {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}
OPTIONS = [
    ({"template": "huge"}, '"huge" was not found. .* profiles: default, online, open, small'),
    ({"cpu_count": 2}, "cpu_count=1 and memory_mb=1024"),
    ({"template": "small", "cpu_count": 1}, "cpu_count=0.5 and memory_mb=256"),
    ({"memory_mb": 512}, "size of its template"),
    ({"mcp": {"duckduckgo": {}}}, "no MCP gateway"),
    ({"iam": TOKENS}, "no workload identity"),
    ({"volume_mounts": {"/data": "data"}}, "no volumes"),
    ({"lifecycle": {"paused_retention": 7200}}, "--retention"),
    ({"allow_internet_access": True}, "does not allow the whole internet"),
    ({"network": {"allow_out": ["example.com"]}}, '"example.com", which .* does not allow'),
    ({"network": {"allow_out": ["192.0.2.0/24"]}}, "An entry is a host"),
    ({"network": {"deny_out": ["192.0.2.1"]}}, "deny_out takes only 0.0.0.0/0"),
    ({"network": {"allow_public_traffic": True}}, "does not expose"),
    ({"network": {"expose_localhost_ports": True}}, "does not expose"),
    ({"network": {"mask_request_host": "localhost"}}, "does not expose"),
    ({"network": {"https_ports": [443]}}, "does not expose"),
    ({"network": {"rules": {"example.com": [{}]}}}, "Leave out rules"),
    ({"network": {"egress_proxy": {"address": "127.0.0.1:1"}}}, "Leave out egress_proxy"),
    ({"network": {"dns_servers": ["192.0.2.1"]}}, "Leave out dns_servers"),
    ({"timeout": 86401}, "at most 86400 seconds"),
    ({"timeout": -1}, "more than 0"),
    ({"metadata": {"env": "x" * 257}}, r'metadata\["env"\] has 257 bytes'),
    ({"envs": {"": "x"}}, "envs has the entry"),
    ({"envs": {"KERNELBOX_CWD": "/tmp"}}, "give a context a cwd"),
]


def test_options_of_create(sdk):
    for options, message in OPTIONS:
        with pytest.raises(SandboxException, match=message):
            sdk.create(**options)
    assert Sandbox.list(SandboxQuery(sdk.tag)).next_items() == []


def test_calls_on_a_sandbox(box):
    for call, message in [
        (box.create_snapshot, "no snapshots"),
        (box.list_snapshots().next_items, "no snapshots"),
        (box.get_metrics, "no history"),
        (lambda: box.set_paused_retention(7200), "--retention"),
        (lambda: box.connect(on_resume={"action": "reboot", "memory_mb": 2048}), "size of its"),
        (lambda: box.update_network({"allow_internet_access": True}), "whole internet"),
        (lambda: box.set_timeout(0), "more than 0"),
        (lambda: box.fork(timeout=10**6), "at most 86400"),
    ]:
        with pytest.raises(SandboxException, match=message):
            call()
    assert box.get_host(3000).endswith(".kernelboxd-exposes-no-ports.invalid")
    assert box.is_running()


async def test_template_builds():
    with pytest.raises(BuildException, match="does not build"):
        Template.build(Template().from_python_image(), "mine")
    with pytest.raises(BuildException, match="does not build"):
        await AsyncTemplate.build(AsyncTemplate().from_python_image(), "mine")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Template.list().next_items(), "name of a profile"),
        (lambda: Template.get_info("base"), "name of a profile"),
        (lambda: Template.assign_tags("base", "new"), "name of a profile"),
        (lambda: Template.delete("base"), "name of a profile"),
        (lambda: Sandbox.delete_snapshot("a"), "name of a profile"),
        (lambda: Volume.create("data"), "no volumes"),
        (lambda: Volume.connect("data"), "no volumes"),
        (lambda: Volume.list(), "no volumes"),
        (lambda: Secret.create("a", "b"), "no secrets"),
        (lambda: Secret.exists("a"), "no secrets"),
        (lambda: Sandbox.list(limit=101).next_items(), "limit must be from 1 to 100"),
        (lambda: Sandbox.list(next_token="x").next_items(), "one that a list gave"),
    ],
)
def test_other_calls(call, message):
    with pytest.raises(Exception, match=message):
        call()


@pytest.mark.parametrize(
    ("method", "path", "body", "message"),
    [
        ("POST", "/v2/sandboxes", '{"templateID": "base", "gpu": 1}', 'know the option "gpu"'),
        ("POST", "/v2/sandboxes", '{"network": {"vpn": 1}}', 'know the option "vpn"'),
        ("POST", "/sandboxes", '{"templateID": "base", "secure": false}', "Leave out secure"),
        ("POST", "/sandboxes", '{"autoResume": {"enabled": true}}', "needs autoPause"),
        ("POST", "/sandboxes", "{", "not valid JSON"),
        ("POST", "/sandboxes/ID/pause", '{"deeply": true}', 'know the option "deeply"'),
        ("POST", "/sandboxes/ID/timeout", "{}", "timeout is required"),
        ("POST", "/sandboxes/ID/fork", '{"count": 21}', "count must be from 1 to 20"),
        ("GET", "/sandboxes/ID/logs", None, "does not serve this call"),
        ("GET", "/v2/sandboxes?colour=red", None, 'know the filter "colour"'),
        ("GET", "/v2/sandboxes?state=lost", None, "running, paused or both"),
    ],
)
def test_what_a_later_sdk_may_send(daemon, sandbox, method, path, body, message):
    response = raw(daemon, method, path.replace("ID", sandbox.sandbox_id), content=body)
    assert response.status_code in (400, 422)
    assert message in response.json()["message"]


def test_other_ports(daemon, sandbox):
    headers = {"X-Access-Token": sandbox.traffic_access_token, "E2b-Sandbox-Port": "3000"}
    response = raw(daemon, "GET", "/contexts", headers)
    assert (response.status_code, "does not expose" in response.text) == (400, True)
