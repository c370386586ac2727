"""The three tools, each in a fresh session that holds a task's files."""

import os
import tempfile
import uuid
from collections.abc import Generator, Sequence
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from kernelboxd import Client
from kernelboxd.langchain import KernelBoxTool

from .data import Files

STATELESS, ORIGINAL, OURS = "stateless", "langchain-kernelbox", "kernelboxd"
TOOLS = (STATELESS, ORIGINAL, OURS)
_OUTPUT_LIMIT = 10_000  # The default of the other two.


class Tool:
    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        self.schema = convert_to_openai_tool(tool)
        self.name = tool.name

    def call(self, arguments: dict[str, Any]) -> str:
        return str(self._tool.invoke(arguments))

    def replay(self, earlier: Sequence[str], code: str) -> tuple[str, str]:
        """Run a step that follows `earlier`; give the code that had to be sent, and the result."""
        return code, self.call({"code": code})


class _Code(BaseModel):
    code: str = Field(description="The code to run.")


class _Stateless(Tool):
    def __init__(self, client: Client, session: str) -> None:
        self._client, self._session = client, session
        runner = Path(__file__).with_name("stateless_runner.py")
        client.upload(session, "/tmp/runner.py", runner.read_bytes())
        super().__init__(
            StructuredTool.from_function(
                lambda code: self._run("", code),
                name="python_repl",
                description="Run Python in a new process. No variable or import persists.",
                args_schema=_Code,
            )
        )

    def replay(self, earlier: Sequence[str], code: str) -> tuple[str, str]:
        return "\n".join([*earlier, code]), self._run("\n".join(earlier), code)

    def _run(self, earlier: str, code: str) -> str:
        self._client.upload(self._session, "/tmp/earlier.py", earlier.encode())
        self._client.upload(self._session, "/tmp/new.py", code.encode())
        command = "python3 /tmp/runner.py /tmp/earlier.py /tmp/new.py 2>&1"
        return self._client.run_command(self._session, command, timeout=300).output[:_OUTPUT_LIMIT]


@contextmanager
def open_tool(
    name: str, files: Files, client: Client, scratch: Path
) -> Generator[Tool, None, None]:
    session = uuid.uuid4().hex
    if name == ORIGINAL:
        with _original(session, files, scratch) as tool:
            yield tool
        return
    try:
        for path, content in files.items():
            client.upload(session, path, content)
        if name == OURS:
            yield Tool(KernelBoxTool(session, client=client))
        else:
            yield _Stateless(client, session)
    finally:
        client.delete_session(session)


@contextmanager
def _original(session: str, files: Files, scratch: Path) -> Generator[Tool, None, None]:
    """Give the real tool, whose kernel runs on this machine and listens on loopback."""
    os.environ["KERNELBOX_HOME"] = str(scratch / "kernelbox")  # Read on import.
    tool = import_module("langchain_kernelbox").KernelBoxTool(session_id=session)
    with tempfile.TemporaryDirectory(dir=scratch) as directory, chdir(directory):
        for path, content in files.items():
            Path(path).write_bytes(content)
        try:
            yield Tool(tool)
        finally:
            tool.destroy()
