"""The ``sortsplit`` command: a thin layer over the Python calls."""

import difflib
import errno
import importlib
import os
import warnings
from typing import Any

import click

from sortsplit import _core
from sortsplit.cli.spelling import with_flags
from sortsplit.errors import ArgumentError, SortsplitError, SortsplitWarning

# Each command's module and summary. Only the one that runs is loaded, and --help loads none.
COMMANDS = {
    "write": ("split", "Sort files into one split."),
    "inspect": ("split", "Show a split's metadata."),
    "verify": ("split", "Check splits against their own bytes."),
    "read": ("read", "Print or save the rows that match a selector."),
    "study": ("study", "Compare sort schemas, or search for the best."),
    "index": ("index", "Create, query and maintain an index."),
    "backfill": ("backfill", "Load exports into an index, exactly once."),
    "serve": ("serve", "Let Prometheus and Grafana query an index."),
    "send": ("fanout", "Restore rows into a server or another index."),
    "sync": ("fanout", "Deliver what secondaries are owed."),
    "reconcile": ("fanout", "Count what each destination has been given."),
    "demo": ("split", "Write made-up metrics, and show the saving."),
}


class _Commands(click.Group):
    """Turns our errors into messages and exit codes, and our warnings into plain lines."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"sortsplit.cli.{COMMANDS[cmd_name][0]}")
        return next((command for command in module.COMMANDS if command.name == cmd_name), None)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from sortsplit.cli.index import index

            known = {name: f"index {name}" for name in index.commands} | {n: n for n in COMMANDS}
            if close := difflib.get_close_matches(args[0], known, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {known[close[0]]!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        inner = getattr(command, "commands", {})
        ctx.meta["command"] = inner.get(rest[0], command) if rest else command
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # NumPy's threads for linear algebra would spin on the cores that the command needs.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        shown: set[str] = set()

        def tell(kind: str, message: object) -> None:
            click.echo(f"{kind}: {with_flags(str(message), ctx.meta.get('command'))}", err=True)

        def show_once(message: Warning | str, *_where: Any, **_more: Any) -> None:
            if str(message) not in shown:
                shown.add(str(message))
                tell("Warning", message)

        with warnings.catch_warnings():
            warnings.simplefilter("always", SortsplitWarning)
            warnings.showwarning = show_once
            try:
                return super().invoke(ctx)
            except SortsplitError as error:
                tell("Error", error)
                ctx.exit(2 if isinstance(error, ArgumentError) else 1)
            except OSError as error:
                # Click ends quietly when a reader such as `head` has had enough.
                if error.errno == errno.EPIPE:
                    raise
                click.echo(f"Error: {error}", err=True)
                ctx.exit(1)
            except KeyboardInterrupt:
                ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(_core.__version__, prog_name="sortsplit")
@click.option("--threads", type=int, help="Threads to use. [default: one per core]")
def main(threads: int | None) -> None:
    """Sorted, self-describing Parquet splits for telemetry.

    Exit codes: 0 done, 1 the work or a check failed, 2 a bad argument, 130 interrupted. A pipe
    that its reader has closed, as `head` does, also gives 1.
    """
    if threads is not None:
        _core.set_threads(threads)
