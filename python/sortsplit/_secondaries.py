"""The destinations of a fan-out or a send, and how their requests are retried."""

import numbers
import os
import re
from dataclasses import dataclass

from sortsplit import _core
from sortsplit._arguments import Place, StorageOptions, path_text, place
from sortsplit._quickwit import Quickwit, quickwit_from_url
from sortsplit._remote import RemoteRead, RemoteWrite
from sortsplit._remote_url import receiver_from_url
from sortsplit.errors import ArgumentError


@dataclass(frozen=True, kw_only=True)
class Retry:
    """When a delivery's request is tried again. Only transient failures are."""

    attempts: int = 6
    """Tries per request, the first included."""
    base_secs: float = 0.2
    """Retry ``n``, from 0, waits a random time up to ``base_secs * 2**n``."""
    cap_secs: float = 20
    """The longest of those waits."""
    budget_ratio: float = 0.1
    """The retries that each first try earns for its destination."""

    def __post_init__(self) -> None:
        if not isinstance(self.attempts, int) or not 1 <= self.attempts <= 1000:
            raise ArgumentError(f"attempts={self.attempts!r}; give a whole number from 1 to 1000")
        for name, most in (("base_secs", 3600), ("cap_secs", 3600), ("budget_ratio", 10)):
            value = getattr(self, name)
            if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most:
                raise ArgumentError(f"{name}={value!r}; give a number from 0 to {most}")


def described(
    secondary: object, storage_options: StorageOptions | None
) -> _core.Index | _core.Quickwit | _core.RemoteRead | _core.RemoteWrite | tuple[Place, str | None]:
    """A destination in the form that the core takes."""
    if isinstance(secondary, str):
        secondary = (
            quickwit_from_url(secondary, storage_options)
            or receiver_from_url(secondary)
            or secondary
        )
    if isinstance(secondary, Quickwit | RemoteRead | RemoteWrite):
        return secondary._inner
    if isinstance(secondary, str | os.PathLike):
        location, _, metastore = path_text(secondary).partition("#metastore=")
        if "://" in location.partition("#")[2]:
            raise ArgumentError("a secondary has a URL after #; write LOCATION#metastore=URL")
        if re.match(r"[^/\\]*(:\d+(/|$)|:[^/\\]*@)", location):
            raise ArgumentError(
                "a secondary looks like a server without a scheme; begin it with prometheus+http://"
                " or, if it is a folder, with ./"
            )
        return place(location, storage_options), metastore or None
    index = getattr(secondary, "_inner", None)
    if isinstance(index, _core.Index) and not hasattr(secondary, "_fanout"):
        return index
    raise ArgumentError(
        f"a {type(secondary).__name__} cannot be a secondary; pass an Index, a RemoteWrite, a "
        "RemoteRead, a Quickwit, a path or a URL"
    )
