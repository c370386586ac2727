"""Each tool, over both transports."""

import asyncio
import base64
import json
import re

import pytest
from harness import held_cell, release, started, wait_until

from clients import images_of, text_of

PNG = b"\x89PNG\r\n\x1a\n"
PROTOCOLS = pytest.mark.parametrize("mode", ["auto", "legacy"])


async def test_the_tools_cost_few_tokens(connect):
    async with connect() as tools:
        listed = (await tools.client.list_tools()).tools
    assert {tool.name: tool.input_schema.get("required", []) for tool in listed} == {
        "run_code": ["code"],
        "write_file": ["path", "content"],
        "read_file": ["path"],
        "list_files": [],
        "list_variables": [],
        "reset": [],
    }
    read_by_model = json.dumps([[t.name, t.description, t.input_schema] for t in listed])
    assert "thread" not in read_by_model
    assert len(read_by_model) < 2000


@PROTOCOLS
async def test_runs_code_keeps_state_and_gets_a_plot(connect, mode, daemon, thread):
    async with connect(mode) as tools:
        await tools.ok("run_code", code="squares = [n * n for n in range(7)]")
        assert await tools.ok("run_code", code="sum(squares)") == "RETURN VALUE:\n91"
        plot = "import matplotlib.pyplot as plt; plt.plot(squares); plt.savefig('s.png')"
        result = await tools.call("run_code", code=plot)
        saved = await tools.call("read_file", path="s.png")
    (image,) = images_of(result)
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(PNG)
    assert re.search(r"FILES CHANGED:\n/workspace/s.png \(\d+ bytes\)", text_of(result))
    assert base64.b64decode(images_of(saved)[0].data) == daemon.client.download(thread, "s.png")


async def test_images_that_a_model_cannot_take_are_left_out_and_counted(connect):
    code = """
import os
from PIL import Image
noise = lambda side: Image.frombytes('RGB', (side, side), os.urandom(3 * side * side))
display({'image/png': 'bm90IGEgcG5n'}, raw=True)
Image.new('1', (9000, 1)).save('wide.png')
display(noise(700), *[noise(2) for _ in range(9)])
"""
    async with connect() as tools:
        result = await tools.call("run_code", code=code)
        assert "Make a smaller copy" in await tools.error("read_file", path="wide.png")
    assert len(images_of(result)) == 8
    assert len(images_of(result)[0].data) > 1 << 20
    assert "Images not attached: 3" in text_of(result)


async def test_a_cell_that_fails_is_a_tool_error(connect):
    async with connect() as tools:
        assert "ZeroDivisionError" in await tools.error("run_code", code="1 / 0")
        assert "TimeoutError" in await tools.error("run_code", code="while 1: pass", timeout=0.2)
        assert "hi" in await tools.error("run_code", code="echo hi; exit 3", language="bash")


@PROTOCOLS
async def test_cancelling_interrupts_the_cell(connect, mode, daemon, thread, request):
    name = re.sub(r"\W", "", request.node.name)
    async with connect(mode) as tools:
        call = asyncio.create_task(tools.call("run_code", code=f"x = 5\n{held_cell(name)}"))
        await started(daemon, thread, name)
        call.cancel()
        await asyncio.to_thread(
            wait_until, lambda: daemon.client.get_session(thread).status == "idle"
        )
        assert list(daemon.client.executions(thread))[-1].status == "interrupted"
        assert (await tools.ok("run_code", code="x")).endswith("5")


async def test_a_long_cell_reports_progress(connect, daemon, thread, request):
    name = re.sub(r"\W", "", request.node.name)

    async def on_progress(*_):
        await asyncio.to_thread(release, daemon, thread, name)

    async with connect() as tools:
        arguments = {"code": held_cell(name)}
        result = await tools.client.call_tool("run_code", arguments, progress_callback=on_progress)
    assert "released" in text_of(result)


async def test_variables_and_reset(connect):
    async with connect() as tools:
        await tools.ok("run_code", code="import numpy; grid = numpy.zeros((2, 3)); word = 'abc'")
        await tools.ok("write_file", path="kept.txt", content="kept")
        listed = await tools.ok("list_variables")
        assert "ndarray, shape [2, 3]" in listed
        assert "word: str, length 3" in listed
        await tools.ok("reset")
        assert await tools.ok("list_variables") == "There are no variables."
        assert await tools.ok("read_file", path="kept.txt") == "kept"


async def test_text_is_read_in_pages_of_whole_characters(connect):
    content = "x" + "日本語 100%s\n" * 3000
    async with connect() as tools:
        await tools.ok("write_file", path="a/b é.txt", content=content)
        pages, offset = [], 0
        while offset is not None:
            page, *more = (await tools.call("read_file", path="a/b é.txt", offset=offset)).content
            pages.append(page.text)
            offset = int(re.search(r"offset (\d+)", more[0].text)[1]) if more else None
    assert len(pages) == 3
    assert "".join(pages) == content


async def test_bytes_come_back_unchanged(connect, daemon, thread):
    data = bytes(range(256))
    encoded = base64.b64encode(data).decode()
    async with connect() as tools:
        await tools.ok("write_file", path="raw", content=encoded, encoding="base64")
        assert daemon.client.download(thread, "raw") == data
        assert await tools.ok("read_file", path="raw", encoding="base64") == encoded
        assert "not UTF-8 text" in await tools.error("read_file", path="raw")
        await tools.ok("write_file", path="raw", content="")
        assert "has 0 bytes" in await tools.ok("read_file", path="raw")


async def test_listings_are_bounded_and_a_name_is_one_line(connect):
    async with connect() as tools:
        assert await tools.ok("list_files") == "/workspace is empty."
        await tools.ok("write_file", path="two\nlines", content="1")
        made = await tools.ok(
            "run_code", code="mkdir many; touch many/file-{1..900}", language="bash"
        )
        assert await tools.ok("list_files") == 'many/\n"two\\nlines" (1 bytes)'
        listed = await tools.ok("list_files", path="many")
    assert "are not listed" in made
    assert len(made) < 2200
    assert "are not listed" in listed
    assert len(listed) < 10100


BAD_CALLS = [
    ("run_code", {}, "code"),
    ("run_code", {"code": 7}, "string"),
    ("run_code", {"code": "1", "thread": "another"}, "thread"),
    ("run_code", {"code": "1", "language": "cobol"}, "language"),
    ("run_code", {"code": "1", "timeout": -1}, "timeout must be more than 0"),
    ("run_code", {"code": "#" * 10001}, "limit of 10000 bytes"),
    ("write_file", {"path": "f", "content": "#" * 100001}, "limit of 100000 bytes"),
    ("write_file", {"path": "f", "content": "?", "encoding": "base64"}, "not base64"),
    ("write_file", {"path": "f", "content": "", "encoding": "hex"}, "encoding"),
    ("write_file", {"path": "/usr/f", "content": "new"}, "/usr/f"),
    ("write_file", {"path": "", "content": "new"}, "path is required"),
    ("read_file", {"path": "missing"}, "missing"),
    ("read_file", {"path": "/tmp"}, "directory"),
    ("read_file", {"path": "f", "offset": 4}, "offset must be"),
    ("list_files", {"path": "f"}, "directory"),
]


async def test_bad_input_is_explained_and_loses_nothing(connect):
    async with connect() as tools:
        await tools.ok("write_file", path="f", content="old")
        for tool, arguments, explanation in BAD_CALLS:
            assert explanation in await tools.error(tool, **arguments)
        assert await tools.ok("read_file", path="f") == "old"
