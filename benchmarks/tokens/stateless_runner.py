"""Runs one call of the stateless tool, in a new Python in a sandbox.

The arguments are two files: the code that is sent again, whose output is dropped, and the new code.
"""

import ast
import io
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch


def run(code: str, names: dict[str, Any]) -> None:
    module = ast.parse(code)
    last = module.body[-1] if module.body else None
    if isinstance(last, ast.Expr):
        module.body.pop()
    exec(compile(module, "<code>", "exec"), names)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), "<code>", "eval"), names)
        if value is not None:
            print(repr(value))


def main(earlier: str, new: str) -> None:
    sys.path[0] = ""
    names: dict[str, Any] = {"__name__": "__main__"}
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), patch("time.sleep"):
        run(Path(earlier).read_text(), names)
    try:
        run(Path(new).read_text(), names)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)


if __name__ == "__main__":
    main(*sys.argv[1:])
