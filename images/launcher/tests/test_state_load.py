"""Loading: beside start-up code, from bad input, and from other versions."""

import json
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from state_harness import load, ok, save, try_load

# What Python 3.11 saved after running state-v1.py.txt. It must never be made again.
FIXTURE = Path(__file__).parent / "testdata" / "state-v1.bin"


def prepare(kernel, code="", **env):
    assert kernel.ask("kernelbox_request", op="prepare", env=env, code=code) == {"status": "ok"}


def test_the_directory_path_and_count_come_back(fresh, second):
    (fresh.workspace / "lib").mkdir()
    (fresh.workspace / "sub").mkdir()
    (fresh.workspace / "lib" / "deep.py").write_text("x = 1")
    (fresh.workspace / "near.py").write_text("x = 2")
    ok(fresh, "import os, sys; sys.path.insert(0, os.path.abspath('lib')); import deep, near")
    ok(fresh, "os.chdir('sub')")
    part = save(fresh).part
    assert load(second, part) == {}
    probe = "os.getcwd(), sys.path, deep.x, near.x, In[3]"
    restored, wanted = second.run(probe), fresh.run(probe)
    assert (restored.result, restored.reply["execution_count"]) == (wanted.result, 3)


def test_the_sessions_env_is_never_saved(fresh, second):
    code = "import os; os.environ['DERIVED'] = os.environ['KEY'] + '!'"
    prepare(fresh, code, KEY="first-secret", GONE="x", CHANGED="x")
    ok(fresh, "env = os.environ; env['CHANGED'] = 'by a cell'; del env['GONE']")
    prepare(fresh, LATER="later-secret")
    part = save(fresh).part
    assert b"-secret" not in part
    prepare(second, code, KEY="new-secret", GONE="x", CHANGED="x")
    assert load(second, part) == {}
    got = ok(second, "[env.get(key) for key in ('KEY', 'DERIVED', 'GONE', 'CHANGED')]")
    assert got == "['new-secret', 'new-secret!', None, 'by a cell']"
    again = save(second).part
    assert b"-secret" not in again
    assert b"by a cell" in again


def test_saved_names_win_over_the_start_up_code(fresh, second):
    code = "import threading; changed = deleted = replaced = 1; lock = threading.Lock()"
    prepare(fresh, code)
    ok(fresh, "changed = 2; del deleted; replaced = (n for n in ())")
    prepare(second, code)
    assert load(second, save(fresh).part) == {}
    got = ok(second, "changed, [name in globals() for name in ('deleted', 'replaced', 'lock')]")
    assert got == "(2, [False, False, True])"


def test_a_value_that_fails_to_load_is_named_alone(fresh, second):
    (fresh.workspace / "gone.py").write_text("class Thing: pass")
    (fresh.workspace / "sub").mkdir()
    ok(
        fresh,
        """
import gone, os, time
class Raises:
    def __setstate__(self, state): print("noise"); raise ValueError("no")
class Hangs:
    def __reduce__(self): return time.sleep, (600,)
def closing_over(value): return lambda: value
raises = Raises(); raises.back = cycle = [raises]
holder = [[1], raises]; inner = holder[0]; alias = {"x": inner}
closure = closing_over(raises); thing = gone.Thing(); hangs = [Hangs() for _ in range(20)]
os.chdir("sub")
""",
    )
    part = save(fresh).part
    (fresh.workspace / "gone.py").unlink()
    (fresh.workspace / "sub").rmdir()
    missing = load(second, part, timeout=30)
    assert missing.pop("(working directory)").startswith("FileNotFoundError")
    assert missing == {
        **dict.fromkeys(["raises", "cycle", "holder", "closure"], "ValueError: no"),
        **dict.fromkeys(["gone", "thing"], "ModuleNotFoundError: No module named 'gone'"),
        "hangs": "loading it hung for 5 s",
    }
    cell = second.run("inner is alias['x'], 'holder' in globals(), closing_over(1)()")
    assert (cell.result, cell.stdout) == ("(True, False, 1)", "")


def test_a_value_that_crashes_the_load_is_named_alone(fresh, second):
    ok(
        fresh,
        """
import ctypes
class Crashes:
    def __setstate__(self, state): ctypes.string_at(0)
shared = [1]; crashes = Crashes(); crashes.data = shared; alias = shared
""",
    )
    assert load(second, save(fresh).part) == {"crashes": "loading it crashed the process"}
    assert ok(second, "alias is shared") == "True"


def test_a_large_value_may_need_a_later_global_to_load(fresh, second):
    ok(
        fresh,
        """
class Key:
    def __init__(self, n): self.n = n
    def __hash__(self): return digest(self.n)
def digest(n): return n
keys = {Key(n) for n in range(20000)}
""",
    )
    assert load(second, save(fresh).part) == {}
    assert ok(second, "sum(k in keys and type(k) is Key for k in keys)") == "20000"


def test_bad_input_changes_nothing(fresh, second):
    ok(fresh, "import os, numpy; os.environ['A'] = 'b'; x = numpy.ones(99999)")
    part = save(fresh).part
    newer = part[:19] + b"\x02" + part[20:]
    for data, size, message in [
        *((part[:end], len(part), "cut short") for end in (0, 30, len(part) // 2, -1)),
        (part, len(part) - 1, "bytes long"),
        (b"x" * 100, 100, "not a saved namespace"),
        (b"", 0, "not a saved namespace"),
        (part, "many", "size must be"),
        (newer, len(newer), "format 2; this release reads 1"),
    ]:
        assert message in try_load(second, data, size=size)["evalue"]
    assert ok(second, "'x' in globals(), __import__('os').getenv('A')") == "(False, None)"
    assert load(second, part) == {}


def test_bytecode_of_another_python_is_never_run(fresh, second):
    ok(fresh, "def f(): pass\nclass C: pass\ndata = [1]; c = C(); c.data = alias = data")
    part = save(fresh).part.replace(MAGIC_NUMBER.hex().encode(), b"00000d0a")
    missing = load(second, part)
    assert set(missing) == {"f", "C", "c"}
    assert all("another Python" in why for why in missing.values())
    assert ok(second, "alias is data") == "True"


def test_the_first_format_still_loads(fresh):
    missing = load(fresh, FIXTURE.read_bytes())
    assert list(missing) == [
        name for name in ("Color", "Lazy", "lazy", "color", "add") if MAGIC_NUMBER[:2] != b"\xa7\r"
    ]
    cell = fresh.run("""
view[0] = 5; column.iloc[0] = 9
print(json.dumps([alias is data, int(array[2]), df.a.tolist(), list(df.index), objects.tolist(),
    str(error), closed.closed, weak() is target, marker is dataclasses.MISSING, os.getenv("SAVED"),
    random.random(), pd.options.display.max_rows]))""")
    assert json.loads(cell.stdout) == [
        *(True, 5, [1, 2], [7, 8], [None, "x"], "no", True, True, True, "yes"),
        *(0.13436424411240122, 7),
    ]
    if "add" not in missing:
        assert ok(fresh, "add(2), lazy.size, color is Color(1)") == "(3, 4, True)"
