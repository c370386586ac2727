"""deploy/compose, run on the real engine."""

import os
import re
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, remove_sandboxes, run

FILE = ROOT / "deploy" / "compose" / "compose.yaml"
OVERRIDE = Path(__file__).with_name("compose.override.yaml")


def import_redis_image(directory, tag):
    """Make an image like Redis's own from this machine's programs, since none can be pulled."""
    (directory / "passwd").write_text("redis:x:999:999::/data:/sbin/nologin\n")
    with tarfile.open(directory / "redis.tar", "w", dereference=True) as tar:
        libraries = set()
        for program in ("redis-server", "redis-cli"):
            tar.add(shutil.which(program), f"usr/local/bin/{program}")
            libraries |= set(re.findall(r"(/\S+) \(0x", run("ldd", shutil.which(program))))
        for library in libraries:
            tar.add(library)
        tar.add(directory / "passwd", "etc/passwd")
        data = tarfile.TarInfo("data")
        data.type, data.mode, data.uid, data.gid = tarfile.DIRTYPE, 0o755, 999, 999
        tar.addfile(data)
    run("docker", "import", directory / "redis.tar", tag)


@pytest.fixture(scope="module")
def compose(tools, tmp_path_factory):
    name = f"pytest-{secrets.token_hex(4)}"
    directory = tmp_path_factory.mktemp("compose")
    config = shutil.copytree(FILE.parent, directory / "project") / "config" / "kernelboxd.yaml"
    config.write_text(config.read_text().replace(": compose", f": {name}") + "pool: 0\n")
    env = os.environ | {
        "KERNELBOXD_IMAGE": run(ROOT / "scripts" / "daemon-image.sh", f"kernelboxd:{name}").strip(),
        "REDIS_IMAGE": f"kernelboxd-redis:{name}",
        "KERNELBOX_API_KEY": secrets.token_hex(16),
        "REDIS_PASSWORD": secrets.token_hex(16),
        "DOCKER_GID": str(os.stat("/var/run/docker.sock").st_gid),
    }
    import_redis_image(directory, env["REDIS_IMAGE"])

    def compose(*args):
        files = ["--file", directory / "project" / FILE.name, "--file", OVERRIDE]
        return run(tools / "docker-compose", "--project-name", name, *files, *args, env=env)

    try:
        compose("up", "--wait", "--wait-timeout", "400")
        yield compose
    finally:
        print(compose("logs"))
        compose("down", "--volumes")
        remove_sandboxes(name)
        run("docker", "image", "rm", env["KERNELBOXD_IMAGE"], env["REDIS_IMAGE"])


def test_sessions_outlive_both_containers(compose):
    def kernelboxd(*args):
        return compose("exec", "-T", "kernelboxd", "kernelboxd", *args)

    kernelboxd("exec", "asleep", "x = 'from a checkpoint'")
    kernelboxd("hibernate", "asleep")
    kernelboxd("exec", "awake", "unsavable = (n for n in ['from memory'])")

    compose("kill")
    compose("down")
    compose("up", "--wait", "--wait-timeout", "400")

    assert "from a checkpoint" in kernelboxd("exec", "asleep", "x")
    assert "from memory" in kernelboxd("exec", "awake", "next(unsavable)")


@pytest.mark.parametrize("missing", [None, "KERNELBOX_API_KEY", "REDIS_PASSWORD", "DOCKER_GID"])
def test_the_file_as_shipped_needs_three_variables(tools, missing):
    env = {"KERNELBOX_API_KEY": "key", "REDIS_PASSWORD": "password", "DOCKER_GID": "1"}
    env.pop(missing, None)
    command = [tools / "docker-compose", "--env-file", os.devnull, "--file", FILE, "config"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if missing:
        assert f"{missing} is missing a value: set it to" in done.stderr
    else:
        assert "host_ip: 127.0.0.1" in done.stdout
