"""Indexes: splits under a metastore."""

from collections.abc import Iterable
from concurrent.futures import Executor
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import pyarrow as pa

from sortsplit import _core
from sortsplit._accounts import DeliveryReport
from sortsplit._appender import Appender
from sortsplit._arguments import (
    Duration,
    PathLike,
    Place,
    StorageOptions,
    Time,
    path_text,
    place,
    rows,
    storage_settings,
)
from sortsplit._arrow import Data
from sortsplit._display import html_table
from sortsplit._executor import pool_on
from sortsplit._feedback import warn
from sortsplit._history import Commit, IndexVerification, Repair
from sortsplit._index_display import tables
from sortsplit._index_options import AppendOptions, CompactOptions, IndexOptions
from sortsplit._index_reports import Collected, Compaction, Explanation, SchemaChange
from sortsplit._mending import Deletion, Expiry, RewriteOptions, Rewriting
from sortsplit._metadata import SplitMetadata
from sortsplit._options import WriteOptions
from sortsplit._quickwit import Quickwit
from sortsplit._remote import RemoteRead, RemoteWrite
from sortsplit._schema import SortSchema
from sortsplit._secondaries import Retry, described
from sortsplit._series import Exemplar, ExemplarSeries, SeriesSet
from sortsplit._server import ServeOptions, Server
from sortsplit._sources import LoadedSource, Unloaded
from sortsplit._values import EPOCH
from sortsplit.errors import ArgumentError

if TYPE_CHECKING:
    import pyarrow.dataset


class Index:
    """Splits in a folder or bucket, and a metastore that says which are live.

    Any number of threads and processes may append, read and compact at once. An index can be
    pickled; the pickle holds the credentials that it was opened with.
    """

    _inner: _core.Index

    def __init__(self, *_arguments: object, **_options: object) -> None:
        raise ArgumentError("use Index.create() or Index.open()")

    @staticmethod
    def _wrap(inner: _core.Index) -> "Index":
        index = object.__new__(Index)
        index._inner = inner
        return index

    @staticmethod
    def create(
        location: PathLike,
        schema: SortSchema | str,
        *,
        metastore: PathLike | None = None,
        storage_options: StorageOptions | None = None,
        exist_ok: bool = False,
        **settings: Unpack[IndexOptions],
    ) -> "Index":
        """Create an index.

        Args:
            location: A folder, or an object-store URL.
            schema: The order of new splits. :meth:`rewrite` can change it, as it can the window
                and the options. The other settings are fixed.
            window: No split crosses a window. A part of a day, whole days, or None. By default
                ``"1d"``, and ``"15m"`` in the Quickwit layout.
            metastore: A ``postgresql://`` URL or a SQLite file. By default a SQLite file in
                a local ``location``. An index in a bucket needs none: each machine keeps a cache.
            options: How splits are written.
            storage_options: Settings of the object store.
            exist_ok: Open the index if there is one. Its settings stay, and any that differ warn.
            time_column: The time column, if it is not found by itself.
            time_unit: The unit of integer times, if their size does not show it.
            tags: The columns and map keys that identify a series, in place of the default choice.
            duplicates: ``"keep"`` by default. ``"drop"`` removes exact repeats within a commit and
                at compaction. ``"error"`` refuses a commit that gives a series two values at one
                time.
            max_age: Refuse rows that are older than this.
            target_split_size: Appends cut splits to this size, and compaction merges up to it;
                128 MiB by default.
        """
        if settings.get("window", "auto") is None:
            settings["window"] = "none"
        at = _address(location, metastore, storage_options)
        inner, differences = _core.Index.create(*at, SortSchema(schema), settings, bool(exist_ok))
        for difference in differences:
            warn(difference)
        return Index._wrap(inner)

    @staticmethod
    def open(
        location: PathLike,
        *,
        metastore: PathLike | None = None,
        storage_options: StorageOptions | None = None,
        unchecked: bool = False,
    ) -> "Index":
        """Open an index, with its ``metastore`` if it has one. A new SQLite file fills itself.

        ``unchecked`` also opens a damaged index, so that you can :meth:`verify` and :meth:`repair`
        it.
        """
        opener = _core.Index.open_unchecked if unchecked else _core.Index.open
        return Index._wrap(opener(*_address(location, metastore, storage_options)))

    @staticmethod
    def rebuild(
        location: PathLike,
        *,
        metastore: PathLike | None = None,
        storage_options: StorageOptions | None = None,
    ) -> "Index":
        """Fill a new or lost metastore from the index's log and footers, and open the index."""
        return Index._wrap(_core.Index.rebuild(*_address(location, metastore, storage_options)))

    @property
    def location(self) -> str:
        """The index's absolute path or URL."""
        return self._inner.location

    @property
    def uid(self) -> str:
        """An id that stays the same when the index is moved or rebuilt."""
        return self._inner.uid

    @property
    def schema(self) -> SortSchema:
        """The order of new splits."""
        return SortSchema(self._inner.schema())

    @property
    def window(self) -> timedelta | None:
        """The length of the windows."""
        secs = self._inner.window_secs()
        return None if secs is None else timedelta(seconds=secs)

    @property
    def options(self) -> WriteOptions:
        """How splits are written."""
        return self._inner.options()

    def set_schema(self, schema: SortSchema | str) -> None:
        """Change the order of new splits, also those of open appenders. Old splits keep theirs."""
        self._inner.set_schema(str(SortSchema(schema)))

    def schema_history(self) -> list[SchemaChange]:
        """Every schema that the index has had, oldest first."""
        return self._inner.schema_history()

    def append(self, data: Data, **options: Unpack[AppendOptions]) -> list[SplitMetadata]:
        """Store a table or a stream in one commit, and return the new splits.

        The options are ``batch_id``, ``memory_limit`` and ``time_unit``, as for :meth:`appender`.
        A repeated batch returns no splits.

        An append without an id that repeats an earlier commit's rows is stored, with a warning.
        """
        with self.appender(**options) as appender:
            appender.append(data)
        return appender.splits

    def appender(self, **options: Unpack[AppendOptions]) -> Appender:
        """Begin a commit of several tables or streams.

        Args:
            batch_id: Makes the commit safe to repeat: the same rows under the same id are stored
                once, and other rows under it raise :class:`ConflictError`.
            memory_limit: Rows are written before they need more than this; 1 GiB by default.
            time_unit: The unit of these rows' integer times, in place of the index's.
        """
        return Appender(self._inner.appender(options))

    def splits(
        self, selector: str | None = None, *, start: Time | None = None, end: Time | None = None
    ) -> list[SplitMetadata]:
        """The live splits that may hold matching rows, oldest commit first. No file is opened.

        ``selector`` is a Prometheus series selector. ``start`` is inclusive and ``end`` exclusive.
        """
        return list(map(SplitMetadata, self._inner.splits(rows(selector, start, end))))

    def scan(
        self,
        selector: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        columns: Iterable[str] | None = None,
    ) -> pa.RecordBatchReader:
        """Stream the matching rows, split by split, as the index is at this call."""
        return self._inner.scan(rows(selector, start, end), columns)

    def explain(
        self,
        selector: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        columns: Iterable[str] | None = None,
    ) -> Explanation:
        """What :meth:`scan` would skip at each level, and what it would read."""
        return self._inner.explain(rows(selector, start, end), columns)

    def select(
        self, selector: str | None = None, *, start: Time | None = None, end: Time | None = None
    ) -> SeriesSet:
        """The matching series in label order, merged across splits and schemas.

        Rows without a time or a value are left out. Of several values at one time the greatest is
        returned, and the result's ``warnings`` say so. The answer may be larger than memory: a
        large one is sorted through files in ``TMPDIR``, and each series is loaded when you come to
        it.

        Raises:
            DataError: Rows of one series and time differ in a column that is not a tag, such
                as a float ``le``, so they are probably two series.
        """
        return SeriesSet(self._inner.select(rows(selector, start, end)))

    def exemplars(
        self, selector: str | None = None, *, start: Time | None = None, end: Time | None = None
    ) -> list[ExemplarSeries]:
        """The exemplars of the matching rows, by series in label order."""
        return [
            ExemplarSeries(
                labels, [Exemplar(own, value, np.datetime64(ns, "ns")) for own, value, ns in found]
            )
            for labels, found in self._inner.exemplars(rows(selector, start, end))
        ]

    def label_names(
        self, selector: str | None = None, *, start: Time | None = None, end: Time | None = None
    ) -> list[str]:
        """The labels that matching rows have, sorted. The metric's name is ``__name__``."""
        return self._inner.label_names(rows(selector, start, end))

    def label_values(
        self,
        name: str,
        selector: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
    ) -> list[str]:
        """The values that matching rows have for a label, sorted."""
        return self._inner.label_values(name, rows(selector, start, end))

    def costs(self, by: str = "metric_name") -> pa.Table:
        """The ``rows``, ``series`` and ``size_bytes`` of each value of a label, largest first.

        The bytes add up to the size of the live splits, all of which are read. Rows without the
        label have a null value. Pages mix a label's values, so each value's rows are encoded alone,
        and each stored column is shared out in proportion. Dropping a value saves about that much,
        and less where it shares bytes with others.
        """
        return pa.Table.from_batches([_core.index_costs(self._inner, by)])

    def start_time(self) -> datetime | None:
        """The earliest time of any row, rounded down to microseconds. None if there is none."""
        nanos = self._inner.time_range_nanos()
        return None if nanos is None else _time(nanos[0])

    def end_time(self) -> datetime | None:
        """The latest time of any row, rounded down to microseconds. None if there is none.

        The ``end`` of a query is exclusive, so a query that ends here leaves that row out.
        """
        nanos = self._inner.time_range_nanos()
        return None if nanos is None else _time(nanos[1])

    def to_pyarrow_dataset(
        self, selector: str | None = None, *, start: Time | None = None, end: Time | None = None
    ) -> "pyarrow.dataset.Dataset":
        """The rows that :meth:`scan` would return, for DuckDB, Polars and pyarrow.

        Each file carries its bounds, so an engine's own filter skips files without opening them.

        pyarrow does not list the fragments of a filtered dataset, but its ``files`` are there.
        """
        # Importing pyarrow.dataset takes longer than most queries.
        from sortsplit._dataset import dataset_of

        return dataset_of(self._inner, rows(selector, start, end))

    def export(
        self,
        folder: PathLike,
        *,
        overwrite: bool = False,
        storage_options: StorageOptions | None = None,
    ) -> list[SplitMetadata]:
        """Copy exactly the live splits into a folder for other engines, and return the copies.

        The folder may hold nothing else. ``overwrite`` deletes the copies of an earlier export that
        are outdated or changed. ``storage_options`` are the index's own by default.
        """
        storage = None if storage_options is None else storage_settings(storage_options)
        exported = self._inner.export(path_text(folder), storage, bool(overwrite))
        return list(map(SplitMetadata, exported))

    def compact(
        self, *, executor: Executor | None = None, **options: Unpack[CompactOptions]
    ) -> Compaction:
        """Merge splits of the same schema and window, up to the target size.

        Every row and ``timeseries_id`` is kept. A split over 128 KiB is left alone until there is
        half as much to add to it, so the rewrites of a row grow with the logarithm of the split's
        size. Replaced files stay on disk until :meth:`gc`.

        Args:
            target_split_size: Takes the place of the index's own.
            full: Rewrite large splits even to add small ones.
            executor: Shares the windows among its workers, which must reach the index and its
                metastore.
        """
        with pool_on(executor, self, _core.run_compact_task) as pool:
            return _core.compact(self._inner, options, pool)

    def delete(
        self,
        selector: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        dry_run: bool = False,
    ) -> Deletion:
        """Remove the rows that :meth:`scan` would return, in one commit.

        It needs a selector or a time. Until :meth:`gc`, the old files stay on disk and
        :meth:`restore` can undo it. ``dry_run`` only counts.

        Checkpoints and batch ids stay, so a repeated backfill or append does not bring the rows
        back. Rows that are appended while it runs count as having come after it.

        It refuses what is likely to remove more than was meant: a number that is not clearly a
        time, such as ``end=2024``, or a test that every row passes because the index has no such
        label, such as ``{hots!="web-3"}``.
        """
        return _core.delete(self._inner, rows(selector, start, end), bool(dry_run))

    def send(
        self,
        destination: "Index | Quickwit | RemoteWrite | PathLike",
        selector: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        restart: bool = False,
        retry: Retry | None = None,
        storage_options: StorageOptions | None = None,
    ) -> DeliveryReport:
        """Send the rows that :meth:`scan` would return to any destination that a ``Fanout`` takes.

        An index gets only the rows that it lacks, and is created like this one if there is none.
        To a remote write receiver, a send that was stopped goes on where it was, unless
        ``restart`` is set. Rejected samples are in the report, and any other failure raises.
        """
        given, wanted = described(destination, storage_options), rows(selector, start, end)
        accounts = _core.send(self._inner, given, wanted, bool(restart), retry or Retry())
        if not (report := DeliveryReport(tuple(accounts))).ok:
            warn(f"{report[0].rows_rejected:,} rejected rows are not delivered: {report[0].error}")
        return report

    def sources(self) -> list[LoadedSource]:
        """The files, and the slices of remote reads, that backfills have loaded."""
        return _core.loaded_sources(self._inner)

    def unload(self, source: PathLike | RemoteRead | LoadedSource) -> Unloaded:
        """Remove a source's rows and forget it, in one commit, so that it can load again.

        ``source`` is an entry of :meth:`sources`, its path or its id, or else a ``RemoteRead``,
        which stands for every slice that reaches into its time.

        Under ``duplicates="drop"``, a row that several sources brought stays until the last of them
        is unloaded, and for good if it was also appended without a source. An index whose last rows
        are unloaded forgets its columns, so the next load may give them other types.
        """
        if isinstance(source, RemoteRead):
            return _core.unload(self._inner, source._inner)
        name = source.id if isinstance(source, LoadedSource) else path_text(source)
        return _core.unload(self._inner, name)

    def expire(self, before: Time, *, dry_run: bool = False) -> Expiry:
        """Drop the windows that end at or before this time, and return the list of their splits.

        Until :meth:`gc`, their files stay on disk and :meth:`restore` can undo it. ``dry_run`` only
        lists them.

        Without windows it drops the splits that lie wholly before that time. Rows with a null time
        stay, and batch ids are remembered.
        """
        splits, commit = _core.expire(self._inner, before, bool(dry_run))
        return Expiry(map(SplitMetadata, splits), commit, bool(dry_run))

    def rewrite(
        self,
        schema: SortSchema | str | None = None,
        *,
        executor: Executor | None = None,
        **options: Unpack[RewriteOptions],
    ) -> Rewriting:
        """Write anew the splits that are not as asked for. After a kill, call it again.

        Without ``start`` and ``end``, what is given also becomes the index's setting. Otherwise the
        settings stay, so a later compaction or delete in those windows writes with the index's own
        options again. With no arguments, every split gets the index's present order and types.
        Sources, checkpoints and batch ids are kept.

        Each window is swapped in one commit, so a reader sees every row once, though some windows
        may be old and some new. An append that was begun under another window may raise
        :class:`ConflictError`.

        Where labels change, ``timeseries_id`` is computed again. Dropping a tag may join series,
        and the index's setting for duplicates then applies.

        Args:
            schema: The order; by default the index's.
            window: Another window, or None for none. It cannot go with ``start`` or ``end``.
            options: Another encoding, such as ``WriteOptions(effort="smallest")``.
            rename: New names of tags or payload columns, by their old names. A name that is in
                use joins the two columns, and a row that would get two values is an error.
            drop: Tags or payload columns to remove.
            start: Only the windows that begin at or after this time.
            end: Only the windows that end at or before this time.
            memory_limit: For each running task; 1 GiB by default.
            executor: Shares the windows among its workers.
        """
        if options.get("window", "auto") is None:
            options["window"] = "none"
        order = None if schema is None else SortSchema(schema)
        with pool_on(executor, self, _core.run_rewrite_task) as pool:
            return _core.rewrite(self._inner, order, options, pool)

    def gc(self, grace: Duration = "1h") -> Collected:
        """Delete the files that were replaced, expired or abandoned at least ``grace`` ago.

        A read that takes longer than ``grace`` may fail. It never deletes a living writer's file,
        one that a fan-out still owes, or one that the index did not write. The result says what
        was held back, and until when.
        """
        return self._inner.gc(grace)

    def history(self, limit: int | None = None) -> list[Commit]:
        """Every commit, or the last ``limit`` of them, oldest first."""
        return _core.history(self._inner, limit)

    def restore(self, number: int) -> Commit:
        """Make the index as it was after a commit, and return the new commit that does so.

        Rows, columns, settings, batch ids and a backfill's checkpoints all go back, so what is
        undone can be loaded again. If :meth:`gc` has taken a file that it needs, it raises
        :class:`NotFoundError` and changes nothing.
        """
        return _core.restore(self._inner, number)

    def verify(self, *, executor: Executor | None = None) -> IndexVerification:
        """Check the log, the metastore and every page of the live splits.

        ``executor`` shares the splits among its workers.
        """
        with pool_on(executor, None, _core.run_verify_task) as pool:
            return _core.verify_index(self._inner, pool)

    def repair(self, *, executor: Executor | None = None) -> Repair:
        """Mend what :meth:`verify` finds, and report what is gone.

        - A missing or changed log record is written again from the metastore, and a damaged log
          checkpoint is replaced.
        - A lost, damaged or disagreeing metastore is filled anew from the log and the footers. Stop
          other writers first.
        - A record that is in neither is marked as ``lost`` if its outcome is known. Otherwise the
          repair refuses, and changes nothing.
        - If compaction wrote a lost or damaged split and gc has not taken its inputs, those become
          live again.
        - Any other such split is taken out, and stays on disk until :meth:`gc`.

        The next backfill replaces each source that lost rows, whatever its ``changed`` says. Rows
        that were deleted or expired from it stay out. Only those come back whose series were not
        recorded: after a delete that tested more than labels or took over 200,000 series, after an
        expiry without windows, or once the labels were rewritten.
        """
        with pool_on(executor, None, _core.run_verify_task) as pool:
            return _core.repair(self._inner, pool)

    def describe(self) -> dict[str, Any]:
        """The settings, columns, schema history, times and totals, in types that JSON holds."""
        start, end = self.start_time(), self.end_time()
        return {
            **self._inner.describe(),
            "start_time": start and start.isoformat(),
            "end_time": end and end.isoformat(),
            "schema_history": [
                {"schema": str(c.schema), "commit": c.commit, "time": c.time.isoformat()}
                for c in self.schema_history()
            ],
        }

    def serve(self, **options: Unpack[ServeOptions]) -> Server:
        """Start a server that answers Prometheus's remote read and its calls for labels.

        Args:
            listen: ``"127.0.0.1:9201"`` by default. Port 0 picks a free one.
            token_file: Clients must send the bearer token in this file.
            allow_anonymous: Serve other machines without a token.
            allow_hosts: Names by which clients without a token reach the server.
            tls_cert: Speak HTTPS, with the PEM certificate chain in this file.
            tls_key: The file of the certificate's private key.
            max_body_size: Of a request as it is sent; 16 MiB by default.
            max_decompressed_size: Of a request; 64 MiB by default.
            max_samples: In one answer; 50 million by default.
            max_connections: 512 by default.
            client_timeout: How long a slow client is waited for; 30 seconds by default.
            query_timeout: How long a whole answer may take; 5 minutes by default.
            receive: Also take remote write and OTLP, and compact and collect in the background.
            gc_grace: How long the files that this replaces are kept; an hour by default.
        """
        return Server(self._inner, options)

    def close(self) -> None:
        """Close idle connections to the metastore. A later call opens new ones."""
        self._inner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (*self._inner.address(), *self._inner.owes())

    def __repr__(self) -> str:
        return f"Index({self.location!r})"

    def _repr_html_(self) -> str:
        return "".join(html_table(lines, header) for header, lines in tables(self.describe()))


def _time(nanos: int) -> datetime:
    try:
        return EPOCH + timedelta(microseconds=nanos // 1000)
    except OverflowError:
        return (datetime.min if nanos < 0 else datetime.max).replace(tzinfo=UTC)


def _address(
    location: PathLike, metastore: PathLike | None, storage: StorageOptions | None
) -> tuple[Place, str | None]:
    return place(location, storage), None if metastore is None else path_text(metastore)


def _reopen(at: Place, metastore: str | None, owed_to: list[str], skips_repeats: bool) -> Index:
    return Index._wrap(_core.Index.open(at, metastore).owing(owed_to, skips_repeats))
