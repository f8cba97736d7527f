"""Prometheus remote read and remote write."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

import pyarrow as pa

from sortsplit import _core
from sortsplit._arguments import Duration, PathLike, Time, path_text
from sortsplit._values import plain
from sortsplit.errors import ArgumentError


class Connection(TypedDict):
    """How to reach a server."""

    url: str
    basic_auth: tuple[str, str] | None
    bearer_token: str | None
    headers: Mapping[str, str] | None
    timeout: Duration | float
    ca_pem: str | None


class Fetching(TypedDict):
    """See :class:`RemoteRead`."""

    selector: str | Sequence[str] | None
    start: Time | None
    end: Time | None
    slice: Duration
    skip_native_histograms: bool


class Sending(TypedDict):
    """See :class:`RemoteWrite`."""

    max_samples: int
    max_in_flight: int
    utf8_names: bool
    protocol: Literal["1.0", "2.0"]


class RemoteRead:
    """A server's samples through Prometheus remote read.

    It is a source for ``backfill``, ``study`` and ``read_source``, and a read-only secondary of a
    ``Fanout``, where its selector and times narrow each query. A pickle of it holds the
    credentials.

    Args:
        url: The server, or its remote read endpoint.
        selector: One selector or a list. A series that matches any is read once.
        start: The earliest time, inclusive. A source needs it.
        end: The latest time, exclusive. A source ends a minute ago by default.
        slice: How much time one request covers. Slices are aligned to the epoch.
        skip_native_histograms: Leave those out, with a warning that names the metric.
        basic_auth: A user and a password.
        bearer_token: A token for bearer authentication.
        headers: More headers, such as ``X-Scope-OrgID``.
        timeout: The longest wait for the server; 60 seconds by default.
        ca_file: The PEM certificates to trust in place of the system's.
    """

    def __init__(
        self,
        url: str,
        selector: str | Sequence[str] | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        slice: Duration = "2h",
        skip_native_histograms: bool = False,
        basic_auth: tuple[str, str] | None = None,
        bearer_token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: Duration | float = 60,
        ca_file: PathLike | None = None,
    ) -> None:
        connection = _connection(url, basic_auth, bearer_token, headers, timeout, ca_file)
        self._rows = {"selector": selector, "start": plain(start), "end": plain(end)}
        options = Fetching(
            selector=selector,
            start=start,
            end=end,
            slice=slice,
            skip_native_histograms=skip_native_histograms,
        )
        self._inner = _core.RemoteRead.create(connection, options)

    @property
    def url(self) -> str:
        """The URL, without credentials or query."""
        return self._inner.url

    def read(self) -> pa.RecordBatchReader:
        """Fetch the time range, and stream it as a metrics table with dictionary columns."""
        return self._inner.read({})

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader: Any = self.read()
        return reader.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        given = "".join(f", {key}={value!r}" for key, value in self._rows.items() if value)
        return f"RemoteRead({self.url!r}{given})"


class RemoteWrite:
    """A receiver of Prometheus remote writes, for ``Index.send`` or as a secondary of a ``Fanout``.

    The options of the connection are as for :class:`RemoteRead`, but the timeout is 30 seconds.

    Args:
        url: The server, or its remote write endpoint.
        protocol: ``"2.0"`` adds each metric's type and unit, and checks the receiver's counts of
            what it wrote. A receiver that does not know it is sent 1.0, with a warning.
        max_samples: In one request, which also ends at about 1 MiB before compression.
        max_in_flight: How many requests, of different series, wait for their answer at once.
        utf8_names: Send names as they are. By default, characters that Prometheus 2 does not allow
            in them become ``_``.
    """

    def __init__(
        self,
        url: str,
        *,
        max_samples: int = 10_000,
        max_in_flight: int = 4,
        utf8_names: bool = False,
        protocol: Literal["1.0", "2.0"] = "1.0",
        basic_auth: tuple[str, str] | None = None,
        bearer_token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: Duration | float = 30,
        ca_file: PathLike | None = None,
    ) -> None:
        connection = _connection(url, basic_auth, bearer_token, headers, timeout, ca_file)
        options = Sending(
            max_samples=max_samples,
            max_in_flight=max_in_flight,
            utf8_names=utf8_names,
            protocol=protocol,
        )
        self._inner = _core.RemoteWrite.create(connection, options)

    @property
    def url(self) -> str:
        """The URL, without credentials or query."""
        return self._inner.url

    @property
    def name(self) -> str:
        """What reports and the primary's metastore call this destination."""
        return self._inner.name

    def __repr__(self) -> str:
        return f"RemoteWrite({self.url!r})"


def _connection(
    url: str,
    basic_auth: tuple[str, str] | None,
    bearer_token: str | None,
    headers: Mapping[str, str] | None,
    timeout: Duration | float,
    ca_file: PathLike | None,
) -> Connection:
    return Connection(
        url=url,
        basic_auth=basic_auth,
        bearer_token=bearer_token,
        headers=headers,
        timeout=timeout,
        ca_pem=None if ca_file is None else file_text("ca_file", ca_file),
    )


def file_text(option: str, path: PathLike) -> str:
    """The content of a file that an option names."""
    try:
        return Path(path_text(path)).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ArgumentError(f"cannot read the {option}: {error.strerror}") from None
