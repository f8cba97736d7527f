"""What backfills have loaded into an index."""

from dataclasses import asdict, dataclass
from typing import Any

from sortsplit._display import counted
from sortsplit._mending import undo_text


@dataclass(frozen=True)
class LoadedSource:
    """A file, or a slice of a remote read, as :meth:`Index.sources` lists it."""

    source: str
    """The path at which it was last seen, or its server, selectors and time."""
    id: str
    """A name that no other source has, for where several had one path."""
    rows_read: int
    rows: int | None
    """Its rows that the index still has. None if release 0.2.0 loaded it."""
    options: dict[str, Any] | None
    """The reading options that it was loaded with. None if release 0.2.0 loaded it."""
    is_complete: bool
    """False from when a repair takes out some of its rows until a backfill loads it again."""

    def to_dict(self) -> dict[str, Any]:
        """The fields by name."""
        return asdict(self)

    def cells(self) -> list[str]:
        """Its id, rows and name, and what is amiss with it, as the command prints them."""
        if self.rows is None:
            return [self.id, f"{self.rows_read:,}", self.source, "its rows have no recorded source"]
        return [self.id, f"{self.rows:,}", self.source, "" if self.is_complete else "incomplete"]


@dataclass(frozen=True)
class Unloaded:
    """What :meth:`Index.unload` did."""

    sources: tuple[str, ...]
    rows_removed: int
    commit: int | None
    """The number of the commit. ``restore(commit - 1)`` undoes it."""

    def to_dict(self) -> dict[str, Any]:
        """The fields by name."""
        return asdict(self)

    def __str__(self) -> str:
        what = (
            self.sources[0] if len(self.sources) == 1 else f"{counted(len(self.sources), 'slice')}"
        )
        return f"unloaded {what} with {counted(self.rows_removed, 'row')}{undo_text(self.commit)}"
