"""Shows how each job uses more threads.

    python benchmarks/cores.py [JOB ...]

More threads than cores show how much the work itself grows with the threads.
"""

import argparse
import itertools
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import inputs
import pyarrow as pa
import pyarrow.csv

import sortsplit as ss

MANY_THREADS = 16
# Numbers of threads take turns, so that a shared machine's slow spells fall on all alike.
TURNS, RUNS = 4, 3
# A job gives the work to time, which may write to the path that it is handed.
Job = Callable[[Path], Callable[[], object]]


def write(table: pa.Table, schema: ss.SortSchema = ss.METRICS) -> Job:
    return lambda path: lambda: ss.write_split(table, path, schema)


def backfill(source: Path) -> Job:
    with pa.output_stream(source) as file:
        pyarrow.csv.write_csv(inputs.metrics(2_000_000, 20_000), file)
    return lambda path: lambda: ss.backfill(source, ss.Index.create(path, ss.METRICS)).check()


def compact(table: pa.Table) -> Job:
    def prepare(path: Path) -> Callable[[], object]:
        index = ss.Index.create(path, ss.METRICS)
        for batch in table.to_batches(table.num_rows // 20):
            index.append(batch)
        return index.compact

    return prepare


def study(table: pa.Table) -> Job:
    return lambda _: lambda: ss.study(table)


JOBS: dict[str, Callable[[Path], Job]] = {
    "scrape": lambda _: write(inputs.metrics()),
    "shuffled": lambda _: write(inputs.shuffled(inputs.metrics())),
    "million-series": lambda _: write(inputs.metrics(3_000_000, 1_000_000)),
    "spans": lambda _: write(inputs.spans(), ss.TRACES),
    "csv": lambda folder: backfill(folder / "points.csv"),
    "gzip": lambda folder: backfill(folder / "points.csv.gz"),
    "compact": lambda _: compact(inputs.metrics()),
    "study": lambda _: study(inputs.metrics(500_000, 5000)),
}


class Times(NamedTuple):
    clock_secs: float
    user_secs: float
    idle_secs: float


def times(job: Job, threads: int, path: Path) -> Times:
    """Idle time is what the threads together had and did not use."""
    work = job(path)
    started, user, used = time.perf_counter(), user_secs(), time.process_time()
    work()
    secs = time.perf_counter() - started
    return Times(secs, user_secs() - user, threads * secs - (time.process_time() - used))


def user_secs() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime


def report(name: str, folder: Path) -> None:
    job, numbers = JOBS[name](folder), itertools.count()
    runs: dict[int, list[Times]] = {1: [], 2: [], MANY_THREADS: []}
    for _, threads in itertools.product(range(TURNS), runs):
        ss.set_threads(threads)
        runs[threads] += [times(job, threads, folder / str(next(numbers))) for _ in range(RUNS)]
    one, two, many = (Times(*map(min, zip(*each, strict=True))) for each in runs.values())
    # While one of two threads works alone the other is idle, and while the disk works both are.
    serial_share = (two.idle_secs - one.idle_secs) / one.clock_secs
    estimate = 1 / (
        serial_share + (1 - serial_share) * many.user_secs / one.user_secs / MANY_THREADS
    )
    print(
        f"{name:16}{one.clock_secs:7.3f} s on one thread, {one.clock_secs / two.clock_secs:.2f}x "
        f"on two, {many.user_secs / one.user_secs:.2f} of the user CPU on {MANY_THREADS}, "
        f"{serial_share:.1%} serial, an estimated {estimate:.1f}x on {MANY_THREADS} cores",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    for name in parser.parse_args().jobs:
        with tempfile.TemporaryDirectory(dir=os.environ.get("SORTSPLIT_BENCH_DIR")) as folder:
            report(name, Path(folder))


if __name__ == "__main__":
    main()
