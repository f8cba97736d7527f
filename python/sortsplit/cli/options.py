"""Options that several commands share."""

import difflib
import functools
import json
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Protocol, TypeAlias, get_args

import click

from sortsplit._arguments import TimeUnit
from sortsplit._options import Codec, Effort, Layout, WriteOptions
from sortsplit._schema import PRESETS, SortSchema
from sortsplit.cli.spelling import with_flags
from sortsplit.errors import SchemaError

Command: TypeAlias = Callable[..., Any]


# Click 8.2 takes no type argument here.
class _Schema(click.ParamType):  # type: ignore[type-arg]
    name = "schema"

    def convert(self, value: Any, param: Any, ctx: Any) -> SortSchema:
        word = str(value).upper()
        if word in PRESETS:
            return PRESETS[word]
        if word.isalpha() and (close := difflib.get_close_matches(word, PRESETS, 1, 0.8)):
            raise SchemaError(f'there is no preset "{value}"; did you mean {close[0].lower()}?')
        return SortSchema(value)


SCHEMA = _Schema()
"""A sort schema's text, or ``metrics``, ``logs`` or ``traces``."""


def pairs(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """The callback of a repeatable ``KEY=VALUE`` option. It never echoes one: it may be secret."""
    if not all("=" in pair for pair in given):
        raise click.BadParameter(f"write it as {param.metavar}")
    return dict(pair.split("=", 1) for pair in given)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda f, add: add(f), reversed(options), command)


def list_option(*names: str, help: str) -> Callable[[Command], Command]:
    """A repeatable option that passes a list, or None where it is not given."""
    return click.option(
        *names, multiple=True, callback=lambda ctx, param, given: list(given) or None, help=help
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

storage_option = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs,
    help="A setting of the object store, beside its environment variables. Repeatable.",
)

metastore_option = click.option(
    "--metastore",
    envvar="SORTSPLIT_METASTORE",
    show_envvar=True,
    help="A postgresql:// URL or a SQLite file. [default: a SQLite file in a local index; a cache "
    "for one in a bucket]",
)

tag_option = list_option(
    "--tag",
    "tags",
    help="A column that identifies a series, in place of the default choice. Repeatable.",
)

time_unit_option = click.option(
    "--time-unit",
    type=click.Choice(get_args(TimeUnit)),
    help="The unit of times that are given as numbers.",
)

time_options = together(
    click.option("--time-column", help="The time column, if it is not found by itself."),
    time_unit_option,
)


def write_options(command: Command) -> Command:
    """Passes ``options``: a WriteOptions, or None where no flag of it was given."""

    @together(
        click.option(
            "--compression", type=click.Choice(get_args(Codec)), help="The codec. [default: zstd]"
        ),
        click.option("--compression-level", type=int, help="The codec's level."),
        click.option(
            "--effort", type=click.Choice(get_args(Effort)), help="Time to spend on a small file."
        ),
        click.option(
            "--column-encoding",
            "encodings",
            multiple=True,
            metavar="COLUMN=ENCODING",
            callback=pairs,
            help="Fix a column's Parquet encoding. Repeatable.",
        ),
        click.option("--page-rows", type=int, help="The most rows in a page."),
        click.option("--row-group-rows", type=int, help="The most rows in a row group."),
        click.option(
            "--bloom-filter",
            "bloom_filters",
            multiple=True,
            metavar="COLUMN",
            help="Give a column a bloom filter. Repeatable.",
        ),
        click.option("--layout", type=click.Choice(get_args(Layout)), help="The file's form."),
        click.option(
            "--truncate-times",
            is_flag=True,
            default=None,
            help="Let the Quickwit layout round times down to whole seconds.",
        ),
    )
    @functools.wraps(command)
    def collect(*positional: Any, **given: Any) -> Any:
        flags = {f.name: given.pop(f.name) for f in fields(WriteOptions) if f.name != "window"}
        chosen = {name: value for name, value in flags.items() if value not in (None, (), {})}
        return command(*positional, options=WriteOptions(**chosen) if chosen else None, **given)

    return collect


def echo_json(value: object) -> None:
    """Print strict JSON."""
    click.echo(json.dumps(value, indent=2, allow_nan=False, default=str))


class Report(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def echo_report(report: Report, as_json: bool, *, ok: bool = True) -> None:
    """Print a result as text or JSON, and exit with 1 unless it is ``ok``."""
    if as_json:
        echo_json(report.to_dict())
    else:
        click.echo(with_flags(str(report), click.get_current_context().command))
    if not ok:
        click.get_current_context().exit(1)
