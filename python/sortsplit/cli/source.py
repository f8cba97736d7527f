"""The options of every command that reads files."""

import functools
from collections.abc import Sequence
from typing import Any, get_args

import click

from sortsplit._arguments import TimeUnit
from sortsplit._remote import RemoteRead
from sortsplit._remote_url import source_from_url
from sortsplit._source import ColumnType, DateOrder, Format, OnError, ReadingOptions
from sortsplit.cli.options import Command, pairs, time_unit_option, together


def _column_list(flag: str, text: str) -> Any:
    def split(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> list[str]:
        return [name.strip() for part in given for name in part.split(",")]

    return click.option(flag, multiple=True, metavar="A,B,...", callback=split, help=text)


def reading_options(command: Command) -> Command:
    """Passes ``reading``: the keywords of ``read_source`` whose flags were given."""

    @together(
        click.option(
            "--format",
            type=click.Choice(get_args(Format)),
            help="The format of every file. [default: by content]",
        ),
        click.option("--encoding", help="The encoding of text files. [default: UTF-8]"),
        click.option("--delimiter", help="What separates CSV cells: a character, or 'tab'."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option(
            "--header-line", type=click.IntRange(1), help="The line that names the CSV columns."
        ),
        _column_list("--column-names", "The columns of a CSV file that has no header."),
        _column_list("--time-column", "The time column, or a date and a time column to join."),
        click.option("--time-format", help="How times are spelled, such as '%y%m%d %H%M%S'."),
        time_unit_option,
        click.option(
            "--time-resolution",
            type=click.Choice(get_args(TimeUnit)),
            help="The unit to give every column of timestamps. Finer digits are cut.",
        ),
        click.option("--time-zone", help="The zone of times that name none. [default: UTC]"),
        click.option(
            "--date-order", type=click.Choice(get_args(DateOrder)), help="How to read 01/02/2024."
        ),
        click.option("--default-time", help="The time of rows that have none."),
        click.option(
            "--rename",
            multiple=True,
            metavar="OLD=NEW",
            callback=pairs,
            help="Rename a column. Repeatable.",
        ),
        click.option(
            "--type",
            "types",
            multiple=True,
            metavar="COLUMN=TYPE",
            callback=pairs,
            help=f"A column's type: {', '.join(get_args(ColumnType))}. Repeatable.",
        ),
        _column_list("--drop", "Columns to leave out."),
        _column_list("--unpivot", "Columns, or patterns with *, that each hold one metric."),
        _column_list("--keep", "Columns that stay tags though an --unpivot pattern matches."),
        click.option(
            "--path-columns", metavar="PATTERN", help="Columns in each path, as in '{host}.csv'."
        ),
        click.option(
            "--constant",
            "--constants",
            "constants",
            multiple=True,
            metavar="COLUMN=TEXT",
            callback=pairs,
            help="Add a column with one text in every row. Repeatable.",
        ),
        click.option(
            "--on-error",
            type=click.Choice(get_args(OnError)),
            help="Whether a bad record fails its file, or is saved aside. [default: fail]",
        ),
        click.option("--rejects", metavar="FOLDER", help="Where skipped records are saved."),
    )
    @functools.wraps(command)
    def collect(*args: Any, **given: Any) -> Any:
        # A command that has the flags of `prometheus_options` gives them to servers too.
        names = ReadingOptions.__annotations__.keys() - {"selector", "start", "end"}
        flags = {name: given.pop(name) for name in sorted(names)}
        reading = {name: value for name, value in flags.items() if value not in (None, [], {})}
        if len(reading.get("time_column", ())) == 1:
            [reading["time_column"]] = reading["time_column"]
        return command(*args, reading=reading, **given)

    return collect


def scoped(
    texts: Sequence[str],
    selector: list[str] | None,
    start: str | None,
    end: str | None,
    reading: ReadingOptions,
) -> list[RemoteRead | str]:
    """The sources. Servers take the selector and the times, and ``reading`` has them for blocks."""
    found = [source_from_url(text, selector=selector, start=start, end=end) for text in texts]
    if (selector or start or end) and any(isinstance(source, str) for source in found):
        reading.update({"selector": selector, "start": start, "end": end})
    return found
