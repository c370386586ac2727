"""A real daemon in a deployment of its own."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import LOOPBACK, ROOT, free_port, remove_labelled, run, serving

# The caller's other settings would change what is measured.
_BUILD_SETTINGS = {
    f"KERNELBOX_{name}" for name in ("BASE_IMAGE", "BUILD_NETWORK", "CA_BUNDLE", "PIP_INDEX_URL")
}


@dataclass(frozen=True)
class Daemon:
    port: int
    key: str
    pid: int
    label: str

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def containers(self) -> list[str]:
        return run("docker", "ps", "--all", "--quiet", f"--filter=label={self.label}").split()


@dataclass(frozen=True)
class Build:
    """A copy of the binaries and their image, which a later `make` cannot change."""

    binary: Path
    image: str

    @classmethod
    def copy_to(cls, scratch: Path, *image_flags: str) -> "Build":
        binary = Path(shutil.copytree(ROOT / "bin", scratch / "bin")) / "kernelboxd"
        return cls(binary, run(binary, "image", "build", *image_flags, timeout=1800))

    @property
    def version(self) -> str:
        return run(self.binary, "version").splitlines()[0]

    @contextmanager
    def serve(self, *flags: str) -> Generator[Daemon, None, None]:
        directory = Path(tempfile.mkdtemp(dir=self.binary.parents[1], prefix="daemon-"))
        port, key, deployment = free_port(), secrets.token_hex(16), f"bench-{secrets.token_hex(4)}"
        label = f"kernelboxd.deployment={deployment}"
        command = [str(self.binary), "serve", f"--listen={LOOPBACK}:{port}"]
        command += [f"--image={self.image}", f"--data-dir={directory / 'data'}"]
        command += [f"--deployment={deployment}", "--max-sessions=256", *flags]
        env = {
            name: value
            for name, value in os.environ.items()
            if name in _BUILD_SETTINGS or not name.startswith("KERNELBOX_")
        }
        try:
            with serving(command, port, directory, env | {"KERNELBOX_API_KEY": key}) as pid:
                yield Daemon(port, key, pid, label)
        finally:
            remove_labelled(label)


def scratch_directory() -> tempfile.TemporaryDirectory[str]:
    """Make a directory under .cache, because /tmp may be memory and not a disk."""
    return tempfile.TemporaryDirectory(dir=ROOT / ".cache", prefix="scratch-")
