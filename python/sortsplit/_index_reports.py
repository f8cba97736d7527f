"""What an index's calls report."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sortsplit._display import counted, size_text, time_text
from sortsplit._read import ReadStats
from sortsplit._schema import SortSchema


@dataclass(frozen=True)
class SchemaChange:
    """An entry of an index's schema history."""

    schema: SortSchema
    commit: int
    time: datetime


@dataclass(frozen=True)
class Explanation(ReadStats):
    """What a query skips at each level. The totals are over all live splits."""

    skipped_by_time: int
    """Splits ruled out by their time range."""
    skipped_by_bounds: int
    """Of the rest, by a minimum, a maximum or a null count."""
    skipped_by_regex: int
    """Of the rest, by a regex."""

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("splits skipped by time", f"{self.skipped_by_time:,}"),
            ("splits skipped by min/max", f"{self.skipped_by_bounds:,}"),
            ("splits skipped by regex", f"{self.skipped_by_regex:,}"),
            *super()._rows(),
        ]


@dataclass(frozen=True)
class Compaction:
    """What :meth:`Index.compact` did. A split that it wrote and merged again counts twice."""

    splits_merged: int
    splits_written: int
    bytes_read: int
    bytes_written: int
    duplicates_dropped: int

    def to_dict(self) -> dict[str, int]:
        """The counts by name."""
        return asdict(self)

    def __str__(self) -> str:
        if not self.splits_merged:
            return "nothing to merge (only splits of one schema and window are merged)"
        dropped = (
            f", less {counted(self.duplicates_dropped, 'duplicate')}"
            if self.duplicates_dropped
            else ""
        )
        return (
            f"merged {counted(self.splits_merged, 'split')} ({size_text(self.bytes_read)}) into "
            f"{self.splits_written:,} ({size_text(self.bytes_written)}){dropped}"
        )


@dataclass(frozen=True)
class Collected:
    """What :meth:`Index.gc` deleted, and what it held back."""

    files_deleted: int
    bytes_deleted: int
    files_held: int
    """The files of replaced, deleted or expired splits that are still there, for any reason."""
    bytes_held: int
    held_until: datetime | None
    """When the grace period ends for the last of them."""
    files_owed: int
    """How many of them stay until a fan-out has delivered them."""
    files_awaiting_repair: int
    """How many of them stay until :meth:`Index.repair`, as they may hold a lost split's rows."""

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON holds."""
        return asdict(self) | {"held_until": self.held_until and self.held_until.isoformat()}

    def __str__(self) -> str:
        text = f"deleted {counted(self.files_deleted, 'file')} ({size_text(self.bytes_deleted)})"
        if self.files_held:
            text += (
                f"; holds back {counted(self.files_held, 'file')} ({size_text(self.bytes_held)})"
            )
        if self.held_until:
            text += f" until {time_text(self.held_until)}, when the grace period ends"
        if self.files_owed:
            text += f"; {self.files_owed:,} stay until `sortsplit sync` has delivered them"
        if self.files_awaiting_repair:
            text += f"; {self.files_awaiting_repair:,} stay until `sortsplit index repair`"
        return text
