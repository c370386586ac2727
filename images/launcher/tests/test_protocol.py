"""What the guest and the daemon rely on."""

import os
import re
from pathlib import Path

from harness import DEADLINE, wait_until


def test_begin_and_end(kernel):
    cell = kernel.run("print('a'); 1", timeout=2.5)
    begin, end = kernel.event("begin", cell.id), kernel.event("end", cell.id)
    assert begin["timeout"] == 2.5
    assert {os.getpid(), kernel.process.pid} <= set(begin["pids"])
    assert end["reply"] == cell.reply
    sent = [{"msg_type": m["msg_type"], "content": m["content"]} for m in cell.messages[2:]]
    assert end["outputs"] == sent


def test_the_record_keeps_both_ends_and_counts_the_rest(kernel):
    for code in ("print('\\1' * 600_000)", "print('\\1' * 99_000)", "print(*range(300_000))"):
        cell = kernel.run(f"print('start'); {code}; print('end'); 'r' * 10**6")
        *outputs, result = (o["content"] for o in kernel.event("end", cell.id)["outputs"])
        (at,) = (i for i, output in enumerate(outputs) if "chars" in output)
        head, tail = (
            "".join(o["text"] for o in part) for part in (outputs[:at], outputs[at + 1 :])
        )
        assert (head[:5], tail[-4:]) == ("start", "end\n")
        assert cell.stdout == head + cell.stdout[len(head) :][: outputs[at]["chars"]] + tail
        omitted = result["metadata"]["kernelbox"]["omitted"]
        assert len(result["data"]["text/plain"]) + omitted == 10**6 + 2


def test_children_do_not_inherit_the_events_pipe(kernel):
    cell = kernel.run("echo $KERNELBOX_EVENTS_FD; ls /proc/self/fd", language="bash")
    assert cell.stdout.split() == ["0", "1", "2", "3"]


def test_variables(fresh):
    count = fresh.run("""
import os, time
class Hostile:
    def __repr__(self): os._exit(1)
    def __len__(self): raise SystemExit
    shape = property(lambda self: 1 / 0)
class Grid: shape = (2, 3)
hostile, grid, _mine = Hostile(), Grid(), [1, 2]
globals()[5] = 5
1""").reply["execution_count"]
    assert fresh.ask("kernelbox_request", op="variables") == {
        "status": "ok",
        "truncated": False,
        "variables": [
            {"name": "Hostile", "type": "type"},
            {"name": "Grid", "type": "type"},
            {"name": "hostile", "type": "Hostile"},
            {"name": "grid", "type": "Grid", "shape": [2, 3]},
            {"name": "_mine", "type": "list", "size": 2},
        ],
    }
    cell = fresh.run("""
class Lazy:
    def __len__(self): time.sleep(600)
lazy = Lazy()
globals().update({f'v{n}' + 'x' * 999: n for n in range(999)})""")
    assert cell.reply["execution_count"] == count + 1
    reply = fresh.ask("kernelbox_request", op="variables")
    assert (reply["truncated"], len(reply["variables"])) == (True, 500)
    assert max(len(variable["name"]) for variable in reply["variables"]) == 200


def test_prepare(kernel):
    count = kernel.run("pass").reply["execution_count"]
    code = "seen = os.environ['TOKEN']; print('noise'); 5"
    request = kernel.send(
        "kernelbox_request", {"op": "prepare", "env": {"TOKEN": "t"}, "code": code}
    )
    prepared = kernel.finish(request)
    assert prepared.reply == {"status": "ok"}
    cell = kernel.run("seen")
    assert (cell.result, cell.reply["execution_count"]) == ("'t'", count + 1)
    assert prepared.stdout + cell.stdout == ""


def test_bad_requests_get_errors(kernel):
    for content, problem in [
        ({"op": "prepare", "code": "1 / 0"}, "ZeroDivisionError"),
        ({"op": "prepare", "env": {"a=b": "c"}}, "illegal environment variable name"),
        ({"op": "dance"}, "unknown op 'dance'"),
    ]:
        reply = kernel.ask("kernelbox_request", **content)
        assert reply["status"] == "error"
        assert problem in reply["evalue"]


def test_malformed_messages_are_survived(fresh):
    fresh.client.shell_channel.socket.send_multipart([b"junk"])
    fresh.client.shell_channel.socket.send_multipart([b"<IDS|MSG>", b"bad", *[b"{}"] * 4])
    fresh.send("execute_request", {})
    assert fresh.run("1").result == "1"


def test_a_new_kernel_is_light_and_sleeps(fresh):
    heavy = "{'debugpy', 'jedi', 'matplotlib', 'numpy'}"
    assert fresh.run(f"import sys; print({heavy} & set(sys.modules))").stdout == "set()\n"
    assert fresh.run("get_ipython().history_manager.enabled").result == "False"
    tasks = list(Path(f"/proc/{fresh.process.pid}/task").iterdir())
    assert len(tasks) <= 6

    def switches():
        return [re.findall(r"ctxt_switches:\s+(\d+)", (t / "status").read_text()) for t in tasks]

    def sleeps_for_a_while():
        before = switches()
        fresh.client.shell_channel.socket.poll(500)
        return switches() == before

    wait_until(sleeps_for_a_while)


def test_shutdown_does_not_wait_for_a_cells_threads(fresh):
    fresh.run(f"from kernelbox_launcher import app; app._LINGER_MS = {DEADLINE * 1000}")
    fresh.run("import threading; threading.Thread(target=threading.Event().wait).start()")
    assert fresh.client.shutdown(reply=True, timeout=DEADLINE)["content"]["status"] == "ok"
    assert fresh.process.wait(DEADLINE) == 0
