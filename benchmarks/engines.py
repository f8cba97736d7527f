"""Measures what the Delta view adds to a commit, and DuckDB's query of a pyarrow dataset.

python benchmarks/engines.py [--splits N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

import sortsplit as ss

START_SECS = 1_704_067_200
WINDOW_SECS = 900
HOSTS = 20
SAMPLES = 50
COMMITS = 300


def windows(first: int, count: int) -> pa.Table:
    """1,000 rows for each of so many 15-minute windows."""
    rows = np.arange(first * HOSTS * SAMPLES, (first + count) * HOSTS * SAMPLES)
    millis = (START_SECS + rows // HOSTS * (WINDOW_SECS // SAMPLES)) * 1000
    columns = {
        "metric_name": pa.repeat("cpu", len(rows)),
        "host": pa.array([f"web-{host}" for host in range(HOSTS)]).take(rows % HOSTS),
        "timestamp": pa.array(millis, pa.timestamp("ms", "UTC")),
        "value": pa.array(np.random.default_rng(first).random(len(rows))),
    }
    return pa.table(columns)


def secs(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def view_cost(folder: Path) -> None:
    """Opening an index writes the view's last version if it is missing, just as a commit does."""
    index = ss.Index.create(folder, ss.METRICS)
    index.append(windows(0, 1))
    commits, views = [], []
    for number in range(3, 3 + COMMITS):
        commits.append(secs(partial(index.append, windows(number, 1))))
        (folder / f"_delta_log/{number:020}.json").unlink()
        mending, plain = (secs(partial(ss.Index.open, folder)) for _ in range(2))
        views.append(mending - plain)
    for name, summary in (("median", np.median), ("mean", np.mean)):
        commit, view = float(summary(commits)), float(summary(views))
        print(
            f"{name} commit {commit * 1e3:.2f} ms, of which the view {view * 1e3:.2f} ms:"
            f" it adds {view / (commit - view):.0%}"
        )


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def last_window(folder: Path, splits: int) -> None:
    index = ss.Index.create(folder, ss.METRICS, window="15m")
    index.append(windows(0, splits))
    start = datetime.fromtimestamp(START_SECS + (splits - 1) * WINDOW_SECS, UTC)
    db = duckdb.connect(config={"autoinstall_known_extensions": False})

    def query(dataset: ds.Dataset) -> int:
        db.register("t", dataset)
        sql = "select value from t where host = 'web-7' and timestamp >= ?"
        return len(db.execute(sql, [start]).fetchall())

    paths, schema, one_host = (
        [s.path for s in index.splits()],
        index.scan().schema,
        '{host="web-7"}',
    )
    whole, plain = index.to_pyarrow_dataset(), ds.dataset(paths, schema=schema)
    routes: dict[str, Callable[[], int]] = {
        "scan()": lambda: index.scan(one_host, start=start, columns=["value"]).read_all().num_rows,
        "DuckDB, files without bounds": lambda: query(ds.dataset(paths, schema=schema)),
        "DuckDB, files without bounds, used again": lambda: query(plain),
        "DuckDB, to_pyarrow_dataset()": lambda: query(index.to_pyarrow_dataset()),
        "DuckDB, to_pyarrow_dataset(), used again": lambda: query(whole),
        "DuckDB, to_pyarrow_dataset(selector, start)": lambda: query(
            index.to_pyarrow_dataset(one_host, start=start)
        ),
    }
    for name, route in routes.items():
        assert route() == SAMPLES
        before = bytes_read()
        best = min(secs(route) for _ in range(3))
        print(f"{name:46}{best * 1e3:9.1f} ms{(bytes_read() - before) / 3e3:12,.1f} kB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=2880)
    splits = parser.parse_args().splits
    with tempfile.TemporaryDirectory() as folder:
        view_cost(Path(folder, "commits"))
        last_window(Path(folder, "windows"), splits)


if __name__ == "__main__":
    main()
