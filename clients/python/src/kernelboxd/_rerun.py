"""Idempotency keys that are the same when LangGraph runs a node again, and differ otherwise.

This reads names that are private to LangGraph. Without them there is no key, and the code runs:
running a cell twice is better than wrongly skipping one.
"""

import hashlib
import json
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

_lock = threading.Lock()
_seen: WeakKeyDictionary[Any, Counter[tuple[int, str]]] = WeakKeyDictionary()


def rerun_key(configurable: Mapping[str, Any], *call: object) -> str | None:
    """Name a call by its task, its arguments, and how many like it this run of the node made."""
    try:
        task = configurable["checkpoint_ns"]
        attempt = configurable["__pregel_runtime"].execution_info.node_attempt
        # A resumed task has a new scratchpad, which takes no weak reference. Its closure does.
        node_run = configurable["__pregel_scratchpad"].get_null_resume
        digest = hashlib.sha256(json.dumps([task, *call]).encode()).hexdigest()
        with _lock:
            seen = _seen.setdefault(node_run, Counter())
            seen[attempt, digest] += 1
            count = seen[attempt, digest]
    except (KeyError, AttributeError, TypeError):
        return None
    return f"{digest}-{count}" if task else None
