"""A job's tasks on a ``concurrent.futures.Executor``."""

import contextlib
import os
import queue
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from sortsplit import _core
from sortsplit.errors import ArgumentError

_POLL_SECS = 0.05

Runner: TypeAlias = Callable[["_core._Packed", Any], "_core._Packed"]
"""The core's function for one kind of task. It takes the task and the index."""


class _Handle(Protocol):
    """An index, in the form that can be pickled."""

    _inner: _core.Index

    @staticmethod
    def _wrap(inner: _core.Index) -> "_Handle": ...


@dataclass(frozen=True)
class _Task:
    """Dask logs the arguments of a task that fails, and ours hold credentials."""

    runner: Runner
    index: _Handle | None = field(repr=False)
    packed: "_core._Packed" = field(repr=False)


def _sortsplit_task(task: _Task) -> "_core._Packed":
    return task.runner(task.packed, None if task.index is None else task.index._inner)


def _count_workers(executor: Executor) -> int:
    """The interface has no way to ask, so this knows the standard pools and Dask's."""
    client: Any = getattr(executor, "_client", None)
    if hasattr(client, "nthreads"):
        return max(2, sum(client.nthreads().values()))
    return int(getattr(executor, "_max_workers", None) or max(2, os.cpu_count() or 1))


class Pool:
    """What the core's driver calls. Leaving it cancels the tasks that have not started."""

    def __init__(self, executor: Executor, index: _Handle | None, runner: Runner) -> None:
        self.workers = _count_workers(executor)
        self._executor, self._runner = executor, runner
        # Workers deliver nothing, so they need the primary of a fan-out and not its secondaries.
        self._index = None if index is None else index._wrap(index._inner)
        self._running: dict[int, Future[_core._Packed]] = {}
        self._ended: queue.SimpleQueue[int] = queue.SimpleQueue()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_error: object) -> None:
        for future in self._running.values():
            future.cancel()

    def submit(self, number: int, packed: "_core._Packed") -> None:
        try:
            future = self._executor.submit(
                _sortsplit_task, _Task(self._runner, self._index, packed)
            )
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


def pool_on(
    executor: Executor | None, index: _Handle | None, runner: Runner
) -> contextlib.AbstractContextManager[Pool | None]:
    """The pool that a call's ``executor=`` asks for, if it asks for one."""
    if not isinstance(executor, Executor | None):
        raise ArgumentError(
            f"executor has the type {type(executor).__name__}; pass a "
            "concurrent.futures.Executor, such as a Dask client's get_executor()"
        )
    return contextlib.nullcontext() if executor is None else Pool(executor, index, runner)
