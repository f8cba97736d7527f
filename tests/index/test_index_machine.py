"""An index beside forks, copies of its folder, and scarce file descriptors."""

import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import workers
from points import DAY, points
from workers import batch, whole_batches

import sortsplit as ss

linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely after threads")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def run(script, *arguments):
    """Runs a script in a new process, with the modules of this folder, and returns its output."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    folder = os.path.dirname(workers.__file__)
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


FORKED_IDS = """
import os, sys, sortsplit as ss
from points import points
ss.write_split(points([0]), sys.argv[1] + "/", ss.METRICS)
for _ in range(4):
    if os.fork() == 0:
        print(ss.write_split(points([0]), sys.argv[1] + "/", ss.METRICS).split_id, flush=True)
        os._exit(0)
    os.wait()
"""


@linux
def test_forked_children_draw_their_own_ids(tmp_path):
    random_parts = {split_id[10:] for split_id in run(FORKED_IDS, tmp_path).split()}
    assert len(random_parts) == 4


@linux
def test_forked_workers_backfill_every_file(tmp_path, index):
    (tmp_path / "in").mkdir()
    for n in range(16):
        (tmp_path / "in" / f"{n}.csv").write_text(f"time,metric_name,value\n2024-01-29,m{n},{n}\n")
    with ProcessPoolExecutor(8, multiprocessing.get_context("fork")) as pool:
        ss.backfill(tmp_path / "in", index, executor=pool).check()
    assert sorted(index.scan().read_all()["value"].to_pylist()) == list(range(16))


APPEND = """
import sys, sortsplit as ss, workers
with ss.Index.open(sys.argv[1]) as index:
    index.append(workers.batch(int(sys.argv[2])))
"""


@pytest.mark.skipif(os.name != "posix", reason="Windows does not copy a locked file")
def test_copying_an_open_index_harms_neither_it_nor_the_copy(tmp_path, folder):
    index, other_handle = ss.Index.create(folder, ss.METRICS), ss.Index.open(folder)
    for n in range(0, 6, 2):
        index.append(batch(n))
        shutil.copytree(folder, tmp_path / f"copy-{n}")
        run(APPEND, folder, n + 1)
        assert (folder / "metastore.sqlite-wal").exists()
        assert whole_batches(index) == whole_batches(other_handle) == set(range(n + 2))
        assert whole_batches(ss.Index.open(tmp_path / f"copy-{n}")) == set(range(n + 1))
        # The locks have to outlast the connection that took them first.
        index.close()
    other_handle.close()
    assert not (folder / "metastore.sqlite-wal").exists()
    database = sqlite3.connect(folder / "metastore.sqlite")
    assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    database.close()


@linux
def test_a_forked_child_leaves_its_parents_locks_alone(folder):
    index = ss.Index.create(folder, ss.METRICS)
    child = multiprocessing.get_context("fork").Process(target=index.append, args=(batch(0),))
    child.start()
    child.join()
    run(APPEND, folder, 1)
    assert (folder / "metastore.sqlite-wal").exists()
    assert whole_batches(index) == {0, 1}


FEW_FILES = """
import resource, sys, sortsplit as ss
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
ss.set_threads(64)
index = ss.Index.open(sys.argv[1])
before = index.scan().read_all().num_rows
index.compact(full=True)
print(before, index.scan().read_all().num_rows, len(index.splits()))
"""


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.parametrize(("appends", "windows", "rows"), [(40, 4, 1), (2, 70, 1), (40, 1, 40_000)])
def test_scans_and_compaction_fit_in_64_file_descriptors(folder, appends, windows, rows):
    rng, secs = np.random.default_rng(0), np.repeat(np.arange(windows) * DAY, rows).tolist()
    with ss.Index.create(folder, ss.METRICS) as index:
        table = points(secs)
        for _ in range(appends):
            index.append(
                table.drop_columns("value").append_column("value", [rng.random(len(secs))])
            )
    before, after, splits = map(int, run(FEW_FILES, folder).split())
    assert before == after == appends * windows * rows
    assert splits == windows


DIE_WITH_A_LEASE = """
import os, sys, sortsplit as ss
appenders = [ss.Index.open(sys.argv[1]).appender() for _ in range(3)]
os._exit(0)
"""


def test_gc_deletes_the_leases_of_dead_writers_only(folder):
    index, leases = ss.Index.create(folder, ss.METRICS), folder / "metastore.sqlite-leases"
    run(DIE_WITH_A_LEASE, folder)
    assert len(os.listdir(leases)) == 3
    with index.appender() as appender:
        appender.append(batch(0))
        index.gc(0)
        assert len(os.listdir(leases)) == 1
    assert os.listdir(leases) == []
    assert whole_batches(index) == {0}
