"""``sortsplit read``, and what it shares with ``sortsplit index query``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import click
import pyarrow as pa

from sortsplit._read import explain_split, scan_split
from sortsplit.cli.options import (
    Report,
    echo_report,
    json_option,
    list_option,
    storage_option,
    time_options,
    together,
)
from sortsplit.cli.rows import FORMATS, TABLE_ROWS, Output
from sortsplit.errors import ArgumentError

range_options = together(
    click.option(
        "--start", help="The earliest time, inclusive: a date, an epoch number, or such as now-1h."
    ),
    click.option("--end", help="The latest time, exclusive."),
)

query_options = together(
    click.argument("selector", required=False),
    range_options,
    list_option("--column", "-c", "columns", help="A column to return. Repeatable. [default: all]"),
    click.option("--output", "-o", type=click.Path(dir_okay=False), help="Save the rows here."),
    click.option(
        "--format",
        type=click.Choice(FORMATS),
        help="[default: by the output's suffix; else table in a terminal and csv in a pipe]",
    ),
    click.option(
        "--limit",
        type=click.IntRange(min=0),
        help=f"The most rows. [default: all; {TABLE_ROWS} in a table]",
    ),
    click.option(
        "--verbatim",
        is_flag=True,
        help="In CSV, put no ' before text that a spreadsheet would take for a formula.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace the output if it exists."),
    click.option(
        "--explain", is_flag=True, help="Print what would be skipped and read, not the rows."
    ),
    json_option,
)
"""Passes the keywords of :func:`answer`."""


def answer(
    scan: Callable[..., pa.RecordBatchReader],
    measure: Callable[..., Report],
    *,
    output: str | None,
    format: str | None,
    limit: int | None,
    verbatim: bool,
    overwrite: bool,
    explain: bool,
    as_json: bool,
    **query: Any,
) -> None:
    """Print or save the rows of ``scan(**query)``, or explain it with ``measure(**query)``."""
    if as_json and format not in (None, "jsonl"):
        raise ArgumentError(f"--json and --format {format} disagree; give one")
    if not explain:
        Output(
            path=output,
            format="jsonl" if as_json else format,
            limit=limit,
            overwrite=overwrite,
            verbatim=verbatim,
            may_hide_columns=query["columns"] is None and format is None,
        ).emit(scan(**query))
    elif output or format or limit is not None:
        raise ArgumentError("--explain gives no rows; leave out --output, --format and --limit")
    else:
        echo_report(measure(**query), as_json)


@click.command()
@click.argument("path")
@query_options
@time_options
@storage_option
def read(path: str, **given: Any) -> None:
    """Print or save the rows of a Parquet file that SELECTOR picks.

    \b
    sortsplit read split.parquet 'cpu{host=~"web-.*"}' --start 2024-05-01
    """
    answer(partial(scan_split, path), partial(explain_split, path), **given)


COMMANDS: list[click.Command] = [read]
