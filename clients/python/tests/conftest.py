import asyncio
import socket
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import BINARY, Blocking, Daemon, Stub, run, serving

from kernelboxd import AsyncClient, Client


@pytest.fixture(scope="session")
def package_index(tmp_path_factory):
    """An empty package index. Not on 127.0.0.1, which a sandbox takes to mean itself."""
    root = tmp_path_factory.mktemp("index")
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with serving(ThreadingHTTPServer(("127.0.0.2", 0), handler)) as server:
        server.root = root
        yield server


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory, package_index):
    # Given no image, the daemon would try to build one from that index.
    flags = ["--image", run(BINARY, "image", "build").strip()]
    flags += ["--pool", "1", "--max-upload-bytes", str(32 << 20)]
    flags += ["--pip-index-url", f"{package_index.url}/simple"]
    flags += ["--allow-private-host", package_index.url.removeprefix("http://")]
    with Daemon(tmp_path_factory.mktemp("daemon"), *flags) as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon, monkeypatch):
    """The shared daemon, which clients find through the environment."""
    for name, value in shared_daemon.env.items():
        monkeypatch.setenv(name, value)
    return shared_daemon


@pytest.fixture(scope="session")
def shared_session(shared_daemon):
    return shared_daemon.client.ensure_session("shared/one %2F").id


@pytest.fixture
def session(daemon, shared_session):
    """A session with no variables. It is reused, since a new sandbox takes a second."""
    assert daemon.client.execute(shared_session, "%reset -f").status == "ok"
    return shared_session


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def new_session(daemon, name):
    """The id of a session that does not exist yet."""
    yield name
    daemon.client.delete_session(name)


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Client's constructor, then AsyncClient's behind the same interface."""
    if request.param == "sync":
        yield Client
        return
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        yield lambda *args, **kwargs: Blocking(AsyncClient(*args, **kwargs), runner)


@pytest.fixture
def client(daemon, connect):
    return connect()


@pytest.fixture
def stub(name):
    with serving(Stub()) as server:
        server.url += f"/{name}"  # clients remember each URL, and ports are reused
        yield server


@pytest.fixture
def dead_url(name):
    """An address that refuses connections, held so that nothing else takes it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/{name}"
