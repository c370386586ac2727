import pytest
from e2b import Sandbox, SandboxNotFoundException


def test_create_connect_and_kill(daemon):
    sandbox = Sandbox.create()
    again = Sandbox.connect(sandbox.sandbox_id)
    assert again.traffic_access_token == sandbox.traffic_access_token
    assert again.is_running()
    assert sandbox.kill() is True
    assert not again.is_running()
    assert sandbox.kill() is False
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(sandbox.sandbox_id)
