"""The three tools, each in a fresh session that holds a task's files."""

import os
import tempfile
import uuid
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, Field

from kernelboxd import Client
from kernelboxd.langchain import KernelBoxTool

from . import stateless
from .data import Files
from .script import Step

STATELESS, ORIGINAL, OURS = "stateless", "langchain-kernelbox", "kernelboxd"
TOOLS = (STATELESS, ORIGINAL, OURS)


class Tool:
    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        self.schema = convert_to_openai_tool(tool)
        self.name = tool.name

    def call(self, arguments: dict[str, Any]) -> str:
        return str(self._tool.invoke(arguments))

    def replay(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        """Give for each step the code that had to be sent, and the result."""
        return [(step.code, self.call({"code": step.code})) for step in steps]


class _Code(BaseModel):
    code: str = Field(description="The code to run.")


class _Stateless(Tool):
    def __init__(self, files: Files, scratch: Path) -> None:
        self._files, self._scratch = files, scratch
        directory = _directory_of(files, scratch)
        super().__init__(
            StructuredTool.from_function(
                lambda code: stateless.run(directory, code),
                name="python_repl",
                description="Run Python in a new process. No variable or import persists.",
                args_schema=_Code,
            )
        )

    def replay(self, steps: Sequence[Step]) -> list[tuple[str, str]]:
        def call(index: int) -> tuple[str, str]:
            earlier = [step.code for step in steps[:index] if step.kind != "fails"]
            code, directory = steps[index].code, _directory_of(self._files, self._scratch)
            return "\n".join([*earlier, code]), stateless.run(directory, code, "\n".join(earlier))

        # Each call does all the earlier work again, so none waits for another.
        with ThreadPoolExecutor(4) as calls:
            return list(calls.map(call, range(len(steps))))


def _directory_of(files: Files, scratch: Path) -> Path:
    directory = Path(tempfile.mkdtemp(dir=scratch))
    for path, content in files.items():
        (directory / path).write_bytes(content)
    return directory


@contextmanager
def open_tool(name: str, files: Files, ours: Client, scratch: Path) -> Generator[Tool, None, None]:
    session = uuid.uuid4().hex
    if name == STATELESS:
        yield _Stateless(files, scratch)
    elif name == ORIGINAL:
        # Its kernel runs on this machine, in our working directory, and listens on loopback.
        os.environ["KERNELBOX_HOME"] = str(scratch / "kernelbox")  # Read on import.
        original = import_module("langchain_kernelbox").KernelBoxTool(session_id=session)
        try:
            with chdir(_directory_of(files, scratch)):
                yield Tool(original)
        finally:
            original.destroy()
    else:
        for path, content in files.items():
            ours.upload(session, path, content)
        yield Tool(KernelBoxTool(session, client=ours))
        ours.delete_session(session)
