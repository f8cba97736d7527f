"""Reading the rows of one file that a selector and a time range pick."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import TypedDict, Unpack

import pyarrow as pa

from sortsplit import _core
from sortsplit._arguments import PathLike, StorageOptions, Time, TimeUnit, place, rows
from sortsplit._display import html_table, size_text, text_table


@dataclass(frozen=True)
class ReadStats:
    """What a read skips, and what it costs."""

    splits: int
    splits_skipped: int
    """Ruled out by the split's time range, minima, maxima or regexes."""
    row_groups: int
    row_groups_skipped: int
    """Ruled out by statistics or a bloom filter."""
    pages: int
    """Data pages of the columns needed, in the row groups that are left."""
    pages_read: int
    rows: int
    rows_examined: int
    """Rows that the page index did not rule out."""
    rows_returned: int
    size_bytes: int
    bytes_read: int
    """Footers, page indexes, bloom filters, dictionaries and data pages."""

    def to_dict(self) -> dict[str, int]:
        """The counts by name."""
        return asdict(self)

    def _rows(self) -> list[tuple[str, str]]:
        share = self.bytes_read / max(self.size_bytes, 1)
        sizes = f"{size_text(self.bytes_read)} of {size_text(self.size_bytes)} ({share:.1%})"
        return [
            ("splits read", f"{self.splits - self.splits_skipped:,} of {self.splits:,}"),
            (
                "row groups read",
                f"{self.row_groups - self.row_groups_skipped:,} of {self.row_groups:,}",
            ),
            ("pages read", f"{self.pages_read:,} of {self.pages:,}"),
            ("rows examined", f"{self.rows_examined:,} of {self.rows:,}"),
            ("rows returned", f"{self.rows_returned:,}"),
            ("bytes read", sizes),
        ]

    def __str__(self) -> str:
        return text_table(self._rows())

    def _repr_html_(self) -> str:
        return html_table(self._rows())


class ScanOptions(TypedDict, total=False):
    """See :func:`read_split`."""

    start: Time | None
    end: Time | None
    columns: Iterable[str] | None
    dictionaries: bool
    time_column: str | None
    time_unit: TimeUnit | None


def read_split(
    path: PathLike,
    selector: str | None = None,
    *,
    storage_options: StorageOptions | None = None,
    **options: Unpack[ScanOptions],
) -> pa.Table:
    """The rows of a split, or of any Parquet file, that match. They come in file order.

    Args:
        path: A file or an object-store URL.
        selector: A Prometheus series selector, such as ``cpu{host=~"web-.*"}``.
        start: The earliest time, inclusive: a datetime, an epoch number, or text such as
            ``"2024-05-01"`` or ``"now-1h"``. A naive time is UTC.
        end: The latest time, exclusive.
        columns: The columns to return, in this order. The selector may name others.
        dictionaries: Give string columns as dictionaries: faster and smaller for many rows of tags.
        time_column: The time column, if the file does not record one and it is not found by itself.
        time_unit: The unit of an integer time column, if its values do not show it.
        storage_options: Settings of the object store.
    """
    return _core.read_split(place(path, storage_options), rows(selector), options)


def scan_split(
    path: PathLike,
    selector: str | None = None,
    *,
    storage_options: StorageOptions | None = None,
    **options: Unpack[ScanOptions],
) -> pa.RecordBatchReader:
    """As :func:`read_split`, but as a stream in bounded memory."""
    return _core.scan_split(place(path, storage_options), rows(selector), options)


def explain_split(
    path: PathLike,
    selector: str | None = None,
    *,
    storage_options: StorageOptions | None = None,
    **options: Unpack[ScanOptions],
) -> ReadStats:
    """What :func:`read_split` would skip and read, given the same arguments."""
    return _core.explain_split(place(path, storage_options), rows(selector), options)
