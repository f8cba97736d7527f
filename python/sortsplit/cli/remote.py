"""Prometheus servers as the sources of commands."""

from collections.abc import Sequence

import click

from sortsplit._remote import RemoteRead
from sortsplit._remote_url import source_from_url
from sortsplit.cli.options import list_option, together
from sortsplit.errors import ArgumentError

prometheus_options = together(
    list_option(
        "--selector",
        help="For TSDB blocks and servers: series to read. Repeatable. More options follow a # "
        "in a prometheus+http:// URL, joined by &: slice=2h, timeout=60s, ca_file=PATH, "
        "bearer_token_file=PATH, header.NAME=VALUE and skip_native_histograms.",
    ),
    click.option("--start", help="For TSDB blocks and servers: the first instant to read."),
    click.option("--end", help="For TSDB blocks and servers: the instant to stop before."),
)


def sources_from(
    texts: Sequence[str], selector: list[str] | None, start: str | None, end: str | None
) -> list[RemoteRead | str]:
    """The servers that the texts name, and the other texts as they are."""
    found = [source_from_url(text, selector=selector, start=start, end=end) for text in texts]
    if (selector or start or end) and any(isinstance(source, str) for source in found):
        raise ArgumentError("--selector, --start and --end apply to Prometheus sources alone")
    return found
