"""The official MCP client, connected in each way that the daemon offers."""

import json
import os
from contextlib import asynccontextmanager
from urllib.parse import urlencode

import httpx2
from harness import BINARY, DEADLINE
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

ACME_KEY, GLOBEX_KEY = "acme-" + "a" * 32, "globex-" + "g" * 32


def tenant_flags(directory):
    config = directory / "config.yaml"
    tenants = {"acme": {"keys": [ACME_KEY]}, "globex": {"keys": [GLOBEX_KEY]}}
    config.write_text(json.dumps({"tenants": tenants}))
    return ["--config", config, "--pool", "0"]


class Tools:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        return await self.client.call_tool(tool, arguments)

    async def ok(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert not result.is_error, text_of(result)
        return text_of(result)

    async def error(self, tool, **arguments):
        result = await self.call(tool, **arguments)
        assert result.is_error, text_of(result)
        return text_of(result)


def text_of(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def images_of(result):
    return [block for block in result.content if block.type == "image"]


@asynccontextmanager
async def over_http(daemon, thread=None, key=None, mode="auto"):
    url = f"{daemon.url}/mcp" + (f"?{urlencode({'thread': thread})}" if thread else "")
    headers = {"Authorization": f"Bearer {key or daemon.key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=DEADLINE, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield Tools(client)


@asynccontextmanager
async def over_stdio(*flags, env=None, mode="auto"):
    env = {"PATH": os.environ["PATH"]} | (env or {})
    command = StdioServerParameters(command=str(BINARY), args=["mcp", *map(str, flags)], env=env)
    async with Client(command, mode=mode) as client:
        yield Tools(client)
