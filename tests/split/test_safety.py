"""Failures leave nothing behind, and the library shares a process well."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .reference import comparable, random_schema, random_table

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and resource limits")


def run(script, folder):
    prelude = (
        "import os, resource, signal, sys, threading, time\nimport numpy as np, sortsplit as ss\n"
    )
    command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "s.parquet"
    ss.write_split({"a": [1]}, path, "a/V2")
    with pytest.raises(FileExistsError, match="overwrite"):
        ss.write_split({"a": [2]}, path, "a/V2")
    assert ss.read_metadata(path).min_values == [1]
    ss.write_split({"a": [2]}, path, "a/V2", overwrite=True)
    assert ss.read_metadata(path).min_values == [2]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("memory_limit", ["2GiB", "100kB"])
def test_a_failing_stream_gives_its_own_error_and_no_file(tmp_path, memory_limit):
    table = ss.sample_metrics(2000)

    def batches():
        yield from table.to_batches(100)[:15]
        raise ZeroDivisionError("the producer broke")

    stream = pa.RecordBatchReader.from_batches(table.schema, batches())
    with pytest.raises(ZeroDivisionError, match="the producer broke"):
        ss.write_split(stream, tmp_path / "s.parquet", ss.METRICS, memory_limit=memory_limit)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("seed", range(8))
def test_a_spilled_stream_gives_the_same_split_as_a_table(tmp_path, seed):
    table = random_table(seed, 4000).replace_schema_metadata({"owner": "ops"})
    schema = "flag/V2" if seed == 0 else random_schema(seed, table).replace("/", "|timeseries_id/")
    whole = ss.write_split(table, tmp_path, schema)
    spilled = ss.write_split(table.to_reader(100), tmp_path, schema, memory_limit=30_000 * 2**seed)
    assert comparable(pq.read_table(spilled.path)) == comparable(pq.read_table(whole.path))
    assert pq.read_schema(spilled.path).equals(pq.read_schema(whole.path))
    assert pq.read_schema(spilled.path).metadata[b"owner"] == b"ops"
    assert (spilled.min_values, spilled.max_values) == (whole.min_values, whole.max_values)
    assert ss.verify(spilled.path).problems == []
    assert len(list(tmp_path.iterdir())) == 2


@posix
def test_a_stream_of_ten_times_the_memory_limit_stays_near_it(tmp_path):
    grown = run(
        """
        import pyarrow as pa
        table = ss.sample_metrics(100_000)
        batches = (table.take(np.arange(100_000)).to_batches()[0] for _ in range(80))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        stream = pa.RecordBatchReader.from_batches(table.schema, batches)
        assert 80 * table.nbytes > 10 * 64e6
        assert ss.write_split(stream, "s.parquet", ss.METRICS, memory_limit="64MB").num_rows == 8e6
        unit = 1 if sys.platform == "darwin" else 1024
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit)
        """,
        tmp_path,
    )
    assert int(grown) < 64e6 + 200e6


@posix
def test_a_full_disk_is_an_error_and_leaves_no_file(tmp_path):
    message = run(
        """
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            ss.write_split(ss.sample_metrics(), "s.parquet", ss.METRICS)
        except ss.StorageError as error:
            print(error)
        """,
        tmp_path,
    )
    assert "s.parquet" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely after threads")
def test_a_forked_child_can_work(tmp_path):
    run(
        """
        table = ss.sample_metrics()
        ss.write_split(table, "parent.parquet", ss.METRICS)
        if os.fork() == 0:
            signal.alarm(60)
            ss.write_split(table, "child.parquet", ss.METRICS)
            os._exit(0)
        assert os.wait()[1] == 0
        """,
        tmp_path,
    )
    assert ss.verify(tmp_path / "child.parquet").ok


@posix
def test_other_threads_run_and_ctrl_c_stops_a_write(tmp_path):
    outcome = run(
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        table = ss.sample_metrics(4_000_000)

        def interrupt():
            while not os.listdir():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            slow = ss.WriteOptions(effort="smallest")
            ss.write_split(table, "s.parquet", ss.METRICS, options=slow)
        except KeyboardInterrupt:
            print("stopped")
        """,
        tmp_path,
    )
    assert outcome == "stopped"
    assert list(tmp_path.iterdir()) == []


def test_calls_from_many_threads_give_the_same_columns(tmp_path):
    table = ss.sample_metrics(70_000)

    def write(number):
        ss.set_threads(1 + number % 3)
        return ss.write_split(table, tmp_path, ss.METRICS).columns

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(write, range(16)))
    ss.set_threads(2)
    assert all(result == results[0] for result in results)
    with pytest.raises(ss.ArgumentError, match="cannot use 0 threads"):
        ss.set_threads(0)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (
            pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
            "Parquet cannot hold",
        ),
        (pa.array([{}], pa.struct([])), "Parquet cannot hold"),
        (pa.array([b""], pa.binary(0)), "Parquet cannot hold"),
        (pa.array([2**62], pa.timestamp("s")), "verflow"),
        (pa.array([5], pa.int64()).view(pa.date64()), "time of day"),
    ],
)
def test_a_value_that_parquet_would_change_is_refused(tmp_path, column, message):
    with pytest.raises(ss.DataError, match=f'"odd".*{message}'):
        ss.write_split({"key": [1], "odd": column}, tmp_path, "key/V2")
