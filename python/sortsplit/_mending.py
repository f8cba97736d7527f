"""What the calls that change an index's rows take and report."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypedDict

from sortsplit._arguments import Duration, Size, Time
from sortsplit._display import counted, size_text
from sortsplit._metadata import SplitMetadata
from sortsplit._options import WriteOptions


class RewriteOptions(TypedDict, total=False):
    """See :meth:`Index.rewrite`."""

    window: Duration | None
    options: WriteOptions | None
    rename: Mapping[str, str] | None
    drop: Iterable[str] | None
    start: Time | None
    end: Time | None
    memory_limit: Size | None


def undo_text(commit: int | None) -> str:
    """How to take a commit back, as the end of a sentence that reports it."""
    if commit is None:
        return ""
    return (
        f"; until gc takes the old files, restore({commit - 1}) or "
        f"`sortsplit index restore INDEX {commit - 1}` undoes it"
    )


@dataclass(frozen=True)
class Deletion:
    """What :meth:`Index.delete` did, or in a dry run would do."""

    rows_deleted: int
    splits_rewritten: int
    splits_dropped: int
    """Splits that held no other rows."""
    commit: int | None
    """The number of the commit, if there was one. ``restore(commit - 1)`` undoes it."""
    dry_run: bool

    def to_dict(self) -> dict[str, Any]:
        """The fields by name."""
        return asdict(self)

    def __str__(self) -> str:
        if not self.rows_deleted:
            return "no row matches, so nothing was deleted"
        verb = "would delete" if self.dry_run else "deleted"
        splits = counted(self.splits_rewritten + self.splits_dropped, "split")
        return f"{verb} {counted(self.rows_deleted, 'row')} of {splits}{undo_text(self.commit)}"


class Expiry(list[SplitMetadata]):
    """The splits that :meth:`Index.expire` dropped, or in a dry run would drop."""

    commit: int | None
    """The number of the commit, if there was one. ``restore(commit - 1)`` undoes it."""
    dry_run: bool

    def __init__(self, splits: Iterable[SplitMetadata], commit: int | None, dry_run: bool) -> None:
        super().__init__(splits)
        self.commit, self.dry_run = commit, dry_run

    def __str__(self) -> str:
        verb = "would expire" if self.dry_run else "expired"
        rows, size = sum(s.num_rows for s in self), sum(s.size_bytes for s in self)
        total = f"{counted(len(self), 'split')} ({counted(rows, 'row')}, {size_text(size)})"
        return f"{verb} {total}{undo_text(self.commit)}"


@dataclass(frozen=True)
class Rewriting:
    """What :meth:`Index.rewrite` did."""

    rows_rewritten: int
    splits_read: int
    splits_written: int
    bytes_read: int
    bytes_written: int
    duplicates_dropped: int

    def to_dict(self) -> dict[str, int]:
        """The counts by name."""
        return asdict(self)

    def __str__(self) -> str:
        if not self.splits_read:
            return "nothing to rewrite: the splits are as asked for already"
        dropped = (
            f", less {counted(self.duplicates_dropped, 'duplicate')}"
            if self.duplicates_dropped
            else ""
        )
        return (
            f"rewrote {counted(self.splits_read, 'split')} ({size_text(self.bytes_read)}) as "
            f"{self.splits_written:,} ({size_text(self.bytes_written)}){dropped}"
        )
