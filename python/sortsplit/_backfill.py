"""Loading history into an index, resumably and exactly once."""

import contextlib
import json
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Literal, TypeAlias, Unpack

from sortsplit import _core
from sortsplit._backfill_report import BackfillReport, SourceReport
from sortsplit._executor import Pool
from sortsplit._fanout import Fanout
from sortsplit._index import Index
from sortsplit._options import PathLike, StorageOptions, path_text
from sortsplit._quantities import size_bytes
from sortsplit._remote import RemoteRead
from sortsplit._schema import LOGS, METRICS, TRACES, SortSchema
from sortsplit._source import ReadingOptions, listed, reading_json
from sortsplit.errors import ArgumentError

Source: TypeAlias = PathLike | RemoteRead
Changed: TypeAlias = Literal["report", "load"]

_LEAST_MEMORY = 16 << 20


def backfill(
    sources: Source | Iterable[Source],
    destination: Index | PathLike,
    *,
    executor: Executor | None = None,
    memory_limit: int | str = "2GiB",
    changed: Changed = "report",
    dry_run: bool = False,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> BackfillReport:
    """Load the sources that the destination does not have yet, each row exactly once.

    A source that fails stores nothing and does not stop the others: look at the report's
    ``failures``, or call its ``check()``. After a failure or a kill, call this again.

    Args:
        sources: Files, folders, globs, object-store URLs and ``RemoteRead`` servers.
        destination: An ``Index``, the location of one, or a ``Fanout``.
        executor: Runs the tasks. Its workers must reach the sources, the index and its metastore.
        memory_limit: For each running task.
        changed: ``"load"`` loads all of a file whose path was loaded with other content.
        dry_run: Read and count, but write nothing.
        storage_options: Settings of the object store that the sources are in.
        reading: See :class:`ReadingOptions`.
    """
    if not isinstance(destination, Index):
        destination = Index.open(path_text(destination), storage_options=storage_options)
    return load(
        listed(sources),
        destination,
        executor=executor,
        memory_limit=memory_limit,
        changed=changed,
        dry_run=dry_run,
        storage_options=storage_options,
        reading=reading,
    )


def load(
    sources: Sequence[Source],
    index: Index | None,
    *,
    executor: Executor | None,
    memory_limit: int | str,
    changed: Changed,
    dry_run: bool,
    storage_options: StorageOptions | None,
    reading: ReadingOptions,
) -> BackfillReport:
    """As :func:`backfill`. A dry run may lack the index."""
    started = time.monotonic()
    if executor is not None and not isinstance(executor, Executor):
        raise ArgumentError(
            f"executor is a {type(executor).__name__}; pass a concurrent.futures.Executor, such "
            "as a Dask client's get_executor()"
        )
    if size_bytes("memory_limit", memory_limit) < _LEAST_MEMORY:
        raise ArgumentError(f'memory_limit={memory_limit!r} is too small; give "16MiB" or more')
    options = {
        "paths": _paths(sources),
        "remotes": [json.loads(s._spec()) for s in sources if isinstance(s, RemoteRead)],
        "reading": json.loads(reading_json(reading, storage_options)),
        "memory_limit_bytes": size_bytes("memory_limit", memory_limit),
        "changed": changed,
        "dry_run": dry_run,
    }
    fanout = index if isinstance(index, Fanout) and not dry_run else None
    with contextlib.ExitStack() as stack:
        if fanout is not None:
            index = stack.enter_context(fanout._loading())
        pool = None if executor is None else stack.enter_context(Pool(executor, index))
        inner = None if index is None else index._inner
        fields = json.loads(_core.run_backfill(json.dumps(options, default=repr), inner, pool))
    fields["sources"] = tuple(SourceReport(**source) for source in fields["sources"])
    fields["deliveries"] = None if fanout is None else fanout.sync()
    return BackfillReport(**fields, seconds=time.monotonic() - started, dry_run=dry_run)


def _paths(sources: Sequence[Source]) -> list[str]:
    return [path_text(source) for source in sources if not isinstance(source, RemoteRead)]


def preset_for(
    sources: Sequence[Source], storage_options: StorageOptions | None, reading: ReadingOptions
) -> SortSchema:
    """The preset that fits the first rows. A source that does not exist is an error."""
    columns = set(_core.first_columns(_paths(sources), reading_json(reading, storage_options)))
    if "value" in columns or "metric_name" in columns:
        return METRICS
    if "operation_name" in columns:
        return TRACES
    return LOGS if columns & {"level", "message", "service_name"} else METRICS
