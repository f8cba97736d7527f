"""Loading history into an index, resumably and exactly once."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Literal, TypeAlias, TypedDict, Unpack

from sortsplit import _core
from sortsplit._arguments import PathLike, Size, StorageOptions
from sortsplit._backfill_report import BackfillReport
from sortsplit._executor import pool_on
from sortsplit._fanout import Fanout
from sortsplit._index import Index
from sortsplit._remote import RemoteRead
from sortsplit._source import ReadingOptions, listed, places, spelled_out
from sortsplit._summary import SourceSummary

Source: TypeAlias = PathLike | Index | RemoteRead
Changed: TypeAlias = Literal["report", "load", "replace"]


class BackfillOptions(TypedDict):
    """See :func:`backfill`."""

    memory_limit: Size
    changed: Changed
    dry_run: bool


def backfill(
    sources: Source | Iterable[Source],
    destination: Index | PathLike,
    *,
    executor: Executor | None = None,
    memory_limit: Size = "2GiB",
    changed: Changed = "report",
    dry_run: bool = False,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> BackfillReport:
    """Load the sources that the destination does not have yet, each row exactly once.

    A file is known by what it holds, so one that has grown loads its new records only.
    A source that fails stores nothing and does not stop the others: look at the report's
    ``failures``, or call its ``check()``. After a failure or a kill, call this again.

    Each file's time column gets the index's name for it. A file that fails settles no column's
    type, though under an executor files that load beside it may take its types.

    Args:
        sources: Files, folders, globs, object-store URLs, pipes, TSDB blocks, indexes and servers.
        destination: An ``Index``, the location of one, or a ``Fanout``.
        executor: Runs the tasks. Its workers must reach the sources, the index and its metastore.
        memory_limit: For each running task.
        changed: For a source that was loaded with other content or reading options.
            ``"replace"`` swaps its old rows for its new ones, and ``"load"`` keeps both.
        dry_run: Read and count, but write nothing.
        storage_options: Settings of the object store that the sources are in.
        reading: See :class:`ReadingOptions`.
    """
    options = BackfillOptions(memory_limit=memory_limit, changed=changed, dry_run=dry_run)
    load = prepare(listed(sources), options, reading, storage_options)
    if not isinstance(destination, Index):
        destination = Index.open(destination, storage_options=storage_options)
    return run(load, destination, executor, load.summary(destination._inner, {}))


def prepare(
    sources: Sequence[Source],
    options: BackfillOptions,
    reading: ReadingOptions,
    storage_options: StorageOptions | None,
) -> _core.Backfill:
    """Check the arguments of a backfill, before any index is opened or created."""
    files = (source for source in sources if not isinstance(source, RemoteRead))
    paths, storage = places(files, storage_options)
    remotes = [source._inner for source in sources if isinstance(source, RemoteRead)]
    return _core.Backfill(paths, remotes, spelled_out(reading), storage, options)


def run(
    load: _core.Backfill,
    index: Index | None,
    executor: Executor | None,
    summary: SourceSummary | None,
) -> BackfillReport:
    """Carry a backfill out. A dry run may lack the index."""
    started = time.monotonic()
    with pool_on(executor, index, _core.run_backfill_task) as pool:
        report = load.run(None if index is None else index._inner, pool)
    if (
        summary
        and index is not None
        and index.window
        and report.num_splits
        and not summary.is_whole
    ):
        # The splits that were stored tell more than the first rows did.
        secs = int(index.window.total_seconds())
        if advice := _core.window_advice(secs, report.num_splits, report.rows_stored):
            summary = replace(summary, advice=(*summary.advice, advice))
    report = replace(report, summary=summary)
    if isinstance(index, Fanout) and not report.dry_run:
        report = replace(report, deliveries=index.sync(), seconds=time.monotonic() - started)
    return report
