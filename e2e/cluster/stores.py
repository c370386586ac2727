"""Real Redis and S3 servers at the node's address, where pods reach them.

The cluster has a network of its own, so their usual ports are free.
"""

import os
import secrets
import shutil
import socket
import subprocess

from harness import ROOT, wait_until

NODE = os.environ.get("CLUSTER_NODE_IP")


class Server:
    def __init__(self, directory, port, command, env=None):
        self._directory, self._port, self._command, self._env = directory, port, command, env

    def start(self):
        with (self._directory / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._directory, env=self._env, stdout=log, stderr=log
            )

    def await_start(self):
        wait_until(self._listens)

    def _listens(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex((NODE, self._port)) == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Redis(Server):
    def __init__(self, directory):
        port, password = 6379, secrets.token_hex(16)
        self.url = f"redis://:{password}@{NODE}:{port}"
        command = ["redis-server", "--bind", NODE, "--port", str(port), "--requirepass", password]
        super().__init__(directory, port, [*command, "--appendonly", "yes"])


class S3(Server):
    """SeaweedFS, which makes a bucket when it is first written to."""

    def __init__(self, directory):
        port = 8333
        self.url = f"s3://checkpoints?endpoint=http://{NODE}:{port}&region=us-east-1"
        self.keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
        weed = shutil.which(ROOT / ".cache" / "s3" / "bin" / "weed") or shutil.which("weed")
        command = [weed, "server", "-s3", "-dir=.", f"-ip={NODE}", f"-ip.bind={NODE}"]
        command += ["-master.telemetry=false", "-master.telemetry.url=", "-master.peers=none"]
        command += ["-master.volumeSizeLimitMB=1024", "-volume.max=16", "-volume.minFreeSpace=0"]
        command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += [f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.iam=false"]
        env = {"HOME": directory, "TMPDIR": directory, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        super().__init__(directory, port, command, env | self.keys)
