"""``sortsplit serve``."""

import contextlib
import signal
import time
from typing import Any

import click

from sortsplit._index import Index
from sortsplit._schema import METRICS
from sortsplit.cli.fanout import also_option
from sortsplit.cli.index import with_secondaries
from sortsplit.cli.options import list_option, metastore_option, storage_option
from sortsplit.errors import NotFoundError


@click.command()
@click.argument("location", metavar="INDEX")
@metastore_option
@storage_option
@click.option(
    "--listen", metavar="HOST:PORT", help="Port 0 picks a free one. [default: 127.0.0.1:9201]"
)
@click.option("--receive", is_flag=True, help="Take remote write and OTLP. It creates INDEX.")
@also_option
@click.option("--gc-grace", metavar="DURATION", help="For compacted files. [default: 1h]")
@click.option("--token-file", metavar="FILE", help="Clients must send the bearer token in it.")
@click.option("--allow-anonymous", is_flag=True, help="Serve other machines without a token.")
@list_option(
    "--allow-host",
    "allow_hosts",
    help="A name by which clients without a token reach this server. Repeatable.",
)
@click.option("--tls-cert", metavar="FILE", help="Speak HTTPS, with this PEM certificate chain.")
@click.option("--tls-key", metavar="FILE", help="The certificate's PEM private key.")
@click.option("--max-body-size", metavar="SIZE", help="Of a request, as sent. [default: 16MiB]")
@click.option("--max-decompressed-size", metavar="SIZE", help="Of a request. [default: 64MiB]")
@click.option("--max-samples", type=int, help="In one answer. [default: 50000000]")
@click.option("--max-connections", type=int, help="Open at once. [default: 512]")
@click.option("--client-timeout", metavar="DURATION", help="For a slow client. [default: 30s]")
@click.option("--query-timeout", metavar="DURATION", help="For a whole answer. [default: 5m]")
def serve(
    location: str,
    metastore: str | None,
    storage_options: dict[str, str],
    also: tuple[str, ...],
    **options: Any,
) -> None:
    """Answer Prometheus's remote read, and its calls for labels and series, from INDEX.

    SIGTERM or Ctrl-C finishes the requests in hand. A second one stops at once.
    """
    if also and not options["receive"]:
        raise click.UsageError("--also needs --receive; a read-only server delivers nothing")
    place: dict[str, Any] = {"metastore": metastore, "storage_options": storage_options}
    try:
        index = Index.open(location, **place)
    except NotFoundError:
        if not options["receive"]:
            raise
        # The server replaces a schema of this name by the preset of the first rows.
        index = Index.create(location, f"undecided={METRICS}", exist_ok=True, **place)
        click.echo(f"Created an index at {index.location}", err=True)
    index = with_secondaries(index, also)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with index.serve(**options) as server, contextlib.suppress(KeyboardInterrupt):
        click.echo(f"Serving {index.location} at {server.url}")
        while True:
            time.sleep(0.2)


COMMANDS: list[click.Command] = [serve]
