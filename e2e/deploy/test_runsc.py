"""Sandboxes under gVisor, on Docker."""

import pytest
from harness import ROOT, Daemon, run
from test_examples import test_the_analyst  # noqa: F401


@pytest.fixture(scope="module")
def gvisor_daemon(tmp_path_factory):
    run(ROOT / "scripts" / "ensure-runsc.sh")
    flags = ["--isolation", "runsc", "--memory", "400m", "--pool", "0"]
    flags += ["--timeout", "5m"]  # speed is not what these test
    with Daemon(tmp_path_factory.mktemp("daemon"), *flags) as daemon:
        yield daemon


@pytest.fixture
def daemon(gvisor_daemon, monkeypatch):
    for name, value in gvisor_daemon.env.items():
        monkeypatch.setenv(name, value)
    return gvisor_daemon


def test_the_kernel_is_gvisor_s(daemon):
    assert "gVisor" in daemon.client.run_command("one", "dmesg").output


def test_a_session_outlives_running_out_of_memory(daemon):
    client = daemon.client
    client.execute("one", "kept = 7; open('file', 'w').write('here')", checkpoint=True)
    death = client.execute("one", "hog = [b'x' * (50 << 20) for _ in range(20)]", timeout=300)
    assert (death.status, death.state) == ("crashed", "restored")
    assert client.execute("one", "kept, open('file').read()").result == "(7, 'here')"
