import uuid

import pytest
from harness import Daemon


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), "--pool", "0") as running:
        yield running


@pytest.fixture
def thread(daemon):
    """A thread id with no session yet."""
    name = f"Sales/{uuid.uuid4().hex[:8]} é"
    yield name
    daemon.client.delete_session(name)
