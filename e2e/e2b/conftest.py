import os
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox
from harness import ROOT, Daemon, Stub, answer, run, serving
from sdk import AsyncSdk, SyncSdk, config_flags, variables

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def origins():
    """Two web servers, which the profile `online` may reach."""
    with serving(Stub()) as one, serving(Stub()) as two:
        one.script = two.script = [answer("hello")]
        yield [server.url.removeprefix("http://") for server in (one, two)]


@pytest.fixture(scope="session", autouse=True)
def daemon(tmp_path_factory, origins):
    """Every test has it, so that no SDK call is left with its default, which is E2B's servers."""
    directory = tmp_path_factory.mktemp("daemon")
    with (
        Daemon(directory, "--pool", "1", *config_flags(directory, origins)) as running,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in variables(running.url, running.key).items():
            patch.setenv(name, value)
        # On a busy machine, a sandbox may take longer to start than the SDK's minute.
        patch.setattr("e2b.connection_config.REQUEST_TIMEOUT", 300)
        yield running


@pytest.fixture(scope="session")
def sandbox(daemon):
    """One for all the tests that need none of their own."""
    with Sandbox.create(timeout=3600) as shared:
        yield shared


@pytest.fixture(params=[SyncSdk, AsyncSdk], ids=["sync", "async"])
def sdk(request):
    """The class Sandbox, and then AsyncSandbox behind the same interface."""
    with request.param() as made:
        yield made


@pytest.fixture
def box(sdk, sandbox):
    """The shared sandbox, through each SDK."""
    return sdk.connect(sandbox.sandbox_id)


@pytest.fixture
def create():
    """Sandbox.create, for a test that is the same in every SDK."""
    with SyncSdk() as made:
        yield made.create


@pytest.fixture(scope="session")
def node_test(daemon):
    """Runs a node:test file of this folder against the daemon."""
    run(ROOT / "scripts" / "ensure-node-modules.sh", HERE)
    return lambda name: run("node", "--test", "--test-reporter=spec", HERE / name)
