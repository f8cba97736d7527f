"""Reading the rows of one file that a selector and a time range pick."""

import json
import numbers
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, TypeAlias, TypedDict, Unpack

import numpy as np
import pyarrow as pa

from sortsplit import _core
from sortsplit._arguments import names
from sortsplit._display import html_table, size_text, text_table
from sortsplit._options import PathLike, StorageOptions, path_text, storage_json
from sortsplit._schema import TimeUnit, time_fields
from sortsplit.errors import ArgumentError, SelectorError

Time: TypeAlias = date | np.datetime64 | str | float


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


class _Reading(TypedDict, total=False):
    start: Time | None
    end: Time | None
    columns: Iterable[str] | None
    dictionaries: bool
    time_column: str | None
    time_unit: TimeUnit | None
    storage_options: StorageOptions | None


def read_split(
    path: PathLike,
    selector: str | None = None,
    *,
    start: Time | None = None,
    end: Time | None = None,
    columns: Iterable[str] | None = None,
    dictionaries: bool = False,
    time_column: str | None = None,
    time_unit: TimeUnit | None = None,
    storage_options: StorageOptions | None = None,
) -> pa.Table:
    """The rows of a split, or of any Parquet file, that match. They come in file order.

    Args:
        path: A file or an object-store URL.
        selector: A Prometheus series selector, such as ``cpu{host=~"web-.*"}``.
        start: The earliest time, inclusive: a datetime, ISO 8601 text or an epoch number. A naive
            time is UTC.
        end: The latest time, exclusive.
        columns: The columns to return, in this order. The selector may name others.
        dictionaries: Give string columns as dictionaries: faster and smaller for many rows of tags.
        time_column: The time column, if the file does not record one and it is not found by itself.
        time_unit: The unit of an integer time column, if its values do not show it.
        storage_options: Settings of the object store.
    """
    return _core.read_split(
        _request(
            path,
            selector,
            start=start,
            end=end,
            columns=columns,
            dictionaries=dictionaries,
            time_column=time_column,
            time_unit=time_unit,
            storage_options=storage_options,
        )
    )


def scan_split(
    path: PathLike, selector: str | None = None, **reading: Unpack[_Reading]
) -> pa.RecordBatchReader:
    """As :func:`read_split`, but as a stream in bounded memory."""
    return _core.scan_split(_request(path, selector, **reading))


def explain_split(
    path: PathLike, selector: str | None = None, **reading: Unpack[_Reading]
) -> ReadStats:
    """What :func:`read_split` would skip and read, given the same arguments."""
    return ReadStats(**json.loads(_core.explain_split(_request(path, selector, **reading))))


def _request(
    path: PathLike,
    selector: str | None,
    *,
    start: Time | None = None,
    end: Time | None = None,
    columns: Iterable[str] | None = None,
    dictionaries: bool = False,
    storage_options: StorageOptions | None = None,
    time_column: str | None = None,
    time_unit: TimeUnit | None = None,
) -> str:
    request = {
        "path": path_text(path),
        "storage": json.loads(storage_json(storage_options)),
        **query_fields(selector, start, end),
        "columns": names(columns),
        "dictionaries": bool(dictionaries),
        **time_fields(time_column, time_unit),
    }
    return json.dumps(request)


def query_fields(selector: str | None, start: Time | None, end: Time | None) -> dict[str, Any]:
    """A query as the core takes it."""
    if not isinstance(selector, str | None):
        raise SelectorError(f"a selector is text such as 'cpu{{host=\"a\"}}', not {selector!r}")
    return {"selector": selector, "start": time_text(start), "end": time_text(end)}


def time_text(time: Time | None) -> str | None:
    """A time as text that the core parses without loss."""
    if time is None or isinstance(time, str):
        return time
    if isinstance(time, pa.TimestampScalar):
        time = np.datetime64(time.value, time.type.unit)
    if isinstance(time, date):
        return time.isoformat()
    if isinstance(time, np.datetime64):
        is_coarse = np.datetime_data(time.dtype)[0] in ("Y", "M", "W", "D", "h", "m")
        return str(time.astype("datetime64[s]") if is_coarse else time)
    if isinstance(time, numbers.Real) and not isinstance(time, bool):
        return str(time)
    raise ArgumentError(
        f"{time!r} is not a time; give a datetime, ISO 8601 text or an epoch number"
    )
