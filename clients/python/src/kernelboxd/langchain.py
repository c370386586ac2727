"""A LangChain tool that runs code in the thread's sandbox. Needs ``kernelboxd[langchain]``."""

import uuid
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import ArgsSchema, BaseTool, ToolException
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, field_validator

from . import _calls
from ._async_client import AsyncClient
from ._blocks import with_images
from ._client import Client
from ._endpoint import Target
from ._errors import KernelBoxError, OverloadedError, blames_arguments
from ._rerun import rerun_key
from ._transport import asend, send
from ._travel import Place, asend_from, place_of, send_from
from ._types import Reply, SessionID, SessionOptions

__all__ = ["KernelBoxTool", "get_session_id_from_config"]

# LangChain's own way to pass this on, InjectedToolCallId, raises when given bare arguments.
_call_id: ContextVar[str | None] = ContextVar("kernelboxd_call_id", default=None)


def get_session_id_from_config(
    config: RunnableConfig | None, default: SessionID | None = None
) -> str:
    """Give the run's thread id as a session id.

    Raises:
        ValueError: There is neither a thread id nor a ``default``. A built-in default would put
            strangers in one sandbox.
    """
    session_id = ((config or {}).get("configurable") or {}).get("thread_id")
    if session_id is None or session_id == "":
        session_id = default
    if session_id is None:
        raise ValueError(
            'The run has no thread id. Pass config={"configurable": {"thread_id": ...}}.'
        )
    return _calls.session_text(session_id)


class _Arguments(BaseModel):
    code: str = Field(description="The code to run.")
    language: Literal["python", "bash"] = "python"
    timeout: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="Seconds to allow, for slow code."
    )

    @field_validator("language", mode="before")
    @classmethod
    def _usual_spelling(cls, value: object) -> str:
        name = str(value or "python").lower()
        return {"py": "python", "sh": "bash", "shell": "bash"}.get(name, name)


def _explain_invalid(error: Any) -> str:
    faults = "; ".join(
        f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
    )
    return f"ERROR: The code was not run. {faults}"


class KernelBoxTool(BaseTool):
    """Runs a model's Python or bash in a sandbox that lasts as long as the conversation.

    It is free to make, so a node may make a new one each time. Bad arguments and an overloaded
    daemon go to the model as an error message. Other failures raise ``KernelBoxError``.

    Attributes:
        session_id: The session to use. If none is given, each call uses its run's thread id,
            and a call with no thread id uses this attribute's random default.
        client: The daemon to use, for sync and async calls alike; by default that of ``Client()``.
        options: The profile, environment, labels and lifetimes of the sessions that it creates.
        images: Give plots to the model as image blocks.
        max_output_chars: The budget of each result; by default the daemon's.
        time_travel: When the graph replays or branches from an earlier checkpoint, put variables
            and files back to that point first. The graph needs a checkpointer.
    """

    # An option that is misspelt, and so ignored, could leave code in the wrong sandbox.
    model_config = ConfigDict(extra="forbid")

    name: str = "python_repl_stateful"
    description: str = (
        "Run Python (or bash) in this conversation's sandbox. As in a notebook, variables, "
        "imports and files persist between calls, and you get back what is printed, the last "
        "expression's value and any error. Long output is cut, so print summaries. "
        "The working directory is /workspace."
    )
    args_schema: ArgsSchema | None = _Arguments
    handle_tool_error: bool | str | Callable[[ToolException], Any] | None = True
    handle_validation_error: bool | str | Callable[[Any], str] | None = Field(
        _explain_invalid, repr=False
    )

    session_id: str = Field(default_factory=lambda: str(uuid.uuid4()))
    client: Client | AsyncClient = Field(default_factory=Client, exclude=True)
    options: InstanceOf[SessionOptions] | None = Field(None, exclude=True)
    images: bool = False
    max_output_chars: int | None = None
    time_travel: bool = False

    def __init__(self, session_id: SessionID | None = None, **kwargs: Any) -> None:
        if session_id is not None and session_id != "":
            kwargs["session_id"] = _calls.session_text(session_id)
        super().__init__(**kwargs)

    def destroy(self) -> None:
        """Remove the session that a call made here would use, with its variables and files."""
        send(self._target, _calls.delete_session(self._session(ensure_config())))

    async def adestroy(self) -> None:
        """Do ``destroy`` without blocking."""
        await asend(self._target, _calls.delete_session(self._session(ensure_config())))

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Run the tool."""
        with _calling(kwargs.get("tool_call_id")):
            return super().run(*args, **kwargs)

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        """Run the tool without blocking."""
        with _calling(kwargs.get("tool_call_id")):
            return await super().arun(*args, **kwargs)

    def _run(
        self, code: str, language: str = "python", timeout: float | None = None
    ) -> str | list[dict[str, Any]]:
        call = self._call(code, language, timeout)
        with _telling_the_model():
            return self._content(send_from(self._place(), self._target, call))

    async def _arun(
        self, code: str, language: str = "python", timeout: float | None = None
    ) -> str | list[dict[str, Any]]:
        call = self._call(code, language, timeout)
        with _telling_the_model():
            return self._content(await asend_from(self._place(), self._target, call))

    @property
    def _target(self) -> Target:
        return self.client._target

    def _session(self, config: RunnableConfig) -> str:
        if "session_id" in self.model_fields_set:
            return self.session_id
        return get_session_id_from_config(config, default=self.session_id)

    def _place(self) -> Place | None:
        return place_of(ensure_config()["configurable"]) if self.time_travel else None

    def _call(
        self, code: str, language: str, timeout: float | None
    ) -> Callable[[_calls.Step | None], _calls.Call[Reply]]:
        config = ensure_config()
        session_id = self._session(config)
        key = rerun_key(config["configurable"], session_id, _call_id.get(), code, language, timeout)
        return lambda step: _calls.execute(
            session_id,
            code,
            language=language,
            timeout=timeout or None,
            max_output_chars=self.max_output_chars,
            idempotency_key=key,
            options=self.options,
            step=step,
        )

    def _content(self, reply: Reply) -> str | list[dict[str, Any]]:
        return with_images(reply) if self.images else reply.text


@contextmanager
def _calling(call_id: str | None) -> Generator[None, None, None]:
    token = _call_id.set(call_id)
    try:
        yield
    finally:
        _call_id.reset(token)


@contextmanager
def _telling_the_model() -> Generator[None, None, None]:
    try:
        yield
    except OverloadedError as error:
        raise ToolException(f"ERROR: The sandbox is unavailable for now. {error.detail}") from error
    except KernelBoxError as error:
        if blames_arguments(error):
            raise ToolException(f"ERROR: The code was not run. {error.detail}") from error
        raise
