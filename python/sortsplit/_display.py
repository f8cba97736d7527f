"""Counts, sizes and tables as text and HTML."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from html import escape


def size_text(size_bytes: float) -> str:
    """``1.2 MB``, in powers of 1000."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size_bytes) < 1000:
            return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.1f} TB"


def counted(count: int, noun: str) -> str:
    """``1 row`` or ``1,200 rows``."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def time_text(time: datetime) -> str:
    """``2024-05-01 12:00:00 UTC``."""
    return f"{time:%Y-%m-%d %H:%M:%S %Z}"


def _cell(value: object) -> str:
    """Control characters in users' text must not reach a terminal."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def text_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Rows in aligned columns."""
    lines = [[_cell(value) for value in row] for row in [header, *rows] if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def html_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """Rows as an HTML table, with every cell escaped."""

    def line(tag: str, row: Sequence[object]) -> str:
        style = "text-align:left;overflow-wrap:anywhere"
        cells = "".join(f'<{tag} style="{style}">{escape(_cell(value))}</{tag}>' for value in row)
        return f"<tr>{cells}</tr>"

    head = f"<thead>{line('th', header)}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
