"""Merges and scans size their work by what the rows take in memory."""

import functools
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from points import T0, points

import sortsplit as ss


def samples(first_scrape, scrapes, hosts=500):
    scrape = np.repeat(np.arange(first_scrape, first_scrape + scrapes), hosts)
    host = np.tile(np.arange(hosts), scrapes)
    columns = {
        "metric_name": pa.repeat("cpu", len(host)),
        "host": pa.array(host).cast(pa.string()),
        "timestamp": pa.array((T0 + 15 * scrape) * 1000, pa.timestamp("ms", "UTC")),
        "value": (host + scrape // 7).astype(float),
    }
    return pa.table(columns)


def size_of(index):
    return sum(split.size_bytes for split in index.splits())


def test_one_wide_row_does_not_make_merges_larger(tmp_path):
    wide = points([0], **{f"label_{n}": "x" for n in range(220)})
    parts = [samples(0, 400), wide, samples(400, 400)]
    direct, index = (ss.Index.create(tmp_path / name, ss.METRICS) for name in ("direct", "merged"))
    direct.append(pa.concat_tables(parts, promote_options="default"))
    # The second compaction reads a split that has all the columns.
    for some in (parts[:2], parts[2:]):
        for part in some:
            index.append(part)
        index.compact(full=True)
    [split] = index.splits()
    assert pq.read_metadata(split.path).num_row_groups == 1
    assert split.size_bytes < 1.02 * size_of(direct)

    (tmp_path / "in").mkdir()
    for number, part in enumerate(parts):
        pq.write_table(part, tmp_path / "in" / f"{number}.parquet")
    loaded = ss.Index.create(tmp_path / "loaded", ss.METRICS)
    ss.backfill(tmp_path / "in", loaded, memory_limit="256MiB").check()
    assert size_of(loaded) < 1.02 * size_of(direct)


ROWS = 250_000
MEASURE = """
import sys, pyarrow.parquet as pq, pyarrow as pa, sortsplit as ss
def peak():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) >> 10
ss.set_threads(64)
index, source, before = ss.Index.open(sys.argv[1]), sys.argv[2], peak()
def stream():
    file = pq.ParquetFile(source, pre_buffer=False)
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(2000))
print(eval(sys.argv[3]), peak() - before)
"""


def check_peak(folder, source, call, expected, most_mib):
    command = [sys.executable, "-c", MEASURE, folder / "index", source, call]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    result, grown_mib = map(int, done.stdout.split())
    assert result == expected
    assert grown_mib < most_mib, call


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_long_repeated_texts_stay_within_the_budgets(tmp_path):
    rng, source = np.random.default_rng(0), tmp_path / "logs.parquet"
    traces = pa.array([rng.bytes(1500).hex() for _ in range(100)])
    columns = {
        "service_name": pa.array(rng.integers(5, size=ROWS)).cast(pa.string()),
        "timestamp": pa.array(T0 * 1000 + np.arange(ROWS), pa.timestamp("ms", "UTC")),
        "body": pa.DictionaryArray.from_arrays(rng.integers(100, size=ROWS, dtype="i4"), traces),
    }
    table = pa.table(columns)
    pq.write_table(table, source, store_schema=False)
    index = ss.Index.create(tmp_path / "index", "service_name|timestamp/V2")

    check = functools.partial(check_peak, tmp_path, source)
    check("ss.backfill(source, index, memory_limit='128MiB').check().rows_stored", ROWS, 128 + 192)
    check("sum(batch.num_rows for batch in index.scan())", ROWS, 400)
    # So few rows are stored as plain text, unlike those that they are merged with.
    index.append(table.slice(0, 3))
    check("index.compact(full=True).splits_written", 1, 400)
    spilled = "ss.write_split(stream(), 's.parquet', 'timestamp/V2', memory_limit='64MiB').num_rows"
    check(spilled, ROWS, 64 + 200)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_rewrite_of_many_times_its_memory_limit_stays_near_it(tmp_path):
    rng, rows = np.random.default_rng(0), 2_000
    options = ss.WriteOptions(compression="snappy")
    index = ss.Index.create(tmp_path / "index", "timestamp/V2", options=options)
    for part in range(10):
        # Each text differs, so no dictionary makes the window's 400 MB smaller.
        bodies = [f"{number:x>20000}" for number in rng.integers(1 << 60, size=rows)]
        index.append(points(range(part * rows, (part + 1) * rows), body=bodies))
    call = "index.rewrite('body|timestamp/V2', memory_limit='32MiB').rows_rewritten"
    check_peak(tmp_path, "", call, 10 * rows, 32 + 200)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_compacting_texts_that_barely_repeat_stays_within_its_budget(tmp_path):
    rng, rows = np.random.default_rng(0), 40_000
    index = ss.Index.create(tmp_path / "index", "host|timestamp/V2")
    for part in range(16):
        texts = pa.array([rng.bytes(16).hex() * 32 for _ in range(rows // 2)])
        hosts = pa.array(rng.integers(100, size=rows)).cast(pa.string())
        secs = np.arange(part * rows, (part + 1) * rows) / 1000
        index.append(points(secs, host=hosts, body=texts.take(rng.permutation(rows) // 2)))
    check_peak(tmp_path, "", "index.compact(full=True).splits_written", 1, 512)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_select_does_not_hold_its_answer(tmp_path):
    series, labels = 10_000, {f"label_{n}": "x" * 8000 for n in range(12)}
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    codes = np.zeros(series, "i4")
    labels = {name: pa.DictionaryArray.from_arrays(codes, [text]) for name, text in labels.items()}
    hosts = [f"{number:05}" for number in range(series)]
    index.append(points([1] * series, values=np.arange(series * 1.0), host=hosts, **labels))
    # The labels come to 960 MB.
    call = "sum(s.values[0] == int(s.labels['host']) == n for n, s in enumerate(index.select()))"
    check_peak(tmp_path, "", call, series, 512)
