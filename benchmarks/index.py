"""Times an index's appends, compaction, queries and planning, beside their peers.

python benchmarks/index.py [--folder FOLDER] [append commits compact query select plan stores]

With --folder, the indexes that queries run on are kept there for the next run. The part "stores"
starts PostgreSQL and an S3 emulator on loopback, as the tests do.
"""

# Each closure is called at once, inside its loop.
# ruff: noqa: B023
import argparse
import itertools
import shutil
import statistics
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

import datafusion
import deltalake
import inputs
import numpy as np
import peers
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from read import in_clickhouse
from write import peak_growth

import sortsplit as ss

DAY_MS = 86_400_000


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best(work, runs=3):
    return min(timed(work) for _ in range(runs))


def report(case, ours, others):
    print(f"{case}: {ours * 1000:.1f} ms", flush=True)
    for name, seconds in others.items():
        print(f"    {name}: {seconds * 1000:.1f} ms, {seconds / ours:.2f}x ours", flush=True)


def shifted(table, millis):
    times = pc.add(table["timestamp"], pa.scalar(millis, pa.duration("ms")))
    return table.set_column(table.column_names.index("timestamp"), "timestamp", times)


def append(scratch, _kept):
    cases = {name: inputs.MAIN[name] for name in ("scrape", "dictionaries", "logs")}
    cases["tags in a map"] = inputs.UNUSUAL["map-tags"]
    for name, make in cases.items():
        table, schema = make()
        ours, plain = [], []
        for run in range(5):
            index = ss.Index.create(scratch / f"{name}-{run}", schema)
            path = scratch / f"{name}-{run}.parquet"
            ours.append(timed(lambda: index.append(table)))
            plain.append(timed(lambda: ss.write_split(table, path, schema)))
        report(f"append, {name}", min(ours), {"write_split": min(plain)})


def commits(scratch, _kept, count=2000, sample=100):
    table = inputs.metrics(1000, 1000)
    index = ss.Index.create(scratch / "commits", ss.METRICS)
    ours, theirs = [], []
    for n in range(count):
        batch = shifted(table, n * 15_000)
        ours.append(timed(lambda: index.append(batch)))
    for n in range(sample):
        batch = shifted(table, n * 15_000)
        theirs.append(timed(lambda: deltalake.write_deltalake(scratch / "d", batch, mode="append")))
    for n in (10, sample):
        delta = {"deltalake": statistics.median(theirs[:n])}
        report(f"1,000-row commit, first {n}", statistics.median(ours[:n]), delta)
    report(f"the same, last {sample} of {count}", statistics.median(ours[-sample:]), {})


def compact(scratch, _kept):
    table = inputs.metrics()
    source = ss.Index.create(scratch / "compact", ss.METRICS)
    for batch in table.to_batches(table.num_rows // 16):
        source.append(batch)
    paths = [split.path for split in source.splits()]
    assert len(paths) == 16
    source.close()
    ours = []
    for run in range(3):
        index = ss.Index.open(shutil.copytree(source.location, scratch / f"compact-{run}"))
        ours.append(timed(index.compact))
        assert [split.num_rows for split in index.splits()] == [table.num_rows]

    keys = peers.keys_of(source.scan().schema.empty_table(), ss.METRICS)
    out, order = scratch / "merged.parquet", peers.order_by(keys)
    names, descending = zip(*keys, strict=True)
    config = datafusion.SessionConfig().with_target_partitions(peers.THREADS)
    context = datafusion.SessionContext(config)
    context.register_parquet("splits", f"{source.location}/data/")
    others = {
        "Polars": lambda: (
            pl.read_parquet(paths)
            .sort(names, descending=descending, nulls_last=True)
            .write_parquet(out, compression="zstd", compression_level=3)
        ),
        "DuckDB": lambda: peers.connect_duckdb().execute(
            f"COPY (FROM read_parquet({paths}) ORDER BY {order}) TO '{out}' "
            "(FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 3)"
        ),
        "DataFusion": lambda: context.sql(
            f"COPY (SELECT * FROM splits ORDER BY {order}) TO '{out}' "
            "STORED AS PARQUET OPTIONS (compression 'zstd(3)')"
        ).collect(),
    }
    report("compact 16 splits", min(ours), {name: best(work, 2) for name, work in others.items()})


def filled(folder, window, splits, table):
    """An index of ``splits`` windows that each hold ``table``."""
    index = ss.Index.create(folder, ss.METRICS, window=window, exist_ok=True)
    for numbers in np.array_split(np.arange(index.describe()["num_splits"], splits), 100):
        parts = [shifted(table, int(n) * window * 1000) for n in numbers]
        if parts:
            index.append(pa.concat_tables(parts).combine_chunks())
    assert index.describe()["num_splits"] == splits
    return index.location


def query(_scratch, kept):
    table = inputs.metrics(20_000, 5000)
    location = filled(kept / "query", 3600, 1000, table)
    name, host = table["metric_name"][0].as_py(), table["host"][0].as_py()
    selector, test = f'{name}{{host="{host}"}}', f"metric_name = '{name}' AND host = '{host}'"
    day = {"start": "2026-01-20", "end": "2026-01-21"}
    in_day = " AND timestamp >= '2026-01-20 00:00:00Z' AND timestamp < '2026-01-21 00:00:00Z'"
    connection, files = peers.connect_duckdb(), f"'{location}/data/*.parquet'"
    for case, times, more in (("one day", day, in_day), ("all time", {}, "")):
        sql = f"SELECT timestamp, value FROM {{}} WHERE {test}{more}"
        tests = [pl.col("metric_name") == name, pl.col("host") == host]
        if times:
            start, end = (datetime.fromisoformat(f"{time}T00:00Z") for time in times.values())
            tests.append(pl.col("timestamp").is_between(start, end, closed="left"))

        def ours(index=None):
            index = index or ss.Index.open(location)
            return index.scan(selector, columns=["timestamp", "value"], **times).read_all()

        others = {
            "DuckDB": lambda: connection.sql(sql.format(files)).to_arrow_table(),
            "ClickHouse": in_clickhouse(sql.format(f"file({files})")),
            "Polars": lambda: (
                pl.scan_parquet(files.strip("'")).filter(*tests).select("timestamp", "value")
            ).collect(),
        }
        for theirs in others.values():
            assert ours()["value"].sort() == pa.table(theirs())["value"].sort()
        theirs = {peer: best(work, 5) for peer, work in others.items()}
        report(f"one series, {case}, 1,000 splits", best(ours, 5), theirs)
        held = ss.Index.open(location)
        report("    on a handle that has read them before", best(lambda: ours(held), 5), {})


def select(scratch, _kept):
    for series, points in ((5_000_000, 1), (50_000, 100)):
        index = ss.Index.create(scratch / f"select-{series}", ss.METRICS, window="5m")
        index.append(inputs.metrics(series * points, series))
        seconds = []
        grown = peak_growth(lambda: seconds.append(timed(index.select)))
        report(f"select {series:,} series of {points}, in {grown >> 20} MiB", seconds[0], {})


def plan(_scratch, kept):
    location = filled(kept / "plan", 60, 100_000, inputs.metrics(50, 50))
    queries = {
        "one day": {"start": "2026-01-20", "end": "2026-01-21"},
        "a host that no split has": {"selector": '{host="other"}'},
        "every split": {},
    }
    for case, arguments in queries.items():
        index = ss.Index.open(location)
        for run in ("first call", "later calls"):
            seconds = timed(lambda: index.splits(**arguments))
            report(f"plan over 100,000 splits, {case}, {run}", seconds, {})


def measure_store(open_index, open_counted, counts):
    """Times each call on a direct connection, then counts its requests on a relayed one."""
    large, small = inputs.metrics(1_000_000, 10_000), inputs.metrics(1000, 1000)
    selector = f'{small["metric_name"][0]}{{host="{small["host"][0]}"}}'
    day = {"start": inputs.START_MS, "end": inputs.START_MS + DAY_MS}
    batches = (shifted(small, DAY_MS + n * 15_000) for n in itertools.count())
    later = (shifted(large, n * DAY_MS) for n in itertools.count(2))
    index, counted = open_index(), open_counted()
    # Each query reads 24 splits.
    index.append(pa.concat_tables(shifted(small, n * 3_600_000) for n in range(24)))
    calls = {
        "commit of 1,000 rows": (30, batches, lambda index, _, rows: index.append(rows)),
        "append of 1M rows": (3, later, lambda index, _, rows: index.append(rows)),
        "query": (5, None, lambda index, _, __: index.scan(selector, **day).read_all()),
        "open and query": (5, None, lambda _, open_, __: open_().scan(selector, **day).read_all()),
    }
    for name, (runs, tables, call) in calls.items():
        given = list(itertools.islice(tables or itertools.repeat(None), runs + 3))
        seconds = [timed(lambda: call(index, open_index, rows)) for rows in given[3:]]
        # The first calls on a connection also prepare their statements.
        for rows in given[:3]:
            before = counts()
            call(counted, open_counted, rows)
        trips, requests = np.subtract(counts(), before)
        print(
            f"    {name}: {statistics.median(seconds) * 1000:.1f} ms, "
            f"{trips} round trips to PostgreSQL, {requests} requests to S3",
            flush=True,
        )


def stores(scratch, _kept):
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from services.mock import running_mock
    from services.postgres import running_postgres
    from services.relay import running_relay
    from services.s3 import new_bucket, running_s3

    with (
        running_postgres(fsync=True) as postgres,
        running_relay(postgres.port) as relay,
        running_s3() as s3,
        running_mock(s3[0]) as proxy,
    ):
        for store, database in itertools.product(("disk", "S3"), ("SQLite", "PostgreSQL")):
            print(f"{store} and {database}")
            location, direct, relayed = scratch / database, {}, {}
            if store == "S3":
                bucket = new_bucket(s3)
                location, direct["storage_options"] = bucket.url + "/index", bucket.options
                relayed["storage_options"] = bucket.options | {"endpoint": proxy.url}
            direct["metastore"] = relayed["metastore"] = scratch / f"{store}.sqlite"
            if database == "PostgreSQL":
                direct["metastore"] = postgres.new_metastore()
                relayed["metastore"] = relay.url(direct["metastore"])
            ss.Index.create(location, ss.METRICS, window="1h", **direct)
            measure_store(
                lambda: ss.Index.open(location, **direct),
                lambda: ss.Index.open(location, **relayed),
                lambda: (relay.round_trips, len(proxy.requests)),
            )


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (append, commits, compact, query, select, plan, stores)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in given.parts or parts:
            parts[part](Path(scratch), given.folder or Path(scratch))
