"""Any replica answers any call, and a sandbox outlives the replica that made it."""

import pytest
from e2b import SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox
from harness import Daemon, redis_server
from sdk import GLOBEX, config_flags, endless_cell, stderr, value


@pytest.fixture
def replicas(tmp_path_factory, tmp_path):
    with redis_server(tmp_path) as url:
        flags = [*config_flags(tmp_path), "--redis-url", url, "--pool", "0"]
        flags += ["--checkpoint-store", tmp_path / "checkpoints"]
        with (
            Daemon(tmp_path_factory.mktemp("one"), *flags) as one,
            Daemon(tmp_path_factory.mktemp("two"), *flags, "--deployment", one._deployment) as two,
        ):
            yield one, two


def at(replica):
    return {"api_url": replica.url, "sandbox_url": replica.url, "api_key": GLOBEX}


def test_any_replica_answers(replicas):
    one, two = replicas
    made = Sandbox.create(idempotency_key="once", **at(one))
    made.run_code("x = 1")
    sandbox = Sandbox.create(idempotency_key="once", **at(two))
    assert [info.sandbox_id for info in Sandbox.list(**at(two)).next_items()] == [made.sandbox_id]
    before = sandbox.get_info().end_at
    sandbox.set_timeout(3600)
    assert sandbox.get_info().end_at == made.get_info().end_at > before
    context = sandbox.create_code_context()
    sandbox.run_code("y = 2", context=context)
    with pytest.raises(TimeoutException):
        sandbox.run_code("import time; time.sleep(3000)", timeout=0.5)
    assert value(sandbox, "x") == "1"

    (fork,) = sandbox.fork()
    with endless_cell(fork) as cell:
        fork.kill()
        with pytest.raises(TimeoutException, match="sandbox was killed"):
            cell.result()

    with endless_cell(made) as cell:
        made.set_timeout(3600)  # the store now knows of the cell
        one.kill()
        assert cell.exception()
    for execution, text in (
        (sandbox.run_code("x"), "1"),
        (sandbox.run_code("y", context=context), "2"),
    ):
        assert (execution.text, stderr(execution)) == (text, "")
    sandbox.pause()
    assert sandbox.get_info().state == SandboxState.PAUSED
    assert value(sandbox.connect(), "x") == "1"
