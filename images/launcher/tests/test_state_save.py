"""The processes of a save, and the bytes that they write."""

import hashlib
import re
from pathlib import Path

import pytest
from harness import DEADLINE, is_running, wait_until
from state_harness import begin_save, dial, finish_save, load, ok, save

HANGS = """
import os, pathlib, time
class Hangs:
    def __reduce__(self):
        pathlib.Path("pids.tmp").write_text(f"{os.getpid()} {os.getppid()}")
        os.rename("pids.tmp", "pids")
        while not os.path.exists("go"): time.sleep(0.01)
        return int, ()
hangs = Hangs()
"""


def saving_pids(kernel):
    file = kernel.workspace / "pids"
    wait_until(file.exists)
    return [int(pid) for pid in file.read_text().split()]


def test_start_up_imports_only_the_listener(fresh):
    code = "import sys; [m for m in sys.modules if m.startswith('kernelbox_launcher.state')]"
    assert ok(fresh, code) == "['kernelbox_launcher.state_requests']"


def test_cells_run_beside_a_save_and_never_meet_it(fresh, second):
    ok(fresh, HANGS + "x = [1]")
    connection = begin_save(fresh)
    worker, _ = saving_pids(fresh)
    assert Path(f"/proc/{worker}/oom_score_adj").read_text() == "1000\n"
    assert fresh.run("x.append(2); os.wait()").error[0] == "ChildProcessError"
    (fresh.workspace / "go").touch()
    assert load(second, finish_save(connection).part) == {}
    assert ok(second, "x") == "[1]"


def test_a_hang_up_ends_the_save(fresh):
    ok(fresh, HANGS)
    with begin_save(fresh, timeout=6000):
        pids = saving_pids(fresh)
    wait_until(lambda: not any(map(is_running, pids)))


def test_a_save_has_a_deadline(fresh):
    ok(fresh, HANGS + "for n in range(20): globals()[f'h{n}'] = Hangs()")
    # A second after the deadline, an alarm would end a slow supervisor before it has said why.
    ok(fresh, "from kernelbox_launcher import state_child; state_child._die_at = lambda _: None")
    saved = finish_save(begin_save(fresh, timeout=2))
    assert (saved.part, saved.outcome) == (b"", {"error": "TimeoutError: the save ran out of time"})


def test_a_value_that_breaks_the_save_is_named_alone(fresh, second):
    ok(
        fresh,
        """
import ctypes, os, sys, threading
held = threading.Lock(); other = threading.Thread(target=held.acquire); other.start(); other.join()
del other
class Bad:
    def __init__(self, how): self.how = how
    def __reduce__(self): self.how()
shared = [1]; before = shared
raises = [shared, Bad(lambda: 1 / 0)]
exits = Bad(sys.exit)
crashes = Bad(lambda: ctypes.string_at(0))
killed = Bad(lambda: os.kill(os.getpid(), 9))
deadlocks = Bad(held.acquire)
late = [shared, list(range(100000)), Bad(lambda: 1 / 0)]
after = {"x": shared}
def uses_skipped(): return raises
""",
    )
    saved = save(fresh, timeout=24)
    assert saved.skipped == {
        "held": "is or holds a lock",
        "raises": "ZeroDivisionError: division by zero",
        "exits": "SystemExit: ",
        "crashes": "saving it crashed the process",
        "killed": "saving it ran out of memory, or was killed",
        "deadlocks": "saving it hung for 4 s",
        "late": "ZeroDivisionError: division by zero",
    }
    assert saved.outcome["saved"] == 9
    assert load(second, saved.part) == {}
    assert ok(second, "raises = 5; before is after['x'], uses_skipped()") == "(True, 5)"
    assert fresh.log.read_text() == ""


def test_a_save_leaves_no_trace(fresh):
    ok(
        fresh,
        """
import atexit, contextlib, os, random
log = open("log.txt", "w"); log.write("once")
open("in.txt", "w").write("abc"); source = open("in.txt", "rb", 0)
atexit.register(os.mkdir, "exited")
class Meddles:
    def __reduce__(self):
        print("noise"); os.write(2, b"noise"); display("noise"); source.read()
        with contextlib.suppress(OSError): log.flush()
        return int, ()
meddles = Meddles(); state = random.getstate()
""",
    )
    assert set(save(fresh).skipped) == {"log", "source"}
    request = fresh.start("log.close(); source.read(), random.getstate() == state")
    seen = []
    while not seen or seen[-1]["msg_type"] != "execute_result":
        seen.append(fresh.client.get_iopub_msg(timeout=DEADLINE))
    assert "noise" not in str([m for m in seen if m["msg_type"] != "execute_input"])
    assert seen[-1]["content"]["data"]["text/plain"] == "(b'abc', True)"
    assert fresh.reply(request)["execution_count"] == 2
    assert (fresh.workspace / "log.txt").read_text() == "once"
    assert not (fresh.workspace / "exited").exists()


def test_the_list_of_skipped_names_is_bounded(fresh):
    ok(fresh, "for n in range(500): globals()[f'g{n}' + 'x' * 999] = (i for i in ())")
    skipped = save(fresh).skipped
    assert (len(skipped), max(map(len, skipped))) == (200, 200)
    assert list(skipped)[-1] == "(301 more)"


def test_only_the_connection_with_the_token_is_used(fresh):
    abandoned, _ = dial(fresh)
    with abandoned:
        assert save(fresh).outcome == {"saved": 0, "skipped": []}
    for token in ("x" * 32, "short", None):
        reply = fresh.ask("kernelbox_request", op="save", token=token, timeout=0.1)
        assert "token" in reply["evalue"]


def test_an_array_is_saved_and_loaded_without_a_copy(fresh, second):
    """A limit on address space leaves room for the array, and not for another."""
    limit = """
import resource, numpy as np, pandas as pd
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 180_000_000, -1))
"""
    ok(fresh, limit + "df = pd.DataFrame(np.ones((3_000_000, 5)), copy=False)")
    ok(second, limit)
    saved = save(fresh)
    assert saved.skipped | load(second, saved.part) == {}
    assert ok(second, "df.iloc[0, 0] = 2; float(df[0].sum())") == "3000001.0"


def chunks(part):
    """Cuts where the content says, as the daemon does: here, at every hundredth name."""
    cuts = [0, *(m.start() for m in re.finditer("00é".encode(), part))]
    pieces = (part[a:b] for a, b in zip(cuts, [*cuts[1:], len(part)], strict=True))
    return {hashlib.sha256(piece).digest(): len(piece) for piece in pieces}


@pytest.mark.parametrize(
    "change",
    [
        "small = ['a', 'few', 'more']; row = rows[5]\ndef added(): pass",
        "rows[10]['name'] = 'a name of another length'",
        "rows.append({'name': 'new', 'id': 0})",
        "array[5] = 1; del small",
    ],
)
def test_a_small_change_makes_few_new_chunks(fresh, change):
    ok(
        fresh,
        """
import numpy as np
small = 1
rows = [{"name": f"{n}é", "id": n} for n in range(50000)]
other = [{"title": f"{n}é", "size": -n} for n in range(50000)]
array = np.frombuffer(''.join(f'{-n}é' for n in range(300000)).encode(), 'u1').copy()
""",
    )
    before = chunks(save(fresh).part)
    ok(fresh, change)
    after = chunks(save(fresh).part)
    new = sum(size for digest, size in after.items() if digest not in before)
    assert 0 < new < sum(after.values()) * 0.02
