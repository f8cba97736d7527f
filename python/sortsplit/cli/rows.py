"""Printing or saving the rows of a query."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from sortsplit import _core
from sortsplit._display import counted, text_table
from sortsplit._feedback import warn
from sortsplit.errors import AlreadyExistsError, ArgumentError, StorageError

FORMATS = ("table", "csv", "jsonl", "parquet", "arrow")
TABLE_ROWS = 40
_ALWAYS_SHOWN = ("metric_name", "timestamp", "timestamp_secs", "value", "message")
_WRAPPED_WIDTH = 40
"""A longer text, such as a log's message, wraps rather than crowd out the other columns."""


class _Stdout(io.RawIOBase):
    """Writes all that it is given, and at once. Unbuffered, Python's own may write only a part;
    buffered, it tries again at exit."""

    def __init__(self) -> None:
        self._raw = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._raw.isatty()

    def write(self, data: Any) -> int:
        left = whole = memoryview(data)
        while left:
            left = left[self._raw.write(left) or 0 :]
        return len(whole)


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where rows go, and in what form."""

    path: str | None
    format: str | None
    limit: int | None
    overwrite: bool
    verbatim: bool
    """Whether CSV text stays as it is, even where a spreadsheet would compute it."""
    may_hide_columns: bool
    """Whether a table leaves out columns to fit a terminal."""

    def emit(self, rows: pa.RecordBatchReader) -> None:
        """Print the rows, or save them. A saved file appears whole or not at all."""
        if self.path is None:
            sys.stdout.flush()
            sink = _Stdout()
            self._write(rows, sink, self.format or ("table" if sink.isatty() else "csv"))
            return
        path = Path(self.path)
        format = self.format or path.suffix[1:].lower()
        if format not in FORMATS:
            raise ArgumentError(f"the suffix of {path} names no format; give --format")
        if path.exists() and not self.overwrite:
            raise AlreadyExistsError(f"{path} exists; give --overwrite to replace it")
        try:
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sortsplit-") as scratch:
                with open(Path(scratch, "rows"), "wb") as file:
                    self._write(rows, file, format)
                os.replace(file.name, path)
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror or error}") from error

    def _write(self, rows: pa.RecordBatchReader, sink: Any, format: str) -> None:
        rows = pa.RecordBatchReader.from_batches(rows.schema, _first(rows, self.limit))
        if format == "table":
            self._write_table(rows, sink)
        elif format == "jsonl":
            _core.write_json_lines(rows, sink)
        elif format == "parquet":
            _core.write_parquet(rows, sink)
        elif format == "arrow":
            # Only a whole stream gets its end marker.
            writer = pa.ipc.new_stream(sink, rows.schema)
            for batch in rows:
                writer.write_batch(batch)
            writer.close()
        elif _core.write_csv(rows, sink, self.verbatim):
            warn(
                "text that starts with =, +, - or @ has a ' before it, so that no spreadsheet "
                "takes it for a formula; give --verbatim for the exact text"
            )

    def _write_table(self, rows: pa.RecordBatchReader, sink: Any) -> None:
        shown = TABLE_ROWS if self.limit is None else self.limit
        head = list(_first(rows, shown + 1))
        parts = list(map(_core.cells, head))
        columns: dict[str, list[str | None]] = {}
        for number, name in enumerate(rows.schema.names):
            while name in columns:
                name += " "
            columns[name] = list(islice(chain.from_iterable(part[number] for part in parts), shown))
        if self.may_hide_columns and sink.isatty():
            columns = fitted(columns, shutil.get_terminal_size().columns)
        sink.write(f"{text_table(zip(*columns.values(), strict=True), list(columns))}\n".encode())
        sink.flush()
        if hidden := len(rows.schema) - len(columns):
            click.echo(
                f"No room for {counted(hidden, 'more column')}; choose with --column.", err=True
            )
        if sum(map(len, head)) > shown:
            click.echo("More rows follow; see --limit, --format and --output.", err=True)


def fitted(columns: dict[str, list[Any]], width: int) -> dict[str, list[Any]]:
    """The columns that matter most, and then the others that are not empty, as far as they fit."""
    widths = {
        name: len(max([name, *filter(None, cells)], key=len)) + 2 for name, cells in columns.items()
    }
    room = width + 2
    if sum(widths.values()) <= room:
        return columns
    kept = {name for name in columns if name in _ALWAYS_SHOWN} or {next(iter(columns))}
    room -= sum(min(widths[name], _WRAPPED_WIDTH) for name in kept)
    for name, cells in columns.items():
        if name not in kept and any(cells) and widths[name] <= room:
            kept.add(name)
            room -= widths[name]
    return {name: cells for name, cells in columns.items() if name in kept}


def _first(batches: Iterable[pa.RecordBatch], rows: int | None) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch[:rows]
        if rows is not None and (rows := rows - batch.num_rows) <= 0:
            return
