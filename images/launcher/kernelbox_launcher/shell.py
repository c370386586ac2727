"""The IPython shell: how a cell runs, fails and reaches the system."""

# mypy: allow-untyped-calls
import asyncio
import builtins
import contextlib
import os
import shlex
import subprocess
import sys
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from ipykernel import zmqshell
from IPython.core.autocall import ZMQExitAutocall
from IPython.core.error import UsageError
from IPython.utils.text import LSString, SList
from traitlets import Type, default

from . import commands, eventloop, source, stdio, tracebacks
from .display import DisplayHook, Formatter
from .interrupts import interrupts
from .limits import Json, shorten
from .packages import Packages

_NOTEBOOK_ERROR_CHARS = 256 << 10


class Exit(ZMQExitAutocall):
    """exit() and quit() end the cell, not the kernel."""

    def __call__(self, code: Any = None, keep_kernel: bool = True) -> NoReturn:  # type: ignore[override]
        raise SystemExit(code)


# Libraries tell that they are in a notebook by this class's name.
class ZMQInteractiveShell(zmqshell.ZMQInteractiveShell):
    displayhook_class = Type(DisplayHook)
    configurables: list[Any]
    displayhook: Any
    history_manager: Any

    agent = False  # whether the latest cell came from a model
    all_forms = False  # whether a program reads its values too
    failure: Json | None = None  # the running cell's error: ename, evalue and traceback

    def __init__(self, **kwargs: Any) -> None:
        self.packages = Packages()
        self._pid = os.getpid()
        super().__init__(**kwargs)
        builtins.exit = builtins.quit = self.exiter  # type: ignore[assignment]

    @default("exiter")
    def _default_exiter(self) -> Exit:
        return Exit(self)

    def init_environment(self) -> None:
        """Unlike ipykernel, forces no colour on programs that write to a pipe."""
        os.environ.update(PAGER="cat", GIT_PAGER="cat")

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_magics(self) -> None:
        super().init_magics()
        self.register_magic_function(self._pip_magic, "line", "pip")
        for name in ("bash", "sh"):
            self.register_magic_function(self._bash_magic, "cell", name)

    # Running a cell

    def run_python(self, code: str, store_history: bool, silent: bool, **ids: Any) -> None:
        """run_cell, without its copy of all output and its second look at the source."""
        self._guarded(self.packages.refresh, "import" in code)
        if self.failure:
            self.execution_count += store_history
            return
        try:
            cell, problem = self.transform_cell(code), None
        except Exception:
            cell, problem = code, sys.exc_info()
        if store_history and code.strip():
            self.compile.next_name = f"<cell {self.execution_count}>"  # type: ignore[attr-defined]
        running = self.run_cell_async(
            code,
            store_history,
            silent,
            transformed_cell=cell,
            preprocessing_exc_tuple=problem,
            **ids,
        )
        result, self._result_failed = None, False
        try:
            if not self._awaits(cell):
                result = eventloop.finish(running)
            elif str(self.loop_runner) == "asyncio":
                result = self.kernel.loop.run_cell(running)
            else:
                result = self.loop_runner(running)
        except BaseException:
            self.showtraceback()
        self.compile.next_name = None  # type: ignore[attr-defined]
        self._end_forked_child()
        self._trigger("post_execute")
        if not silent:
            self._trigger("post_run_cell", result)
        if not self.agent and result and result.success and not self._result_failed:
            self.failure = None  # a notebook may show an error, in a widget say, and carry on

    def run_bash(self, script: str, store_history: bool) -> None:
        if store_history:
            self.history_manager.store_inputs(self.execution_count, "", f"%%bash\n{script}")
            self.execution_count += 1
        self._guarded(commands.check_bash, script)

    def transform_cell(self, raw_cell: str) -> str:
        extended = self.autocall or self.input_transformers_post or self._has_custom_transforms()
        if not extended and source.is_plain_python(raw_cell, self.user_ns):
            return raw_cell if raw_cell.endswith("\n") else raw_cell + "\n"
        return super().transform_cell(raw_cell)  # type: ignore[no-any-return]

    async def run_code(
        self, code_obj: CodeType, result: Any = None, *, async_: bool = False
    ) -> bool:
        """Runs one statement, open to interrupts. True ends the cell."""
        __tracebackhide__ = "__ipython_bottom__"  # a notebook's traceback starts below here
        was_armed = interrupts.armed
        try:
            try:
                interrupts.armed = True
                interrupts.deliver()
                outcome = eval(code_obj, self.user_global_ns, self.user_ns)
                if async_:
                    await outcome
            finally:
                interrupts.armed = was_armed
        except BaseException as error:
            self._fail(error, result)
            return True
        self.packages.widen_pandas()
        self.kernel.iopub_socket.hurry()  # the next statement may hold the GIL, or crash
        return False

    def _has_custom_transforms(self) -> bool:
        manager = self.input_transformer_manager
        transforms = (*manager.cleanup_transforms, *manager.line_transforms)
        return any(getattr(t, "__module__", "") != type(manager).__module__ for t in transforms)

    def _awaits(self, cell: str) -> bool:
        if "await" not in cell and "async" not in cell:
            return False
        return self.should_run_async(cell, transformed_cell=cell)

    def _trigger(self, event: str, *args: object) -> None:
        if self.events.callbacks[event]:
            self._guarded(self.events.trigger, event, *args)

    def _guarded(self, function: Callable[..., object], *args: object) -> None:
        try:
            interrupts.call(function, *args)
        except BaseException as error:
            self._fail(error, None)

    def _tee(self, channel: str) -> Any:
        """IPython would keep all that a cell prints."""
        return contextlib.nullcontext()

    # Failing

    def _fail(self, error: BaseException, result: Any) -> None:
        self._end_forked_child(error)
        if isinstance(error, asyncio.CancelledError) and (reason := self.kernel.loop.stopped_by):
            error = reason if reason.__traceback__ else reason.with_traceback(error.__traceback__)
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return
        if result is not None:
            result.error_in_exec = error
        if isinstance(error, self.custom_exceptions):
            self.failure = tracebacks.failure(error, [])
            self.CustomTB(type(error), error, error.__traceback__)
        else:
            self.showtraceback(
                (type(error), error, error.__traceback__), running_compiled_code=True
            )

    def _end_forked_child(self, error: BaseException | None = None) -> None:
        """A child of os.fork() that leaves the cell must not go on as a second kernel."""
        if os.getpid() == self._pid:
            return
        code = error.code if isinstance(error, SystemExit) else error
        if isinstance(code, BaseException):
            traceback.print_exception(code)
        os._exit(code if isinstance(code, int) else int(code is not None))

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        kind, error, frames = self._get_exc_info(exc_tuple)
        before = self.failure
        if not self.agent:
            with contextlib.suppress(Exception):
                self._show_as_ipython_does(
                    error, frames, kwargs.get("running_compiled_code", False)
                )
        if self.failure is before:
            lines = tracebacks.describe(error)
            if not self.agent:
                lines.append(f"\x1b[31m{tracebacks.name(error)}\x1b[0m: {tracebacks.value(error)}")
            self._showtraceback(kind, error, lines)

    def _show_as_ipython_does(self, error: BaseException, frames: Any, while_running: bool) -> None:
        """Passes over the errors that IPython would only print."""
        if isinstance(error, KeyboardInterrupt):
            return  # colouring can take seconds, and a kernel that is slow to stop is killed
        if isinstance(error, SyntaxError):
            if not while_running:
                super().showsyntaxerror()
        elif not isinstance(error, (SystemExit, UsageError)) and not _holds_group(error):
            while frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
                frames = frames.tb_next
            super().showtraceback((type(error), error, frames), tb_offset=0)

    def showsyntaxerror(self, filename: Any = None, running_compiled_code: bool = False) -> None:
        self.showtraceback(running_compiled_code=running_compiled_code)

    def _showtraceback(self, etype: Any, evalue: BaseException, stb: list[str]) -> None:
        """Every error that is shown fails an agent's cell, so none is told on iopub alone."""
        if sum(map(len, stb)) > _NOTEBOOK_ERROR_CHARS:
            stb = [shorten("\n".join(stb), _NOTEBOOK_ERROR_CHARS)]
        self.failure = tracebacks.failure(evalue, stb)
        stdio.flush()
        hook = self.displayhook
        self._result_failed = getattr(hook, "msg", None) is not None
        hook.session.send(hook.pub_socket, "error", self.failure, hook.parent_header, b"error")

    def _format_exception_for_storage(self, exception: BaseException, *_: Any, **__: Any) -> Json:
        """IPython would render the whole traceback again, for its history."""
        return {"ename": tracebacks.name(exception), "evalue": "", "traceback": []}

    # The system

    def system(self, cmd: str) -> None:
        self._command_ended(cmd, commands.bash(self.var_expand(cmd, depth=1)))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | LSString:
        output, code = commands.bash_output(self.var_expand(cmd, depth=depth + 1))
        self._command_ended(cmd, code)
        return SList(output.splitlines()) if split else LSString(output)

    def _command_ended(self, command: str, code: int) -> None:
        self.user_ns["_exit_code"] = code
        self.packages.refresh(will_import=True)
        if code and getattr(self, "system_raise_on_error", False):
            raise subprocess.CalledProcessError(code, command)

    def _pip_magic(self, line: str) -> None:
        """Runs pip for this kernel's Python. What it installs can be imported at once."""
        command = f"{shlex.quote(sys.executable)} -m pip {line}"
        self._command_ended(command, commands.bash(command))

    def _bash_magic(self, line: str, cell: str) -> None:
        """Runs the cell with bash. It takes the options of %%script."""
        if line.strip():
            self.run_cell_magic("script", f"bash {line}", cell)
        else:
            commands.check_bash(cell)

    def payloadpage_page(self, strg: Any, *args: Any, **kwargs: Any) -> None:
        """An agent has no pager, so `len?` is printed."""
        if self.agent:
            print(strg["text/plain"] if isinstance(strg, dict) else strg)
        else:
            super().payloadpage_page(strg, *args, **kwargs)


def _holds_group(error: BaseException) -> bool:
    return any(tracebacks.is_group(e) for e in (error, *(c for _, c in tracebacks.chain(error))))
