"""Keys, tokens and tenants' limits."""

import pytest
from e2b import (
    AuthenticationException,
    RateLimitException,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    Template,
)
from e2b_code_interpreter import Sandbox
from sdk import ACME, GLOBEX, HASTY, raw, value


def test_a_wrong_key(sdk):
    with pytest.raises(AuthenticationException, match="does not know this key"):
        sdk.list(api_key="e2b_" + "0" * 32).next_items()


def test_another_tenant_sees_nothing(sdk, box):
    assert sdk.list(api_key=GLOBEX).next_items() == []
    for call in (sdk.connect, sdk.get_info, sdk.pause, sdk.fork):
        with pytest.raises(SandboxNotFoundException):
            call(box.sandbox_id, api_key=GLOBEX)
    with pytest.raises(SandboxNotFoundException):
        sdk.set_timeout(box.sandbox_id, 1, api_key=GLOBEX)
    with pytest.raises(SandboxNotFoundException):
        sdk.update_network(box.sandbox_id, {}, api_key=GLOBEX)
    assert sdk.kill(box.sandbox_id, api_key=GLOBEX) is False
    assert box.is_running()


def test_a_token_admits_to_its_own_sandbox_alone(create, daemon, sandbox):
    other = create(api_key=GLOBEX, idempotency_key="same")
    assert create(api_key=ACME, idempotency_key="same").sandbox_id != other.sandbox_id
    ours, theirs = sandbox.traffic_access_token, other.traffic_access_token

    def status(**headers):
        headers = {name.replace("_", "-"): text for name, text in headers.items()}
        headers["E2b-Sandbox-Id"] = sandbox.sandbox_id
        return raw(daemon, "POST", "/execute", headers, json={"code": "1"}).status_code

    assert status(X_Access_Token=ours) == 200
    assert status() == status(X_API_Key=f"e2b_{daemon.key}") == 401
    assert status(X_Access_Token=theirs) == status(X_Access_Token=ours[:-1]) == 401
    assert status(X_Access_Token=theirs.replace(other.sandbox_id, sandbox.sandbox_id)) == 502
    assert raw(daemon, "GET", "/v2/sandboxes", {"X-API-Key": ours}).status_code == 401
    for path in ("/v2/sandboxes", f"/sandboxes/{sandbox.sandbox_id}"):
        assert ours.rpartition(".")[2] not in raw(daemon, "GET", path).text


def test_a_tenant_has_its_profiles_and_its_quota(create):
    assert not Template.exists("online", api_key=ACME)
    with pytest.raises(SandboxException, match=r"profiles: small, default\."):
        create("online", api_key=ACME)
    first = create(api_key=ACME)
    info = first.get_info()
    assert info.memory_mb == 256
    first.run_code("x = 1")
    fork, refusal = sorted(first.fork(count=2), key=lambda each: isinstance(each, Exception))
    assert isinstance(refusal, RateLimitException)
    assert "2 live at once" in str(refusal)
    assert len(Sandbox.list(SandboxQuery(info.metadata), api_key=ACME).next_items()) == 2
    with pytest.raises(RateLimitException, match="2 live at once"):
        create(api_key=ACME, retries=0)

    first.pause()
    third = create(api_key=ACME)
    with pytest.raises(RateLimitException, match="2 live at once"):
        first.connect(retries=0)
    third.kill()
    assert (value(first.connect(), "x"), value(fork, "x")) == ("1", "1")


def test_the_rate_counts_every_call_and_never_stops_a_kill():
    sandbox = Sandbox.create(api_key=HASTY, retries=0)
    assert value(sandbox, "1") == "1"
    with pytest.raises(SandboxException, match="over its rate limit"):
        sandbox.run_code("1")
    with pytest.raises(RateLimitException, match="over its rate limit"):
        sandbox.get_info()
    assert sandbox.kill() is True
