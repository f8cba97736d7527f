"""Loading history into an index, resumably and exactly once."""

import contextlib
import json
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Literal, TypeAlias, Unpack

from sortsplit import _core
from sortsplit._arguments import check_choice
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
    request = Request(
        listed(sources),
        memory_limit=memory_limit,
        changed=changed,
        dry_run=dry_run,
        storage_options=storage_options,
        reading=reading,
    )
    if not isinstance(destination, Index):
        destination = Index.open(path_text(destination), storage_options=storage_options)
    return request.run(destination, executor)


class Request:
    """The arguments of :func:`backfill`, checked before any index is opened or created."""

    def __init__(
        self,
        sources: Sequence[Source],
        *,
        memory_limit: int | str,
        changed: Changed,
        dry_run: bool,
        storage_options: StorageOptions | None,
        reading: ReadingOptions,
    ) -> None:
        check_choice("changed", changed, Changed)
        limit = size_bytes("memory_limit", memory_limit)
        if limit < _LEAST_MEMORY:
            raise ArgumentError(f'memory_limit={memory_limit!r} is too small; give "16MiB" or more')
        self._dry_run = bool(dry_run)
        self._paths = [path_text(s) for s in sources if not isinstance(s, RemoteRead)]
        self._reading = reading_json(reading, storage_options)
        self._options = {
            "paths": self._paths,
            "remotes": [json.loads(s._spec()) for s in sources if isinstance(s, RemoteRead)],
            "reading": json.loads(self._reading),
            "memory_limit_bytes": limit,
            "changed": changed,
            "dry_run": self._dry_run,
        }

    def preset(self) -> SortSchema:
        """The preset that fits the first rows. A source that does not exist is an error."""
        columns = set(_core.first_columns(self._paths, self._reading))
        if "value" in columns or "metric_name" in columns:
            return METRICS
        if "operation_name" in columns:
            return TRACES
        return LOGS if columns & {"level", "message", "service_name"} else METRICS

    def run(self, index: Index | None, executor: Executor | None) -> BackfillReport:
        """A dry run may lack the index."""
        started, dry_run = time.monotonic(), self._dry_run
        if not isinstance(executor, Executor | None):
            raise ArgumentError(
                f"executor has the type {type(executor).__name__}; pass a "
                "concurrent.futures.Executor, such as a Dask client's get_executor()"
            )
        fanout = index if isinstance(index, Fanout) and not dry_run else None
        with contextlib.ExitStack() as stack:
            if fanout is not None:
                index = stack.enter_context(fanout._loading())
            pool = None if executor is None else stack.enter_context(Pool(executor, index))
            inner = None if index is None else index._inner
            fields = json.loads(_core.run_backfill(json.dumps(self._options), inner, pool))
        fields["sources"] = tuple(SourceReport(**source) for source in fields["sources"])
        fields["deliveries"] = None if fanout is None else fanout.sync()
        return BackfillReport(**fields, seconds=time.monotonic() - started, dry_run=dry_run)
