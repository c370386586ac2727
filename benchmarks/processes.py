"""Running other programs, and being sure that they end."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LOOPBACK = "127.0.0.1"
DEADLINE = 300.0


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path, timeout: float = DEADLINE) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} {command[1]} failed: {done.stderr.strip()[-1000:]}")
    return done.stdout.strip()


def wait_until(condition: Callable[[], object], what: str, interval: float = 0.02) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(interval)


def free_port() -> int:
    """Leave a port in TIME_WAIT, where for a minute only a server that asks for it gets it."""
    with (
        socket.create_server((LOOPBACK, 0)) as probe,
        socket.create_connection(probe.getsockname()),
    ):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


@contextmanager
def serving(
    command: Sequence[str | Path], port: int, directory: Path, env: Mapping[str, str]
) -> Generator[int, None, None]:
    """Run a server in `directory` for the length of the block, and give its pid."""
    log = directory / "server.log"
    with log.open("wb") as output:
        # In its own session, so that Ctrl-C leaves it up for those who still need it to clean up.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=directory,
            env=env,
            start_new_session=True,
        )

    def listening() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended: {log.read_text(errors='replace')[-1000:]}")
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    try:
        wait_until(listening, f"{command[0]} to listen")
        yield process.pid
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(60)
        process.kill()
        process.wait()


def remove_labelled(label: str) -> None:
    """Remove the containers and volumes that carry the label."""
    for kind, every in (("container", ["--all"]), ("volume", [])):
        listing = ["docker", kind, "ls", "--quiet", f"--filter=label={label}", *every]

        def gone(kind: str = kind, listing: list[str] = listing) -> bool:
            if ids := run(*listing).split():
                # This fails for one that the engine is already removing.
                with suppress(RuntimeError):
                    run("docker", kind, "rm", "--force", *ids)
            return not ids

        wait_until(gone, f"the {kind}s of {label} to go")


def clean_up_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
