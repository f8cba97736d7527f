"""An index in MinIO with no database. Each "machine" has a cache folder of its own."""

import contextlib
import multiprocessing
import os
import random
import re
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
import workers
from points import MAP, column, points
from services.mock import DROP
from workers import batch, whole_batches

import sortsplit as ss


@pytest.fixture
def machine(minio, tmp_path, monkeypatch):
    """Opens the index on the machine of a name, directly or through a proxy."""

    def machine(name, proxy=None, path="index"):
        monkeypatch.setenv("SORTSPLIT_CACHE", str(tmp_path / name))
        options = minio.options_at(proxy.url if proxy else minio.endpoint)
        url = f"{minio.url}/{path}"
        return ss.Index.create(url, ss.METRICS, exist_ok=True, storage_options=options)

    return machine


@pytest.fixture
def proxy(minio, start_mock):
    return start_mock(minio.endpoint)


def is_commit(request):
    return request.method == "PUT" and "/index/log/" in request.path


def before_next(proxy, is_wanted, action):
    """Runs ``action`` just before the next such request reaches the bucket."""
    done = []

    def fault(request):
        if is_wanted(request) and not done:
            done.append(action())

    proxy.fault = fault
    return done


def age_everything(proxy):
    """Makes listings through the proxy show every object as years old."""
    respond = proxy.respond

    def aged(request):
        reply = respond(request)
        if "list-type" in request.path:
            reply.body = re.sub(rb"<LastModified>\d{4}", b"<LastModified>2021", reply.body)
        return reply

    proxy.respond = aged


def keys(bucket, folder):
    return {key for key in bucket.keys() if key.startswith(f"index/{folder}/")}  # noqa: SIM118


def assert_tidy(bucket, index):
    assert keys(bucket, "data") == {f"index/data/{s.split_id}.parquet" for s in index.splits()}
    assert keys(bucket, "staged") == set()


def test_open_handles_see_what_other_machines_commit(machine, minio, tmp_path):
    a, b = machine("a"), machine("b")
    assert whole_batches(b) == set()
    a.append(batch(0), batch_id=0)
    assert whole_batches(b) == {0}
    assert b.append(batch(0), batch_id=0) == []
    with pytest.raises(ss.ConflictError, match="other rows"):
        b.append(batch(1), batch_id=0)
    b.set_schema("host|timestamp/V2")
    assert a.schema == ss.SortSchema("host|timestamp/V2")
    place = {"metastore": tmp_path / "new.sqlite", "storage_options": minio.options}
    assert whole_batches(ss.Index.open(a.location, **place)) == {0}
    assert_tidy(minio, a)


def test_the_handle_of_a_deleted_index_leaves_its_successor_alone(folder, tmp_path):
    old = ss.Index.create(folder, ss.METRICS, metastore=tmp_path / "old.sqlite")
    workers.append_all(old, range(3))
    shutil.rmtree(folder)
    new = ss.Index.create(folder, ss.METRICS)
    new.append(batch(7))
    for work in (lambda: old.gc(0), lambda: old.append(batch(3)), old.repair):
        with pytest.raises(ss.ConflictError, match="open it again"):
            work()
    assert whole_batches(new) == {7}
    assert new.verify().ok


def test_a_cache_may_be_deleted_or_damaged(machine, tmp_path):
    a = machine("a")
    a.append(batch(0))
    shutil.rmtree(tmp_path / "a")
    a.append(batch(1))
    a.close()
    Path(a.describe()["metastore"]).write_bytes(b"damaged" * 1000)
    assert whole_batches(machine("a")) == {0, 1}


@pytest.mark.parametrize("rival", [0, 1])
def test_the_loser_of_a_race_decides_again(machine, minio, proxy, rival):
    a, b = machine("a", proxy), machine("b")
    raced = before_next(proxy, is_commit, lambda: b.append(batch(rival), batch_id=rival))
    assert len(a.append(batch(0), batch_id=0)) == 2 * rival
    assert raced
    assert whole_batches(a) == whole_batches(machine("c")) == {0, rival}
    assert_tidy(minio, a)


def test_postgresql_and_a_cache_can_race(machine, minio, proxy, postgres):
    place = {"metastore": postgres.new_metastore(), "storage_options": minio.options_at(proxy.url)}
    a = ss.Index.create(f"{minio.url}/index", ss.METRICS, **place)
    b = machine("b")
    before_next(proxy, is_commit, lambda: b.append(batch(1)))
    a.append(batch(0))
    b.append(batch(2))
    assert whole_batches(a) == whole_batches(b) == {0, 1, 2}


def test_two_compactions_of_the_same_splits_double_nothing(machine, minio, proxy):
    a, b = machine("a", proxy), machine("b")
    workers.append_all(a, range(2))
    raced = before_next(proxy, is_commit, lambda: (b.compact(), b.gc(0)))
    a.compact()
    assert raced
    assert whole_batches(a) == {0, 1}
    assert_tidy(minio, a)


def test_a_commit_whose_answer_is_lost_is_stored_once(machine, proxy):
    a = machine("a", proxy)
    faults = [DROP]
    proxy.fault = lambda request: faults.pop() if faults and is_commit(request) else None
    assert len(a.append(batch(0))) == 2
    assert not faults
    assert whole_batches(machine("b")) == {0}


@pytest.mark.parametrize("fault", [DROP, 429, 503])
def test_the_delta_view_outlasts_faults_that_a_retry_cures(machine, minio, proxy, fault):
    def fail_once(request):
        key = (request.method, request.path)
        if request.method == "PUT" and "_delta_log" in request.path and key not in failed:
            failed.add(key)
            return fault
        return None

    a, failed = machine("a", proxy), set()
    proxy.fault = fail_once
    workers.append_all(a, range(2))
    assert len(failed) == len(keys(minio, "_delta_log")) == 4
    assert a.verify().ok


def test_the_delta_view_costs_a_lone_writer_one_request(machine, minio, proxy):
    a = machine("a", proxy)
    workers.append_all(a, range(2))
    proxy.requests.clear()
    a.append(batch(2))
    assert [r.method for r in proxy.requests if "_delta_log" in r.path] == ["PUT"]
    b = machine("b", proxy)
    proxy.fault = lambda request: 400 if "_delta_log" in request.path else None
    with pytest.warns(ss.errors.SortsplitWarning, match="Delta readers will not see it"):
        b.append(batch(3))
    proxy.fault = lambda request: None
    a.append(batch(4))
    assert {f"index/_delta_log/{n:020}.json" for n in range(2, 7)} <= keys(minio, "_delta_log")
    assert a.verify().ok


def test_a_commit_in_doubt_keeps_its_files(machine, proxy):
    a = machine("a", proxy)
    proxy.fault = lambda request: 503 if is_commit(request) else None
    with pytest.raises(ss.UnavailableError, match="may have been stored"):
        a.append(batch(0), batch_id=0)
    proxy.fault = lambda request: None
    late = next(filter(is_commit, proxy.requests[::-1]))
    assert proxy.respond(late).status == 200
    assert a.gc(0).files_deleted == 0
    assert whole_batches(a) == {0}
    assert a.append(batch(0), batch_id=0) == []


def test_gc_spares_a_living_writer_and_shuts_out_a_silent_one(machine, minio, proxy):
    a, b = machine("a"), machine("b", proxy)
    living, silent = a.appender(), a.appender()
    for n, appender in enumerate((living, silent)):
        appender.append(batch(n))
        appender.flush()
    minio.put("index/data/01mba6wked3mkax6spcmz3k9km.parquet", b"not the index's")
    assert b.gc(0).files_deleted == 0
    living.commit()
    age_everything(proxy)
    assert b.gc(0).files_deleted == 2
    with pytest.raises(ss.ConflictError, match="append again"):
        silent.commit()
    assert whole_batches(a) == {0}
    assert len(keys(minio, "data")) == 3


def test_a_silent_writer_that_commits_first_keeps_its_files(machine, proxy):
    a, b = machine("a"), machine("b", proxy)
    appender = a.appender()
    appender.append(batch(0))
    appender.flush()
    age_everything(proxy)
    raced = before_next(proxy, is_commit, appender.commit)
    assert b.gc(0).files_deleted == 0
    assert raced
    assert whole_batches(b) == {0}


def test_of_a_restore_and_gc_the_first_in_the_log_wins(machine, proxy):
    a, b = machine("a", proxy), machine("b")
    workers.append_all(a, range(2))
    a.compact()
    before_next(proxy, is_commit, lambda: b.restore(2))
    a.gc(0)
    assert whole_batches(a) == {0}

    def restore():
        with pytest.raises(ss.NotFoundError, match="cannot be restored") as raised:
            b.restore(3)
        return raised

    refused = before_next(proxy, lambda request: "?delete" in request.path, restore)
    assert a.gc(0).files_deleted > 0
    assert refused
    assert whole_batches(b) == {0}


def test_keys_that_machines_place_differently_are_all_read(machine):
    def with_keys(value, numbers):
        pairs = [(f"k{n:03}", "x") for n in numbers]
        return points([value]).append_column("attributes", pa.array([pairs], MAP))

    a, b = machine("a"), machine("b")
    with a.appender() as first, b.appender() as second:
        first.append(with_keys(1, range(300)))
        second.append(with_keys(2, range(100, 400)))
    for name in ("k100", "k299"):
        assert column(a, name) == ["x", "x"]


def test_two_machines_deliver_the_same_splits_once(machine, minio, proxy):
    def fanout(name, via=None):
        return ss.Fanout(machine(name, path="primary"), [machine(name, via)])

    first, second = fanout("a", proxy), fanout("b", proxy)
    other = ss.Fanout(machine("c", path="primary"), [machine("c")])
    raced = before_next(proxy, is_commit, other.sync)
    first.append(batch(0))
    assert first.sync().ok
    assert raced
    assert second.reconcile().ok
    assert whole_batches(machine("d")) == {0}
    assert_tidy(minio, machine("d"))


def test_many_machines_at_once(machine, minio):
    machines = [machine(name) for name in "abcde"]
    with ThreadPoolExecutor(4) as pool:
        # Every batch is sent from two machines.
        sent = [
            pool.submit(workers.append_all, index, range(n % 2 * 15, n % 2 * 15 + 15))
            for n, index in enumerate(machines[:4])
        ]
        while not all(future.done() for future in sent):
            machines[4].compact()
            machines[4].gc(0)
    assert sum(future.result() for future in sent) == 30
    machines[0].gc(0)
    for index in (*machines, machine("new")):
        assert whole_batches(index) == set(range(30))
    assert_tidy(minio, machines[0])
    assert machines[1].verify().ok


def work_on(cache, location, options, *arguments):
    os.environ["SORTSPLIT_CACHE"] = str(cache)
    workers.work_until_killed(ss.Index.open(location, storage_options=options), *arguments)


def test_machines_that_are_killed_lose_and_double_nothing(machine, minio, proxy, tmp_path):
    index, rng, expected = machine("main", proxy), random.Random(0), set()
    processes = multiprocessing.get_context("spawn")
    for kill in range(6):
        ours, theirs = processes.Pipe(duplex=False)
        place = (tmp_path / str(kill), index.location, minio.options)
        work = (["append", "compact", "gc"][kill % 3], kill * 1000, theirs)
        process = processes.Process(target=work_on, args=place + work)
        process.start()
        theirs.close()
        acknowledged = list(iter(ours.recv, "ready"))
        time.sleep(rng.uniform(0, 0.15))
        assert process.is_alive()
        process.kill()
        process.join()
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                acknowledged.append(ours.recv())
        in_flight = acknowledged[-1] + 1
        assert whole_batches(index) - {in_flight} == expected | set(acknowledged)
        index.append(batch(in_flight), batch_id=in_flight)
        expected |= {*acknowledged, in_flight}
    age_everything(proxy)
    index.gc(0)
    assert whole_batches(machine("new")) == expected
    assert_tidy(minio, index)


def use_own_cache(folder):
    os.environ["SORTSPLIT_CACHE"] = f"{folder}/worker-{os.getpid()}"


@pytest.fixture
def sources(minio):
    for n in range(8):
        rows = "".join(f"cpu,{host},2024-01-01T00:00:0{n}Z,{n}\n" for host in "abc")
        minio.put(f"in/{n}.csv", "metric_name,host,timestamp,value\n" + rows)
    return f"{minio.url}/in/*.csv"


@pytest.mark.parametrize("kind", ["dask", "processes"])
def test_a_backfill_on_many_machines(machine, minio, sources, tmp_path, request, kind):
    index = machine("driver")
    with contextlib.ExitStack() as stack:
        if kind == "dask":
            client = request.getfixturevalue("dask")
            executor = client.get_executor()
            client.run(lambda: os.environ.update(SORTSPLIT_CACHE=f"{tmp_path}/w{os.getpid()}"))
        else:
            spawn = multiprocessing.get_context("spawn")
            executor = stack.enter_context(ProcessPoolExecutor(2, spawn, use_own_cache, [tmp_path]))
        ss.backfill(sources, index, executor=executor, storage_options=minio.options)
    assert list(tmp_path.glob("w*/*.sqlite"))
    other = machine("other")
    ss.backfill(sources, other, storage_options=minio.options)
    assert whole_batches(other) == set(range(8))
    assert_tidy(minio, other)


def test_two_backfills_that_race_load_each_file_once(machine, minio, proxy, sources):
    a, b = machine("a", proxy), machine("b")
    options = {"storage_options": minio.options}
    raced = before_next(proxy, is_commit, lambda: ss.backfill(sources, b, **options))
    ss.backfill(sources, a, **options)
    assert raced
    assert whole_batches(a) == set(range(8))
    assert_tidy(minio, a)
