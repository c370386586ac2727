import signal

import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    RateLimitException,
    TimeoutException,
)
from envd import is_alive, new_folder, until_exists
from harness import wait_until
from sdk import Awaiting

NO_SUCH_PID = 4_000_000


def pids(box):
    return [process.pid for process in box.commands.list()]


def test_a_command_gives_its_streams_apart(box):
    result = box.commands.run("echo héllo; echo oops >&2; pwd")
    assert (result.stdout, result.stderr) == ("héllo\n/home/user\n", "oops\n")
    assert (result.exit_code, result.error) == (0, None)


def test_a_failure_raises_with_its_code_and_output(box):
    with pytest.raises(CommandExitException) as failure:
        box.commands.run("echo so far; echo why >&2; exit 137")
    error = failure.value
    assert (error.exit_code, error.error) == (137, "exit status 137")
    assert (error.stdout, error.stderr) == ("so far\n", "why\n")


def test_cwd_envs_and_shell(box):
    folder = new_folder(box)
    relative = folder.removeprefix("/home/user/")
    for cwd in (folder, relative, f"~/{relative}"):
        assert box.commands.run("pwd", cwd=cwd).stdout == f"{folder}\n"
    text = 'it\'s "$HOME"\n`x`'
    assert box.commands.run('printf %s "$TEXT"', envs={"TEXT": text}).stdout == text
    assert box.commands.run("echo ${TEXT-unset}").stdout == "unset\n"
    assert box.commands.run("print(6 * 7)", shell=["python3", "-c"]).stdout == "42\n"


def test_output_arrives_while_the_command_runs(sandbox):
    gate, heard = f"{new_folder(sandbox)}/gate", []

    def on_stdout(text):
        heard.append(text)
        sandbox.files.write(gate, "")

    sandbox.commands.run(f"echo first; {until_exists(gate)}; echo second", on_stdout=on_stdout)
    assert heard == ["first\n", "second\n"]


def test_much_output_is_whole_and_in_order(box):
    expected = "".join(f"{n}é\n" for n in range(1, 200_001))
    assert box.commands.run("seq 200000 | sed s/$/é/").stdout == expected


def test_a_background_command_is_listed_until_it_is_killed(box):
    script = "(setsid sleep 3$N &); sleep 4$N"
    command = box.commands.run(script, background=True, envs={"N": "01"}, cwd="/tmp")
    wait_until(lambda: is_alive(box, "sleep 301"))
    [listed] = [process for process in box.commands.list() if process.pid == command.pid]
    assert (listed.cmd, listed.args) == ("/bin/bash", ["-l", "-c", script])
    assert (listed.envs, listed.cwd) == ({"N": "01"}, "/tmp")

    assert box.commands.kill(command.pid) is True
    assert command.pid not in pids(box)
    assert not is_alive(box, "sleep 301")
    with pytest.raises(CommandExitException) as failure:
        command.wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")
    assert command.kill() is False


def test_the_pid_is_the_one_inside(box):
    command = box.commands.run("exec sleep 300", background=True)
    box.commands.run(f"kill -{signal.SIGTERM.value} {command.pid}")
    with pytest.raises(CommandExitException) as failure:
        command.wait()
    assert failure.value.error == "signal: terminated"


def test_stdin(box):
    assert box.commands.run("cat").stdout == ""
    command = box.commands.run("read line; echo $line; wc -c", background=True, stdin=True)
    box.commands.send_stdin(command.pid, "one é\n")
    command.send_stdin(bytes(range(256)) * 8192)
    command.close_stdin()
    assert command.wait().stdout == f"one é\n{2 << 20}\n"


def test_stdin_that_was_not_asked_for_is_refused(box):
    command = box.commands.run("sleep 300", background=True)
    with pytest.raises(InvalidArgumentException, match="started without one"):
        command.send_stdin("lost")
    assert command.kill()


def test_streamed_stdin(sandbox):
    folder = new_folder(sandbox)
    command = sandbox.commands.run("head -n1 >first; cat", background=True, stdin=True, cwd=folder)

    def lines():
        yield "one\n"
        wait_until(lambda: sandbox.files.exists(f"{folder}/first"))
        wait_until(lambda: sandbox.files.read(f"{folder}/first"))
        yield b"two\n"

    sandbox.commands.stream_input(command.pid, lines())
    command.close_stdin()
    assert command.wait().stdout == "two\n"
    with pytest.raises(NotFoundException, match=str(NO_SUCH_PID)):
        sandbox.commands.stream_input(NO_SUCH_PID, ["lost"])


async def test_streamed_stdin_and_callbacks_async(sandbox):
    box, out, err = await AsyncSandbox.connect(sandbox.sandbox_id), [], []
    command = await box.commands.run(
        "head -n2; echo end >&2",
        background=True,
        stdin=True,
        on_stdout=out.append,
        on_stderr=err.append,
    )
    async with box.commands.stream_input(command.pid) as stdin:
        await stdin.send("one\n")
        await stdin.send(b"two\n")
        await command.wait()
    assert ("".join(out), err) == ("one\ntwo\n", ["end\n"])


def test_reconnecting_gives_what_was_missed(box):
    command = box.commands.run("read line; echo got $line; exit 3", background=True, stdin=True)
    command.disconnect()
    assert command.pid in pids(box)
    again = box.commands.connect(command.pid)
    again.send_stdin("this\n")
    with pytest.raises(CommandExitException) as failure:
        again.wait()
    assert (failure.value.stdout, failure.value.exit_code) == ("got this\n", 3)


def test_output_that_nobody_read_is_kept_up_to_a_bound_and_the_rest_is_counted(sandbox):
    size = 16 << 20  # more than the sockets between could take before the hang-up is seen
    script = f"read; head -c {size} /dev/zero; echo end"
    command = sandbox.commands.run(script, background=True, stdin=True)
    command.disconnect()
    command.send_stdin("\n")
    wait_until(lambda: command.pid not in pids(sandbox))
    result = sandbox.commands.connect(command.pid).wait()
    assert result.stdout.endswith("\0" * 500_000 + "end\n")
    assert len(result.stdout) < 2 << 20
    assert result.stderr.startswith("NOTICE: ")
    assert result.stderr.endswith(
        " bytes of earlier output were dropped while nobody was connected.\n"
    )


def test_a_timeout_kills_the_command_and_all_that_it_started(box):
    with pytest.raises(TimeoutException):
        box.commands.run("(setsid sleep 5$N &); sleep 5$N", envs={"N": "02"}, timeout=0.5)
    wait_until(lambda: not is_alive(box, "sleep 502"))


def test_the_timeout_of_a_reconnection_spares_the_command(box):
    command = box.commands.run("sleep 300", background=True, timeout=0)
    command.disconnect()
    with pytest.raises(TimeoutException):
        box.commands.connect(command.pid, timeout=0.2).wait()
    assert box.commands.kill(command.pid) is True


def test_a_terminal(box):
    screen = []
    is_sync = not isinstance(box, Awaiting)
    callback = {} if is_sync else {"on_data": screen.append}
    shell = box.pty.create(PtySize(rows=24, cols=80), cwd="/tmp", envs={"A": "b"}, **callback)
    box.pty.send_stdin(shell.pid, b"echo [$(stty size) $TERM $A $PWD]; sleep 303\n")
    wait_until(lambda: is_alive(box, "sleep 303"))
    box.pty.resize(shell.pid, PtySize(rows=50, cols=132))
    box.pty.send_stdin(shell.pid, b"\x03")
    box.pty.send_stdin(shell.pid, b"echo [$? $(stty size)]; exit 0\n")
    assert shell.wait(**({"on_pty": screen.append} if is_sync else {})).exit_code == 0
    assert b"[24 80 xterm-256color b /tmp]\r\n" in b"".join(screen)
    assert b"[130 50 132]\r\n" in b"".join(screen)


def test_a_terminal_can_be_left_rejoined_and_killed(sandbox):
    shell = sandbox.pty.create(PtySize(rows=24, cols=80))
    shell.disconnect()
    screen, again = b"", sandbox.pty.connect(shell.pid)
    sandbox.pty.stream_input(shell.pid, ["echo $((6", b" * 7))!\n"])
    for _, _, data in again:
        if b"42!" in (screen := screen + data):
            break
    assert b"42!" in screen
    assert sandbox.pty.kill(shell.pid) is True
    assert sandbox.pty.kill(shell.pid) is False


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_another_user_is_refused_and_nothing_runs(box, user):
    with pytest.raises(InvalidArgumentException, match=f'cannot act as "{user}"'):
        box.commands.run("touch ~/ran", user=user)
    assert not box.files.exists("ran")


def test_the_one_user_has_two_names(box):
    for user in ("user", "sandbox_user"):
        assert box.commands.run("id -u", user=user).stdout == "1000\n"


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("true", {"cwd": "/nowhere"}, "cwd does not exist: /nowhere"),
        ("true", {"cwd": "/etc/passwd"}, "not a directory"),
        ("true", {"envs": {"A=B": "c"}}, '"A=B"'),
        ("true", {"envs": {"A": "\0"}}, "NUL"),
        ("echo \0", {}, "NUL"),
        ("#" * (128 << 10), {}, "put a longer script in a file"),
        ("#" * (2 << 20), {}, "over the limit of 1048576 bytes"),
        ("#" * (9 << 20), {}, "over the limit of 8388608 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_command_is_refused(box, command, options, message):
    with pytest.raises(InvalidArgumentException, match=message):
        box.commands.run(command, **options)


def test_a_wrong_pid_or_size_is_refused(box):
    assert box.commands.kill(NO_SUCH_PID) is False
    assert box.commands.kill(1) is False  # the guest is no command
    for call in (box.commands.connect, box.commands.close_stdin):
        with pytest.raises(NotFoundException, match=f"no command with the pid {NO_SUCH_PID}"):
            call(NO_SUCH_PID)
    command = box.commands.run("sleep 300", background=True)
    with pytest.raises(InvalidArgumentException, match="has no terminal"):
        box.pty.resize(command.pid, PtySize(rows=1, cols=1))
    with pytest.raises(InvalidArgumentException, match="/pty/size/rows"):
        box.pty.resize(command.pid, PtySize(rows=70_000, cols=1))
    assert command.kill()


def test_one_command_too_many_is_refused_and_the_others_can_be_killed(sandbox):
    assert pids(sandbox) == []
    endless = {"background": True, "shell": ["sleep"], "timeout": 0}
    commands = [sandbox.commands.run("3000", **endless) for _ in range(32)]
    with pytest.raises(RateLimitException, match="32 commands are already running"):
        sandbox.commands.run("true")
    assert [command.kill() for command in commands] == [True] * 32


def test_a_refused_host_is_told_though_the_program_hides_it(sandbox):
    fetch = "import urllib.request as u; u.urlopen('https://refused.invalid')"
    result = sandbox.commands.run(f'python3 -c "{fetch}" 2>/dev/null || true')
    assert result.stderr.startswith("NOTICE: Network access was refused: ")
    assert "refused.invalid" in result.stderr


def test_from_javascript(node_test):
    node_test("commands.test.js")
