"""``sortsplit study``."""

from pathlib import Path
from typing import Any

import click

from sortsplit._display import text_table
from sortsplit._schema import SortSchema
from sortsplit._study import MEMORY_LIMIT, study
from sortsplit._study_result import Study
from sortsplit.cli.options import (
    SCHEMA,
    echo_json,
    json_option,
    storage_option,
    tag_option,
    write_options,
)
from sortsplit.cli.remote import prometheus_options, sources_from
from sortsplit.cli.source import reading_options
from sortsplit.errors import AlreadyExistsError, ArgumentError, StorageError

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command("study")
@click.argument("sources", nargs=-1, required=True)
@click.option(
    "--schema",
    "-s",
    "schemas",
    type=SCHEMA,
    multiple=True,
    help="A candidate: a schema, or metrics, logs or traces. Repeatable. [default: search]",
)
@click.option(
    "--query", "-q", "queries", multiple=True, help="A selector to count reads for. Repeatable."
)
@tag_option
@click.option("--columns", "by_column", is_flag=True, help="Also print each column's size.")
@click.option("--html", type=_FILE, help="Save a page with charts.")
@click.option("--plot", type=_FILE, help="Save the charts as .png, .svg or .pdf.")
@click.option("--overwrite", is_flag=True, help="Replace the page or the charts if they exist.")
@json_option
@click.option(
    "--max-rows", type=int, help="Sample longer input, for rough estimates. [default: all]"
)
@click.option(
    "--memory-limit", default=MEMORY_LIMIT, show_default=True, help="About the most to hold."
)
@prometheus_options
@write_options
@reading_options
@storage_option
def study_command(
    sources: tuple[str, ...],
    schemas: tuple[SortSchema, ...],
    by_column: bool,
    html: Path | None,
    plot: Path | None,
    overwrite: bool,
    as_json: bool,
    reading: dict[str, Any],
    selector: list[str] | None,
    start: str | None,
    end: str | None,
    **settings: Any,
) -> None:
    """Compare sort schemas on SOURCES, or search for the best one.

    \b
    sortsplit study 'export/*.parquet' --query 'cpu{host="web-1"}' --html study.html
    """
    _check_outputs(html, plot, overwrite)
    found = sources_from(sources, selector, start, end)
    servers = [source for source in found if not isinstance(source, str)]
    if servers and len(found) > 1:
        raise ArgumentError("a study reads files or one Prometheus server; give one or the other")
    result = study(
        servers[0] if servers else list(sources),
        schemas or None,
        **settings,
        **reading,
    )
    if as_json:
        echo_json(result.to_dict())
    else:
        click.echo(f"{result}\n\n{_column_table(result)}" if by_column else result)
    try:
        if html:
            html.write_text(result.to_html(), encoding="utf-8")
        if plot:
            result.plot().savefig(plot, dpi=150)
    except OSError as error:
        raise StorageError(f"cannot write {error.filename}: {error.strerror}") from error


def _check_outputs(html: Path | None, plot: Path | None, overwrite: bool) -> None:
    for path in filter(None, (html, plot)):
        if path.exists() and not overwrite:
            raise AlreadyExistsError(f"{path} exists; give --overwrite to replace it")
        if not path.parent.is_dir():
            raise ArgumentError(f"the folder of {path} does not exist; create it first")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ArgumentError(f"--plot {plot} names no format; end it in .png, .svg or .pdf")


def _column_table(result: Study) -> str:
    cells = [
        {name: f"{each.size(c.size_bytes)} {c.encoding}" for name, c in each.columns.items()}
        for each in result.layouts.values()
    ]
    rows = ([name, *(each.get(name) for each in cells)] for name in result.largest_columns())
    return text_table(rows, ["column", *result.layouts])


COMMANDS: list[click.Command] = [study_command]
