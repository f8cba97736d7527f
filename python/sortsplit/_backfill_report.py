"""What a backfill did."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from sortsplit._accounts import DeliveryReport
from sortsplit._display import counted, html_table, size_text, text_table
from sortsplit._summary import SourceSummary
from sortsplit.errors import DeliveryError, SourceError

Status: TypeAlias = Literal["loaded", "already_loaded", "moved", "copy", "changed", "failed"]

_SHOWN = 20
_FAILURES = ("failed", "changed")


@dataclass(frozen=True)
class SourceReport:
    """One file, or one slice of a remote read."""

    source: str
    status: Status
    message: str | None
    """For a failure: the file, the line and the cause."""
    rows_read: int
    rows_skipped: int
    rejects: str | None
    """The file that holds its skipped records."""
    values_rounded: int
    """Integers past 2^53 that were rounded to become a sample's value."""
    bytes_in: int

    def __str__(self) -> str:
        return self.message or f"{self.source}: {self.status.replace('_', ' ')}"


@dataclass(frozen=True, repr=False)
class BackfillReport:
    """One run. ``rows_read`` is the sum of the rows stored, skipped, refused and dropped."""

    sources: tuple[SourceReport, ...]
    rows_stored: int
    duplicates_dropped: int
    """Exact repeats that an index with ``duplicates="drop"`` left out."""
    rows_replaced: int
    """Rows that were taken out for those of a changed source, or of a line that is now whole."""
    bytes_out: int
    """The size of the new splits."""
    num_splits: int
    seconds: float
    dry_run: bool
    deliveries: DeliveryReport | None = None
    """For a Fanout, what its ``sync()`` returned."""
    summary: SourceSummary | None = None
    """In a dry run or an index's first load, what was understood of the files."""

    @property
    def rows_read(self) -> int:
        """Counted by the readers. A commit is not published unless the index's count agrees."""
        return sum(source.rows_read for source in self.sources)

    @property
    def rows_skipped(self) -> int:
        """Bad records that were saved aside."""
        return sum(source.rows_skipped for source in self.sources)

    @property
    def rows_refused(self) -> int:
        """Rows that were read from a source before it failed."""
        return sum(source.rows_read for source in self.failures)

    @property
    def values_rounded(self) -> int:
        """Integers past 2^53 that were rounded to become a sample's value."""
        return sum(source.values_rounded for source in self.sources)

    @property
    def bytes_in(self) -> int:
        """The size of the files that were loaded."""
        return sum(source.bytes_in for source in self.sources)

    @property
    def failures(self) -> list[SourceReport]:
        """The sources whose rows are not in the index: those that failed or changed."""
        return [source for source in self.sources if source.status in _FAILURES]

    @property
    def ok(self) -> bool:
        """Whether every source is stored, and every destination has its rows."""
        return not self.failures and (self.deliveries is None or self.deliveries.complete)

    def check(self) -> "BackfillReport":
        """Raise unless :attr:`ok`."""
        if self.failures:
            raise SourceError("\n".join(map(str, self.failures[:_SHOWN])))
        if not self.ok:
            raise DeliveryError(str(self.deliveries))
        return self

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as ``--json`` prints them."""
        names = ["ok", "dry_run", "rows_read", "rows_stored", "rows_skipped", "rows_refused"]
        names += ["rows_replaced"]
        names += ["duplicates_dropped", "values_rounded", "bytes_in", "bytes_out"]
        names += ["num_splits", "seconds"]
        return {
            **{name: getattr(self, name) for name in names},
            "failures": [asdict(source) for source in self.failures],
            "sources": [asdict(source) for source in self.sources],
            "summary": None if self.summary is None else self.summary.to_dict(),
            "deliveries": None if self.deliveries is None else self.deliveries.to_dict(),
        }

    def _rows(self) -> list[tuple[str, str]]:
        words = {"loaded": "to load"} if self.dry_run else {}
        statuses = Counter(words.get(source.status, source.status) for source in self.sources)
        counts = [f"{count:,} {status.replace('_', ' ')}" for status, count in statuses.items()]
        to_store = self.rows_read - self.rows_skipped - self.rows_refused
        rows = [
            *([] if self.summary is None else self.summary.rows()),
            ("sources", ", ".join(counts) or "nothing new"),
            ("rows read", f"{self.rows_read:,}"),
            ("  to store", f"{to_store:,} (dry run)")
            if self.dry_run
            else ("  stored", f"{self.rows_stored:,} in {counted(self.num_splits, 'split')}"),
            ("  skipped", f"{self.rows_skipped:,}"),
            ("  refused", f"{self.rows_refused:,}"),
        ]
        if self.duplicates_dropped:
            rows.append(("  repeats", f"{self.duplicates_dropped:,}"))
        if self.values_rounded:
            rows.append(("  rounded", f"{counted(self.values_rounded, 'integer')} past 2^53"))
        if self.rows_replaced:
            rows.append(("rows replaced", f"{self.rows_replaced:,}"))
        rows.append(("bytes", f"{size_text(self.bytes_in)} in, {size_text(self.bytes_out)} out"))
        rows.append(("time", f"{self.seconds:.2f} s"))
        return rows

    def _notes(self) -> list[tuple[str, str]]:
        others = [s for s in self.sources if s.message and s.status not in _FAILURES]
        notes: list[tuple[str, str]] = [
            (source.status.replace("_", " "), str(source)) for source in self.failures + others
        ]
        saved = "would be saved" if self.dry_run else "saved"
        notes += [("skipped", f"{saved} in {s.rejects}") for s in self.sources if s.rejects]
        more = [("...", f"and {len(notes) - _SHOWN:,} more")] if len(notes) > _SHOWN else []
        lines = [] if self.deliveries is None else str(self.deliveries).splitlines()
        return [*notes[:_SHOWN], *more, *(("delivery", line) for line in lines)]

    def __repr__(self) -> str:
        return text_table(self._rows() + self._notes())

    def _repr_html_(self) -> str:
        return html_table(self._rows() + self._notes())
