import os
import signal

import pytest


@pytest.mark.parametrize(
    ("script", "value"),
    [("exit 3", "exit code 3"), ("read x", "exit code 1"), ("kill -9 $$", "killed by SIGKILL")],
)
def test_failure(kernel, script, value):
    for cell in (kernel.run(script, language="bash"), kernel.run(f"%%bash\n{script}")):
        assert (cell.error, cell.traceback) == (("BashError", value), "")


def test_script_is_untouched_and_may_be_large(kernel):
    text = "  >>> {x} $y ?\n%time !ls\n" * 40_000
    assert kernel.run(f"cat <<'EOF'\n{text}EOF", language="bash").stdout == text


def test_script_has_the_kernels_directory_and_environment_and_its_own_group(kernel):
    kernel.run("os.environ['COLOUR'] = 'red'")
    cell = kernel.run("echo $PWD $COLOUR $$; cut -d' ' -f5 /proc/$$/stat >&2", language="bash")
    assert cell.stdout == f"{kernel.workspace} red {cell.stderr}"


def test_cell_ends_with_its_shell(kernel):
    cell = kernel.run("sleep 600 & echo $!", language="bash")
    os.kill(int(cell.stdout), signal.SIGKILL)
    assert cell.reply["status"] == "ok"


def test_a_closed_pipe_ends_its_writer_quietly(kernel):
    cell = kernel.run("yes | head -1", language="bash")
    assert (cell.stdout, cell.stderr) == ("y\n", "")


def test_bang_uses_pipes_and_sees_variables(kernel):
    cell = kernel.run("def f(word):\n    !echo {word}; test -t 1\nf('hi'); _exit_code")
    assert (cell.stdout, cell.result) == ("hi\n", "1")


def test_bang_can_be_captured(kernel):
    assert kernel.run("def f(n):\n    out = !seq {n}\n    return out\nf(2)").result == "['1', '2']"
    assert kernel.run("%%capture held\n!echo hi").stdout == ""
    assert kernel.run("held.stdout").result == r"'hi\n'"


def test_os_system_returns_a_wait_status(kernel):
    assert kernel.run("os.system('exit 2')").result == "512"


def test_other_script_magics_leave_bash_alone(kernel):
    assert kernel.run("%%bash -s one\necho $1").stdout == "one\n"
    assert kernel.run("%%bash\nexit 3").error == ("BashError", "exit code 3")
