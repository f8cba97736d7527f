"""An index's HTTP server."""

import atexit
from collections.abc import Iterable
from typing import Literal, Self, TypedDict

from sortsplit import _core
from sortsplit._arguments import Duration, PathLike, Size, path_text

_PATHS: tuple[Literal["token_file", "tls_cert", "tls_key"], ...]
_PATHS = ("token_file", "tls_cert", "tls_key")


class ServeOptions(TypedDict, total=False):
    """See :meth:`Index.serve`."""

    listen: str | int | None
    token_file: PathLike | None
    allow_anonymous: bool
    allow_hosts: Iterable[str] | None
    tls_cert: PathLike | None
    tls_key: PathLike | None
    max_body_size: Size | None
    max_decompressed_size: Size | None
    max_samples: int | None
    max_connections: int | None
    client_timeout: Duration | None
    query_timeout: Duration | None
    receive: bool
    gc_grace: Duration | None


class Server:
    """A running server. Get one from :meth:`Index.serve`.

    It runs in the background until :meth:`close`, the end of a ``with`` block, or Python's exit.
    """

    def __init__(self, index: _core.Index, options: ServeOptions) -> None:
        for name in _PATHS:
            if name in options and (path := options[name]) is not None:
                options[name] = path_text(path)
        self._inner = _core.Server.start(index, options)
        atexit.register(self.close)

    @property
    def url(self) -> str:
        """Where this machine reaches the server, such as ``http://127.0.0.1:9201``."""
        return self._inner.url

    def close(self) -> None:
        """Take no more requests, finish those in hand, and stop."""
        atexit.unregister(self.close)
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server at {self.url}>"
