"""``sortsplit study``."""

import functools
import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

from sortsplit._display import text_table
from sortsplit._options import WriteOptions
from sortsplit._schema import SortSchema
from sortsplit._source import ReadingOptions
from sortsplit._study import MEMORY_LIMIT, StudyQuery, index_at, study
from sortsplit._study_result import Study
from sortsplit.cli.costs import costs_text
from sortsplit.cli.options import (
    SCHEMA,
    Command,
    echo_json,
    json_option,
    metastore_option,
    storage_option,
    tag_option,
    write_options,
)
from sortsplit.cli.remote import prometheus_options
from sortsplit.cli.source import reading_options, scoped
from sortsplit.cli.spelling import with_flags
from sortsplit.errors import AlreadyExistsError, ArgumentError, StorageError

_FILE = click.Path(dir_okay=False, path_type=Path)
_COMPARED = ("compression", "compression_level", "effort")
_QUERY_PARTS = ("name", "weight", "start", "end", "columns")
# Text up to a semicolon that is in no quotes.
_SELECTOR = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|[^;])*""")


def _query(text: str) -> dict[str, Any]:
    """Reads ``SELECTOR; name=...; weight=...``."""
    selector = _SELECTOR.findall(text)[0]
    query: dict[str, Any] = {"selector": selector.strip() or None}
    for part in filter(str.strip, text[len(selector) :].split(";")):
        key, equals, value = map(str.strip, part.partition("="))
        if key not in _QUERY_PARTS or not equals:
            known = ", ".join(f"{name}=" for name in _QUERY_PARTS)
            raise ArgumentError(f"--query has the part {part.strip()!r}; use one of {known}")
        query[key] = [name.strip() for name in value.split(",")] if key == "columns" else value
    if "weight" in query:
        try:
            query["weight"] = float(query["weight"])
        except ValueError:
            raise ArgumentError(f"weight={query['weight']!r} is no number; give one") from None
    return query


def _compared_options(command: Command) -> Command:
    """Passes ``options``, and ``compared``: the values of the write flags that may be repeated."""
    single = write_options(command)
    for option in vars(single)["__click_params__"]:
        if option.name in _COMPARED:
            option.multiple, option.help = True, f"{option.help} Repeat it to compare."

    @functools.wraps(single)
    def collect(**given: Any) -> Any:
        compared = {name: given.pop(name) for name in _COMPARED}
        return single(compared=compared, **dict.fromkeys(_COMPARED), **given)

    return collect


def _variants(base: WriteOptions, compared: dict[str, tuple[Any, ...]]) -> list[WriteOptions]:
    """Every combination. Where codecs are compared, a level is for those that have levels."""
    variants: list[WriteOptions] = []
    codecs, levels, efforts = (compared[name] or [getattr(base, name)] for name in _COMPARED)
    for codec, level, effort in itertools.product(codecs, levels, efforts):
        is_foreign = codec != base.compression and not compared["compression_level"]
        if is_foreign or (len(codecs) > 1 and codec not in ("zstd", "gzip")):
            level = None
        variant = replace(base, compression=codec, compression_level=level, effort=effort)
        variants += [variant] * (variant not in variants)
    return variants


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
    "--query",
    "-q",
    "queries",
    multiple=True,
    help="A selector to count reads for, then any of '; name=', '; weight=', '; start=', '; end=' "
    "and '; columns='. Repeatable. [default: the usual ones]",
)
@click.option(
    "--window",
    "windows",
    multiple=True,
    help="As for an index, or none for one file. Repeat it to compare. [default: 1d]",
)
@click.option("--nodes", type=int, default=1, help="Deal the rows to this many writers.")
@click.option("--target-split-size", help="As for an index, such as 64MiB.")
@click.option("--costs", "by", metavar="LABEL", help="Also print what each value of it costs.")
@tag_option
@click.option("--columns", "by_column", is_flag=True, help="Also print each column's size.")
@click.option("--html", type=_FILE, help="Save a page with charts.")
@click.option("--plot", type=_FILE, help="Save the charts as .png, .svg or .pdf.")
@click.option("--overwrite", is_flag=True, help="Replace the page or the charts if they exist.")
@json_option
@click.option(
    "--max-rows",
    type=int,
    help="Estimate longer input from whole windows with about this many rows.",
)
@click.option(
    "--memory-limit", default=MEMORY_LIMIT, show_default=True, help="About the most to hold."
)
@prometheus_options
@_compared_options
@reading_options
@storage_option
@metastore_option
def study_command(
    sources: tuple[str, ...],
    schemas: tuple[SortSchema, ...],
    queries: tuple[str, ...],
    windows: tuple[str, ...],
    by: str | None,
    by_column: bool,
    html: Path | None,
    plot: Path | None,
    overwrite: bool,
    as_json: bool,
    options: WriteOptions | None,
    compared: dict[str, tuple[Any, ...]],
    reading: dict[str, Any],
    metastore: str | None,
    **settings: Any,
) -> None:
    """Find the sort schema for an index of SOURCES, or compare some. SOURCES may be an index.

    \b
    sortsplit study 'export/*.parquet' --window 15m --window 1d --html study.html
    sortsplit study metrics/ -q 'cpu{host="web-1"}; name=dashboard; weight=5; start=now-1h'
    """
    _check_outputs(html, plot, overwrite)
    selector, start, end = (settings.pop(name) for name in ("selector", "start", "end"))
    found = scoped(sources, selector, start, end, cast(ReadingOptions, reading))
    servers = [source for source in found if not isinstance(source, str)]
    if servers and len(found) > 1:
        raise ArgumentError("a study reads files or one Prometheus server; give one or the other")
    index = None if servers else index_at(sources, metastore, settings["storage_options"])
    base = options or (index.options if index else WriteOptions())
    result = study(
        servers[0] if servers else index or list(sources),
        schemas or None,
        queries=[cast(StudyQuery, _query(text)) for text in queries],
        window=windows or "auto",
        options=_variants(base, compared),
        **settings,
        **reading,
    )
    costs = None if by is None else result.costs(by)
    if as_json:
        echo_json(result.to_dict() | ({} if costs is None else {"costs": costs.to_pylist()}))
    else:
        parts = [str(result), _column_table(result) if by_column else None]
        text = "\n\n".join(filter(None, [*parts, None if costs is None else costs_text(costs)]))
        click.echo(with_flags(text, click.get_current_context().command))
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
