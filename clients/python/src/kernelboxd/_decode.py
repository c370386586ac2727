"""JSON to dataclasses, led by their annotations. Unknown fields and nulls are ignored."""

import dataclasses
import json
import re
from collections.abc import Callable
from datetime import datetime
from functools import cache
from http import HTTPStatus
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from ._errors import bad_response

T = TypeVar("T")


def decode(kind: type[T], body: bytes, **extra: object) -> T:
    """Build a ``kind`` from a JSON object and any ``extra`` fields."""
    hint: Any = kind
    try:
        result: T = _converter(hint)(json.loads(body) | extra)
    except (ValueError, TypeError, AttributeError) as error:
        raise bad_response(body, HTTPStatus.OK) from error
    return result


@cache
def _converter(hint: Any) -> Callable[[Any], Any]:
    if hint is datetime:
        return _parse_time
    if get_origin(hint) is UnionType:  # X | None
        return _converter(get_args(hint)[0])
    if get_origin(hint) is tuple:
        item = _converter(get_args(hint)[0])
        return lambda values: tuple(map(item, values))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = {name: _converter(annotation) for name, annotation in get_type_hints(hint).items()}
        return lambda values: hint(
            **{k: fields[k](v) for k, v in values.items() if k in fields and v is not None}
        )
    return lambda value: value


def _parse_time(text: str) -> datetime:
    # Python 3.10 reads neither "Z" nor a fraction of any length but 3 or 6.
    text = re.sub(r"\.\d+", lambda fraction: fraction[0].ljust(7, "0")[:7], text)
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
