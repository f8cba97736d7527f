"""An index whose new rows also go to other destinations."""

import atexit
import functools
import numbers
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from sortsplit import _core
from sortsplit._accounts import DeliveryReport
from sortsplit._arguments import PathLike, Place, StorageOptions, path_text, place
from sortsplit._feedback import warn
from sortsplit._index import Index
from sortsplit._remote import RemoteRead, RemoteWrite
from sortsplit._remote_url import receiver_from_url
from sortsplit._sources import LoadedSource, Unloaded
from sortsplit.errors import ArgumentError

Delivery: TypeAlias = Literal["independent", "joined"]
Secondary: TypeAlias = Index | RemoteRead | RemoteWrite | PathLike

_EXIT_PATIENCE_SECS = 30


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


class Fanout(Index):
    """The index ``primary``, with what is appended through it also delivered to ``secondaries``.

    ``select()`` merges all that can be read, with each sample once. A secondary that fails is left
    out whole, and named in the result's ``warnings``. Everything else acts on the primary alone.
    The end of a ``with`` block calls :meth:`sync`, and warns of what is left.

    Args:
        primary: It commits first, records what the others are owed, and is authoritative.
        secondaries: Indexes, ``RemoteWrite`` receivers and ``RemoteRead`` servers. A path or
            object-store URL names an index, which is created like the primary if there is none;
            add ``#metastore=URL`` if it has one. An ``http(s)://`` URL names a receiver.
        delivery: ``"independent"`` delivers in the background. With ``"joined"`` an append returns
            once every destination has acknowledged, and is safe to repeat if it raises.
        retry: The retry policy of deliveries.
        storage_options: For secondaries that are given as object-store URLs.
    """

    def __init__(
        self,
        primary: Index,
        secondaries: Iterable[Secondary] | Secondary,
        *,
        delivery: Delivery = "independent",
        retry: Retry | None = None,
        storage_options: StorageOptions | None = None,
    ) -> None:
        if not isinstance(primary, Index) or isinstance(primary, Fanout):
            raise ArgumentError(f"the primary is a {type(primary).__name__}; pass an Index")
        if not isinstance(retry, Retry | None):
            raise ArgumentError(f"retry is a {type(retry).__name__}; pass a Retry")
        if isinstance(secondaries, str) or not isinstance(secondaries, Iterable):
            secondaries = [secondaries]
        self._primary, self._secondaries = primary, [*secondaries]
        self._options = {"delivery": delivery, "retry": retry, "storage_options": storage_options}
        described = [_described(secondary, storage_options) for secondary in self._secondaries]
        self._fanout = _core.Fanout(primary._inner, described, delivery, retry or Retry())
        self._inner = self._fanout.through(primary._inner)

    @property
    def primary(self) -> Index:
        """The primary. What is appended to it directly goes nowhere else."""
        return self._primary

    def status(self) -> DeliveryReport:
        """Where each destination stands, by the primary's records alone."""
        return DeliveryReport(tuple(self._fanout.status()))

    def sync(self, *, resend: bool = False) -> DeliveryReport:
        """Deliver all that is pending, and with ``resend`` also what was rejected.

        A destination that fails does not raise: look at the report, or call its ``check()``.
        """
        return DeliveryReport(tuple(self._fanout.sync(bool(resend))))

    def unload(self, source: PathLike | RemoteRead | LoadedSource) -> Unloaded:
        """As :meth:`Index.unload`, and then :meth:`sync`, so that secondaries follow."""
        unloaded = super().unload(source)
        self.sync()
        return unloaded

    def reconcile(self) -> DeliveryReport:
        """As :meth:`status`, checked against what each secondary index really holds."""
        return DeliveryReport(tuple(self._fanout.reconcile()))

    def discard(self, destination: str) -> int:
        """Give up the pending and rejected rows of a destination, and return how many they were.

        ``destination`` is its name in a report. The rows stay in the primary.
        """
        return self._fanout.discard(path_text(destination), False)

    def redirect(self, destination: str) -> int:
        """As :meth:`discard`, but this fan-out's secondaries are owed the rows instead.

        It is for a destination that was mistyped or has moved. :meth:`sync` then delivers.
        """
        return self._fanout.discard(path_text(destination), True)

    def __exit__(self, *exception: object) -> None:
        if exception[0] is None and not (report := self.sync()).complete:
            warn(f"some rows are not delivered:\n{report}")
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        reopen: Any = Fanout
        return functools.partial(reopen, **self._options), (self._primary, self._secondaries)

    def __repr__(self) -> str:
        readers = [s for s in self._secondaries if isinstance(s, RemoteRead)]
        return f"Fanout({self._primary!r}, {[*self._inner.owes()[0], *readers]!r})"

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.status()._repr_html_()


def _described(
    secondary: Secondary, storage_options: StorageOptions | None
) -> _core.Index | _core.RemoteRead | _core.RemoteWrite | tuple[Place, str | None]:
    if isinstance(secondary, str):
        secondary = receiver_from_url(secondary) or secondary
    if isinstance(secondary, RemoteRead | RemoteWrite):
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
    if isinstance(secondary, Index) and not isinstance(secondary, Fanout):
        return secondary._inner
    raise ArgumentError(
        f"a {type(secondary).__name__} cannot be a secondary; pass an Index, a RemoteWrite, a "
        "RemoteRead, a path or a URL"
    )


@atexit.register
def _finish_deliveries() -> None:
    if not _core.wait_for_deliveries(_EXIT_PATIENCE_SECS):
        warn("exiting with deliveries under way; they stay owed until sync() is called")
