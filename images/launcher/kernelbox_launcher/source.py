"""A cell's text: what it is called, and whether IPython has anything to translate in it."""

import builtins
import keyword
import re
import zlib
from collections.abc import Mapping

from IPython.core.autocall import IPyAutocall
from IPython.core.compilerop import CachingCompiler
from IPython.core.macro import Macro

# Magics, shell escapes, help, autocall escapes, pasted prompts and a leading indent.
_MAYBE_IPYTHON = re.compile(r"[%!?]|^[ \t]*(?:[,;/]|>>>|\.\.\.|In \[|\[\w+\] )|\A\s", re.MULTILINE)
# With this flag, "'(' was never closed" becomes only "incomplete input".
_ALLOW_INCOMPLETE_INPUT = 0x4000
_FIRST_WORD = re.compile(r"\w*")


class Compiler(CachingCompiler):
    """Names code `<cell 3>`, which is what warnings and tracebacks then show."""

    next_name: str | None = None

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flags &= ~_ALLOW_INCOMPLETE_INPUT

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name, self.next_name = self.next_name, None
        return name or f"<code {zlib.crc32(raw_code.encode(errors='replace')):x}>"


def is_plain_python(cell: str, namespace: Mapping[str, object]) -> bool:
    """Tells cheaply that IPython would leave a cell as it is. False means only "perhaps not"."""
    if _MAYBE_IPYTHON.search(cell):
        return False
    if "\n" in cell.rstrip("\n"):
        return True
    # One line may be a magic without its %, such as `ls`, unless Python knows its first word.
    word = _FIRST_WORD.findall(cell, 0, 256)[0]
    if word in namespace:
        return not issubclass(type(namespace[word]), (IPyAutocall, Macro))
    return keyword.iskeyword(word) or hasattr(builtins, word) or not word.isidentifier()
