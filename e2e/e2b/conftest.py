import os
from pathlib import Path

import pytest
from e2b_code_interpreter import Sandbox
from harness import ROOT, Daemon, run
from sdk import variables

HERE = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def daemon(tmp_path_factory):
    """Every test has it, so that no SDK call is left with its default, which is E2B's servers."""
    with (
        Daemon(tmp_path_factory.mktemp("daemon"), "--pool", "1") as running,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name in list(os.environ):
            if name.startswith("E2B_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in variables(running.url, running.key).items():
            patch.setenv(name, value)
        yield running


@pytest.fixture(scope="session")
def sandbox(daemon):
    """One for all the tests that need none of their own."""
    with Sandbox.create(timeout=3600) as shared:
        yield shared


@pytest.fixture(scope="session")
def node_test(daemon):
    """Runs a node:test file of this folder against the daemon."""
    run(ROOT / "scripts" / "ensure-node-modules.sh", HERE)
    return lambda name: run("node", "--test", "--test-reporter=spec", HERE / name)
