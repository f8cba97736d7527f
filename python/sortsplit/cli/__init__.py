"""The ``sortsplit`` command: a thin layer over the Python calls."""

import warnings
from typing import Any

import click

from sortsplit import _core
from sortsplit.cli import backfill, fanout, index, read, source, split, study
from sortsplit.errors import ArgumentError, SortsplitError, SortsplitWarning


class _Commands(click.Group):
    """Turns our errors into messages and exit codes, and our warnings into plain lines."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("always", SortsplitWarning)
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except SortsplitError as error:
                click.echo(f"Error: {error}", err=True)
                ctx.exit(2 if isinstance(error, ArgumentError) else 1)
            except KeyboardInterrupt:
                ctx.exit(130)


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(_core.__version__, prog_name="sortsplit")
@click.option("--threads", type=int, help="Threads to use. [default: one per core]")
def main(threads: int | None) -> None:
    """Sorted, self-describing Parquet splits for telemetry.

    Exit codes: 0 done, 1 the work or a check failed, 2 a bad argument, 130 interrupted.
    """
    if threads is not None:
        _core.set_threads(threads)


for _area in (split, read, study, source, index, backfill, fanout):
    for _command in _area.COMMANDS:
        main.add_command(_command)
