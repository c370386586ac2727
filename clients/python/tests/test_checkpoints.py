"""Checkpoints through the clients and the command line, against the real daemon."""

import json
import subprocess

import pytest
from harness import BINARY, HANG_UP, answer, problem, run

from kernelboxd import KernelBoxError, NotFoundError, UnreachableError

SET = "x = {0}; open('x', 'w').write('{0}'); lazy = (n for n in 'ab')"
GET = "x, open('x').read()"


@pytest.fixture
def copy(daemon, name):
    yield f"{name}/copy"
    daemon.client.delete_session(f"{name}/copy")


def test_checkpoint_restore_fork_and_hibernate(client, new_session, copy):
    first = client.execute(new_session, SET.format(1), checkpoint=True).checkpoint
    assert [skipped.name for skipped in first.skipped] == ["lazy"]
    assert client.execute(new_session, SET.format(2)).checkpoint is None
    second = client.checkpoint(new_session)
    assert (second.kind, second.execution) == ("manual", 2)
    assert second.bytes > 0
    assert [c for c in client.checkpoints(new_session) if c.kind == "manual"] == [first, second]
    assert client.usage(new_session).memory_bytes > 0

    client.restore(new_session, first.id)
    assert client.hibernate(new_session).status == "hibernated"
    assert client.fork(new_session, copy, checkpoint_id=second.id).id == copy
    assert client.execute(copy, GET).result == "(2, '2')"
    assert client.execute(new_session, GET).result == "(1, '1')"

    with pytest.raises(KernelBoxError, match="session_exists"):
        client.fork(new_session, copy)
    with pytest.raises(NotFoundError, match="checkpoint_not_found"):
        client.restore(new_session, "nonesuch")
    with pytest.raises(ValueError, match="empty"):
        client.fork(new_session, copy, checkpoint_id="")


def test_a_restore_that_may_have_run_is_not_sent_again(stub, connect):
    stub.script = [HANG_UP]
    with pytest.raises(UnreachableError, match="connection_lost"):
        connect(stub.url).restore("t", "c")
    assert len(stub.requests) == 1


def test_a_command_is_sent_again_after_a_draining_daemon_refused_it(stub, connect):
    stub.script = [problem(503, "draining"), answer({"exit_code": 7})]
    assert connect(stub.url).run_command("t", "true").exit_code == 7


def test_the_command_line(daemon, new_session, copy):
    def cli(*args):
        return subprocess.run([BINARY, *args], capture_output=True, text=True, check=False)

    client = daemon.client
    client.execute(new_session, SET.format(1))
    taken = cli("checkpoint", new_session)
    first = taken.stdout.strip()
    assert 'left out "lazy"' in taken.stderr
    client.execute(new_session, SET.format(2))
    second = json.loads(run(BINARY, "checkpoint", new_session, "--json"))
    assert second in json.loads(run(BINARY, "checkpoint", new_session, "--list", "--json"))
    assert f"\n{first}   manual" in run(BINARY, "checkpoint", new_session, "--list")

    run(BINARY, "restore", new_session, first)
    assert client.execute(new_session, GET).result == "(1, '1')"
    run(BINARY, "hibernate", new_session)
    assert client.get_session(new_session).status == "hibernated"
    run(BINARY, "fork", new_session, copy, "--checkpoint", second["id"])
    assert client.execute(copy, GET).result == "(2, '2')"

    for args, why in [
        (("restore", new_session, "nonesuch"), "nonesuch"),
        (("restore", new_session), "CHECKPOINT is missing"),
        (("fork", new_session, copy), "exists"),
        (("fork", new_session, "other", "--checkpoint="), "--checkpoint is empty"),
        (("hibernate", f"{copy}/none"), "session"),
    ]:
        failed = cli(*args)
        assert (failed.returncode, failed.stdout) == (1, "")
        assert why in failed.stderr
