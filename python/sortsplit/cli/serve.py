"""``sortsplit serve``."""

import contextlib
import signal
import time
from typing import Any

import click

from sortsplit._index import Index
from sortsplit.cli.options import list_option, metastore_option, storage_option


@click.command()
@click.argument("location", metavar="INDEX")
@metastore_option
@storage_option
@click.option(
    "--listen", metavar="HOST:PORT", help="Port 0 picks a free one. [default: 127.0.0.1:9201]"
)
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
    location: str, metastore: str | None, storage_options: dict[str, str], **options: Any
) -> None:
    """Answer Prometheus's remote read, and its calls for labels and series, from INDEX.

    SIGTERM or Ctrl-C finishes the requests in hand. A second one stops at once.
    """
    index = Index.open(location, metastore=metastore, storage_options=storage_options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with index.serve(**options) as server, contextlib.suppress(KeyboardInterrupt):
        click.echo(f"Serving {index.location} at {server.url}")
        while True:
            time.sleep(0.2)


COMMANDS: list[click.Command] = [serve]
