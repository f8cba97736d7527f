"""``sortsplit index``: creating, querying and looking after an index."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import click

from sortsplit._display import counted, size_text, text_table, time_text
from sortsplit._fanout import Fanout
from sortsplit._index import Index
from sortsplit._index_display import summary
from sortsplit._index_options import Duplicates
from sortsplit._mending import undo_text
from sortsplit._metadata import SplitMetadata
from sortsplit._schema import SortSchema
from sortsplit.cli.costs import SHOWN, costs_text
from sortsplit.cli.executor import executor_from, executor_options
from sortsplit.cli.fanout import also_option
from sortsplit.cli.options import (
    SCHEMA,
    Command,
    echo_json,
    echo_report,
    json_option,
    metastore_option,
    pairs,
    storage_option,
    tag_option,
    time_options,
    together,
    write_options,
)
from sortsplit.cli.read import answer, query_options, range_options
from sortsplit.cli.remote import prometheus_options, sources_from
from sortsplit.errors import ArgumentError

_place = together(click.argument("location"), metastore_option, storage_option)
_target_option = click.option("--target-split-size", help="Such as 64MiB.")


def _opened(command: Callable[..., None]) -> Command:
    """Takes LOCATION and its options, and passes the open index."""

    @_place
    @functools.wraps(command)
    def run(location: str, metastore: str | None, storage_options: Any, **given: Any) -> None:
        with Index.open(location, metastore=metastore, storage_options=storage_options) as opened:
            command(opened, **given)

    return run


def given_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords of ``Index.create`` whose flags were given."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


def with_secondaries(opened: Index, also: tuple[str, ...]) -> Index:
    """The index, as a fan-out if ``--also`` was given."""
    storage_options = click.get_current_context().params["storage_options"]
    return Fanout(opened, also, storage_options=storage_options) if also else opened


def _total(verb: str, splits: list[SplitMetadata], as_json: bool) -> None:
    if as_json:
        echo_json([split.to_dict() for split in splits])
        return
    rows, size = sum(s.num_rows for s in splits), sum(s.size_bytes for s in splits)
    click.echo(
        f"{verb} {counted(len(splits), 'split')} ({counted(rows, 'row')}, {size_text(size)})"
    )


def _show(opened: Index, as_json: bool) -> None:
    if as_json:
        echo_json(opened.describe())
    else:
        click.echo(summary(opened.describe()))


@click.group()
def index() -> None:
    """Create, query and look after an index. Load one with `sortsplit backfill`."""


@index.command()
@_place
@click.option("--schema", type=SCHEMA, required=True, help="A sort schema, or a preset's name.")
@click.option("--window", help="A part of a day, whole days, or none. [default: 1d]")
@click.option(
    "--duplicates",
    type=click.Choice(get_args(Duplicates)),
    help="Drop exact repeats, or refuse two values at one time. [default: keep]",
)
@click.option("--max-age", help="Refuse rows older than this, such as 30d.")
@_target_option
@click.option("--exist-ok", is_flag=True, help="Succeed if the index is there already.")
@time_options
@tag_option
@json_option
@write_options
def create(location: str, schema: SortSchema, as_json: bool, **settings: Any) -> None:
    """Create an index at LOCATION, a folder or an object-store URL."""
    with Index.create(location, schema, **given_settings(settings)) as created:
        _show(created, as_json)


@index.command()
@_opened
@json_option
def show(opened: Index, as_json: bool) -> None:
    """Print an index's settings, totals, columns and schema history."""
    _show(opened, as_json)


@index.command()
@_opened
@click.option("--by", default="metric_name", show_default=True, help="A label.")
@click.option(
    "--limit", type=click.IntRange(0), default=SHOWN, help="How many values to print; 0 for all."
)
@json_option
def costs(opened: Index, by: str, limit: int, as_json: bool) -> None:
    """Print the rows, series and bytes of each value of a label, largest first."""
    found = opened.costs(by)
    if as_json:
        echo_json(found.to_pylist())
    else:
        click.echo(costs_text(found, limit))


@index.command("set-schema")
@_opened
@click.argument("schema", type=SCHEMA)
def set_schema(opened: Index, schema: SortSchema) -> None:
    """Change the order of new splits. Old splits keep theirs."""
    opened.set_schema(schema)
    click.echo(f"new splits are sorted by {schema}")


@index.command()
@_opened
@click.argument("selector", required=False)
@range_options
@json_option
@click.option("--quickwit", is_flag=True, help="Print the JSON that Quickwit's metastore stages.")
@click.option("--index-uid", help="Quickwit's `<index id>:<ULID>`, for --quickwit.")
def splits(
    opened: Index,
    selector: str | None,
    as_json: bool,
    quickwit: bool,
    index_uid: str | None,
    **times: Any,
) -> None:
    """List the live splits that may hold rows of SELECTOR."""
    if index_uid and not quickwit:
        raise ArgumentError("--index-uid is only for --quickwit")
    found = opened.splits(selector, **times)
    if quickwit:
        uid = index_uid or f"metrics-sortsplit:{opened.uid}"
        echo_json([split.to_quickwit(uid) for split in found])
    elif as_json:
        echo_json([split.to_dict() for split in found])
    else:
        rows = [
            (
                split.split_id,
                f"{split.num_rows:,}",
                size_text(split.size_bytes),
                *(f"{time:%Y-%m-%d %H:%M:%S}" for time in split.time_range or ()),
                *(() if split.time_range else ("", "")),
                split.sort_schema,
            )
            for split in found
        ]
        click.echo(text_table(rows, ("split", "rows", "size", "first", "last", "sort schema")))


@index.command()
@_opened
@query_options
def query(opened: Index, **given: Any) -> None:
    """Print or save the rows that SELECTOR picks.

    \b
    sortsplit index query metrics/ 'cpu{host=~"web-.*"}' --start 2024-05-01 -o cpu.csv
    """
    answer(opened.scan, opened.explain, **given)


@index.command()
@_opened
@click.argument("folder")
@click.option("--overwrite", is_flag=True, help="Delete an earlier export's outdated splits.")
@json_option
def export(opened: Index, folder: str, overwrite: bool, as_json: bool) -> None:
    """Copy exactly the live splits into FOLDER, for other engines."""
    _total("exported", opened.export(folder, overwrite=overwrite), as_json)


@index.command()
@_opened
@_target_option
@click.option("--full", is_flag=True, help="Rewrite large splits even to add small ones.")
@executor_options
@json_option
def compact(
    opened: Index, dask: str | None, processes: int | None, as_json: bool, **options: Any
) -> None:
    """Merge splits of the same schema and window."""
    with executor_from(dask, processes) as executor:
        echo_report(opened.compact(executor=executor, **options), as_json)


@index.command()
@_opened
@click.option("--before", required=True, help="A date, an epoch number, or such as now-90d.")
@click.option("--dry-run", is_flag=True, help="Count, but drop nothing.")
@json_option
def expire(opened: Index, before: str, dry_run: bool, as_json: bool) -> None:
    """Drop the windows that end at or before a time."""
    expired = opened.expire(before, dry_run=dry_run)
    if as_json:
        echo_json([split.to_dict() for split in expired])
    else:
        click.echo(str(expired))


@index.command()
@_opened
@click.argument("selector", required=False)
@range_options
@click.option("--dry-run", is_flag=True, help="Count, but delete nothing.")
@also_option
@json_option
def delete(opened: Index, also: tuple[str, ...], as_json: bool, **given: Any) -> None:
    """Remove the rows that SELECTOR, --start and --end pick, in one commit.

    \b
    sortsplit index delete metrics/ '{host="web-3"}' --end 2024-05-01 --dry-run
    """
    echo_report(with_secondaries(opened, also).delete(**given), as_json)


@index.command()
@_opened
@json_option
def sources(opened: Index, as_json: bool) -> None:
    """List the files and slices that backfills have loaded."""
    loaded = opened.sources()
    if as_json:
        echo_json([source.to_dict() for source in loaded])
        return
    click.echo(text_table((source.cells() for source in loaded), ["id", "rows", "source", ""]))


@index.command()
@_opened
@click.argument("source")
@prometheus_options
@also_option
@json_option
def unload(opened: Index, source: str, also: tuple[str, ...], as_json: bool, **read: Any) -> None:
    """Remove the rows of SOURCE and forget it, so that it can load again.

    SOURCE is a path or an id that `index sources` lists, or a server as prometheus+http://HOST.
    """
    [found] = sources_from([source], **read)
    echo_report(with_secondaries(opened, also).unload(found), as_json)


@index.command()
@_opened
@click.option("--schema", type=SCHEMA, help="The order. [default: the index's]")
@click.option("--window", help="A part of a day, whole days, or none.")
@click.option(
    "--rename", multiple=True, metavar="OLD=NEW", callback=pairs, help="A column. Repeatable."
)
@click.option("--drop", multiple=True, metavar="COLUMN", help="Remove a column. Repeatable.")
@range_options
@click.option("--memory-limit", help="For each running task. [default: 1GiB]")
@executor_options
@also_option
@json_option
@write_options
def rewrite(
    opened: Index,
    also: tuple[str, ...],
    dask: str | None,
    processes: int | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Sort, cut or compress old splits anew, or rename or drop columns.

    Without --start and --end, what is given also becomes the index's setting. After a kill, run the
    same command again.
    """
    with executor_from(dask, processes) as executor:
        done = with_secondaries(opened, also).rewrite(executor=executor, **given_settings(given))
    echo_report(done, as_json)


@index.command()
@_opened
@click.option("--grace", default="1h", show_default=True, help="Longer than any read takes.")
@json_option
def gc(opened: Index, grace: str, as_json: bool) -> None:
    """Delete replaced, expired and abandoned files."""
    echo_report(opened.gc(grace), as_json)


@index.command()
@_opened
@click.option("--limit", type=click.IntRange(0), help="Only the last so many commits.")
@json_option
def history(opened: Index, limit: int | None, as_json: bool) -> None:
    """List the commits, oldest first."""
    commits = opened.history(limit)
    if as_json:
        echo_json([commit.to_dict() for commit in commits])
        return
    rows = [
        (
            c.number,
            time_text(c.time),
            c.operation if c.restored is None else f"{c.operation} of {c.restored}",
            *("?" if count is None else f"{count:,}" for count in (c.rows_added, c.rows_removed)),
            "yes" if c.restorable else "no",
        )
        for c in commits
    ]
    header = ("commit", "time", "operation", "rows added", "rows removed", "restorable")
    click.echo(text_table(rows, header))


@index.command()
@_opened
@click.argument("number", type=int)
@json_option
def restore(opened: Index, number: int, as_json: bool) -> None:
    """Make the index as it was after commit NUMBER."""
    made = opened.restore(number)
    if as_json:
        echo_json(made.to_dict())
    else:
        click.echo(f"restored commit {number} as commit {made.number}{undo_text(made.number)}")


@index.command()
@_place
@executor_options
@json_option
def verify(
    location: str, dask: str | None, processes: int | None, as_json: bool, **place: Any
) -> None:
    """Check the log, the metastore and every live split. Exit with 1 if there are problems."""
    with (
        Index.open(location, unchecked=True, **place) as opened,
        executor_from(dask, processes) as executor,
    ):
        found = opened.verify(executor=executor)
    echo_report(found, as_json, ok=found.ok)


@index.command()
@_place
@executor_options
@json_option
def repair(
    location: str, dask: str | None, processes: int | None, as_json: bool, **place: Any
) -> None:
    """Mend the log and the metastore, and take out lost or damaged splits."""
    with (
        Index.open(location, unchecked=True, **place) as opened,
        executor_from(dask, processes) as executor,
    ):
        echo_report(opened.repair(executor=executor), as_json)


@index.command()
@_place
@json_option
def rebuild(location: str, as_json: bool, **place: Any) -> None:
    """Fill a new or lost metastore from the index's log and footers."""
    with Index.rebuild(location, **place) as rebuilt:
        _show(rebuilt, as_json)


COMMANDS: list[click.Command] = [index]
