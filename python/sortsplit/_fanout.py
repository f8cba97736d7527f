"""An index whose new rows also go to other destinations."""

import atexit
import functools
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from sortsplit import _core
from sortsplit._accounts import DeliveryReport
from sortsplit._arguments import PathLike, StorageOptions, path_text
from sortsplit._feedback import warn
from sortsplit._index import Index
from sortsplit._quickwit import Quickwit
from sortsplit._remote import RemoteRead, RemoteWrite
from sortsplit._secondaries import Retry as Retry, described
from sortsplit._sources import LoadedSource, Unloaded
from sortsplit.errors import ArgumentError

Delivery: TypeAlias = Literal["independent", "joined"]
Secondary: TypeAlias = Index | Quickwit | RemoteRead | RemoteWrite | PathLike

_EXIT_PATIENCE_SECS = 30


class Fanout(Index):
    """The index ``primary``, with what is appended through it also delivered to ``secondaries``.

    ``select()`` merges all that can be read, with each sample once. A secondary that fails is left
    out whole, and named in the result's ``warnings``. Everything else acts on the primary alone.
    The end of a ``with`` block calls :meth:`sync`, and warns of what is left.

    Args:
        primary: It commits first, records what the others are owed, and is authoritative.
        secondaries: Indexes, and ``RemoteWrite``, ``RemoteRead`` and ``Quickwit`` servers. A path
            or object-store URL names an index, which is created like the primary if there is none;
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
        given = [described(secondary, storage_options) for secondary in self._secondaries]
        self._fanout = _core.Fanout(primary._inner, given, delivery, retry or Retry())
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


@atexit.register
def _finish_deliveries() -> None:
    if not _core.wait_for_deliveries(_EXIT_PATIENCE_SECS):
        warn("exiting with deliveries under way; they stay owed until sync() is called")
