"""The stateless tool's way of running code: each call in a new process on this machine."""

import ast
import io
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

_SECONDS = 600
_OUTPUT_LIMIT = 10_000  # The default of the other two tools.


def run(directory: Path, code: str, earlier: str = "") -> str:
    """Run `earlier` with its output dropped, and then `code`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pandas", "matplotlib.pyplot", "unittest.mock"])
    with tempfile.NamedTemporaryFile() as output, ProcessPoolExecutor(1, context) as process:
        try:
            process.submit(_child, directory, code, earlier, output.name).result()
        except BrokenProcessPool:
            return "ERROR: The process ended, or ran out of time."
        return output.read(4 * _OUTPUT_LIMIT).decode(errors="replace")[:_OUTPUT_LIMIT]


def _child(directory: Path, code: str, earlier: str, output: str) -> None:
    import matplotlib

    matplotlib.use("agg")
    warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
    signal.alarm(_SECONDS)
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    names: dict[str, Any] = {"__name__": "__main__"}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), patch("time.sleep"):
        _evaluate(earlier, names)
    with open(output, "w", buffering=1, encoding="utf-8") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
        with redirect_stdout(file), redirect_stderr(file):
            try:
                _evaluate(code, names)
            except (Exception, SystemExit) as error:
                frames = error.__traceback__
                while frames and frames.tb_frame.f_code.co_filename == __file__:
                    frames = frames.tb_next
                traceback.print_exception(type(error), error, frames)


def _evaluate(code: str, names: dict[str, Any]) -> None:
    """Run the code, and print its last expression's value as the other tools do."""
    module = ast.parse(code)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<code>", "exec"), names)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<code>", "eval"), names)
        if value is not None:
            print(repr(value))
