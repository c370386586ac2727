"""Tables, and their place in the docs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

_BEGIN, _END = "<!-- generated: begin -->", "<!-- generated: end -->"


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Make a table that also lines up in a terminal; later columns are set to the right."""
    lines = [[cell.replace("|", r"\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * (w - 1) + "-:"[i >= text_columns] for i, w in enumerate(widths)])

    def padded(row: list[str]) -> Iterable[str]:
        for i, (cell, width) in enumerate(zip(row, widths, strict=True)):
            yield cell.ljust(width) if i < text_columns else cell.rjust(width)

    return "\n".join(f"| {' | '.join(padded(row))} |" for row in lines)


def publish(page: Path, text: str) -> None:
    """Replace what lies between the page's markers."""
    before, _, rest = page.read_text(encoding="utf-8").partition(_BEGIN)
    _, end, after = rest.partition(_END)
    if not end:
        raise ValueError(f"{page} needs {_BEGIN} and then {_END}")
    page.write_text(f"{before}{_BEGIN}\n\n{text.strip()}\n\n{_END}{after}", encoding="utf-8")
