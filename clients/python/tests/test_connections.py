"""Cancellation, lost connections and connection sharing, against the real daemon."""

import asyncio
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    Daemon,
    Forwarder,
    held_cell,
    release,
    run,
    serving,
    started,
    wait_started,
    wait_until,
)

from kernelboxd import AsyncClient, Client, Output, UnreachableError


@pytest.fixture
def forwarder(daemon, name):
    with serving(Forwarder(daemon.url)) as server:
        yield server
        server.cut()


def assert_was_interrupted(daemon, session, name):
    reply = daemon.client.execute(session, held_cell(name), idempotency_key=name)
    assert (reply.status, reply.replayed) == ("interrupted", True)


def test_ctrl_c_stops_the_cell(client, daemon, session, name, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored under `&`
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    on_resize = signal.signal(signal.SIGWINCH, lambda *_: None)
    request.addfinalizer(lambda: signal.signal(signal.SIGWINCH, on_resize))
    ended = threading.Event()
    request.addfinalizer(ended.set)

    def press():
        wait_started(daemon, session, name)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        # CPython acts on a signal that lands just before a blocking call only at the next signal.
        while not ended.wait(1):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGWINCH)

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        client.execute(session, held_cell(name), idempotency_key=name)
    assert_was_interrupted(daemon, session, name)


def test_leaving_a_stream_stops_the_cell(client, daemon, session, name):
    for event in client.stream_execute(session, held_cell(name), idempotency_key=name):
        assert event.text.startswith("waiting")
        break
    assert_was_interrupted(daemon, session, name)


def test_a_dropped_async_stream_stops_the_cell_though_its_loop_ends(daemon, session, name):
    async def leave():
        async for _ in AsyncClient().stream_execute(session, held_cell(name), idempotency_key=name):
            break

    asyncio.run(leave())
    assert_was_interrupted(daemon, session, name)


def test_leaving_a_stream_stops_the_command(client, daemon, session):
    events = client.stream_command(session, "echo $$; sleep 600")
    pid = next(events).text.strip()
    events.close()
    wait_until(lambda: daemon.client.run_command(session, f"kill -0 {pid}").exit_code != 0)


async def test_cancelling_a_queued_call_spares_the_running_one(daemon, session, name):
    client = AsyncClient()
    running = asyncio.create_task(client.execute(session, held_cell(name)))
    await started(daemon, session, name)
    # Of two calls with one key, one is refused only once the other is in the queue.
    calls = [client.execute(session, f"queued_ran = {n}", idempotency_key=name) for n in (1, 2)]
    tasks = map(asyncio.create_task, calls)
    (refused,), (queued,) = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    assert refused.exception().code == "idempotency_conflict"
    queued.cancel()
    with pytest.raises(asyncio.CancelledError):
        await queued
    release(daemon, session, name)
    assert (await running).status == "ok"
    assert (await client.execute(session, "'queued_ran' in globals()")).result == "False"


async def test_a_cancelled_upload_leaves_the_old_file(daemon, session, name):
    daemon.client.upload(session, name, b"old")
    sending, cancelled = threading.Event(), threading.Event()

    def pieces():
        yield b"new"
        sending.set()
        cancelled.wait()
        yield b"er"

    upload = asyncio.create_task(AsyncClient().upload(session, name, pieces()))
    await asyncio.to_thread(sending.wait)
    upload.cancel()
    await asyncio.wait([upload])
    cancelled.set()
    wait_until(lambda: not any(t.name.startswith("kernelboxd") for t in threading.enumerate()))
    assert daemon.client.download(session, name) == b"old"


def cut_then_release(forwarder, daemon, session, name):
    wait_started(daemon, session, name)
    forwarder.cut()
    wait_until(lambda: len(forwarder.connections) > 1)
    release(daemon, session, name)


def test_a_cut_call_rejoins_its_cell(connect, forwarder, daemon, session, name):
    threading.Thread(target=cut_then_release, args=(forwarder, daemon, session, name)).start()
    reply = connect(forwarder.url).execute(session, held_cell(name))
    assert (reply.stdout, reply.result, reply.replayed) == ("waiting\nreleased\n", "1", True)


def test_a_cut_stream_repeats_no_output(connect, forwarder, daemon, session, name):
    events = connect(forwarder.url).stream_execute(session, held_cell(name))
    assert next(events) == Output(stream="stdout", text="waiting\n")
    threading.Thread(target=cut_then_release, args=(forwarder, daemon, session, name)).start()
    (reply,) = events
    assert (reply.stdout, reply.result) == ("waiting\nreleased\n", "1")


def test_a_cut_command_is_not_run_again(connect, forwarder, daemon, session, name):
    threading.Thread(target=lambda: (wait_started(daemon, session, name), forwarder.cut())).start()
    with pytest.raises(UnreachableError, match=r"connection_lost: .* may have run"):
        connect(forwarder.url).run_command(session, f"printf x >> /tmp/{name}.started; sleep 600")
    assert daemon.client.download(session, f"/tmp/{name}.started") == b"x"


def test_calls_ride_out_a_restart_of_the_daemon(tmp_path):
    with Daemon(tmp_path, "--pool", "0") as daemon, ThreadPoolExecutor() as pool:
        client = Client(daemon.url, daemon.key, retry_for=300)
        client.execute("t", "kept = 7")
        during = pool.submit(client.execute, "t", held_cell("restart"))
        wait_started(daemon, "t", "restart")
        daemon.kill()
        after = pool.submit(client.execute, "t", "kept")
        daemon.start()
        release(daemon, "t", "restart")
        assert (during.result().status, during.result().result) == ("ok", "1")
        assert after.result().result == "7"


def test_clients_share_one_connection(connect, forwarder, session):
    for i in range(5):
        assert connect(forwarder.url).execute(session, str(i)).result == str(i)
    assert len(forwarder.connections) == 1


def test_threads_and_event_loops_each_get_their_own_replies(session):
    blocking, asynchronous = Client(), AsyncClient()

    async def gather(numbers):
        return await asyncio.gather(*(asynchronous.execute(session, str(n)) for n in numbers))

    def work(n):
        replies = [blocking.execute(session, str(n)), *asyncio.run(gather([n + 1, n + 2]))]
        return [int(reply.result) for reply in replies]

    with ThreadPoolExecutor(6) as pool:
        assert [n for got in pool.map(work, range(0, 60, 3)) for n in got] == list(range(60))


def test_a_fork_gets_its_own_connection_and_exit_leaks_none(forwarder, session):
    script = f"""
import asyncio, os, sys, kernelboxd
sys.stderr = sys.stdout
client = kernelboxd.Client()
client.execute({session!r}, "1")
if os.fork() == 0:
    os._exit(int(client.execute({session!r}, "3").result))
print(os.waitstatus_to_exitcode(os.wait()[1]))
asyncio.run(kernelboxd.AsyncClient().execute({session!r}, "1"))
"""
    env = os.environ | {"KERNELBOX_URL": forwarder.url}
    assert run(sys.executable, "-Walways::ResourceWarning", "-c", script, env=env) == "3\n"
    assert len(forwarder.connections) == 3
