"""A running Quickwit as a destination."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from sortsplit import _core
from sortsplit._arguments import Duration, PathLike, StorageOptions, path_text, storage_settings
from sortsplit._remote import _connection
from sortsplit._remote_url import _flag, _from_url
from sortsplit.errors import ArgumentError

QUICKWIT_PREFIX = "quickwit+"


class QuickwitOptions(TypedDict):
    """See :class:`Quickwit`."""

    index_id: str
    index_uri: str | None
    storage_options: dict[str, str]
    truncate_times: bool


class Quickwit:
    """An index of a running Quickwit, as a secondary of a ``Fanout`` or for ``Index.send``.

    Args:
        url: A node that runs the metastore, with its gRPC port: ``"http://host:7281"``. Its REST
            port serves too, if gRPC is on the next one.
        index_id: An index that exists there, such as ``"metrics-fleet"``.
        truncate_times: Round times down to whole seconds, where they would otherwise be rejected.
        storage_options: For the object store that holds the index's files.
        index_uri: Where this machine finds those files, if not at the index's own URI.
        bearer_token: For a proxy in front of the server, as are ``headers``.
        timeout: The longest wait for one answer, in seconds.
        ca_file: The PEM certificates to trust in place of the system's.
    """

    def __init__(
        self,
        url: str,
        index_id: str,
        *,
        truncate_times: bool = False,
        storage_options: StorageOptions | None = None,
        index_uri: PathLike | None = None,
        bearer_token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: Duration | float = 30,
        ca_file: PathLike | None = None,
    ) -> None:
        if not isinstance(url, str) or not url.strip().lower().startswith(("http://", "https://")):
            raise ArgumentError("the URL of Quickwit is not valid; write it as http://host:7281")
        options = QuickwitOptions(
            index_id=index_id,
            index_uri=None if index_uri is None else path_text(index_uri),
            storage_options=storage_settings(storage_options),
            truncate_times=truncate_times,
        )
        connection = _connection(url, None, bearer_token, headers, timeout, ca_file)
        self._inner = _core.Quickwit.create(connection, options)

    @property
    def name(self) -> str:
        """What reports call this destination, and how commands take it."""
        return self._inner.name

    def __repr__(self) -> str:
        url, _, index_id = self.name.removeprefix(QUICKWIT_PREFIX).rpartition("/")
        return f"Quickwit({url!r}, {index_id!r})"


def quickwit_from_url(text: str, storage_options: StorageOptions | None) -> Quickwit | None:
    """The index that ``quickwit+http(s)://HOST:PORT/INDEX_ID`` names."""
    if not text.lower().startswith((f"{QUICKWIT_PREFIX}http:", f"{QUICKWIT_PREFIX}https:")):
        return None

    def make(url: str, **options: Any) -> Quickwit:
        server, _, index_id = url[len(QUICKWIT_PREFIX) :].rstrip("/").rpartition("/")
        if server.endswith("/"):
            raise ArgumentError("the URL names no index; write quickwit+http://host:7281/INDEX_ID")
        return Quickwit(server, index_id, **options)

    own: dict[str, Callable[[str], object]] = {"truncate_times": _flag, "index_uri": str}
    return _from_url(make, text, own, storage_options=storage_options)
