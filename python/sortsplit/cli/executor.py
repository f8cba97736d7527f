"""The flags that say where a command's tasks run."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor

import click

from sortsplit import _core
from sortsplit.cli.options import together
from sortsplit.errors import ArgumentError, UnavailableError

executor_options = together(
    click.option(
        "--processes", type=click.IntRange(1), help="Run the tasks in this many processes."
    ),
    click.option(
        "--dask", metavar="ADDRESS", help="Run the tasks on this Dask scheduler's cluster."
    ),
)


@contextlib.contextmanager
def executor_from(dask: str | None, processes: int | None) -> Iterator[Executor | None]:
    """The executor that ``--dask`` or ``--processes`` asks for, if either does."""
    if dask and processes:
        raise ArgumentError("--dask and --processes exclude each other; give one")
    if processes:
        threads = max(1, multiprocessing.cpu_count() // processes)
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(processes, spawn, _core.set_threads, (threads,)) as pool:
            yield pool
    elif dask:
        try:
            from distributed import Client
        except ImportError:
            raise ArgumentError("--dask needs Dask; pip install distributed") from None
        try:
            client = Client(dask, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UnavailableError(f"no Dask scheduler answers at {dask}: {error}") from error
        with client:
            yield client.get_executor()
    else:
        yield None
