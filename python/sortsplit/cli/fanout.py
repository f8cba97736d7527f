"""``sortsplit send``, ``sync`` and ``reconcile``, and the ``--also`` option."""

from collections.abc import Sequence
from typing import Any

import click

from sortsplit._fanout import Fanout
from sortsplit._feedback import warn
from sortsplit._index import Index
from sortsplit._quickwit import QUICKWIT_PREFIX
from sortsplit._remote_url import SCHEME_PREFIX
from sortsplit.cli.options import (
    echo_report,
    json_option,
    metastore_option,
    storage_option,
    together,
)
from sortsplit.cli.read import range_options

also_option = click.option(
    "--also",
    multiple=True,
    metavar="URL",
    help="A secondary destination: an index's path or URL (add #metastore=URL if it has one), "
    "the http(s) URL of a remote write receiver, or quickwit+http://HOST:7281/INDEX_ID. "
    "Repeatable. A receiver's options follow a #, joined by &: max_samples=N, max_in_flight=N, "
    "protocol=VERSION, utf8_names, timeout=30s, ca_file=PATH, bearer_token_file=PATH and "
    "header.NAME=VALUE.",
)

_fanout_options = together(
    click.argument("location", metavar="INDEX"),
    metastore_option,
    storage_option,
    also_option,
    json_option,
)


def _reopen(
    location: str, metastore: str | None, storage_options: dict[str, str], also: Sequence[str]
) -> Fanout:
    """Without ``--also``, the destinations are those that their stored names suffice for."""
    primary = Index.open(location, metastore=metastore, storage_options=storage_options)
    secondaries = [*also]
    for account in () if also else Fanout(primary, []).status():
        name = account.destination
        if account.rows_discarded == account.rows_admitted:
            continue
        if (
            "#" not in name
            if name.startswith((SCHEME_PREFIX, QUICKWIT_PREFIX))
            else "://" not in name
        ):
            secondaries.append(name)
        else:
            warn(f"{name} needs settings that are not stored, so it is only counted; give --also")
    return Fanout(primary, secondaries, storage_options=storage_options)


@click.command()
@_fanout_options
@click.option("--resend", is_flag=True, help="Also send rejected rows again.")
@click.option(
    "--discard",
    multiple=True,
    metavar="NAME",
    help="Give up what this destination is still owed. Repeatable.",
)
@click.option(
    "--redirect",
    multiple=True,
    metavar="NAME",
    help="Send what this destination is still owed to the --also ones instead. Repeatable.",
)
def sync(
    location: str,
    metastore: str | None,
    storage_options: dict[str, str],
    also: tuple[str, ...],
    as_json: bool,
    resend: bool,
    discard: tuple[str, ...],
    redirect: tuple[str, ...],
) -> None:
    """Deliver what INDEX owes its secondaries.

    Give --also for destinations that need credentials or options, as those are never stored.
    Exits with 1 if rows stay pending or rejected.
    """
    fanout = _reopen(location, metastore, storage_options, also)
    for name in redirect:
        fanout.redirect(name)
    for name in discard:
        fanout.discard(name)
    report = fanout.sync(resend=resend)
    echo_report(report, as_json, ok=report.ok)


@click.command()
@_fanout_options
def reconcile(
    location: str,
    metastore: str | None,
    storage_options: dict[str, str],
    also: tuple[str, ...],
    as_json: bool,
) -> None:
    """Count the rows of each destination of INDEX, and check what secondary indexes hold.

    Exits with 1 if rows are pending or rejected, or if the two sides disagree.
    """
    report = _reopen(location, metastore, storage_options, also).reconcile()
    echo_report(report, as_json, ok=report.ok)


@click.command()
@click.argument("location", metavar="INDEX")
@click.argument("destination")
@click.argument("selector", required=False)
@range_options
@click.option("--restart", is_flag=True, help="Do not resume a send to a receiver that stopped.")
@metastore_option
@storage_option
@json_option
def send(location: str, metastore: str | None, as_json: bool, **given: Any) -> None:
    """Send the rows of INDEX that SELECTOR, --start and --end pick to DESTINATION.

    DESTINATION is another index, which is created if there is none, or the URL of a server. Repeat
    the command to resume it. An index gets only the rows that it lacks. Exits with 1 if samples
    were rejected.

    \b
    sortsplit send metrics/ http://localhost:9090 '{job="node"}' --start 2024-05-01
    sortsplit send metrics/ s3://bucket/copy
    sortsplit send metrics/ 'quickwit+http://localhost:7281/metrics-fleet#truncate_times'

    \b
    Options of a receiver follow a # in its URL, joined by &:
    protocol=2.0, max_samples=N, max_in_flight=N, utf8_names, timeout=30s,
    bearer_token_file=PATH, ca_file=PATH, header.NAME=VALUE
    """
    index = Index.open(location, metastore=metastore, storage_options=given["storage_options"])
    report = index.send(**given)
    echo_report(report, as_json, ok=report.ok)


COMMANDS: list[click.Command] = [send, sync, reconcile]
