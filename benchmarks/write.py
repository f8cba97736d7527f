"""Times ``write_split`` against each peer's sort-and-write, and compares bytes and peak memory.

    python benchmarks/write.py [INPUT ...]      # groups: main, real, unusual, scale

Each writer runs in a process of its own, so that none inherits another's memory.
"""

import argparse
import math
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import inputs
import peers
import psutil
import pyarrow as pa

import sortsplit as ss

OURS = "sortsplit"
UNSORTED = "pyarrow, unsorted"
VARIANTS = {
    OURS: ss.WriteOptions(),
    "sortsplit, smallest": ss.WriteOptions(effort="smallest"),
    "sortsplit, Quickwit": ss.WriteOptions(layout="quickwit", window="1h", truncate_times=True),
}


class Figures(NamedTuple):
    secs: float
    size_bytes: int
    extra_bytes: int


def peak_growth(work: Callable[[], object]) -> int:
    """How far the resident memory rises while `work` runs."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    work()
    done.set()
    watcher.join()
    return max(*sizes, process.memory_info().rss) - sizes[0]


def measure(writer: str, source: Path, schema: ss.SortSchema, budget_secs: float) -> Figures:
    """The best of two runs or as many more as fit the budget, and the first run's memory."""
    aligned = pa.ipc.IpcReadOptions(ensure_alignment=pa.ipc.Alignment.At64Byte)
    table = pa.ipc.open_file(pa.OSFile(str(source)), options=aligned).read_all()
    path = source.with_name("out.parquet")
    if writer in VARIANTS:
        ss.set_threads(peers.THREADS)
        table = table.select([name for name in table.column_names if name != "timeseries_id"])

        def write(path: Path) -> object:
            return ss.write_split(table, path, schema, options=VARIANTS[writer])
    elif writer == UNSORTED:
        write = peers.pyarrow_writer(table, [])
    else:
        write = peers.PEERS[writer](table, peers.keys_of(table, schema))
    times: list[float] = []

    def run() -> None:
        path.unlink(missing_ok=True)
        started = time.perf_counter()
        write(path)
        times.append(time.perf_counter() - started)

    extra_bytes = peak_growth(run)
    while len(times) < 2 or (sum(times) < budget_secs and len(times) < 50):
        run()
    size_bytes = write.size_bytes() if isinstance(write, peers.PartWriter) else path.stat().st_size
    path.unlink(missing_ok=True)
    return Figures(min(times), size_bytes, extra_bytes)


def compare(
    name: str, table: pa.Table, schema: ss.SortSchema, writers: list[str], budget_secs: float
) -> dict[str, Figures]:
    print(f"\n{name}: {table.num_rows:,} rows, {table.nbytes / 1e6:.0f} MB in memory", flush=True)
    figures = {}
    with tempfile.TemporaryDirectory(dir=os.environ.get("SORTSPLIT_BENCH_DIR")) as folder:
        source, table = Path(folder, "input.arrow"), peers.with_ids(table, schema)
        with pa.ipc.new_file(source, table.schema) as file:
            file.write_table(table)
        with source.open("rb+") as written:
            os.fsync(written.fileno())
        for writer in writers:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                f = figures[writer] = child.submit(
                    measure, writer, source, schema, budget_secs
                ).result()
            print(
                f"  {writer:20}{f.secs:9.4f} s{f.size_bytes:14,} bytes"
                f"{f.extra_bytes / 1e6:8.0f} MB more",
                flush=True,
            )
    return figures


def main() -> None:
    groups = {
        "main": inputs.MAIN,
        "real": inputs.real(),
        "unusual": inputs.UNUSUAL,
        "scale": inputs.SCALE,
    }
    known = {name: make for group in groups.values() for name, make in group.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "inputs", nargs="*", default=["main", "real"], help=", ".join([*groups, *known])
    )
    parser.add_argument("--peers", nargs="*", default=list(peers.PEERS), choices=peers.PEERS)
    parser.add_argument("--also", nargs="*", default=[], choices=[*VARIANTS, UNSORTED])
    parser.add_argument("--seconds", type=float, default=1.5, help="time to spend on each writer")
    given = parser.parse_args()
    real_sizes = []
    for name in (name for word in given.inputs for name in groups.get(word, [word])):
        writers = [OURS, *given.peers, *given.also]
        figures = compare(name, *known[name](), writers, given.seconds)
        if given.peers:
            speed = min(figures[peer].secs for peer in given.peers) / figures[OURS].secs
            files = [peer for peer in given.peers if peer != peers.PART] or given.peers
            size = figures[OURS].size_bytes / min(figures[peer].size_bytes for peer in files)
            print(f"  {speed:.1f}x the fastest peer's speed, {size:.2f} of the smallest file")
            real_sizes += [size] if name in groups["real"] else []
    if real_sizes:
        mean = math.prod(real_sizes) ** (1 / len(real_sizes))
        print(f"\nGeometric mean of the size ratios on the real files: {mean:.2f}")


if __name__ == "__main__":
    main()
