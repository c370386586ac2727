import pytest
from harness import Daemon

from clients import over_http, over_stdio, tenant_flags

THREAD = "shared/one %2F &é"


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon")
    limits = ["--max-code-bytes", "10000", "--max-upload-bytes", "100000"]
    with Daemon(directory, *tenant_flags(directory), *limits) as running:
        yield running


@pytest.fixture
def thread(daemon):
    """A session with no variables or files. It is reused, since a new one takes a second."""
    daemon.client.execute(THREAD, "%reset -f\n!find /workspace -mindepth 1 -delete")
    return THREAD


@pytest.fixture(params=["http", "stdio"])
def connect(request, daemon, thread):
    if request.param == "http":
        return lambda mode="auto": over_http(daemon, thread, mode=mode)
    return lambda mode="auto": over_stdio("--thread", thread, env=daemon.env, mode=mode)
