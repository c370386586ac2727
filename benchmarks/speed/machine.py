"""What Linux says of the machine and of a process."""

import os
import platform
import time
from datetime import datetime, timezone
from functools import cache
from importlib.metadata import version
from pathlib import Path

from ..daemon import Build
from ..processes import run

MB, MIB = 10**6, 2**20
_PEERS = (
    "kernelbox",
    "langchain-kernelbox",
    "jupyter-server",
    "llm-sandbox",
    "jupyter-client",
    "ipykernel",
    "langgraph",
)


def _field(path: str, name: str) -> str:
    for line in Path(path).read_text().splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    raise LookupError(f"{path} has no {name}")


def _bytes(path: str, name: str) -> int:
    return int(_field(path, name).split()[0]) * 1024


def available_memory() -> int:
    return _bytes("/proc/meminfo", "MemAvailable")


def resident(pid: int) -> int:
    return _bytes(f"/proc/{pid}/status", "VmRSS")


def peak_resident(pid: int) -> int:
    return _bytes(f"/proc/{pid}/status", "VmHWM")


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def busy_cores(seconds: float) -> float:
    """Watch the whole machine for a while, and say how many cores' worth it used."""

    def ticks() -> tuple[int, int]:
        counts = [int(n) for n in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts), counts[3]

    total, idle = ticks()
    time.sleep(seconds)
    later_total, later_idle = ticks()
    return (1 - (later_idle - idle) / max(later_total - total, 1)) * (os.cpu_count() or 1)


@cache
def background() -> float:
    """Say how many cores' worth other work was using when this was first asked."""
    return busy_cores(2)


def is_quiet(seconds: float) -> bool:
    return busy_cores(seconds) <= background() + 0.3


def describe(build: Build) -> list[str]:
    try:
        cpu = _field("/proc/cpuinfo", "model name")
    except LookupError:
        cpu = platform.machine()
    memory = _bytes("/proc/meminfo", "MemTotal") / 2**30
    linux = platform.release().partition("-")[0]
    template = "Docker {{.ServerVersion}} ({{.Driver}}, cgroup v{{.CgroupVersion}})"
    engine = run("docker", "info", "--format", template)
    return [
        f"{datetime.now(timezone.utc).date()}; {build.version}",
        f"{os.cpu_count()} cores of {cpu}, {memory:.0f} GiB; Linux {linux}; {engine}",
        f"Python {platform.python_version()}; " + ", ".join(f"{p} {version(p)}" for p in _PEERS),
        f"Other work was using {background():.1f} cores at the start",
    ]
