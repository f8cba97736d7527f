"""Kills, concurrent runs, executors and memory."""

import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

FILES, ROWS = 12, 5_000
KILLS = int(os.environ.get("SORTSPLIT_BACKFILL_KILLS", "8"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(FILES):
        values = np.arange(number * ROWS, (number + 1) * ROWS)
        columns = {"host": (values % 9).astype(str), "timestamp": 1706702400 + values * 3}
        pq.write_table(
            pa.table({**columns, "value": values}), tmp_path / "in" / f"{number}.parquet"
        )
    return tmp_path / "in"


def create(path, **settings):
    return ss.Index.create(path, "host|timestamp/V2", **settings)


def assert_each_row_once(index):
    values = index.scan().read_all()["value"].to_numpy()
    assert np.array_equal(np.sort(values), np.arange(FILES * ROWS))


def load(folder, location):
    ss.backfill(folder, location).check()


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to start fast enough")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_rerun_after_kills_stores_each_row_once(tmp_path, folder):
    rng, fork = random.Random(7), multiprocessing.get_context("fork")
    started = time.monotonic()
    load(folder, create(tmp_path / "timed", target_split_size=12_000))
    seconds = time.monotonic() - started
    for attempt in range(KILLS // 2):
        location = tmp_path / str(attempt)
        create(location, target_split_size=12_000)
        for _ in range(2):
            process = fork.Process(target=load, args=(folder, location))
            process.start()
            time.sleep(rng.uniform(0, seconds))
            process.kill()
            process.join()
            assert sum(split.num_rows for split in ss.Index.open(location).splits()) % ROWS == 0
        load(folder, location)
        assert_each_row_once(ss.Index.open(location))


def replace_and_unload(path, location, ready):
    """Swaps a file's rows for their negatives and back, and unloads it in between."""
    index, table = ss.Index.open(location), pq.read_table(path)
    ready.send(None)
    for turn in itertools.count():
        table = table.set_column(2, "value", pc.negate(table["value"]))
        pq.write_table(table, path.with_suffix(".tmp"))
        path.with_suffix(".tmp").replace(path)
        ss.backfill(path, index, changed="replace").check()
        if turn % 2 == 0:
            index.unload(path)
            ss.backfill(path, index).check()


@pytest.mark.skipif(sys.platform != "linux", reason="forks, to start fast enough")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_killed_replaces_and_unloads_leave_a_source_whole_or_gone(tmp_path, folder):
    rng, fork = random.Random(7), multiprocessing.get_context("fork")
    index, paths = create(tmp_path / "index"), [folder / "0.parquet", folder / "1.parquet"]
    others, own = list(range(ROWS)), list(range(ROWS, 2 * ROWS))

    def stored():
        return sorted(index.scan().read_all()["value"].to_pylist(), key=abs)

    for _ in range(KILLS):
        started = time.monotonic()
        ss.backfill(paths, index, changed="replace").check()
        assert stored() == others + pq.read_table(paths[1])["value"].to_pylist()
        # The two sources then share a split, which has to be written again.
        index.compact(full=True)
        seconds = time.monotonic() - started
        ours, theirs = fork.Pipe(duplex=False)
        process = fork.Process(target=replace_and_unload, args=(paths[1], index.location, theirs))
        process.start()
        theirs.close()
        ours.recv()
        time.sleep(rng.uniform(0, 2 * seconds))
        assert process.is_alive()
        process.kill()
        process.join()
        found = stored()
        assert found in (others, others + own, others + [-value for value in own])
        assert [source.rows for source in index.sources()] == [ROWS] * (len(found) // ROWS)
    index.gc(0)
    assert index.verify().problems == []
    assert len(os.listdir(tmp_path / "index" / "data")) == len(index.splits())


def test_two_runs_at_once_store_each_row_once(tmp_path, folder):
    index = create(tmp_path / "index", target_split_size=30_000)
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: ss.backfill(folder, index).check(), range(2)))
    assert sum(report.rows_stored for report in reports) == FILES * ROWS
    assert_each_row_once(index)


class Twice(Executor):
    """Runs every task twice, as a scheduler does that believes a worker lost."""

    def __init__(self, inner):
        self.inner = inner

    def submit(self, function, /, *arguments):
        self.inner.submit(function, *arguments).result()
        return self.inner.submit(function, *arguments)


def test_a_process_pool_that_runs_tasks_twice(tmp_path, folder):
    index = create(tmp_path / "index", window=None)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        report = ss.backfill(folder, index, executor=Twice(pool)).check()
    assert_each_row_once(index)
    assert len(os.listdir(tmp_path / "index" / "data")) == report.num_splits == 1


def test_a_broken_pool_fails_its_files_and_a_rerun_finishes(tmp_path, folder):
    index = create(tmp_path / "index")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os._exit, (1,)) as pool:
        report = ss.backfill(folder, index, executor=pool)
    assert len(report.failures) == FILES
    assert "run again" in report.failures[0].message
    load(folder, index)
    assert_each_row_once(index)


def test_columns_that_conflict_between_workers_fail_one_file(tmp_path, folder):
    pq.write_table(pa.table({"host": [[1]], "timestamp": [1706702400]}), folder / "z.parquet")
    index = create(tmp_path / "index")
    ss.backfill(folder / "0.parquet", index)
    with ThreadPoolExecutor(8) as pool:
        [failure] = ss.backfill(folder, index, executor=pool).failures
    assert failure.source.endswith("z.parquet")
    assert_each_row_once(index)


def test_dask_with_a_worker_killed_and_through_the_command(tmp_path, folder, dask, cli):
    index, marker, data = (
        create(tmp_path / "index"),
        tmp_path / "killed",
        tmp_path / "index" / "data",
    )

    def die_once_after_staging(function, task):
        outcome = function(task)
        if os.listdir(data) and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return outcome

    class Deadly(Executor):
        def submit(self, function, /, task):
            return dask.get_executor().submit(die_once_after_staging, function, task)

    ss.backfill(folder, index, executor=Deadly()).check()
    assert marker.exists()
    assert_each_row_once(index)
    assert len(os.listdir(data)) == len(index.splits())

    result = cli("backfill", folder, "--to", tmp_path / "second", "--dask", dask.scheduler.address)
    assert result.exit_code == 0
    assert_each_row_once(ss.Index.open(tmp_path / "second"))


PEAK = """
import sys, sortsplit as ss
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) << 10
ss.set_threads(2)
index, before = ss.Index.open(sys.argv[2]), peak()
report = ss.backfill(sys.argv[1], index, memory_limit="32MiB").check()
print(report.rows_stored, peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_input_of_ten_times_the_limit_in_one_window(tmp_path):
    rng, rows, groups = np.random.default_rng(1), 10_000, 32
    text = pa.array([rng.bytes(550).hex() for _ in range(rows)])
    columns = {"host": (np.arange(rows) % 50).astype(str), "timestamp": np.full(rows, 1706702400)}
    table = pa.table({**columns, "message": text})
    assert table.nbytes * groups > 10 * (32 << 20)
    pq.write_table(
        pa.concat_tables([table] * groups), tmp_path / "big.parquet", row_group_size=rows
    )
    create(tmp_path / "index")
    command = [sys.executable, "-c", PEAK, tmp_path / "big.parquet", tmp_path / "index"]
    stored, grown = map(
        int, subprocess.run(command, capture_output=True, check=True).stdout.split()
    )
    assert stored == rows * groups
    assert grown < (32 + 192) << 20
