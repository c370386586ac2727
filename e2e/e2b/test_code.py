"""run_code in the default context."""

import base64
import time

import pytest
from e2b import SandboxException, TimeoutException
from sdk import stderr, stdout, value

# print() writes a line in two parts, which may be sent apart.
TWO_LINES = r"import sys; sys.stdout.write('a\n'); sys.stderr.write('b\n')"

RICH = """
class Rich:
    def __repr__(self): return "rich"
    def _repr_mimebundle_(self, **_):
        return {
            "text/html": "<b>é</b>", "text/markdown": "**a**", "text/latex": "$a$",
            "image/svg+xml": "<svg/>", "image/jpeg": "/9j/", "application/pdf": "JVBE",
            "application/javascript": "a()", "application/json": {"a": [1]},
            "application/x-own": {"b": 2}, "type": "error",
        }
Rich()
"""


def test_output_and_results(box):
    first = box.run_code(f"{TWO_LINES}; n = 6; n * 7")
    assert (first.logs.stdout, first.logs.stderr, first.error) == (["a\n"], ["b\n"], None)
    assert [(each.text, each.is_main_result) for each in first.results] == [("42", True)]
    second = box.run_code("n += 1")
    assert (second.results, second.execution_count) == ([], first.execution_count + 1)
    assert value(box, "'a' * n") == "aaaaaaa"
    assert box.run_code("").error is None
    awkward = "a\x85b\u2028c\x1cd\r\ne\0\x1b[0m🙂"
    assert stdout(box.run_code(f"print({awkward!r}, end='')")) == awkward


def test_output_arrives_while_the_cell_runs(box, daemon):
    heard, flag, before = [], f"/tmp/heard-{time.time_ns()}", time.time_ns()

    def on_result(result):
        heard.append(result.text)
        daemon.client.upload(box.sandbox_id, flag, b"")

    def on_output(message):
        assert before <= message.timestamp <= time.time_ns()
        heard.append((message.line, message.error))

    code = (
        f"import os, time; {TWO_LINES}; display(1)\n"
        f"while not os.path.exists({flag!r}): time.sleep(0.01)\n"
        "1 / 0"
    )
    handlers = {"on_stdout": on_output, "on_stderr": on_output, "on_result": on_result}
    execution = box.run_code(code, on_error=lambda error: heard.append(error.name), **handlers)
    assert heard == [("a\n", False), ("b\n", True), "1", "ZeroDivisionError"]
    assert (execution.text, execution.error.value) == (None, "division by zero")
    assert "1 / 0" in execution.error.traceback


def test_every_form_of_a_result(box):
    (rich,) = box.run_code(RICH).results
    assert (rich.text, rich.html, rich.markdown, rich.latex) == ("rich", "<b>é</b>", "**a**", "$a$")
    assert (rich.svg, rich.jpeg, rich.pdf, rich.javascript) == ("<svg/>", "/9j/", "JVBE", "a()")
    assert rich.json == {"a": [1]}
    assert rich.extra == {"application/x-own": {"b": 2}, "type": "error"}
    assert box.run_code("{'a': [1, None]}").results[0].json == {"a": [1, None]}


def test_charts_and_tables(box):
    code = "import matplotlib.pyplot as plt, pandas as pd; plt.plot([1, 2]); plt.show()\n"
    chart, table = box.run_code(code + "pd.DataFrame({'a': [1, 2], 'b': ['x', None]})").results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")
    assert (chart.is_main_result, table.is_main_result) == (False, True)
    assert "<table" in table.html
    assert table.data == {"a": [1, 2], "b": ["x", None]}


def test_envs_last_for_one_cell(box):
    read = "import os; os.environ.get('ONCE'), os.environ['HOME']"
    assert value(box, read, envs={"ONCE": "a 'b'", "HOME": "/tmp"}) == "(\"a 'b'\", '/tmp')"
    assert value(box, read) == "(None, '/home/user')"
    assert stdout(box.run_code("echo $ONCE", language="bash", envs={"ONCE": "$b"})) == "$b\n"
    assert stdout(box.run_code("echo $ONCE", language="bash")) == "\n"


def test_code_runs_at_home(box):
    value(box, "open('at_home.py', 'w').write('answer = 42')")
    assert value(box, "import at_home, os; os.getcwd(), at_home.answer") == "('/home/user', 42)"
    execution = box.run_code("pwd; exit 3", language="bash")
    assert (stdout(execution), "3" in execution.error.value) == ("/home/user\n", True)


def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(box):
    box.run_code("import time; kept = 1")
    with pytest.raises(TimeoutException):
        box.run_code("time.sleep(3000)", timeout=0.5)
    assert value(box, "kept") == "1"


def test_a_crash_is_an_error_and_a_notice(create):
    sandbox = create()
    execution = sandbox.run_code("print('last words'); import os; os._exit(7)")
    assert (stdout(execution), execution.error.name) == ("last words\n", "KernelDied")
    assert stderr(execution).startswith("NOTICE: The kernel exited with exit code 7.")
    execution = sandbox.run_code("import os; os.getcwd()")
    assert (execution.text, stderr(execution)) == ("/home/user", "")


def test_a_flood_is_cut_and_says_so(sandbox):
    execution = sandbox.run_code("for i in range(3000): print('é' * 999)\n'done'")
    assert (execution.text, execution.error) == ("done", None)
    assert 0 < len(stdout(execution).encode()) <= 1 << 20
    left_out = 3_000_000 - len(stdout(execution))
    assert f"{left_out} characters of stdout were left out" in stderr(execution)


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("1", {"language": "javascript"}, '"python" or "bash", not "javascript"'),
        ("1", {"envs": {"A=B": "c"}}, "envs has the entry"),
        ("1", {"envs": {"A": 1}}, "must be a string"),
        ("#" * (1 << 20) + "#", {}, "over the limit"),
    ],
    ids=["language", "name", "value", "size"],
)
def test_bad_input(box, code, options, message):
    with pytest.raises(SandboxException, match=message):
        box.run_code(code, **options)


def test_the_javascript_sdk(node_test):
    node_test("code.test.js")
