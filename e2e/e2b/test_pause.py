"""Pausing, resuming and forking, which go through checkpoints."""

from datetime import UTC, datetime, timedelta

import pytest
from e2b import SandboxException, SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox
from harness import Daemon, wait_until
from sdk import endless_cell, stderr, value

STATE = "x = [1]; open('note.txt', 'w').write('kept')"
READ_STATE = "x, open('note.txt').read()"


def test_pause_and_resume(sdk, daemon):
    sandbox = sdk.create(envs={"GREETING": "hello"})
    sandbox.run_code(f"{STATE}; import os")
    with endless_cell(sandbox) as cell:
        assert sandbox.pause() is True
        assert cell.result().error.name == "KeyboardInterrupt"
    assert sandbox.pause() is False
    assert not sandbox.is_running()
    info = sandbox.get_info()
    assert info.state == SandboxState.PAUSED
    assert info.paused_expires_at - info.end_at >= timedelta(days=7)
    with pytest.raises(TimeoutException, match="it is paused"):
        sandbox.run_code("1")
    with pytest.raises(SandboxException, match="is paused"):
        sandbox.set_timeout(60)
    assert daemon.client.get_session(sandbox.sandbox_id).status == "hibernated"

    sdk.connect(sandbox.sandbox_id)
    execution = sandbox.run_code(f"{READ_STATE}, os.environ['GREETING']")
    assert (execution.text, stderr(execution)) == ("([1], 'kept', 'hello')", "")
    assert sandbox.get_info().state == SandboxState.RUNNING


def test_what_a_pause_loses_is_told(create):
    sandbox = create()
    context = sandbox.create_code_context()
    sandbox.run_code("y = 1", context=context)
    sandbox.run_code(f"{STATE}; import socket; wire = socket.socket()")
    with endless_cell(sandbox, context=context) as cell:
        sandbox.pause()
        assert "it is paused" in cell.result().error.value
    sandbox.connect()
    execution = sandbox.run_code(READ_STATE)
    assert "paused while calls to it were under way" in stderr(execution)
    assert execution.text == "([1], 'kept')"
    assert stderr(execution).startswith("NOTICE: ")
    assert "wire" in stderr(execution)
    execution = sandbox.run_code("y", context=context)
    assert execution.error.name == "NameError"
    assert "only the default context's variables are saved" in stderr(execution)
    assert stderr(sandbox.run_code("1", context=context)) == ""

    for pause, resume in (({"mode": "filesystem"}, {}), ({}, {"on_resume": "reboot"})):
        sandbox.run_code("x = 1")
        sandbox.pause(**pause)
        sandbox.connect(**resume)
        assert value(sandbox, "'x' in dir(), open('note.txt').read()") == "(False, 'kept')"
    sandbox.pause()
    assert sandbox.kill() is True


def test_the_timeout_can_pause_and_a_call_can_resume(create):
    sandbox = create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    assert sandbox.get_info().lifecycle["auto_resume"] is True
    sandbox.run_code(STATE)
    sandbox.set_timeout(1)
    wait_until(lambda: sandbox.get_info().state == SandboxState.PAUSED)
    assert not sandbox.is_running()
    assert value(sandbox, READ_STATE) == "([1], 'kept')"
    assert sandbox.get_info().state == SandboxState.RUNNING


def test_a_sandbox_runs_on_while_the_checkpoint_store_is_down(tmp_path):
    store = tmp_path / "checkpoints"
    with Daemon(tmp_path, "--pool", "0", "--checkpoint-store", store) as daemon:
        there = {"api_url": daemon.url, "sandbox_url": daemon.url, "api_key": f"e2b_{daemon.key}"}
        sandbox = Sandbox.create(lifecycle={"on_timeout": "pause"}, **there)
        store.rename(tmp_path / "away")
        store.touch()
        sandbox.run_code(STATE)
        sandbox.set_timeout(1)
        # A cell sent just as the time runs out may be refused, so none is sent until it is put off.
        due = datetime.now(UTC) + timedelta(seconds=1)
        wait_until(lambda: sandbox.get_info().end_at > due)
        sandbox.set_timeout(600)
        execution = sandbox.run_code(READ_STATE)
        assert "could not be paused" in stderr(execution)
        assert execution.text == "([1], 'kept')"


def test_forks_start_alike_and_go_their_own_ways(sdk):
    parent = sdk.create(envs={"GREETING": "hello"})
    parent.run_code(f"{STATE}; import os")
    one, two = parent.fork(count=2, timeout=900)
    assert len({each.traffic_access_token for each in (parent, one, two)}) == 3
    info = one.get_info()
    assert (info.metadata, info.state) == (sdk.tag, SandboxState.RUNNING)
    assert info.end_at - info.started_at >= timedelta(seconds=900)
    value(one, "x.append(2); open('note.txt', 'w').write('changed')")
    assert value(parent, READ_STATE) == "([1], 'kept')"
    parent.kill()
    assert value(two, f"{READ_STATE}, os.environ['GREETING']") == "([1], 'kept', 'hello')"
    assert value(one, READ_STATE) == "([1, 2], 'changed')"


def test_a_paused_sandbox_is_forked_as_it_lies(create):
    parent = create()
    parent.run_code(STATE)
    parent.pause()
    (fork,) = parent.fork()
    assert value(fork, READ_STATE) == "([1], 'kept')"
    assert parent.get_info().state == SandboxState.PAUSED
    fork.pause(mode="filesystem")
    (bare,) = fork.fork()
    assert value(bare, "'x' in dir(), open('note.txt').read()") == "(False, 'kept')"
