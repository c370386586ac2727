"""The chart's defaults: one replica, with a volume in place of Redis and S3."""

import ssl

import httpx
import pytest
from harness import run
from kube import Release, create, eventually, kubectl

HOST = "kernelboxd.test"


@pytest.fixture
def single(images, tmp_path):
    (tmp_path / "volume").mkdir()
    with Release(images) as release:
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume = {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": release.name, "name": release.name},
            "local": {"path": str(tmp_path / "volume")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        create("PersistentVolume", release.name, spec=volume)
        yield release
        kubectl("delete", "persistentvolume", release.name, "--wait=false")


def add_certificate(release, directory):
    """Return a context that trusts it."""
    key, certificate = directory / "key.pem", directory / "cert.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={HOST}"]
    run(*command, "-addext", f"subjectAltName=DNS:{HOST}", "-keyout", key, "-out", certificate)
    kubectl(release.here, "create", "secret", "tls", "tls", "--cert", certificate, "--key", key)
    return ssl.create_default_context(cafile=certificate)


def last_words(release):
    statuses = [s for pod in release.daemons() for s in pod["status"].get("containerStatuses", [])]
    ends = [
        status[when].get("terminated") for status in statuses for when in ("state", "lastState")
    ]
    return "".join(end.get("message", "") for end in ends if end)


def test_it_serves_only_once_told_that_no_policy_is_enforced(single, tmp_path):
    trust = add_certificate(single, tmp_path)
    values = {"tls": {"secret": "tls", "caKey": "tls.crt"}, "settings": {"pool": 0}}
    single.apply(values)
    assert "sandboxes can reach the network" in eventually(lambda: last_words(single))

    single.apply(values | {"sandboxes": {"networkPolicy": "unenforced"}})
    single.await_rollout()
    url = f"https://{single.address()}/v1/sessions/one"

    def post(path, **body):
        headers = {"Authorization": f"Bearer {single.key}"}
        transport = httpx.HTTPTransport(verify=trust, retries=8)  # the Service lags its pods
        with httpx.Client(transport=transport, headers=headers, timeout=300) as http:
            reply = http.post(url + path, json=body or None, extensions={"sni_hostname": HOST})
        assert reply.is_success, reply.text
        return reply.json()

    post("/execute", code="x = 'from the volume'")
    post("/hibernate")
    single.restart()
    assert post("/execute", code="x")["result"] == "'from the volume'"
