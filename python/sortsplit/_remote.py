"""Prometheus remote read and remote write."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from sortsplit import _core
from sortsplit._options import PathLike, path_text
from sortsplit._quantities import duration_secs
from sortsplit._read import Time, query_fields
from sortsplit.errors import ArgumentError

SCHEME_PREFIX = "prometheus+"
_MAX_TIMEOUT_SECS = 86_400
_T = TypeVar("_T")


class RemoteRead:
    """A server's samples through Prometheus remote read.

    It is a source for ``backfill``, ``study`` and ``read_source``, which need ``start``, and a
    read-only secondary of a ``Fanout``. With a list of selectors it gives the series that match
    any, each once. ``start`` is inclusive and ``end`` exclusive; as a source it ends a minute ago
    by default. ``slice`` is how much time one request covers. ``timeout`` bounds each wait for the
    server, in seconds. ``ca_file`` holds the PEM certificates to trust in place of the system's. A
    pickle of it holds the credentials.
    """

    def __init__(
        self,
        url: str,
        selector: str | Sequence[str] | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        slice: timedelta | int | str = "2h",
        skip_native_histograms: bool = False,
        basic_auth: tuple[str, str] | None = None,
        bearer_token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: timedelta | float | str = 60,
        ca_file: PathLike | None = None,
    ) -> None:
        connection = _connection(url, basic_auth, bearer_token, headers, timeout, ca_file)
        given: Any = selector if isinstance(selector, list | tuple) else [selector]
        selectors = [query_fields(one, None, None)["selector"] for one in given if one is not None]
        self._scope = query_fields(None, start, end) | {"selector": selector}
        reading = {
            "selectors": selectors,
            "slice_secs": duration_secs("slice", slice),
            "skip_native_histograms": bool(skip_native_histograms),
        }
        self._url, self._json = _core.remote_read(connection, json.dumps(self._scope | reading))

    @property
    def url(self) -> str:
        """The URL, without credentials or query."""
        return self._url

    def read(self) -> pa.RecordBatchReader:
        """Fetch the time range, and stream it as a metrics table with dictionary columns."""
        return self._read("{}")

    def _read(self, options: str) -> pa.RecordBatchReader:
        return _core.read_remote(self._json, options)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader: Any = self.read()
        return reader.__arrow_c_stream__(requested_schema)

    def _spec(self) -> str:
        return self._json

    def __repr__(self) -> str:
        given = "".join(f", {key}={value!r}" for key, value in self._scope.items() if value)
        return f"RemoteRead({self._url!r}{given})"


class RemoteWrite:
    """A receiver of Prometheus remote writes, as a secondary of a ``Fanout``.

    A request holds at most ``max_samples``. Characters that Prometheus 2 does not allow in metric
    and label names are sent as ``_``, unless ``utf8_names`` is set. The other options are as for
    ``RemoteRead``.
    """

    def __init__(
        self,
        url: str,
        *,
        max_samples: int = 10_000,
        utf8_names: bool = False,
        basic_auth: tuple[str, str] | None = None,
        bearer_token: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: timedelta | float | str = 30,
        ca_file: PathLike | None = None,
    ) -> None:
        if not isinstance(max_samples, int) or not 0 < max_samples < 2**31:
            raise ArgumentError(f"max_samples={max_samples!r}; give a whole number from 1")
        connection = _connection(url, basic_auth, bearer_token, headers, timeout, ca_file)
        self._url, self._name, self._json = _core.remote_write(
            connection, max_samples, bool(utf8_names)
        )

    @property
    def url(self) -> str:
        """The URL, without credentials or query."""
        return self._url

    @property
    def name(self) -> str:
        """What reports and the primary's metastore call this destination."""
        return self._name

    def _spec(self) -> str:
        return self._json

    def __repr__(self) -> str:
        return f"RemoteWrite({self._url!r})"


def _connection(
    url: str,
    basic_auth: tuple[str, str] | None,
    bearer_token: str | None,
    headers: Mapping[str, str] | None,
    timeout: timedelta | float | str,
    ca_file: PathLike | None,
) -> str:
    """No message here repeats a value that may be a credential."""
    if basic_auth is not None and bearer_token is not None:
        raise ArgumentError("both basic_auth and bearer_token are given; keep one")
    if basic_auth is not None and not (
        isinstance(basic_auth, tuple | list) and len(basic_auth) == 2
    ):
        raise ArgumentError("basic_auth is a pair: (user, password)")
    if not isinstance(headers, Mapping | None):
        raise ArgumentError("headers is a dict of names and values")
    headers = dict(headers or {})
    texts = [url, bearer_token or "", *(basic_auth or ()), *headers, *headers.values()]
    if not all(isinstance(text, str) for text in texts):
        raise ArgumentError("the URL, credentials and headers must all be text")
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    secs = timeout if isinstance(timeout, int | float) else duration_secs("timeout", timeout)
    if not 0 < secs <= _MAX_TIMEOUT_SECS:
        raise ArgumentError(f"timeout={timeout!r}; give seconds, above 0 and up to a day")
    return json.dumps(
        {
            "url": url.removeprefix(SCHEME_PREFIX),
            "basic_auth": basic_auth,
            "bearer_token": bearer_token,
            "headers": headers,
            "timeout_ms": math.ceil(secs * 1000),
            "ca_pem": None if ca_file is None else _text_of("ca_file", ca_file),
        }
    )


def _text_of(option: str, path: PathLike) -> str:
    try:
        return Path(path_text(path)).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ArgumentError(f"cannot read the {option}: {error.strerror}") from None


def _flag(text: str) -> bool:
    return bool(["false", "true"].index(text.lower() or "true"))


def _from_url(
    make: Callable[..., _T], text: str, own: Mapping[str, Callable[[str], object]], **given: Any
) -> _T:
    """Read ``URL#option=value&...``, the form in which commands take a server."""
    url, _, fragment = text.partition("#")
    known = {"timeout": str, "ca_file": str, "bearer_token_file": str, **own}
    headers = {}
    for pair in filter(None, fragment.split("&")):
        name, _, value = map(unquote, pair.partition("="))
        if name.startswith("header."):
            headers[name.removeprefix("header.")] = value
        elif name not in known:
            raise ArgumentError(
                f"an option after # in the URL is unknown; there are {', '.join(known)} and "
                "header.NAME (percent-encode a # in a password)"
            )
        else:
            try:
                given[name] = known[name](value)
            except ValueError:
                raise ArgumentError(f"{name}={value} in the URL is not a valid value") from None
    if "bearer_token_file" in given:
        given["bearer_token"] = _text_of("bearer_token_file", given.pop("bearer_token_file"))
    return make(url, headers=headers, **given)


def source_from_url(
    text: str,
    *,
    selector: Sequence[str] | None = None,
    start: Time | None = None,
    end: Time | None = None,
) -> RemoteRead | str:
    """The server that a ``prometheus+http(s)://`` source names; any other text as it is."""
    if not text.startswith(SCHEME_PREFIX):
        return text
    own: dict[str, Callable[[str], object]] = {"slice": str, "skip_native_histograms": _flag}
    return _from_url(RemoteRead, text, own, selector=selector, start=start, end=end)


def receiver_from_url(text: str) -> RemoteWrite | None:
    """The receiver that an ``http(s)://`` or ``prometheus+http(s)://`` destination names."""
    if not text.lower().startswith((SCHEME_PREFIX, "http://", "https://")):
        return None
    return _from_url(RemoteWrite, text, {"max_samples": int, "utf8_names": _flag})
