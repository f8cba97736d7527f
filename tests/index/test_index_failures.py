"""Kills, full disks, lost databases and many processes.

SORTSPLIT_TEST_KILLS sets the number of kills on each database.
"""

import contextlib
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta

import pyarrow as pa
import pytest
import workers
from points import files, live_files, stored
from services.relay import running_relay
from workers import batch, whole_batches

import sortsplit as ss


@pytest.fixture(scope="module")
def processes():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sortsplit", "pandas"])
    return context


def collect_all(index):
    """PostgreSQL notices a dead client a moment later."""
    deadline = time.monotonic() + 30
    while index.gc(0) and files(index) != live_files(index):
        assert time.monotonic() < deadline


def test_kills_lose_and_double_nothing(index, folder, new_metastore, processes):
    rng = random.Random(0)
    expected = set()
    for kill in range(int(os.environ.get("SORTSPLIT_TEST_KILLS", "15"))):
        ours, theirs = processes.Pipe(duplex=False)
        operation = ["append", "compact", "gc"][kill % 3]
        arguments = (index, operation, kill * 1000, theirs)
        process = processes.Process(target=workers.work_until_killed, args=arguments)
        process.start()
        theirs.close()
        acknowledged = list(iter(ours.recv, "ready"))
        time.sleep(rng.uniform(0, 0.01 if operation == "gc" else 0.04))
        assert process.is_alive()
        process.kill()
        process.join()
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                acknowledged.append(ours.recv())

        expected.update(acknowledged)
        in_flight = acknowledged[-1] + 1
        assert whole_batches(index) - {in_flight} == expected
        index.append(batch(in_flight), batch_id=in_flight)
        expected.add(in_flight)
        assert whole_batches(index) == expected

    collect_all(index)
    assert all(ss.verify(path).ok for path in files(index))
    assert whole_batches(ss.Index.rebuild(folder, metastore=new_metastore())) == expected


def test_killed_deletes_and_rewrites_lose_and_revive_nothing(
    index, folder, new_metastore, processes
):
    rng, kills = random.Random(0), int(os.environ.get("SORTSPLIT_TEST_KILLS", "15")) // 2
    expected = set(range(40 * kills))
    index.append(pa.concat_tables(batch(n).append_column("batch", [[n] * 3]) for n in expected))
    for _ in range(kills):
        ours, theirs = processes.Pipe(duplex=False)
        process = processes.Process(target=workers.mend_until_killed, args=(index, theirs))
        process.start()
        theirs.close()
        assert ours.recv() == "ready"
        time.sleep(rng.uniform(0, 0.1))
        assert process.is_alive()
        process.kill()
        process.join()
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                expected.remove(ours.recv())

        in_flight = min(expected)
        expected.remove(in_flight)
        assert whole_batches(index) - {in_flight} == expected
        index.delete(f'{{batch="{in_flight}"}}')
        index.rewrite()
        assert {split.sort_schema for split in index.splits()} == {index.schema}
        assert whole_batches(index) == expected

    collect_all(index)
    assert all(ss.verify(path).ok for path in files(index))
    assert whole_batches(ss.Index.rebuild(folder, metastore=new_metastore())) == expected


def test_killed_restores_repairs_and_gcs_leave_a_sound_index(
    index, folder, new_metastore, processes
):
    rng = random.Random(0)
    index.append(batch(0))
    for kill in range(1, 1 + int(os.environ.get("SORTSPLIT_TEST_KILLS", "15"))):
        before = whole_batches(index)
        index.append(batch(kill), batch_id=kill)
        operation = ["restore", "repair", "gc"][kill % 3]
        ours, theirs = processes.Pipe(duplex=False)
        arguments = (index, operation, theirs)
        process = processes.Process(target=workers.recover_until_killed, args=arguments)
        process.start()
        theirs.close()
        assert ours.recv() == "ready"
        time.sleep(rng.uniform(0, 0.2))
        assert process.is_alive()
        process.kill()
        process.join()

        if operation == "repair":
            # The worker damages only a record and batches of its own, which have high numbers.
            index.repair()
            found = index.scan(columns=["value", "timestamp"]).read_all().to_pylist()
            for row in (row for row in found if row["value"] >= 10**6):
                index.delete(start=row["timestamp"], end=row["timestamp"] + timedelta(seconds=1))
        # A restore takes the batch and its id together.
        is_undone = whole_batches(index) == before
        assert operation == "restore" or not is_undone
        assert bool(index.append(batch(kill), batch_id=kill)) == is_undone
        assert whole_batches(index) == before | {kill}
        assert index.verify().problems == []

    collect_all(index)
    assert stored(ss.Index.rebuild(folder, metastore=new_metastore())) == stored(index)


def test_appenders_compactors_and_a_reader_at_once(index, tmp_path, processes):
    stop = tmp_path / "stop"
    with ProcessPoolExecutor(6, mp_context=processes) as pool:
        try:
            compactors = [pool.submit(workers.compact_until, index, stop) for _ in range(2)]
            # Every batch is sent by two processes.
            halves = [range(0, 20), range(20, 40)] * 2
            appenders = [pool.submit(workers.append_all, index, half) for half in halves]
            seen = set()
            while not all(appender.done() for appender in appenders):
                earlier, seen = seen, whole_batches(index)
                assert earlier <= seen
                # A process sends its batches in order, so a snapshot has no gaps.
                assert all(n - 1 in seen for n in seen - {0, 20})
        finally:
            stop.touch()
        assert sum(appender.result() for appender in appenders) == 40
        assert sum(compactor.result() for compactor in compactors) > 0
    assert whole_batches(index) == set(range(40))
    collect_all(index)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("drops_appender", [False, True])
def test_a_forked_child_appends_and_leaves_its_parents_work_alone(index, drops_appender):
    index.append(batch(0))
    held = [index.appender()]
    held[0].append(batch(1))
    held[0].flush()
    fork = multiprocessing.get_context("fork")
    connected, parent_closed = fork.Event(), fork.Event()

    def child():
        if drops_appender:
            held.clear()
        index.gc(0)
        connected.set()
        parent_closed.wait()
        index.append(batch(2))

    process = fork.Process(target=child)
    process.start()
    assert connected.wait(60)
    held[0].commit()
    index.close()
    parent_closed.set()
    process.join()
    assert process.exitcode == 0
    assert whole_batches(index) == {0, 1, 2}


def on_a_small_disk(tmp_path, work):
    """Runs a function of ``workers`` in a mount namespace that ends with its process."""
    mounted = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=12m none "$0" && "$@"',
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("this user cannot mount a small file system")
    command = [*mounted, sys.executable, workers.__file__, tmp_path, work.__name__]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_reads_and_gc_work_on_a_full_disk(tmp_path):
    on_a_small_disk(tmp_path, workers.free_a_full_disk)


def test_a_full_disk_loses_and_doubles_nothing(tmp_path):
    outcome = json.loads(on_a_small_disk(tmp_path, workers.fill_the_disk))
    assert 0 < outcome["acknowledged"] < 60
    for failing in (".parquet", "metastore"):
        assert any(failing in error for error in outcome["errors"])
    assert all("free some space" in error for error in outcome["errors"])


@pytest.fixture
def relayed(postgres, folder):
    with running_relay(postgres.port) as relay:
        url = relay.url(postgres.new_metastore())
        with ss.Index.create(folder, ss.METRICS, metastore=url) as index:
            index.append(batch(0))
            yield relay, index


@pytest.mark.parametrize("delivers", [False, True])
def test_a_connection_lost_at_any_statement_stores_the_rows_once(relayed, delivers):
    relay, index = relayed
    n = 0
    while relay.cut_in <= 0:
        # Each cut then meets connections whose statements are prepared, and so the next statement.
        index.append(batch(2 * n + 1))
        n += 1
        relay.cut_in, relay.delivers = n, delivers
        assert len(index.append(batch(2 * n))) == 2
    relay.cut_in = -1
    assert n > 15
    assert whole_batches(index) == set(range(2 * n + 1))
    collect_all(index)


def test_a_database_that_stays_away_mid_commit_does_not_undo_it(relayed):
    relay, index = relayed
    appender = index.appender(batch_id="b")
    appender.append(batch(1))
    appender.flush()
    relay.cut_in, relay.marker, relay.delivers, relay.stays_down = 1, b"COMMIT\0", True, True
    with pytest.warns(ss.SortsplitWarning, match="commit 3 is stored"):
        appender.commit()
    relay.stays_down = False
    assert index.append(batch(1), batch_id="b") == []
    assert whole_batches(index) == {0, 1}


def test_an_appender_outlives_a_crash_of_the_database(postgres, folder):
    index = ss.Index.create(folder, ss.METRICS, metastore=postgres.new_metastore())
    survivor, victim = index.appender(), index.appender()
    for n, appender in enumerate((survivor, victim)):
        appender.append(batch(n))
        appender.flush()
    postgres.stop()
    postgres.start()
    survivor.commit()
    # Its lease died with the database, so only the grace period protects it.
    assert index.gc().files_deleted == 0
    assert index.gc(0).files_deleted == 2
    with pytest.raises(ss.ConflictError, match="append again"):
        victim.commit()
    assert len(stored(index)) == 3
