"""Times ``read_split`` against DuckDB, DataFusion, Polars and ClickHouse, all reading one split.

python benchmarks/read.py
"""

import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import chdb.session
import datafusion
import inputs
import peers
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

import sortsplit as ss

SECS_PER_READER = 0.4


class Case(NamedTuple):
    name: str
    equal: dict[str, str]
    start: datetime | None = None

    def selector(self) -> str:
        return "{" + ",".join(f'"{label}"="{value}"' for label, value in self.equal.items()) + "}"

    def sql(self, table: str) -> str:
        tests = [f"\"{label}\" = '{value}'" for label, value in self.equal.items()]
        tests += [f"timestamp >= '{self.start.isoformat()}'"] if self.start else []
        return f"SELECT * FROM {table} WHERE {' AND '.join(tests) or 'true'}"


def in_datafusion(path: str, **settings: str) -> datafusion.SessionContext:
    config = datafusion.SessionConfig(
        {f"datafusion.execution.parquet.{name}": value for name, value in settings.items()}
    )
    context = datafusion.SessionContext(config.with_target_partitions(peers.THREADS))
    context.register_parquet("split", path)
    return context


def in_clickhouse(sql: str) -> Callable[[], pa.Table]:
    """A query whose answer comes as Arrow. Its session is set up outside the timing."""
    session = chdb.session.Session()
    session.query(
        f"SET max_threads = {peers.THREADS}, output_format_arrow_compression_method = 'none', "
        "date_time_input_format = 'best_effort', cast_string_to_date_time_mode = 'best_effort'"
    )
    return lambda: session.query(sql, "ArrowTable")


def readers(path: str, case: Case) -> dict[str, Callable[[], object]]:
    """Connections, and DataFusion's table, are set up outside the timing."""
    duckdb, plain = peers.connect_duckdb(), in_datafusion(path)
    pushing = in_datafusion(path, pushdown_filters="true", reorder_filters="true")
    tests = [pl.col(label) == value for label, value in case.equal.items()]
    tests += [pl.col("timestamp") >= case.start] if case.start else []
    return {
        "sortsplit": lambda: ss.read_split(path, case.selector(), start=case.start),
        "sortsplit, dictionaries": lambda: ss.read_split(
            path, case.selector(), start=case.start, dictionaries=True
        ),
        "DuckDB": lambda: duckdb.sql(case.sql(f"'{path}'")).to_arrow_table(),
        "DataFusion": lambda: plain.sql(case.sql("split")).to_arrow_table(),
        "DataFusion, pushdown": lambda: pushing.sql(case.sql("split")).to_arrow_table(),
        "Polars": lambda: pl.scan_parquet(path).filter(*tests or [True]).collect(),
        "ClickHouse": in_clickhouse(case.sql(f"file('{path}')")),
    }


def median_secs(read: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECS_PER_READER:
        started = time.perf_counter()
        read()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def compare(path: str, case: Case) -> None:
    stats = ss.explain_split(path, case.selector(), start=case.start)
    share = stats.bytes_read / stats.size_bytes
    print(f"  {case.name}: {stats.rows_returned:,} rows, {share:.1%} of the file", flush=True)
    secs = {}
    for name, read in readers(path, case).items():
        if len(read()) != stats.rows_returned:
            raise SystemExit(f"{name} returns other rows")
        secs[name] = median_secs(read)
    print("   ", ", ".join(f"{name} {each * 1e3:.1f} ms" for name, each in secs.items()))
    ours, _ = secs.pop("sortsplit"), secs.pop("sortsplit, dictionaries")
    print(f"    {min(secs.values()) / ours:.1f}x the fastest peer's speed")


def scan_metrics(path: str, case: Case) -> str:
    plan = in_datafusion(path).sql("EXPLAIN ANALYZE " + case.sql("split")).to_pydict()["plan"][0]
    wanted = r"(?:row_groups_pruned_statistics|page_index_\w+_pruned|bytes_scanned)=[^,\]]+"
    return "; ".join(re.findall(wanted, plan))


def workloads() -> Iterator[tuple[str, pa.Table, ss.SortSchema, list[Case]]]:
    def like_a_row(table: pa.Table, *labels: str) -> Case:
        row = table.slice(table.num_rows // 3 + 7, 1).to_pylist()[0]
        return Case("one " + " and one ".join(labels), {label: row[label] for label in labels})

    table = inputs.metrics()
    last_minute = pc.max(table["timestamp"]).as_py() - timedelta(minutes=1)
    cases = [
        like_a_row(table, *labels)
        for labels in [("metric_name", "host"), ["metric_name"], ["host"]]
    ]
    yield (
        "scrape",
        table,
        ss.METRICS,
        [*cases, Case("the last minute", {}, last_minute), Case("all", {})],
    )
    table = inputs.metrics(10_000, 500)
    yield "small", table, ss.METRICS, [like_a_row(table, "metric_name", "host")]
    for name, load in inputs.real().items():
        table, schema = load()
        times = table["timestamp"].cast(pa.timestamp("ms", "UTC"), safe=False).sort()
        last_twentieth = Case("the last twentieth", {}, times[len(times) * 19 // 20].as_py())
        yield name, table, schema, [like_a_row(table, schema.sort_columns[0].name), last_twentieth]


def main() -> None:
    ss.set_threads(peers.THREADS)
    with tempfile.TemporaryDirectory() as folder:
        for name, table, schema, cases in workloads():
            split = ss.write_split(table, Path(folder, f"{name}.parquet"), schema)
            print(f"{name}: {split.num_rows:,} rows, {split.size_bytes:,} bytes")
            for case in cases:
                compare(split.path, case)
            if name == "scrape":
                print("  DataFusion's scan of the first query:", scan_metrics(split.path, cases[0]))


if __name__ == "__main__":
    main()
