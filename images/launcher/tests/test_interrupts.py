import os
import random
import signal
import time

import pytest
from harness import Kernel, is_running, wait_until

GO = "print('go')"
ECHO = "echo go; sleep 600"


@pytest.mark.parametrize(
    "code",
    [
        f"{GO}\nwhile True: pass",
        f"{GO}; time.sleep(600)",
        f"{GO}; import re; re.match('(a+)+$', 'a' * 99 + 'b')",
        f"{GO}; await asyncio.sleep(600)",
        f"await asyncio.sleep(0); {GO}\nwhile True: pass",
        f"async def spin():\n    {GO}\n    while True: pass\nawait asyncio.gather(spin())",
        f"async def nap():\n    {GO}\n    await asyncio.sleep(600)\nasyncio.run(nap())",
        f"os.system('{ECHO}')",
        f"!{ECHO}",
        "subprocess.run(['sh', '-c', 'echo go; exec sleep 600'])",
        f"%pip --version; {ECHO}",
        f"class Slow:\n    def __repr__(self): {GO}; time.sleep(600)\ndisplay(Slow())",
    ],
)
def test_sigint_ends_the_cell(kernel, code):
    request = kernel.start(f"kept = 7\n{code}\nkept = 8")
    kernel.await_text(request, "go")
    assert kernel.stop(request).error == ("KeyboardInterrupt", "")
    assert kernel.run("kept").result == "7"


def test_sigint_kills_a_bash_cells_group(kernel):
    request = kernel.start("sleep 600 & echo $!; wait", language="bash")
    child = int(kernel.await_text(request, "\n"))
    assert kernel.stop(request).error[0] == "KeyboardInterrupt"
    wait_until(lambda: not is_running(child))


def test_sigint_while_idle_is_forgotten(kernel):
    for _ in range(30):
        kernel.interrupt()
        assert kernel.ask("kernel_info_request")["status"] == "ok"
        assert kernel.run("1").result == "1"


def test_sigint_right_after_begin_is_never_lost(kernel):
    for _ in range(50):
        request = kernel.start("while True: time.sleep(0.01)")
        kernel.event("begin", request)
        kernel.interrupt()
        assert kernel.finish(request).error[0] == "KeyboardInterrupt"


@pytest.mark.parametrize("output", ["print('x' * 999)", "display(1)"])
def test_sigint_in_output_code_is_deferred(kernel, output):
    for _ in range(15):
        request = kernel.start(f"while True: {output}; time.sleep(0.0001)")
        kernel.event("begin", request)
        time.sleep(random.random() / 200)
        kernel.interrupt()
        assert kernel.finish(request).error[0] == "KeyboardInterrupt"


@pytest.mark.parametrize("code", ["print(1); 2", "[][0]", "await asyncio.sleep(0)"])
def test_a_storm_of_signals_tears_no_reply(kernel, code):
    for _ in range(70):
        request = kernel.start(code)
        for _ in range(10):
            kernel.interrupt()
            time.sleep(random.random() / 5000)
        assert kernel.finish(request).error[0] in (None, "KeyboardInterrupt", "IndexError")


def test_a_cells_own_alarm_tears_no_message(kernel):
    cell = kernel.run("""
def ring(*_):
    if listening: raise TimeoutError
listening = False
signal.signal(signal.SIGALRM, ring)
rings = 0
while rings < 200:
    try:
        try:
            listening = True
            signal.setitimer(signal.ITIMER_REAL, 0.0005)
            # Bounded, because Python drops an exception that lands in a finalizer.
            for n in range(99): get_ipython().display_pub.clear_output()
        finally: listening = False
    except TimeoutError: rings += 1
rings""")
    assert cell.result == "200"


def test_a_forgotten_alarm_does_not_end_the_kernel(kernel):
    cell = kernel.run(
        "def ring(*_): raise TimeoutError('rang')\nsignal.signal(signal.SIGALRM, ring)"
    )
    kernel.process.send_signal(signal.SIGALRM)
    kernel.await_text(cell.id, "TimeoutError: rang")
    assert kernel.run("signal.getsignal(signal.SIGALRM) is ring").result == "True"


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"])
def test_handler_is_put_back(kernel, handler):
    kernel.run(f"signal.signal(signal.SIGINT, signal.{handler})")
    kernel.interrupt()
    kernel.ask("kernel_info_request")
    request = kernel.start("print('go'); time.sleep(600)")
    kernel.await_text(request, "go")
    assert kernel.stop(request).error[0] == "KeyboardInterrupt"


def test_interrupt_request_spares_earlier_children(kernel):
    child = int(kernel.run("child = subprocess.Popen(['sleep', '600']); child.pid").result)
    request = kernel.start(f"!{ECHO}", agent=False)
    kernel.await_text(request, "go")
    assert kernel.stop(request, Kernel.request_interrupt).error[0] == "KeyboardInterrupt"
    os.kill(child, signal.SIGTERM)
    assert kernel.run("child.wait()").result == "-15"
