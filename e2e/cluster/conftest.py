"""Run these on the cluster's network: scripts/cluster.sh exec python -m pytest."""

import secrets
from contextlib import suppress
from types import SimpleNamespace

import pytest
from harness import BINARY, ROOT, run
from kube import Release, eventually
from stores import NODE, S3, Redis

from kernelboxd import Client, UnreachableError


def pytest_sessionstart():
    if not NODE:  # kubectl would act on whatever cluster its user has
        raise pytest.UsageError("run these tests through `scripts/cluster.sh exec`")


@pytest.fixture(scope="session")
def images():
    daemon = run(ROOT / "scripts" / "daemon-image.sh").strip()
    sandbox = run(BINARY, "image", "build").strip()
    run(ROOT / "scripts" / "cluster.sh", "load", daemon, sandbox)
    return daemon, sandbox


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def release(redis, s3, images):
    """Two replicas on Redis and S3."""
    with Release(images) as release:
        release.tenant_key = secrets.token_hex(16)
        release.add_secret("redis", {"redis-url": redis.url})
        release.add_secret("s3", s3.keys)
        release.add_secret("acme", {"keys": release.tenant_key})
        release.apply(
            {
                "replicas": 2,
                "redis": {"secret": "redis"},
                "checkpoints": {"url": s3.url, "secret": "s3"},
                "tenants": {"acme": {"secret": "acme"}},
                # This cluster's network plugin enforces no policy.
                "sandboxes": {"networkPolicy": "unenforced", "quota": {"pods": 20}},
                # Tests say when a checkpoint is taken.
                "settings": {"pool": 1, "checkpoint-delay": "1h"},
            }
        )
        redis.await_start()
        s3.await_start()
        release.await_rollout()
        yield release


def can_checkpoint(client):
    with suppress(UnreachableError):
        return client.execute("first", "x = 1", checkpoint=True).checkpoint


@pytest.fixture(scope="session")
def shared_daemon(release):
    """The release's Service, in the shape that the Python client's tests expect."""
    url = f"http://{release.address()}"
    env = {"KERNELBOX_URL": url, "KERNELBOX_API_KEY": release.key}
    client = Client(url, release.key, retry_for=600)
    # The Service lags its pods, and S3 listens before it can store.
    eventually(lambda: can_checkpoint(client))
    client.delete_session("first")
    return SimpleNamespace(url=url, env=env, client=client)


@pytest.fixture
def daemon(shared_daemon, monkeypatch):
    for name, value in shared_daemon.env.items():
        monkeypatch.setenv(name, value)
    return shared_daemon


@pytest.fixture
def client(daemon):
    yield daemon.client
    for session in list(daemon.client.list_sessions()):
        daemon.client.delete_session(session.id)
