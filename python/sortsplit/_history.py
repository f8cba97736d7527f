"""An index's commits, and what checking and repairing it report."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from sortsplit._display import counted, time_text


@dataclass(frozen=True)
class Commit:
    """An entry of :meth:`Index.history`."""

    number: int
    time: datetime
    operation: str
    """Such as ``"append"``, ``"compact"``, ``"delete"`` or ``"restore"``."""
    rows_added: int | None
    """Rows that only moved between splits do not count. None in a commit of release 0.2.0."""
    rows_removed: int | None
    splits_added: int
    splits_removed: int
    restored: int | None
    """For a restore, the commit that it went back to."""
    restorable: bool
    """Whether the files that :meth:`Index.restore` would need are still there."""

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON holds."""
        return asdict(self) | {"time": self.time.isoformat()}


@dataclass(frozen=True)
class IndexVerification:
    """What :meth:`Index.verify` found."""

    problems: list[str]
    num_commits: int
    num_splits: int
    unknown_files: list[str]
    """Files in ``data/`` that the index did not write, or has lost track of. It reads none."""

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON holds."""
        return {"ok": self.ok, **asdict(self)}

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        checked = f"{counted(self.num_commits, 'commit')} and {counted(self.num_splits, 'split')}"
        verdict = (
            f"ok: {checked}"
            if self.ok
            else f"{counted(len(self.problems), 'problem')} in {checked}; "
            "repair() or `sortsplit index repair` mends them"
        )
        unknown = [f"{file} is no part of the index" for file in self.unknown_files]
        return "\n".join([*self.problems, *unknown, verdict])


@dataclass(frozen=True)
class LostSplit:
    """A split whose rows :meth:`Index.repair` had to give up."""

    split_id: str
    problem: str
    num_rows: int
    """0 if neither the metastore nor the log knew it any more."""
    start: datetime | None
    """Its rows lay at or after this time, and before ``end``."""
    end: datetime | None

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON holds."""
        times = {"start": self.start, "end": self.end}
        return asdict(self) | {name: time and time.isoformat() for name, time in times.items()}

    def __str__(self) -> str:
        rows = f"{counted(self.num_rows, 'row')}" if self.num_rows else "an unknown number of rows"
        if self.start and self.end:
            rows += f" from {time_text(self.start)} to {time_text(self.end)}"
        return f"{rows}: {self.problem}"


@dataclass(frozen=True)
class Repair:
    """What :meth:`Index.repair` did."""

    mended: list[str]
    """The faults that were mended without losing a row."""
    lost: list[LostSplit]
    sources_to_reload: int
    """How many sources the next backfill will load again."""
    batch_ids: list[str]
    """The batches that can be appended again, as all their rows are gone."""

    @property
    def rows_lost(self) -> int:
        """The rows of the lost splits."""
        return sum(split.num_rows for split in self.lost)

    def to_dict(self) -> dict[str, Any]:
        """The fields, in types that JSON holds."""
        lost = [split.to_dict() for split in self.lost]
        return asdict(self) | {"lost": lost, "rows_lost": self.rows_lost}

    def __str__(self) -> str:
        lines = [f"mended: {fault}" for fault in self.mended]
        lines += [f"gone: {split}" for split in self.lost]
        if self.sources_to_reload:
            sources = counted(self.sources_to_reload, "source")
            lines.append(f"run the backfill again, and it reloads {sources}")
        if self.batch_ids:
            lines.append(f"these batches can be appended again: {', '.join(self.batch_ids)}")
        return "\n".join(lines) or "nothing to repair"
