"""deploy/systemd, installed by the manual's commands in a container whose PID 1 is systemd."""

import os
import re
import secrets
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, remove_sandboxes, run, wait_until

IMAGE = "kernelboxd-systemd:local"
SOCKET = "/var/run/docker.sock"
UNIT = "/etc/systemd/system/kernelboxd.service"


class Host:
    def __init__(self, name):
        self._shell = ["docker", "exec", "--workdir", "/checkout", name, "sh", "-euc"]

    def sh(self, script):
        return run(*self._shell, script)

    def succeeds(self, script):
        return subprocess.run([*self._shell, script], capture_output=True).returncode == 0

    def cell(self, code):
        command = "kernelboxd exec --data-dir /var/lib/kernelboxd"
        wait_until(lambda: self.succeeds("kernelboxd ls --data-dir /var/lib/kernelboxd"))
        return run(*self._shell, f'{command} one "$0"', code)

    def daemon_pid(self):
        return int(self.sh("systemctl show --property MainPID --value kernelboxd"))


def build_image():
    bases = ("python:3.12-slim", "kernelboxd-base:local")
    base = next((name for name in bases if run("docker", "images", "--quiet", name)), bases[0])
    recipe = Path(__file__).with_name("systemd.Dockerfile").read_text()
    flags = ["--network", "host", "--build-arg", f"BASE={base}", "--tag", IMAGE]
    run("docker", "build", *flags, "-", input=recipe)


def manual_s_commands():
    manual = (ROOT / "docs" / "deploy.md").read_text()
    return re.search(r"^## systemd$.*?^```sh$(.*?)^```$", manual, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture(scope="module")
def host():
    build_image()
    name = f"pytest-{secrets.token_hex(4)}"
    # systemd needs mount namespaces to protect a service.
    flags = ["--cap-add", "SYS_ADMIN", "--security-opt", "apparmor=unconfined"]
    flags += ["--cgroupns", "private", "--network", "none", "--tmpfs", "/run"]
    flags += ["--volume", f"{ROOT}:/checkout:ro", "--volume", f"{SOCKET}:/run/docker.sock"]
    run("docker", "run", "--detach", "--name", name, *flags, IMAGE)
    host = Host(name)
    try:
        wait_until(lambda: host.succeeds("systemctl is-active multi-user.target"))
        host.sh(f"groupadd --non-unique --gid {os.stat(SOCKET).st_gid} docker")
        settings = f"KERNELBOX_DEPLOYMENT={name} KERNELBOX_POOL=0"
        host.sh(f"mkdir /etc/kernelboxd; printf '%s\\n' {settings} >/etc/kernelboxd/env")
        host.sh(manual_s_commands())
        yield host
        print(host.sh("journalctl --unit kernelboxd"))
    finally:
        run("docker", "rm", "--force", name)
        remove_sandboxes(name)


def test_systemd_finds_no_fault_in_the_unit(host):
    # An unknown key is only a warning.
    assert "kernelboxd" not in host.sh(f"systemd-analyze verify {UNIT} 2>&1")


def test_the_unit_s_exposure_is_at_most_1_6_of_10(host):
    assert "OK" in host.sh(f"systemd-analyze security --offline=true --threshold=16 {UNIT}")


def test_the_daemon_runs_confined(host):
    assert "42" in host.cell("6 * 7")
    process = f"/proc/{host.daemon_pid()}"
    status = dict(line.split(":\t", 1) for line in host.sh(f"cat {process}/status").splitlines())
    assert status["Uid"].split()[0] == host.sh("id -u kernelboxd").strip() != "0"
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, "1")
    assert re.search(r"^\S+ / \S+ ro,", host.sh(f"cat {process}/mounts"), re.MULTILINE)


@pytest.mark.parametrize("end", ["restart", "kill --signal KILL"])
def test_a_session_outlives_the_daemon(host, end):
    host.cell("unsavable = (n for n in ['from memory'])")
    before = host.daemon_pid()
    host.sh(f"systemctl {end} kernelboxd")
    wait_until(lambda: host.daemon_pid() not in (0, before))
    assert "from memory" in host.cell("next(unsavable)")


def test_a_checkpoint_is_kept_in_the_state_directory(host):
    host.cell("x = 'from a checkpoint'")
    host.sh("kernelboxd hibernate --data-dir /var/lib/kernelboxd one")
    assert "from a checkpoint" in host.cell("x")


def test_reload_takes_a_new_tenant(host):
    host.cell("pass")
    before = host.daemon_pid()
    assert not host.succeeds("kernelboxd ls --api-key acme-key")
    host.sh("echo 'tenants: {acme: {keys: [acme-key]}}' >>/etc/kernelboxd/kernelboxd.yaml")
    host.sh("systemctl reload kernelboxd")
    wait_until(lambda: host.succeeds("kernelboxd ls --api-key acme-key"))
    assert host.daemon_pid() == before
