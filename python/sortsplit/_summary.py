"""What was understood of a source."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from sortsplit._display import counted, html_table, text_table

_SHOWN = 12
_ROLES = {"name": "metric", "sample": "value", "tag": "tags", "payload": "others"}


@dataclass(frozen=True)
class SourceColumn:
    """One column."""

    name: str
    type: str
    role: Literal["name", "type", "time", "sample", "tag", "payload"]

    def __str__(self) -> str:
        return self.name if self.type == "string" else f"{self.name} ({self.type})"


@dataclass(frozen=True)
class SourceTimes:
    """The time column, and its earliest and latest time as RFC 3339 text."""

    column: str
    first: str | None
    last: str | None


def _listed(columns: Sequence[SourceColumn]) -> str:
    # A guessed type is what a reader most needs to see.
    shown = sorted(columns, key=lambda column: column.type == "string")[:_SHOWN]
    more = f", and {len(columns) - _SHOWN:,} more" if len(columns) > _SHOWN else ""
    return ", ".join(str(column) for column in columns if column in shown) + more


@dataclass(frozen=True, repr=False)
class SourceSummary:
    """What the first rows of a source show. Every count is of those rows."""

    formats: tuple[str, ...]
    signal: Literal["metrics", "logs", "traces"]
    preset: str
    """The sort schema that suits the signal."""
    num_rows: int
    is_whole: bool
    """Whether the source has no other rows."""
    time: SourceTimes | None
    columns: tuple[SourceColumn, ...]
    num_series: int | None
    """For metrics, how many sets of labels there are."""
    window: str | None
    num_windows: int | None
    """How many windows the rows lie in. Each takes at least one split."""
    advice: tuple[str, ...]

    @property
    def time_column(self) -> str | None:
        return None if self.time is None else self.time.column

    def rows(self) -> list[tuple[str, str]]:
        """The lines that it prints, each as a label and a text."""
        what = f"{self.signal} in {' and '.join(self.formats) or 'a table'}"
        seen = ("" if self.is_whole else "going by ") + counted(self.num_rows, "row")
        series = "" if self.num_series is None else f", {self.num_series:,} series"
        time = self.time_column or "none"
        if self.time and self.time.first:
            time += f", {self.time.first} to {self.time.last}"
            time += "" if self.is_whole else " in those rows"
        rows = [("read as", f"{what}: {seen}{series}"), ("  time", time)]
        for role, label in _ROLES.items():
            if columns := [column for column in self.columns if column.role == role]:
                rows.append((f"  {label}", _listed(columns)))
        if self.num_windows:
            windows = f"{self.num_windows:,} of {self.window}"
            each = f"with about {counted(self.num_rows // self.num_windows, 'row')} each"
            text = f"{windows}, {each}" if self.is_whole else f"at least {windows}"
            rows.append(("  windows", text))
        return rows + [("advice", advice) for advice in self.advice]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as ``--json`` prints them."""
        return asdict(self)

    def __repr__(self) -> str:
        return text_table(self.rows())

    def _repr_html_(self) -> str:
        return html_table(self.rows())
