"""What becomes of commands and watchers when their sandbox, or a daemon, stops."""

import asyncio
import signal

import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    NotEnoughSpaceException,
    NotFoundException,
    RateLimitException,
    Sandbox,
    SandboxException,
    SandboxNotRunningException,
)
from envd import until_exists
from harness import DEADLINE, Daemon, redis_server, wait_until
from sdk import GLOBEX, config_flags, stderr

from kernelboxd import Client


async def watch_until_exit(sandbox, **options):
    box, exits = await AsyncSandbox.connect(sandbox.sandbox_id, **options), asyncio.Queue()
    await box.files.watch_dir("/tmp", lambda _: None, on_exit=exits.put_nowait, timeout=0)
    return lambda: asyncio.wait_for(exits.get(), DEADLINE)


async def test_a_pause_ends_commands_and_watchers_and_everyone_is_told(create):
    sandbox = create()
    command = sandbox.commands.run("echo late >file; exec sleep 300", background=True, timeout=0)
    wait_until(lambda: sandbox.files.exists("file") and sandbox.files.read("file"))
    polled, streamed = sandbox.files.watch_dir("/tmp"), await watch_until_exit(sandbox)

    sandbox.pause()
    with pytest.raises(SandboxNotRunningException, match="paused, which ended the command"):
        command.wait()
    assert "paused, which ended the watcher" in str(await streamed())
    with pytest.raises(SandboxNotRunningException, match="paused"):
        sandbox.files.read("file")

    sandbox.connect()
    assert sandbox.commands.list() == []
    with pytest.raises(NotFoundException, match=r"no longer runs: a pause"):
        sandbox.commands.connect(command.pid)
    with pytest.raises(NotFoundException, match="none outlasts a pause"):
        polled.get_new_events()
    first, second = (sandbox.commands.run("cat file") for _ in range(2))
    assert first.stdout == "late\n"
    assert first.stderr.startswith(f"NOTICE: Background commands no longer run (pid {command.pid})")
    assert second.stderr == ""
    assert f"background commands with pid {command.pid}" in stderr(sandbox.run_code("1"))

    command = sandbox.commands.run("sleep 300", background=True)
    sandbox.kill()
    with pytest.raises(SandboxNotRunningException):
        command.wait()


def use_pids_below(pid):
    return f"until (( $(echo $BASHPID) >= {pid - 1} )); do :; done"


def test_a_fork_is_told_of_what_it_lacks_and_gives_its_pid_to_no_other(create):
    sandbox = create()
    # Threads take pids too, so a new sandbox has used some dozens.
    script = f"{use_pids_below(200)}; sleep 3000 &>/dev/null & echo $!"
    left = int(sandbox.commands.run(script).stdout)
    (fork,) = sandbox.fork()
    first = fork.commands.run(f"echo $$; {use_pids_below(left)}")
    assert f"no longer run (pid {left})" in first.stderr
    assert int(first.stdout) < left < int(fork.commands.run("echo $$").stdout)
    assert sandbox.commands.run(f"kill {left}").stderr == ""


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """Two, with small limits and no patience for an idle session."""
    shared = tmp_path_factory.mktemp("shared")
    with redis_server(shared) as url:
        flags = [*config_flags(shared), "--redis-url", url, "--pool", "0", "--idle-ttl", "1s"]
        flags += ["--checkpoint-store", shared / "checkpoints", "--checkpoint-delay", "0.2s"]
        flags += ["--drain-timeout", "1h", "--disk", "64m", "--memory", "256m"]
        flags += ["--max-upload-bytes", "1m", "--max-requests", "6"]
        flags += ["--lease-ttl", "5m"]  # or a replica that stalls would lose its sandbox
        with (
            Daemon(tmp_path_factory.mktemp("one"), *flags) as one,
            Daemon(tmp_path_factory.mktemp("two"), *flags, "--deployment", one._deployment) as two,
        ):
            yield one, two


def at(replica):
    return {"api_url": replica.url, "sandbox_url": replica.url, "api_key": GLOBEX}


@pytest.fixture(scope="module")
def remote(replicas):
    """A sandbox that the first replica owns, through the second."""
    one, two = replicas
    return Sandbox.connect(Sandbox.create(timeout=3600, **at(one)).sandbox_id, **at(two))


def test_the_upload_limit_holds_however_the_bytes_come(remote):
    remote.files.write("kept", "as it was")
    for data, options in (
        (bytes(2 << 20), {}),
        (bytes(2 << 20), {"gzip": True}),
        (iter([bytes(1 << 20)] * 2), {}),
    ):
        with pytest.raises(SandboxException, match="over the limit of 1048576 bytes"):
            remote.files.write("kept", data, **options)
    assert remote.files.read("kept") == "as it was"


def test_the_disk_limit_is_named(remote):
    with pytest.raises(CommandExitException, match=r"NOTICE: .* disk limit of 64 MiB"):
        remote.commands.run("head -c 60M /dev/zero >big; head -c 1G /dev/zero >bigger")
    with pytest.raises(NotEnoughSpaceException):
        remote.files.write("more", bytes(1 << 19))
    remote.files.remove("big")
    remote.files.remove("bigger")


def test_the_memory_limit_is_named(remote):
    with pytest.raises(CommandExitException, match=r"NOTICE: .* memory limit is 256 MiB"):
        remote.commands.run("b'x' * (1 << 30)", shell=["python3", "-c"])


def test_input_is_not_bounded_as_an_upload_is(remote):
    command = remote.commands.run("wc -c", background=True, stdin=True)
    remote.commands.stream_input(command.pid, [bytes(1 << 20)] * 7)
    command.close_stdin()
    assert command.wait().stdout == f"{7 << 20}\n"


async def test_a_forwarded_stream_does_not_hold_up_a_stop(replicas, remote):
    _, two = replicas
    command = remote.commands.run("exec cat", background=True, stdin=True, timeout=0)
    streamed = await watch_until_exit(remote, **at(two))
    two._process.send_signal(signal.SIGTERM)
    assert await streamed() is not None
    assert two._process.wait(DEADLINE) == 0
    two.kill()
    two.start()
    command.disconnect()
    assert command.kill()


def test_a_tenant_at_its_limit_can_still_kill(remote):
    commands = []
    with pytest.raises(RateLimitException, match="6 calls and streams open"):
        commands.extend(remote.commands.run("sleep 300", background=True) for _ in range(7))
    assert remote.is_running()
    for command in commands:
        assert command.kill()
        with pytest.raises(CommandExitException):
            command.wait()


def test_a_running_command_keeps_its_sandbox_and_lets_it_be_saved(replicas, remote):
    client = Client(replicas[0].url, GLOBEX.removeprefix("e2b_"))
    command = remote.commands.run("exec cat", background=True, stdin=True, timeout=0)
    wait_until(
        lambda: any(
            f"pid {command.pid}" in skipped.name
            for checkpoint in client.checkpoints(remote.sandbox_id)
            for skipped in checkpoint.skipped
        )
    )
    client.execute("idle", "1")
    wait_until(lambda: client.get_session("idle").status == "hibernated")
    remote.commands.stream_input(command.pid, ["still ", "here"])
    command.close_stdin()
    assert command.wait().stdout == "still here"


async def test_commands_and_polled_watchers_outlive_their_replica(replicas, remote):
    one, two = replicas
    script = f"{until_exists('gate')}; echo meanwhile"
    command = remote.commands.run(script, background=True, timeout=0)
    polled, streamed = remote.files.watch_dir("."), await watch_until_exit(remote, **at(two))

    direct = await AsyncSandbox.connect(remote.sandbox_id, **at(one))
    reader = await direct.commands.run(
        "cat >heard", background=True, stdin=True, cwd="/tmp", timeout=0
    )
    await reader.disconnect()
    stdin = direct.commands.stream_input(reader.pid, timeout=0)
    await stdin.send("x")
    while (await direct.commands.run("cat /tmp/heard || true")).stdout != "x":
        pass

    one._process.send_signal(signal.SIGTERM)
    with pytest.raises(SandboxException, match=f"connect to pid {command.pid} again"):
        command.wait()
    assert "watch it again" in str(await streamed())
    assert await asyncio.to_thread(one._process.wait, DEADLINE) == 0
    with pytest.raises(SandboxException, match="shutting down"):
        await stdin.close()

    remote.files.write("gate", "")
    assert remote.commands.connect(command.pid).wait().stdout == "meanwhile\n"
    assert {event.name for event in wait_until(polled.get_new_events)} == {"gate"}
