"""Prometheus servers that are given as one URL, with their options after a ``#``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote

from sortsplit._arguments import Time
from sortsplit._remote import RemoteRead, RemoteWrite, file_text
from sortsplit.errors import ArgumentError

SCHEME_PREFIX = "prometheus+"
_T = TypeVar("_T")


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
        given["bearer_token"] = file_text("bearer_token_file", given.pop("bearer_token_file"))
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
    own: dict[str, Callable[[str], object]] = {
        "max_samples": int,
        "max_in_flight": int,
        "utf8_names": _flag,
        "protocol": str,
    }
    return _from_url(RemoteWrite, text, own)
