"""What an index's calls report."""

from dataclasses import asdict, dataclass
from datetime import datetime

from sortsplit._display import size_text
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
            f", less {self.duplicates_dropped:,} duplicates" if self.duplicates_dropped else ""
        )
        return (
            f"merged {self.splits_merged:,} splits ({size_text(self.bytes_read)}) into "
            f"{self.splits_written:,} ({size_text(self.bytes_written)}){dropped}"
        )


@dataclass(frozen=True)
class Collected:
    """What :meth:`Index.gc` deleted."""

    files_deleted: int
    bytes_deleted: int

    def to_dict(self) -> dict[str, int]:
        """The counts by name."""
        return asdict(self)

    def __str__(self) -> str:
        return f"deleted {self.files_deleted:,} files ({size_text(self.bytes_deleted)})"
