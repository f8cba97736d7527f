"""``sortsplit read``, and printing or saving the rows of a query."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from sortsplit import _core
from sortsplit._display import text_table
from sortsplit._read import explain_split, scan_split
from sortsplit.cli.options import echo_json, json_option, storage_option, together
from sortsplit.errors import AlreadyExistsError, ArgumentError, StorageError

_FORMATS = ("table", "csv", "jsonl", "parquet", "arrow")
_TABLE_ROWS = 40

query_options = together(
    click.option("--start", help="The earliest time, inclusive: ISO 8601 or an epoch number."),
    click.option("--end", help="The latest time, exclusive."),
    click.option(
        "--column",
        "-c",
        "columns",
        multiple=True,
        callback=lambda ctx, param, given: list(given) or None,
        help="A column to return. Repeatable. [default: all]",
    ),
)
"""Passes ``start``, ``end`` and ``columns``."""

output_options = together(
    click.option("--output", "-o", type=click.Path(dir_okay=False), help="Save the rows here."),
    click.option(
        "--format",
        "format",
        type=click.Choice(_FORMATS),
        help="[default: by the output's suffix; else table in a terminal and csv in a pipe]",
    ),
    click.option(
        "--limit",
        type=click.IntRange(min=0),
        help=f"The most rows. [default: all; {_TABLE_ROWS} in a table]",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
)
"""Passes the arguments of :func:`emit`."""


def emit(
    rows: pa.RecordBatchReader | pa.Table,
    output: str | None = None,
    format: str | None = None,
    limit: int | None = None,
    overwrite: bool = False,
) -> None:
    """Print rows, or save them. A saved file appears whole or not at all."""
    reader = rows.to_reader() if isinstance(rows, pa.Table) else rows
    if output is None:
        sink = sys.stdout.buffer
        _write(reader, sink, format or ("table" if sink.isatty() else "csv"), limit)
        return
    path = Path(output)
    format = format or path.suffix[1:].lower()
    if format not in _FORMATS:
        raise ArgumentError(f"the suffix of {output} names no format; give --format")
    if path.exists() and not overwrite:
        raise AlreadyExistsError(f"{output} exists; give --overwrite to replace it")
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sortsplit-") as scratch:
            with open(Path(scratch, "rows"), "wb") as file:
                _write(reader, file, format, limit)
            os.replace(file.name, path)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {output}: {error.strerror or error}") from error


def _write(reader: pa.RecordBatchReader, sink: Any, format: str, limit: int | None) -> None:
    import pyarrow.csv
    import pyarrow.parquet

    empty = pa.RecordBatch.from_pylist([], schema=reader.schema)
    batches = _first(reader, limit)
    if format == "table":
        shown = _TABLE_ROWS if limit is None else limit
        flat = map(_core.flatten_batch, chain([empty], _first(batches, shown + 1)))
        table = pa.Table.from_batches(flat)
        columns = [column[:shown].cast(pa.string()).to_pylist() for column in table.columns]
        sink.write(f"{text_table(zip(*columns, strict=True), table.column_names)}\n".encode())
        if table.num_rows > shown:
            click.echo("More rows follow; see --limit, --format and --output.", err=True)
    elif format == "jsonl":
        sink.writelines(_core.json_lines(batch).encode() for batch in batches)
    elif format == "csv":
        _copy(
            map(_core.flatten_batch, batches),
            pyarrow.csv.CSVWriter(sink, _core.flatten_batch(empty).schema),
        )
    elif format == "parquet":
        _copy(batches, pyarrow.parquet.ParquetWriter(sink, reader.schema, compression="zstd"))
    else:
        _copy(batches, pa.ipc.new_stream(sink, reader.schema))


def _copy(batches: Iterable[pa.RecordBatch], writer: Any) -> None:
    with writer:
        for batch in batches:
            writer.write_batch(batch)


def _first(batches: Iterable[pa.RecordBatch], rows: int | None) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch[:rows]
        if rows is not None and (rows := rows - batch.num_rows) <= 0:
            return


@click.command()
@click.argument("path")
@click.argument("selector", required=False)
@query_options
@output_options
@click.option("--explain", is_flag=True, help="Print what would be skipped and read, not the rows.")
@json_option
@click.option("--time-column", help="The time column, if it is not found by itself.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="Of integer times.")
@storage_option
def read(
    path: str,
    selector: str | None,
    output: str | None,
    format: str | None,
    limit: int | None,
    overwrite: bool,
    explain: bool,
    as_json: bool,
    **reading: Any,
) -> None:
    """Print or save the rows of a Parquet file that SELECTOR picks.

    \b
    sortsplit read split.parquet 'cpu{host=~"web-.*"}' --start 2024-05-01
    """
    if as_json and format not in (None, "jsonl"):
        raise ArgumentError(f"--json and --format {format} disagree; give one")
    if not explain:
        rows = scan_split(path, selector, **reading)
        emit(rows, output, "jsonl" if as_json else format, limit, overwrite)
    elif output or format or limit is not None:
        raise ArgumentError("--explain gives no rows; leave out --output, --format and --limit")
    elif as_json:
        echo_json(explain_split(path, selector, **reading).to_dict())
    else:
        click.echo(explain_split(path, selector, **reading))


COMMANDS: list[click.Command] = [read]
