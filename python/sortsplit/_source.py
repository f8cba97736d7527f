"""Reading any telemetry export."""

import io
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, Unpack, cast

import pyarrow as pa

from sortsplit import _core
from sortsplit._arguments import (
    PathLike,
    StorageOptions,
    Time,
    TimeUnit,
    path_text,
    storage_settings,
)
from sortsplit._arrow import as_arrow
from sortsplit._remote import RemoteRead
from sortsplit._schema import SortSchema
from sortsplit._summary import SourceSummary
from sortsplit._values import plain
from sortsplit.errors import ArgumentError, SourceError

Format: TypeAlias = Literal[
    "parquet",
    "arrow",
    "csv",
    "tsv",
    "jsonl",
    "openmetrics",
    "prometheus",
    "dump",
    "otlp",
    "otlp_proto",
    "influx",
    "influx_csv",
    "prometheus_json",
    "tsdb",
]
ColumnType: TypeAlias = Literal["string", "int64", "float64", "bool", "timestamp"]
DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
OnError: TypeAlias = Literal["fail", "skip"]
# How much of a server's answer a summary looks at.
_SUMMARY_BATCHES = 16


class IndexLike(Protocol):
    """An ``Index``, which as a source gives its live rows."""

    _inner: _core.Index


Sources: TypeAlias = PathLike | IndexLike | Iterable[PathLike | IndexLike]


class ReadingOptions(TypedDict, total=False):
    """How files are read. Column names match whatever their letter case and spacing."""

    format: Format | None
    """The format of every file. By default each file's content tells."""
    encoding: str | None
    """The encoding of text without a byte-order mark. UTF-8 by default."""
    delimiter: str | None
    """What separates the cells of a CSV file."""
    decimal: Literal[".", ","] | None
    """The decimal mark, ``"."`` or ``","``."""
    header_line: int | None
    """The line, counted from 1, that names a CSV file's columns."""
    column_names: Sequence[str] | None
    """The columns of a CSV file that has no header."""
    time_column: str | Sequence[str] | None
    """The column that holds the time, or several whose cells are joined with a space."""
    time_format: str | None
    """How times are spelled, as for ``strptime``: ``"%y%m%d %H%M%S"``. ``%f`` is a fraction."""
    time_unit: TimeUnit | None
    """The unit of times that are given as numbers. It overrides an exposition format's unit."""
    time_resolution: TimeUnit | None
    """The unit to give every column of timestamps. Finer digits are cut."""
    time_zone: str | tzinfo | None
    """The zone of times that name none, such as ``"Europe/Paris"``; UTC by default."""
    date_order: DateOrder | None
    """How to read a date such as 01/02/2024: ``"dmy"``, ``"mdy"`` or ``"ymd"``."""
    default_time: datetime | str | int | None
    """The time of rows that have none, as on a saved ``/metrics`` page. It may be ``"now"``."""
    rename: Mapping[str, str] | None
    """New names by old name."""
    types: Mapping[str, ColumnType | pa.DataType | type] | None
    """``"string"``, ``"int64"``, ``"float64"``, ``"bool"`` or ``"timestamp"``, by column."""
    drop: Sequence[str] | None
    """Columns to leave out."""
    unpivot: Sequence[str] | None
    """Columns that each hold one metric. A pattern such as ``"*"`` or ``"cpu_*"`` takes numeric
    columns only. An empty cell is no point."""
    keep: Sequence[str] | None
    """Columns that stay tags though a pattern in ``unpivot`` matches them."""
    path_columns: str | None
    """How each path ends, with new columns in braces: ``"{region}/{host}.csv"``. ``*`` is any text
    within a name, and endings such as ``.1`` and ``.gz`` may follow."""
    constants: Mapping[str, str | int] | None
    """Columns to add, and the text that each has in every row."""
    selector: str | Sequence[str] | None
    """For TSDB blocks: the series to read, which are those that match any of several."""
    start: Time | None
    """For TSDB blocks: the first instant to read."""
    end: Time | None
    """For TSDB blocks: the instant to stop before."""
    on_error: OnError | None
    """``"skip"`` counts bad records and saves them in ``rejects``."""
    rejects: PathLike | None
    """A folder; by default ``sortsplit-rejects``, or in a backfill the index's ``rejects``."""


def is_source(data: object) -> bool:
    """Whether ``data`` names files, rather than holding rows."""
    if isinstance(data, list | tuple):
        return bool(data) and all(isinstance(item, str | os.PathLike) for item in data)
    return isinstance(data, str | os.PathLike)


def listed(sources: Any) -> list[Any]:
    """One source or several, as a list that is not empty."""
    several = isinstance(sources, list | tuple | set | frozenset) or hasattr(sources, "__next__")
    found = list(sources) if several and not isinstance(sources, io.IOBase) else [sources]
    if not found:
        raise ArgumentError("no source was given; give a file, a folder, a glob or a URL")
    return found


def places(
    sources: Iterable[Any], storage_options: StorageOptions | None
) -> tuple[list[str], dict[str, str]]:
    """The sources' paths and their store's settings. An index brings its own."""
    paths, storage = [], storage_settings(storage_options)
    for source in sources:
        if isinstance(index := getattr(source, "_inner", None), _core.Index):
            place, _ = index.address()
            paths.append(place["location"])
            storage = storage or storage_settings(place["storage_options"])
        else:
            paths.append(path_text(source))
    return paths, storage


def _type_name(given: object) -> str:
    if isinstance(given, pa.TimestampType) or given is datetime:
        return "timestamp"
    return given.__name__ if isinstance(given, type) else str(given).lower()


def spelled_out(reading: ReadingOptions) -> ReadingOptions:
    """The options, with Python's types, ``~`` and the names of a tab as the core spells them."""
    given: Any = dict(reading)
    if isinstance(types := given.get("types"), Mapping):
        given["types"] = {column: _type_name(kind) for column, kind in types.items()}
    if isinstance(constants := given.get("constants"), Mapping):
        given["constants"] = {k: str(v) if type(v) is int else v for k, v in constants.items()}
    if given.get("rejects") is not None:
        given["rejects"] = path_text(given["rejects"])
    if given.get("default_time") is not None:
        given["default_time"] = str(plain(given["default_time"]))
    delimiter = given.get("delimiter")
    if delimiter in ("tab", "\\t") or (delimiter is None and given.get("format") == "tsv"):
        given["delimiter"] = "\t"
    return cast(ReadingOptions, given)


def read_source(
    source: Sources | RemoteRead,
    *,
    schema: SortSchema | str | None = None,
    dictionaries: bool = False,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> pa.RecordBatchReader:
    """Stream files of any input format as Arrow batches, under the union of their columns.

    Args:
        source: Files, folders, globs or object-store URLs, gzip or zstd compressed too; pipes, and
            ``"-"`` for standard input; TSDB blocks; an ``Index`` or its location; or a
            ``RemoteRead``.
        schema: Headers of text files take the spelling of its columns.
        dictionaries: Leave text dictionary-encoded, which ``write_split`` sorts fastest.
        storage_options: Settings of the object store, beside its environment variables.
        reading: See :class:`ReadingOptions`.

    Raises:
        SourceError: A record cannot be read; the message gives file, line and cause. It may
            also come while the stream is being read.
    """
    if isinstance(source, RemoteRead):
        return source._inner.read(spelled_out(reading))
    if hasattr(source, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(cast(Any, source))
    paths, storage = places(listed(source), storage_options)
    order = None if schema is None else SortSchema(schema)
    return _core.read_source(paths, spelled_out(reading), storage, order, bool(dictionaries))


def summarize(
    source: Any,
    *,
    window: str | timedelta | None = "1d",
    tags: Sequence[str] | None = None,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> SourceSummary:
    """Say how a table, or the first rows of some of a source's files, are understood.

    Args:
        source: Files or a ``RemoteRead`` as for :func:`read_source`, or a table.
        window: The window of the index that the rows are meant for.
        tags: The columns that identify a series, in place of the default choice.
        storage_options: Settings of the object store, beside its environment variables.
        reading: See :class:`ReadingOptions`. A table takes only ``time_column``.
    """
    given = {"window": window, "tags": tags}
    if isinstance(source, RemoteRead):
        rows = read_source(source, **reading)
        first = pa.Table.from_batches(itertools.islice(rows, _SUMMARY_BATCHES), rows.schema)
        return replace(_core.summarize_table(first, given), is_whole=next(rows, None) is None)
    if not is_source(source):
        given["time_column"] = reading.pop("time_column", None)
        if reading:
            raise ArgumentError(f"{min(reading)}= is an option for files; leave it out")
        return _core.summarize_table(as_arrow(source), given)
    paths, storage = places(listed(source), storage_options)
    summary = _core.summarize_files(paths, spelled_out(reading), storage, given)
    if summary is None:
        raise SourceError(f"{paths[0]} has no rows")
    return summary
