"""``write``, ``inspect``, ``verify`` and ``demo``."""

from dataclasses import asdict, replace
from typing import Any, cast

import click
import pyarrow as pa

from sortsplit import _split
from sortsplit._display import size_text
from sortsplit._options import WriteOptions
from sortsplit._sample import sample_metrics
from sortsplit._schema import METRICS, SortSchema
from sortsplit._source import ReadingOptions, read_source, summarize
from sortsplit.cli.options import (
    SCHEMA,
    echo_json,
    echo_report,
    json_option,
    storage_option,
    tag_option,
    write_options,
)
from sortsplit.cli.remote import prometheus_options
from sortsplit.cli.source import reading_options, scoped
from sortsplit.errors import ArgumentError, NotFoundError, VersionError

_NOT_PARQUET = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".prom", ".om", ".gz", ".zst")
_overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing file.")


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("destination")
@click.option(
    "--schema",
    "-s",
    type=SCHEMA,
    help="A sort schema, or metrics, logs or traces. [default: the preset that fits]",
)
@_overwrite
@click.option("--memory-limit", default="2GiB", show_default=True, help="Spill to disk past this.")
@click.option("--window", help="The window of a Quickwit split. [default: 15m]")
@tag_option
@write_options
@reading_options
@prometheus_options
@storage_option
@click.option("--dry-run", is_flag=True, help="Say how the files are understood; write nothing.")
@json_option
def write(
    sources: tuple[str, ...],
    destination: str,
    schema: SortSchema | None,
    window: str | None,
    options: WriteOptions | None,
    reading: dict[str, Any],
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Sort files, folders, globs, URLs or a range of Prometheus into one split.

    DESTINATION is a file or URL, or a folder, in which the split is named by its id.

    A DESTINATION that is named like a text or compressed file is refused, as it is probably the
    last match of a glob.
    """
    # In `write *.csv` the shell makes the last source the destination.
    if destination.lower().endswith(_NOT_PARQUET):
        raise ArgumentError(
            f"{destination} is the destination, but a split is Parquet; end the command with a "
            "name such as split.parquet"
        )
    storage = settings["storage_options"]
    selector, start, end = (settings.pop(name) for name in ("selector", "start", "end"))
    found = scoped(sources, selector, start, end, cast(ReadingOptions, reading))
    # A server is read only by itself.
    given: Any = found[0] if len(found) == 1 else found
    if dry_run:
        tags = settings["tags"]
        summary = summarize(given, window=None, tags=tags, storage_options=storage, **reading)
        return echo_report(summary, as_json)
    rows = read_source(given, schema=schema, dictionaries=True, storage_options=storage, **reading)
    timestamps = [field.name for field in rows.schema if pa.types.is_timestamp(field.type)]
    if reading.get("time_column") in rows.schema.names:
        settings["time_column"] = reading["time_column"]
    elif schema and "timestamp" not in rows.schema.names:
        sorted_times = [c.name for c in schema.sort_columns if c.name in timestamps]
        settings["time_column"] = sorted_times[0] if sorted_times else None
    schema = schema or SortSchema(summarize(pa.Table.from_batches([], rows.schema)).preset)
    if window:
        options = replace(options or WriteOptions(), window=window)
    settings |= {"options": options, "time_unit": reading.get("time_unit")}
    echo_report(_split.write_split(rows, destination, schema, **settings), as_json)


@click.command()
@click.argument("path")
@click.option("--quickwit", metavar="INDEX_UID", help="Print the JSON that Quickwit stages.")
@storage_option
@json_option
def inspect(
    path: str, quickwit: str | None, storage_options: dict[str, str], as_json: bool
) -> None:
    """Show a split's metadata, from its footer alone."""
    split = _split.read_metadata(path, storage_options=storage_options)
    if quickwit:
        echo_json(split.to_quickwit(quickwit))
    else:
        echo_report(split, as_json)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@storage_option
@json_option
def verify(paths: tuple[str, ...], storage_options: dict[str, str], as_json: bool) -> None:
    """Check splits against their own bytes. Exits with 1 if any has a problem."""
    results = []
    for path in paths:
        try:
            results.append(_split.verify(path, storage_options=storage_options))
        except (NotFoundError, VersionError) as error:
            results.append(_split.Verification(path, [str(error)]))
        if not as_json:
            click.echo(results[-1])
    if as_json:
        echo_json([{"ok": result.ok, **asdict(result)} for result in results])
    if not all(results):
        raise SystemExit(1)


@click.command()
@click.argument("path", default="demo.parquet")
@_overwrite
def demo(path: str, overwrite: bool) -> None:
    """Write made-up metrics as a split, and show its metadata and saving."""
    import pyarrow.parquet as pq

    table = sample_metrics(1_000_000)
    split = _split.write_split(table, path, METRICS, overwrite=overwrite)
    unsorted = pa.BufferOutputStream()
    pq.write_table(table, unsorted, compression="zstd", compression_level=3)
    baseline = unsorted.tell()
    click.echo(
        f"{split}\n\npyarrow writes the same rows, unsorted at zstd 3, in {size_text(baseline)}; "
        f"the split saves {1 - split.size_bytes / baseline:.0%}."
    )


COMMANDS: list[click.Command] = [write, inspect, verify, demo]
