"""What only `kernelboxd mcp` does."""

import json
import os
import subprocess

import pytest
from harness import BINARY, DEADLINE, Daemon, held_cell, wait_started, wait_until

from clients import over_stdio


async def test_each_process_has_its_own_thread(daemon):
    async with over_stdio(env=daemon.env) as one, over_stdio(env=daemon.env) as two:
        await one.ok("run_code", code="x = 42")
        assert await one.ok("run_code", code="x") == "RETURN VALUE:\n42"
        assert "creates one" in await two.error("list_variables")


async def test_says_how_to_start_the_daemon_and_then_finds_it(tmp_path):
    daemon = Daemon(tmp_path, "--pool", "0")
    async with over_stdio("--url", daemon.url, "--data-dir", daemon.data_dir) as tools:
        assert 'start one with "kernelboxd serve"' in await tools.error("run_code", code="1")
        with daemon:
            assert await tools.ok("run_code", code="6 * 7") == "RETURN VALUE:\n42"


@pytest.mark.parametrize("ending", ["end_of_input", "signal"])
def test_leaving_interrupts_the_cell(daemon, thread, ending):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    cell = {"name": "run_code", "arguments": {"code": held_cell(ending), "timeout": 10 * DEADLINE}}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": cell},
    ]
    command, env = [BINARY, "mcp", "--thread", thread], os.environ | daemon.env
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, text=True) as process:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)
        wait_started(daemon, thread, ending)
        if ending == "signal":
            process.terminate()
        else:
            process.stdin.close()
        assert process.wait(DEADLINE) == 0
    wait_until(lambda: list(daemon.client.executions(thread))[-1].status == "interrupted")


def test_refuses_an_empty_thread():
    done = subprocess.run([BINARY, "mcp", "--thread", ""], input=b"", capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
