"""The client against a daemon that has a private certificate and limits its tenants."""

import json
import re
import ssl

import httpx
import pytest
from harness import DEADLINE, Daemon, run

from kernelboxd import OverloadedError, UnreachableError

PACED, SPENT = "paced-key-0123456789", "spent-key-0123456789"
TENANTS = {
    "paced": {"keys": [PACED], "rate-limit": 2, "rate-burst": 1},
    "spent": {"keys": [SPENT], "rate-limit": 0.001, "rate-burst": 1},
}


def issue_certificate(directory):
    (directory / "ext").write_text("subjectAltName=IP:127.0.0.1\nauthorityKeyIdentifier=keyid")
    new_key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for arguments in (
        f"req -x509 {new_key} -keyout ca.key -out ca.pem -subj /CN=ca -addext keyUsage=keyCertSign",
        f"req {new_key} -keyout tls.key -out tls.csr -subj /CN=daemon",
        "x509 -req -in tls.csr -CA ca.pem -CAkey ca.key -set_serial 2 -extfile ext -out tls.crt",
    ):
        run("openssl", *arguments.split(), cwd=directory)


@pytest.fixture(scope="module")
def guarded_daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("guarded")
    issue_certificate(directory)
    settings = {"tls-cert": "tls.crt", "tls-key": "tls.key", "pool": 0, "tenants": TENANTS}
    (directory / "config.yaml").write_text(json.dumps(settings))
    with Daemon(directory, "--config", directory / "config.yaml") as daemon:
        daemon.authority = str(directory / "ca.pem")
        yield daemon


@pytest.fixture
def guarded(guarded_daemon, monkeypatch):
    monkeypatch.setenv("KERNELBOX_CA_BUNDLE", guarded_daemon.authority)
    return guarded_daemon


def refusals(daemon, tenant):
    page = httpx.get(
        f"{daemon.url}/metrics",
        headers={"Authorization": f"Bearer {daemon.key}"},
        verify=ssl.create_default_context(cafile=daemon.authority),
        trust_env=False,
        timeout=DEADLINE,
    ).text
    found = re.search(rf'throttled_total{{reason="rate_limited",tenant="{tenant}"}} (\d+)', page)
    return int(found[1]) if found else 0


def test_a_private_authority_must_be_named(connect, guarded, monkeypatch, name):
    stranger = connect(f"{guarded.url}/{name}", guarded.key)  # a URL with no connection to reuse
    monkeypatch.delenv("KERNELBOX_CA_BUNDLE")
    with pytest.raises(UnreachableError, match=r"VERIFY_FAILED.*set KERNELBOX_CA_BUNDLE"):
        stranger.get_session("t")
    monkeypatch.setenv("KERNELBOX_CA_BUNDLE", __file__)
    with pytest.raises(ValueError, match="must name a PEM file"):
        stranger.get_session("t")


def test_calls_wait_out_a_rate_limit_and_run_once(connect, guarded):
    client, before = connect(guarded.url, PACED), refusals(guarded, "paced")
    client.execute("t", "runs = 0")
    calls = 0
    while refusals(guarded, "paced") == before:
        assert client.execute("t", "runs += 1; runs").result == str(calls := calls + 1)
    assert refusals(guarded, "paced") - before <= calls + 1, "a retry came before Retry-After"


def test_a_wait_that_is_too_long_is_an_error_at_once(connect, guarded):
    client = connect(guarded.url, SPENT)
    with pytest.raises(OverloadedError, match=r"rate_limited: .*Try again in \d+ s"):  # noqa: PT012
        client.delete_session("t")
        client.delete_session("t")
    before = refusals(guarded, "spent")
    with pytest.raises(OverloadedError, match="rate_limited"):
        client.upload("t", "large", bytes(16 << 20))
    assert refusals(guarded, "spent") == before + 1
