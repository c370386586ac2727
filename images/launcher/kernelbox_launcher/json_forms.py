"""The forms of a value that a program reads: JSON for a list or a dict, columns for a DataFrame."""

import contextlib
import datetime
import io
import json
import sys
from collections.abc import Callable
from typing import Any

from .limits import RESULT_END_CHARS, Json

_MAX_CHARS = 2 * RESULT_END_CHARS  # as for the value's text
_MAX_ITEMS = _MAX_CHARS // 2


def json_forms(obj: Any) -> Json:
    """Has no form for a value that JSON cannot hold, or that is too large."""
    with contextlib.suppress(Exception):  # the value's own code runs here, and its text is enough
        if isinstance(obj, (list, dict)):
            return {"application/json": _bounded(obj, _from_numpy)}
        pandas = sys.modules.get("pandas")
        if pandas and isinstance(obj, pandas.DataFrame) and obj.size <= _MAX_ITEMS:
            cells = obj.astype(object).where(obj.notna(), None)
            columns = {str(name): column.tolist() for name, column in cells.items()}
            if len(columns) == len(obj.columns):  # or some share a name
                return {"application/vnd.kernelboxd.columns+json": _bounded(columns, _from_cell)}
    return {}


def _bounded(obj: object, convert: Callable[[Any], Any]) -> Any:
    text = io.StringIO()
    for piece in json.JSONEncoder(allow_nan=False, default=convert).iterencode(obj):
        if text.tell() + len(piece) > _MAX_CHARS:
            raise OverflowError
        text.write(piece)
    return json.loads(text.getvalue())


def _from_numpy(obj: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(obj, (numpy.ndarray, numpy.generic)) and obj.size <= _MAX_ITEMS:
        return obj.tolist()
    raise TypeError


def _from_cell(obj: Any) -> Any:
    if isinstance(obj, (datetime.date, datetime.time)):
        return obj.isoformat()
    try:
        return _from_numpy(obj)
    except TypeError:
        return str(obj)
