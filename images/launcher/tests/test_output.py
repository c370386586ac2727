import json
import signal

import pytest
import zmq
from harness import DEADLINE, wait_until


def test_every_kind_of_write_arrives_in_order(kernel):
    code = """
import ctypes
print('a', end=''); os.write(1, b'b'); ctypes.CDLL(None).printf(b'c'); print('d', end='')
subprocess.run(['printf', 'e']); subprocess.run(['printf', 'f'], stdout=sys.stdout)
sys.stdout.buffer.write(b'g'); sys.__stdout__.write('h'); os.system('printf i')
if not (pid := os.fork()): print('j', end=''); os._exit(0)
os.waitpid(pid, 0); print('k', file=sys.stderr); os.write(2, b'l'); os.write(1, b'm')"""
    for _ in range(15):
        cell = kernel.run(code)
        assert (cell.stdout, cell.stderr) == ("abcdefghijm", "k\nl")


def test_a_last_write_to_the_descriptor_is_in_its_own_cell(kernel):
    for number in range(200):
        assert kernel.run(f"os.write(1, b'{number}');").stdout == str(number)


def test_a_childs_characters_stay_whole(kernel):
    cell = kernel.run("""subprocess.run([sys.executable, '-c', 'print("€" * 200_000)'])""")
    assert cell.stdout == "€" * 200_000 + "\n"


def test_long_text_is_split(kernel):
    cell = kernel.run("print('€' * 400_000); print('total=41'); raise KeyError('col')")
    assert cell.stdout == "€" * 400_000 + "\ntotal=41\n"
    assert max(len(c["text"].encode()) for c in cell.contents("stream")) <= 256 << 10
    assert cell.error == ("KeyError", "'col'")


def test_bad_text_is_replaced(kernel):
    cell = kernel.run(r"""
os.write(1, b'ok\x80\x00end'); print('L\udc9fM\ud800R'); os.write(1, b'\xe2\x82')
raise OSError(chr(0xD912))""")
    assert cell.stdout == "ok\ufffd\0endL\ufffdM\ufffdR\n\ufffd"
    assert cell.error == ("OSError", "\ufffd")


def test_flushed_lines_all_arrive_in_few_messages(kernel):
    cell = kernel.run("for i in range(8000): print(i, flush=True)")
    assert cell.stdout.split() == [str(i) for i in range(8000)]
    assert len(cell.messages) < 4000


def test_text_keeps_its_place_among_displays(kernel):
    cell = kernel.run("print('a', end=''); display(1); os.write(1, b'b'); 2")
    kinds = [m["msg_type"] for m in cell.messages[2:]]
    assert kinds == ["stream", "display_data", "stream", "execute_result"]


def test_workers_lines_do_not_mix(kernel):
    cell = kernel.run("""
import multiprocessing
def work(n): print('line', n, 'end')
with multiprocessing.get_context('fork').Pool(3) as pool: pool.map(work, range(300))""")
    assert sorted(cell.stdout.splitlines()) == sorted(f"line {n} end" for n in range(300))
    assert cell.stderr == ""


def test_threads_lose_no_lines(kernel):
    cell = kernel.run("""
def work(n):
    for i in range(500): sys.stdout.write(f'{n}.{i}\\n')
threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()""")
    assert sorted(cell.stdout.split()) == sorted(f"{n}.{i}" for n in range(4) for i in range(500))


def test_a_forked_child_ends_with_the_cell(kernel):
    code = """
if not (pid := os.fork()): sys.exit(4)
os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])"""
    assert kernel.run(code).result == "4"


@pytest.mark.parametrize(
    "code", ["print('go', end='')", "os.write(1, b'go')", "[print(i) for i in [*range(999), 'go']]"]
)
def test_output_streams_while_the_cell_blocks(kernel, code):
    request = kernel.start(f"{code}, time.sleep(600)")
    kernel.await_text(request, "go")
    assert kernel.stop(request).error[0] == "KeyboardInterrupt"


def test_output_leaves_a_cell_that_then_holds_the_gil(fresh):
    request = fresh.start("print('begun'), sum(range(10**12))")
    assert fresh.await_text(request, "\n") == "begun\n"


def test_output_survives_os_exit(fresh):
    fresh.run(f"from kernelbox_launcher import stdio; stdio._DRAIN_SECONDS = {DEADLINE}")
    request = fresh.start(
        "import os; [print(i) for i in range(999)], print('end', end=''), os._exit(9)"
    )
    assert len(fresh.await_text(request, "end").split()) == 1000
    assert fresh.process.wait(DEADLINE) == 9


def test_a_segfault_is_reported(fresh):
    fresh.start("import ctypes; ctypes.string_at(0)")
    assert fresh.process.wait(DEADLINE) == -signal.SIGSEGV
    assert '"<cell 1>", line 1' in fresh.log.read_text()


def test_a_slow_reader_holds_the_cell_back_and_loses_nothing(fresh):
    fresh.client.iopub_channel.close()
    reader = zmq.Context.instance().socket(zmq.SUB)
    reader.rcvhwm, reader.rcvtimeo = 1, DEADLINE * 1000
    with reader:
        reader.subscribe(b"")
        reader.connect(f"ipc://{fresh.client.ip}-{fresh.client.iopub_port}")
        assert json.loads(reader.recv_multipart()[-4])["msg_type"] == "iopub_welcome"
        fresh.start("open('begun', 'w')\nfor i in range(3000): display(i)\nopen('done', 'w')")
        wait_until((fresh.workspace / "begun").exists)
        assert not fresh.client.shell_channel.socket.poll(1000)
        assert not (fresh.workspace / "done").exists()
        shown = []
        while len(shown) < 3000:
            if data := json.loads(reader.recv_multipart()[-1]).get("data"):
                shown.append(int(data["text/plain"]))
        assert shown == list(range(3000))
    # With the reader gone, nothing waits.
    request = fresh.start("for i in range(300): display(i)\nprint('x' * 2**21); 'y' * 2**21")
    assert fresh.reply(request)["status"] == "ok"


@pytest.mark.parametrize(
    "code",
    [
        "threading.Thread(target=lambda: (open('gate').read(), print('late'))).start()",
        "!(cat gate; echo late) &",
    ],
)
def test_background_output_belongs_to_the_last_cell(kernel, code):
    kernel.run("!rm -f gate; mkfifo gate")
    kernel.run(code)
    last = kernel.run("pass")
    kernel.ask("kernelbox_request", op="variables")
    kernel.ask("kernel_info_request")
    (kernel.workspace / "gate").write_text("")
    assert kernel.await_text(last.id, "\n") == "late\n"


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout.close()",
        "os.close(1)",
        "sys.stdout = None",
        "with open(os.devnull, 'w') as sys.stdout: pass",
        "import io; io.TextIOWrapper(sys.stdout.buffer); None",
        "sys.stdout.detach()",
    ],
)
def test_output_works_after_a_cell_spoils_stdout(kernel, code):
    kernel.run(code)
    assert kernel.run("print('a'); os.write(1, b'b')").stdout == "a\nb"


def test_logging_and_warnings_are_plain(kernel):
    cell = kernel.run("import logging, warnings\nlogging.warning('up')\nwarnings.warn('old')\n12")
    place = f"<cell {cell.reply['execution_count']}>:3"
    assert cell.stderr == f"WARNING:root:up\n{place}: UserWarning: old\n  warnings.warn('old')\n"
    assert cell.result == "12"
