"""Seeded tables for the benchmarks, each with the schema that it is sorted by."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sortsplit as ss

START_MS = 1_767_225_600_000
Input = tuple[pa.Table, ss.SortSchema]


def _texts(pattern: str, codes: np.ndarray) -> pa.Array:
    return pa.array([pattern.format(n) for n in range(int(codes.max()) + 1)]).take(codes)


def _hex(random: np.random.Generator, count: int, digits: int) -> pa.Array:
    letters = np.frombuffer(b"0123456789abcdef", "u1")[random.integers(16, size=count * digits)]
    offsets = np.arange(count + 1, dtype="i4") * digits
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(letters))


def metrics(rows: int = 5_000_000, series: int = 50_000, seed: int = 0) -> pa.Table:
    """A name and 10 tags, in scrape order: 50 metrics a pod, half gauges and half counters."""
    random = np.random.default_rng(seed)
    scrapes = -(-rows // series)
    pod, metric = np.divmod(np.arange(series), 50)
    pods = int(pod[-1]) + 1
    host = random.integers(max(1, pods // 2), size=pods)[pod]
    service = random.integers(40, size=pods)[pod]
    tags = {
        "metric_name": _texts("node_metric_{:02}_total", metric),
        "service": _texts("service-{}", service),
        "env": pa.array(["prod", "staging", "dev"]).take(service % 3),
        "datacenter": _texts("dc-{}", host % 12),
        "region": _texts("region-{}", host % 4),
        "host": _texts("host-{:05}", host),
        "pod": pc.binary_join_element_wise("pod", _hex(random, pods, 10).take(pod), "-"),
        "namespace": _texts("team-{}", service % 9),
        "container": _texts("container-{}", pod % 5),
        "version": _texts("v1.{}.0", service % 7),
        "zone": _texts("zone-{}", host % 3),
    }
    drift = random.normal(0, 0.5, (scrapes, series)).cumsum(axis=0)
    gauges = (random.uniform(0, 100, series) + drift).round(2)
    counters = random.poisson(random.exponential(50, series), (scrapes, series)).cumsum(axis=0)
    offsets = np.sort(random.integers(15_000, size=pods))[pod]
    times = START_MS + 15_000 * np.arange(scrapes)[:, None] + offsets
    table = pa.table(tags).take(np.tile(np.arange(series), scrapes)[:rows])
    table = table.append_column(
        "timestamp", pa.array(times.ravel()[:rows], pa.timestamp("ms", "UTC"))
    )
    return table.append_column(
        "value", pa.array(np.where(metric % 2, gauges, counters).ravel()[:rows])
    )


def shuffled(table: pa.Table) -> pa.Table:
    return table.take(np.random.default_rng(1).permutation(table.num_rows))


def with_strings(table: pa.Table, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    columns = [change(c) if c.type == pa.string() else c for c in table.columns]
    return pa.table(columns, names=table.column_names)


def in_a_map(table: pa.Table) -> pa.Table:
    tags = [c for c in table.column_names if c not in ("metric_name", "timestamp", "value")]
    entry, count = np.arange(table.num_rows * len(tags)), len(tags)
    values = pa.concat_arrays([table[tag].combine_chunks() for tag in tags])
    maps = pa.MapArray.from_arrays(
        np.arange(table.num_rows + 1, dtype="i4") * count,
        pa.array(tags).take(entry % count),
        values.take(entry % count * table.num_rows + entry // count),
    )
    return table.drop_columns(tags).append_column("attributes", maps)


def spans(rows: int = 2_000_000, seed: int = 0) -> pa.Table:
    """Traces of about four spans, in order of time."""
    random = np.random.default_rng(seed)
    trace = np.sort(random.integers(rows // 4, size=rows))
    service = random.integers(30, size=rows)
    times = START_MS * 10**6 + np.sort(random.integers(3600 * 10**9, size=rows))
    return pa.table(
        {
            "service_name": _texts("service-{}", service),
            "operation_name": _texts(
                "GET /api/v1/route/{}", service * 8 + random.integers(8, size=rows)
            ),
            "trace_id": _hex(random, rows // 4, 32).take(trace),
            "span_id": _hex(random, rows, 16),
            "status": pa.array(["ok", "error"]).take((random.random(rows) < 0.02).astype(int)),
            "duration_ns": random.lognormal(14, 1.5, rows).astype("i8"),
            "timestamp": pa.array(times, pa.timestamp("ns", "UTC")),
        }
    )


def logs(rows: int = 2_000_000, seed: int = 0, padding: int = 0) -> pa.Table:
    """Lines with a request id each, from 400 hosts, in order of time."""
    random = np.random.default_rng(seed)
    host = random.integers(400, size=rows)
    text = _texts(
        "handled route {} for a client" + " and more" * padding, random.integers(200, size=rows)
    )
    times = START_MS * 10**6 + np.sort(random.integers(3600 * 10**9, size=rows))
    levels = random.choice(4, rows, p=[0.85, 0.1, 0.04, 0.01])
    return pa.table(
        {
            "service_name": _texts("service-{}", host % 25),
            "level": pa.array(["info", "debug", "warn", "error"]).take(levels),
            "host": _texts("host-{:03}", host),
            "message": pc.binary_join_element_wise(text, _hex(random, rows, 12), ", request "),
            "timestamp": pa.array(times, pa.timestamp("ns", "UTC")),
        }
    )


def keyed(key: str, rows: int = 2_000_000) -> Input:
    """Points with one near-unique key: an integer, a float or a UUID."""
    random = np.random.default_rng(0)
    keys = {
        "integer": lambda: pa.array(random.integers(rows, size=rows)),
        "float": lambda: pa.array(random.normal(size=rows)),
        "uuid": lambda: pa.FixedSizeBinaryArray.from_buffers(
            pa.binary(16), rows, [None, pa.py_buffer(random.bytes(16 * rows))]
        ),
    }
    table = metrics(rows, 1000).select(["metric_name", "timestamp", "value"])
    return table.append_column("key", keys[key]()), ss.SortSchema("key|timestamp/V2")


def sparse(rows: int = 200_000, tags: int = 500) -> pa.Table:
    """Each of 5,000 series has about 5 of `tags` further tags."""
    random = np.random.default_rng(0)
    table, series = metrics(rows, 5000), np.arange(rows) % 5000
    for number in range(tags):
        values = pa.array(random.integers(9, size=5000), mask=random.random(5000) > 5 / tags)
        table = table.append_column(f"tag_{number}", values.cast(pa.string()).take(series))
    return table


def real() -> dict[str, Callable[[], Input]]:
    """The public files under ``$SORTSPLIT_TEST_DATA/real``, each with its signal's preset."""
    folder = os.environ.get("SORTSPLIT_TEST_DATA")
    presets = {"metrics": ss.METRICS, "logs": ss.LOGS, "traces": ss.TRACES}
    paths = sorted(Path(folder, "real").glob("*.parquet")) if folder else []
    return {p.stem: lambda p=p: (pq.read_table(p), presets[p.stem.split("_")[0]]) for p in paths}


def _chunked(table: pa.Table, rows: int) -> pa.Table:
    return pa.Table.from_batches(table.to_batches(rows))


def _presorted(step: int) -> pa.Table:
    table = metrics()
    return table.take(ss.sort_indices(table, ss.METRICS)[::step].copy())


MAIN: dict[str, Callable[[], Input]] = {
    "scrape": lambda: (metrics(), ss.METRICS),
    "views": lambda: (with_strings(metrics(), lambda c: c.cast(pa.string_view())), ss.METRICS),
    "dictionaries": lambda: (with_strings(metrics(), pc.dictionary_encode), ss.METRICS),
    "shuffled": lambda: (shuffled(metrics()), ss.METRICS),
    "million-series": lambda: (metrics(3_000_000, 1_000_000), ss.METRICS),
    "spans": lambda: (spans(), ss.TRACES),
    "logs": lambda: (logs(), ss.LOGS),
    "small": lambda: (metrics(10_000, 500), ss.METRICS),
}
UNUSUAL: dict[str, Callable[[], Input]] = {
    "tiny-chunks": lambda: (_chunked(metrics(500_000, 5000), 100), ss.METRICS),
    "sparse-tags": lambda: (sparse(), ss.METRICS),
    "map-tags": lambda: (in_a_map(metrics(2_000_000, 20_000)), ss.METRICS),
    "integer-key": lambda: keyed("integer"),
    "float-key": lambda: keyed("float"),
    "uuid-key": lambda: keyed("uuid"),
    "long-lines": lambda: (logs(200_000, padding=200), ss.LOGS),
    "sorted": lambda: (_presorted(1), ss.METRICS),
    "reversed": lambda: (_presorted(-1), ss.METRICS),
    "one-series": lambda: (metrics(3_000_000, 1), ss.METRICS),
    "time-first": lambda: (metrics(2_000_000), ss.SortSchema("timestamp|host|metric_name/V2")),
}
SCALE: dict[str, Callable[[], Input]] = {
    "base": lambda: (metrics(2_000_000, 20_000), ss.METRICS),
    "rows-x10": lambda: (metrics(20_000_000, 20_000), ss.METRICS),
    "series-x10": lambda: (metrics(20_000_000, 200_000), ss.METRICS),
    "columns": lambda: (sparse(50_000, 200), ss.METRICS),
    "columns-x10": lambda: (sparse(50_000, 2000), ss.METRICS),
}
