"""Turns values into MIME bundles: as IPython does for a notebook, more thriftily for an agent."""

# mypy: allow-untyped-calls
import builtins
import re
import sys
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from IPython.core.formatters import DisplayFormatter, catch_format_error
from IPython.lib.pretty import RepresentationPrinter

from .json_forms import json_forms
from .limits import RESULT_END_CHARS, Ends, Json, slices

_TEXT = "text/plain"
_SCALARS = (int, bool, str, bytes)
_AGENT_WIDTH = 10_000  # IPython's 79 puts each item of a longer list on its own line
_TRAILING_SEMICOLON = re.compile(r";[ \t]*(#|\r?$)", re.MULTILINE)
_CACHED_RESULTS = 50


class Formatter(DisplayFormatter):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # The inline backend does this too, but only once pyplot has drawn through it.
        self.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", _figure_png)

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> tuple[Json, Json]:
        agent = self.parent.agent  # type: ignore[union-attr]
        data: Json = {}
        metadata: Json = {}
        if include or exclude:
            return super().format(obj, include, exclude)  # type: ignore[no-any-return]
        if self._is_plain_scalar(obj):
            if not agent:
                return {_TEXT: self.formatters[_TEXT](obj) or ""}, {}
        elif not agent:
            return super().format(obj)  # type: ignore[no-any-return]
        elif self.ipython_display_formatter(obj):  # it has displayed itself
            return {}, {}
        elif self.parent.all_forms:  # type: ignore[union-attr]
            data, metadata = self._rich_forms(obj)
            data = json_forms(obj) | data
        elif not _is_instance(obj, "pandas", "DataFrame"):  # whose HTML only repeats its text
            data, metadata = self._rich_forms(obj)
        if _TEXT not in data and (ends := self._text(obj)):
            data[_TEXT], gap = ends.result()
            if gap:
                metadata["kernelbox"] = gap
        return data, metadata

    def _is_plain_scalar(self, obj: object) -> bool:
        """Asking ten formatters about a number is a fifth of a small cell."""
        kind = type(obj)
        return kind in _SCALARS and not any(
            kind in formatter.type_printers
            for mime, formatter in self.formatters.items()
            if mime != _TEXT
        )

    def _rich_forms(self, obj: object) -> tuple[Json, Json]:
        data, metadata = self.mimebundle_formatter(obj, include=None, exclude=None)
        data, metadata = dict(data), dict(metadata)
        for mime, formatter in self.formatters.items():
            if mime == _TEXT or mime in data or (mime == "image/jpeg" and "image/png" in data):
                continue
            form = formatter(obj)
            if isinstance(form, tuple) and len(form) == 2:
                form, details = form
                if details is not None:
                    metadata[mime] = details
            if form is not None:
                data[mime] = form
        return data, metadata

    @catch_format_error  # type: ignore[untyped-decorator]
    def _text(self, obj: Any) -> Ends:
        ends = Ends()
        if type(obj) in (str, bytes) and len(obj) > RESULT_END_CHARS:
            _write_long_repr(ends, obj)
        elif type(obj) in _SCALARS:
            ends.write(repr(obj))
        else:
            stock = self.formatters[_TEXT]
            printer = RepresentationPrinter(
                ends,
                max_width=_AGENT_WIDTH,
                max_seq_length=stock.max_seq_length,
                singleton_pprinters=stock.singleton_printers,
                type_pprinters=stock.type_printers,
                deferred_pprinters=stock.deferred_printers,
            )
            printer.pretty(obj)
            printer.flush()
        return ends

    def _check_return(self, result: Any, _obj: object) -> Any:
        """catch_format_error calls this."""
        return result


class DisplayHook(ZMQShellDisplayHook):
    """Publishes a cell's last expression."""

    shell: Any
    _: Any

    def quiet(self) -> bool:
        """Tokenizes the cell only if it might end in a semicolon."""
        cells = self.shell.history_manager.input_hist_parsed
        return bool(cells and _TRAILING_SEMICOLON.search(cells[-1]) and super().quiet())

    def update_user_ns(self, result: object) -> None:
        """Keeps an agent's latest result, as `_`, and a notebook's last few, as Out."""
        namespace = self.shell.user_ns
        if not self.shell.agent:
            super().update_user_ns(result)
            cache = namespace["_oh"]
            while len(cache) > _CACHED_RESULTS:
                oldest = next(iter(cache))
                del cache[oldest]
                namespace.pop(f"_{oldest}", None)
                self.shell.user_ns_hidden.pop(f"_{oldest}", None)
            return
        if namespace.get("_", self._) is self._ and not hasattr(builtins, "_"):
            namespace["_"] = self.shell.user_ns_hidden["_"] = result
        self._ = result
        if _is_instance(result, "matplotlib.figure", "Figure"):
            _forget_figure(result)

    def log_output(self, format_dict: Json) -> None:
        """IPython would keep every bundle for ever."""


def _is_instance(obj: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(obj), kind)


def _figure_png(figure: object) -> Any:
    from IPython.core.pylabtools import print_figure

    return print_figure(figure, "png", base64=True)


def _forget_figure(figure: object) -> None:
    """The inline backend shows each open figure when the cell ends, which would be twice."""
    if "matplotlib.pyplot" in sys.modules and "matplotlib_inline.backend_inline" in sys.modules:
        sys.modules["matplotlib.pyplot"].close(figure)


def _write_long_repr(ends: Ends, value: Any) -> None:
    """Writes repr(value) piece by piece, because a second copy may not fit in memory."""
    prefix, single, double = ("", "'", '"') if isinstance(value, str) else ("b", b"'", b'"')
    # A piece that ends in the other quote is quoted, and so escaped, as the whole would be.
    if single in value and double not in value:
        quote, steer = '"', single
    else:
        quote, steer = "'", double
    ends.write(prefix + quote)
    for piece in slices(value, RESULT_END_CHARS):
        ends.write(repr(piece + steer)[len(prefix) + 1 : -2])  # type: ignore[operator]
    ends.write(quote)
