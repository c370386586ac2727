import re

import pytest


def lines(cell):
    return re.sub(r"<cell \d+>", "<cell>", cell.traceback).splitlines()


def test_traceback_has_the_users_frames_and_the_last_library_frame(kernel):
    cell = kernel.run("import json\ndef load(text):\n    return json.loads(text)\nload('{')")
    assert cell.error[0] == "JSONDecodeError"
    assert lines(cell)[:2] == ["<cell>:4: load('{')", "<cell>:3 in load: return json.loads(text)"]
    (library,) = lines(cell)[2:]
    assert re.match(r"json/decoder.py:\d+ in raw_decode: ", library)


def test_a_workspace_module_is_the_users_code(kernel):
    (kernel.workspace / "mine.py").write_text("def f(): g()\ndef g(): 1 / 0\n")
    assert len(lines(kernel.run("import mine; mine.f()"))) == 3


def test_causes_are_brief(kernel):
    cell = kernel.run("try:\n    {}['k']\nexcept KeyError as e:\n    raise ValueError('v') from e")
    assert lines(cell) == [
        "<cell>:4: raise ValueError('v') from e",
        "Caused by KeyError: 'k'",
        "  <cell>:2: {}['k']",
    ]


def test_a_group_lists_its_members(kernel):
    cell = kernel.run("raise ExceptionGroup('g', [KeyError(n) for n in range(99)])")
    assert cell.error[0] == "ExceptionGroup"
    assert (lines(cell)[1], lines(cell)[-1]) == ("1. KeyError: 0", "[94 more exceptions]")


@pytest.mark.parametrize("code", ["def a(): a()", "def a(): b()\ndef b(): a()"])
def test_recursion_is_collapsed(kernel, code):
    cell = kernel.run(f"{code}\na()")
    assert len(lines(cell)) <= 5
    assert "more times]" in cell.traceback


def test_syntax_error_has_its_line_and_caret(kernel):
    cell = kernel.run("if True:\n    x = (1")
    assert cell.error == ("SyntaxError", "'(' was never closed")
    assert lines(cell) == ["<cell>:2", "  x = (1", "      ^"]


@pytest.mark.parametrize(("code", "hint"), [("prnt(1)", "print"), ("[].apend", "append")])
def test_hints_are_kept(kernel, code, hint):
    assert lines(kernel.run(code))[-1] == f"Did you mean: '{hint}'?"


def test_value_is_bounded(kernel):
    value = kernel.run("raise ValueError('a' + 'x' * 10**6 + 'z')").error[1]
    assert re.fullmatch(r"ax+\[\.\.\. \d+ characters omitted \.\.\.\]x+z", value)
    assert len(value) < 5000


@pytest.mark.parametrize("agent", [True, False])
@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("class Mute(Exception):\n    def __str__(self): 1 / 0\nraise Mute", "Mute"),
        ("class Bad:\n    def __repr__(self): 1 / 0\nBad()", "ZeroDivisionError"),
        ("raise ExceptionGroup('g', [KeyError()])", "ExceptionGroup"),
        ("%nothing", "UsageError"),
        ("return", "SyntaxError"),
        ("if 1:\n    a\n  b", "IndentationError"),
        ("%%time\n1 / 0", "ZeroDivisionError"),
        ("raise asyncio.CancelledError", "CancelledError"),
        ("%%bash\nexit 1", "BashError"),
    ],
)
def test_reply_and_iopub_tell_the_same_failure(kernel, code, name, agent):
    cell = kernel.run(code, agent=agent)
    assert cell.error[0] == name
    assert [error["ename"] for error in cell.contents("error")] == [name]
    assert "kernelbox_launcher" not in cell.traceback


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("exit()", None),
        ("quit(0)", None),
        ("sys.exit()", None),
        ("await asyncio.sleep(0); exit()", None),
        ("async def leave(): exit(2)\nawait asyncio.gather(leave())", "exit code 2"),
        ("raise SystemExit(3)", "exit code 3"),
        ("sys.exit('no data')", "no data"),
    ],
)
def test_exit_ends_the_cell_alone(kernel, code, value):
    cell = kernel.run(f"kept = 7\n{code}; print('after')")
    assert cell.error == ("SystemExit" if value else None, value)
    assert cell.stdout + cell.stderr == ""
    assert kernel.run("kept").result == "7"


@pytest.mark.parametrize("code", ["input()", "import getpass; getpass.getpass()", "breakpoint()"])
def test_asking_for_input_fails_at_once(kernel, code):
    name, value = kernel.run(code).error
    assert name == "EOFError"
    assert "keyboard input" in value


def test_an_error_that_is_only_shown_fails_an_agents_cell_alone(kernel):
    assert kernel.run("%%capture\n1 / 0").error[0] == "ZeroDivisionError"
    assert kernel.run("%%capture\n1 / 0", agent=False).reply["status"] == "ok"


def test_stdin_is_empty(kernel):
    assert kernel.run("!cat\nsys.stdin.read()").result == "''"


def test_a_failure_does_not_abort_an_agents_queue(kernel):
    first, second = kernel.start("time.sleep(0.1); 1 / 0"), kernel.start("2")
    assert kernel.finish(first).error[0] == "ZeroDivisionError"
    assert kernel.finish(second).result == "2"
