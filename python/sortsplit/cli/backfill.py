"""``sortsplit backfill``."""

from typing import Any, get_args

import click

from sortsplit import _core
from sortsplit._arguments import Place, path_text, place
from sortsplit._backfill import BackfillOptions, Changed, prepare, run
from sortsplit._fanout import Fanout
from sortsplit._index import Index
from sortsplit._index_options import Duplicates
from sortsplit._schema import METRICS, SortSchema
from sortsplit._source import ReadingOptions
from sortsplit.cli.executor import executor_from, executor_options
from sortsplit.cli.fanout import also_option
from sortsplit.cli.index import given_settings
from sortsplit.cli.options import (
    SCHEMA,
    echo_report,
    json_option,
    metastore_option,
    storage_option,
    write_options,
)
from sortsplit.cli.remote import prometheus_options
from sortsplit.cli.source import reading_options, scoped
from sortsplit.errors import ArgumentError, NotFoundError


def _create(at: Place, metastore: str | None, schema: SortSchema, settings: Any) -> Index:
    """Rows must not go into an index whose settings are not the ones that were asked for."""
    inner, differences = _core.Index.create(
        at, metastore and path_text(metastore), schema, settings, True
    )
    if differences:
        raise ArgumentError(f"{differences[0]}. Leave that flag out, or load another index")
    return Index._wrap(inner)


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("--to", "location", required=True, metavar="INDEX", help="The index's path or URL.")
@metastore_option
@storage_option
@click.option("--schema", type=SCHEMA, help="For a new index. [default: the preset that fits]")
@click.option("--window", help="For a new index: the time that a split may span. [default: 1d]")
@click.option(
    "--target-split-size", metavar="SIZE", help="For a new index: the size of a full split."
)
@click.option(
    "--duplicates",
    type=click.Choice(get_args(Duplicates)),
    help="For a new index: what becomes of repeated samples.",
)
@click.option("--tag", "tags", multiple=True, help="For a new index: a tag column. Repeatable.")
@write_options
@reading_options
@prometheus_options
@click.option("--memory-limit", default="2GiB", show_default=True, help="For each running task.")
@executor_options
@click.option(
    "--changed",
    type=click.Choice(get_args(Changed)),
    default="report",
    show_default=True,
    help="For a source that was loaded with other content or reading options.",
)
@also_option
@click.option("--dry-run", is_flag=True, help="Read and count, but write nothing.")
@json_option
def backfill(
    *,
    sources: tuple[str, ...],
    location: str,
    metastore: str | None,
    storage_options: dict[str, str],
    schema: SortSchema | None,
    reading: ReadingOptions,
    selector: list[str] | None,
    start: str | None,
    end: str | None,
    memory_limit: str,
    processes: int | None,
    dask: str | None,
    changed: Changed,
    also: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Load files into an index, each row exactly once. The index is created if need be.

    A SOURCE is a file, a folder, a glob, an object-store URL, a folder or bucket of TSDB blocks,
    or a Prometheus server as prometheus+http://HOST/api/v1/read. After a kill or a failure, run
    the same command again.
    Exits with 1 if a source failed or changed, or if a destination is still owed rows.

    Settings for a new index are an error if they contradict an existing one. If the run that
    created the index stored no row, the next one chooses them anew.
    """
    options = BackfillOptions(memory_limit=memory_limit, changed=changed, dry_run=dry_run)
    found = scoped(sources, selector, start, end, reading)
    load = prepare(found, options, reading, storage_options)
    at, settings = place(location, storage_options), given_settings(settings)
    index: Index | None
    try:
        index = Index.open(location, metastore=metastore, storage_options=storage_options)
    except NotFoundError:
        index = None
    if index is None or _core.is_unsettled(index._inner):
        summary = load.summary(None, settings)
        schema = schema or (SortSchema(summary.preset) if summary else METRICS)
        if index is not None and not dry_run:
            _core.resettle(index._inner, schema, settings)
        index = created = None if dry_run else _create(at, metastore, schema, settings)
    else:
        if schema or settings:
            index = _create(at, metastore, schema or index.schema, settings)
        summary, created = load.summary(index._inner, {}), None
    try:
        if also and index is not None and not dry_run:
            index = Fanout(index, also, storage_options=storage_options)
        with executor_from(dask, processes) as executor:
            report = run(load, index, executor, summary)
    finally:
        # If no row was stored, the next run chooses the settings anew.
        if created is not None:
            _core.unsettle(created._inner)
    echo_report(report, as_json, ok=report.ok)


COMMANDS: list[click.Command] = [backfill]
