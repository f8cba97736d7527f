"""A backfill's tasks on a ``concurrent.futures.Executor``."""

import os
import queue
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, field
from typing import Any

from sortsplit import _core
from sortsplit._index import Index

_POLL_SECS = 0.05


@dataclass(frozen=True)
class _Task:
    """Dask logs the arguments of a task that fails, and ours hold credentials."""

    index: Index | None = field(repr=False)
    packed: "_core._Packed" = field(repr=False)


def _backfill_task(task: _Task) -> "_core._Packed":
    return _core.run_backfill_task(task.packed, None if task.index is None else task.index._inner)


def _count_workers(executor: Executor) -> int:
    """The interface has no way to ask, so this knows the standard pools and Dask's."""
    client: Any = getattr(executor, "_client", None)
    if hasattr(client, "nthreads"):
        return max(2, sum(client.nthreads().values()))
    return int(getattr(executor, "_max_workers", None) or max(2, os.cpu_count() or 1))


class Pool:
    """What the core's driver calls. Leaving it cancels the tasks that have not started."""

    def __init__(self, executor: Executor, index: Index | None) -> None:
        self.workers = _count_workers(executor)
        self._executor = executor
        # Workers only stage splits, so they need the primary of a fan-out and not its secondaries.
        self._index = None if index is None else Index._wrap(index._inner)
        self._running: dict[int, Future[_core._Packed]] = {}
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_error: object) -> None:
        for future in self._running.values():
            future.cancel()

    def submit(self, number: int, packed: "_core._Packed") -> None:
        try:
            future = self._executor.submit(_backfill_task, _Task(self._index, packed))
        except BrokenExecutor as error:
            future = Future()
            future.set_exception(error)
        self._running[number] = future
        future.add_done_callback(lambda _: self._ended.put(number))

    def poll(self) -> "tuple[int, _core._Packed | None, str] | None":
        """A task that ends soon: its number, and its outcome or else why it was lost."""
        try:
            number = self._ended.get(timeout=_POLL_SECS)
        except queue.Empty:
            return None
        try:
            return number, self._running.pop(number).result(), ""
        except Exception as error:
            return (
                number,
                None,
                f"its task was lost, so run again ({type(error).__name__}: {error})",
            )
