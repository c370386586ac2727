"""Tells the daemon where in a LangGraph thread's history a call stands.

A step is the top-level checkpoint that the call's node runs from. The daemon moves the session to
the state left by the nearest of the step's parents that it knows. This reads names that are
private to LangGraph, and refuses the call without them.
"""

import asyncio
import secrets
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from ._calls import Call, Step
from ._endpoint import Target
from ._errors import KernelBoxError
from ._transport import asend, in_thread, send

T = TypeVar("T")
_Load = Callable[[dict[str, Any]], Any]  # a checkpointer's get_tuple

_FIRST_PAGE = 8  # parents: enough to reach from one turn's tools to the last turn's
_LATER_PAGE = 64  # as many as keep a URL under the 8 KiB that proxies allow
_SAVE_TIMEOUT = 30.0
_MAX_LINKS = 20_000


@dataclass(frozen=True, slots=True)
class Place:
    saver: Any
    thread_id: str
    checkpoints: Mapping[str, str]  # by namespace; the top level's is ""
    replay: str | None


@dataclass(frozen=True, slots=True)
class _Link:
    parent: str | None
    source: str  # input, loop, update or fork


_lock = threading.Lock()
# A checkpoint never changes, and loading one means decoding all of its messages.
_links: OrderedDict[tuple[str, str, str], _Link] = OrderedDict()


def place_of(configurable: Mapping[str, Any]) -> Place | None:
    """Find where a call stands, or give None outside a graph."""
    if not (checkpoints := configurable.get("checkpoint_map")):
        return None
    if "" not in checkpoints or "__pregel_replay_state" not in configurable:
        raise _unsupported("does not work with this release of LangGraph. Use 1.3.")
    if not (saver := configurable.get("__pregel_checkpointer")):
        raise _unsupported("needs a checkpointer. Compile the graph with one.")
    if configurable.get("__pregel_durability") == "exit":
        raise _unsupported('needs every step saved. Use durability="async" or "sync", not "exit".')
    replay = configurable["__pregel_replay_state"]
    with _lock:
        name = _name_of(replay) if replay else None
    return Place(saver, str(configurable.get("thread_id")), checkpoints, name)


@lru_cache(maxsize=4096)
def _name_of(_replay: object) -> str:
    return secrets.token_hex(8)


def send_from(place: Place | None, target: Target, call: Callable[[Step | None], Call[T]]) -> T:
    """Send a call with its step, and again with older parents until the daemon knows one."""
    if place is None:
        return send(target, call(None))
    steps = _steps(place, place.saver.get_tuple)
    while True:
        try:
            return send(target, call(next(steps)))
        except KernelBoxError as error:
            if error.code != "more_ancestors_needed":
                raise


async def asend_from(
    place: Place | None, target: Target, call: Callable[[Step | None], Call[T]]
) -> T:
    if place is None:
        return await asend(target, call(None))
    steps = _steps(place, partial(_load_on, asyncio.get_running_loop(), place.saver))
    while True:
        try:
            return await asend(target, call(await in_thread(steps.__next__)))
        except KernelBoxError as error:
            if error.code != "more_ancestors_needed":
                raise


def _load_on(loop: asyncio.AbstractEventLoop, saver: Any, config: dict[str, Any]) -> Any:
    try:
        return asyncio.run_coroutine_threadsafe(saver.aget_tuple(config), loop).result(
            _SAVE_TIMEOUT
        )
    except NotImplementedError:  # a blocking graph whose node runs a loop of its own
        return saver.get_tuple(config)


def _steps(place: Place, load: _Load) -> Iterator[Step]:
    """Yield the step with its nearest parents, then with each page of older ones."""
    history = _History(place.thread_id, load)
    for namespace, checkpoint in place.checkpoints.items():
        if namespace and ":" not in namespace:  # no task id: compiled with checkpointer=True
            history.check_began_here(namespace, checkpoint)

    step = {"id": place.checkpoints[""]} | ({"replay": place.replay} if place.replay else {})
    parents = history.parents(step["id"])
    kept: list[dict[str, Any]] = []
    for size in (_FIRST_PAGE, *[_LATER_PAGE] * (_MAX_LINKS // _LATER_PAGE)):
        page = kept + list(islice(parents, size))
        yield {**step, "parents": page, "more": not history.reached_root}
        if history.has_gap:
            break
        # The daemon knows none of these, but needs two to place what was uploaded between turns.
        kept = page[:1] + [parent for parent in page[1:] if parent.get("input")][-1:]
    raise KernelBoxError(
        "history_unavailable",
        "The thread's checkpoints do not lead back to the last step that used the sandbox, so its "
        "state cannot be placed. Time travel needs a checkpointer that keeps them all.",
    )


class _History:
    """A thread's checkpoints, read from its checkpointer as they are needed."""

    def __init__(self, thread_id: str, load: _Load) -> None:
        self._thread_id = thread_id
        self._load = load
        self.reached_root = False
        self.has_gap = False

    def parents(self, checkpoint: str) -> Iterator[dict[str, Any]]:
        """Yield the ancestors whose nodes ran on the way to a checkpoint, nearest first."""
        child = self._await_link("", checkpoint)
        while child.parent:
            link = self._link("", child.parent)
            if child.source == "loop":  # any other kind of child sets its parent's nodes aside
                began_turn = link is not None and link.source == "input"
                yield {"id": child.parent} | ({"input": True} if began_turn else {})
            if link is None:
                break
            child = link
        self.has_gap = bool(child.parent) or child.source == "loop"
        self.reached_root = not self.has_gap

    def check_began_here(self, namespace: str, checkpoint: str) -> None:
        """Refuse a subgraph that was replayed from its middle, where no state was saved."""
        link: _Link | None = self._await_link(namespace, checkpoint)
        while link and link.parent and link.source != "input":
            if link.source == "fork":
                raise _unsupported(
                    "cannot go to a point inside a subgraph. Replay the step that runs it."
                )
            link = self._link(namespace, link.parent)

    def _await_link(self, namespace: str, checkpoint: str) -> _Link:
        """LangGraph saves a checkpoint while its nodes run, and only after those before it."""
        deadline, pause = time.monotonic() + _SAVE_TIMEOUT, 0.002
        while (link := self._link(namespace, checkpoint)) is None:
            if time.monotonic() > deadline:
                raise KernelBoxError(
                    "history_unavailable",
                    f"The graph did not save its checkpoint in {_SAVE_TIMEOUT:g} s. Its "
                    "checkpointer is failing, or an async node has made a blocking call.",
                )
            time.sleep(pause)
            pause = min(2 * pause, 0.25)
        return link

    def _link(self, namespace: str, checkpoint: str) -> _Link | None:
        key = (self._thread_id, namespace, checkpoint)
        with _lock:
            if key in _links:
                _links.move_to_end(key)
                return _links[key]
        address = dict(zip(("thread_id", "checkpoint_ns", "checkpoint_id"), key, strict=True))
        if (saved := self._load({"configurable": address})) is None:
            return None
        parent = (saved.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        link = _Link(parent, saved.metadata["source"])
        with _lock:
            _links[key] = link
            if len(_links) > _MAX_LINKS:
                _links.popitem(last=False)
        return link


def _unsupported(why: str) -> KernelBoxError:
    return KernelBoxError("time_travel_unsupported", f"time_travel=True {why}")
