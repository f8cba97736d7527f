"""Other engines, old and new, read our splits and exports rightly."""

import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from services import unavailable

import sortsplit as ss

from . import readers

TEXTS, INTEGERS, FLOATS = ["tag", "word"], ["code", "wide", "small", "tick"], ["f64", "f32"]
CHOICES = {
    "default": {},
    "pages": {},
    "bloom": {"bloom_filters": ["tag", "code"], "row_group_rows": 700},
    "plain": {"encodings": dict.fromkeys(TEXTS + INTEGERS + FLOATS, "plain"), "compression": "lz4"},
    "dictionary": {
        "encodings": dict.fromkeys([*TEXTS, *INTEGERS, *FLOATS, "unset", "uuid"], "dictionary")
    },
}
# Polars 1.28 cannot filter these, as they have deltas among nulls.
DELTA_CHOICES = {
    "delta": {"encodings": dict.fromkeys(TEXTS + INTEGERS, "delta")},
    "lengths": {"encodings": dict.fromkeys(TEXTS, "delta_length")},
}
# These have byte streams, which Spark 3.5 cannot read.
ARCHIVE_CHOICES = {
    "smallest": {"effort": "smallest"},
    "streams": {"encodings": dict.fromkeys(FLOATS, "byte_stream_split")},
}
OLD_VERSIONS = {"pyarrow": "17.0.0", "polars": "1.28.0", "duckdb": "1.1.3", "datafusion": "45.2.0"}
ALL_ROWS = "select * from t"
ZSTD_MAGIC = bytes.fromhex("28b52ffd")


def case(cases, name, table, queries, reference=None):
    """Record what to ask of the files in the returned folder, which are to hold ``table``."""
    reference = cases.parent / "references" / (reference or name)
    reference.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, reference / "rows.parquet", write_statistics=False)
    (cases / name).mkdir(parents=True)
    (cases / f"{name}.json").write_text(
        json.dumps({"reference": str(reference), "queries": queries})
    )
    return cases / name


def write_encodings(cases, choices):
    random, rows = np.random.default_rng(0), 3000
    gaps = (random.random(rows) < 0.1) | (np.arange(rows) > 2500)
    table = pa.table(
        {
            "id": np.arange(rows),
            "tag": pa.array([f"tag-{n}" for n in random.integers(9, size=rows)], mask=gaps),
            "word": pa.array([f"{n:x}" for n in random.integers(900, size=rows)], mask=gaps),
            "code": pa.array(random.integers(-3, 3, rows), mask=gaps),
            "wide": pa.array(random.integers(-(2**63), 2**63, rows), mask=gaps),
            "cycle": np.tile(random.integers(-(2**40), 2**40, 100), rows // 100),
            "small": random.integers(-(2**31), 2**31, rows, dtype="i4"),
            "f64": np.where(np.arange(rows) % 97 == 96, np.nan, 3.0),
            "f32": pa.array(random.normal(size=rows).astype("f4"), mask=gaps),
            "unset": pa.nulls(rows, pa.string()),
            "uuid": pa.array([random.bytes(16) for _ in range(rows)], pa.binary(16), mask=gaps),
            "flag": pa.array(random.random(rows) < 0.5, mask=gaps),
            "tick": pa.array(random.integers(2**40, 2**40 + 10**6, rows), pa.timestamp("ms")),
        }
    )
    conditions = ["tag = 'tag-3'", "code = 2", f"small = {table['small'][0]}", "f64 = 3.0"]
    queries = [ALL_ROWS, *(f"{ALL_ROWS} where {condition}" for condition in conditions)]
    for name, choice in choices.items():
        options = ss.WriteOptions(**choice, page_rows=None if name == "default" else 200)
        folder = case(cases, name, table, queries, reference="encodings")
        ss.write_split(table, folder, "tag|code|id/V2", options=options)


def write_types(cases):
    maps = [[("a", "1"), ("b", "2")], None, [("c", "3")]]
    prices = pa.array([Decimal("1.50"), None, Decimal("-2.25")] * 100, pa.decimal128(7, 2))
    table = pa.table(
        {
            "id": np.arange(300),
            "labels": pa.array(maps, pa.map_(pa.string(), pa.string())).take(np.arange(300) // 100),
            "spans": [[1, 2], None, []] * 100,
            "narrow": prices,
            "wider": prices,
        }
    )
    given = table.set_column(3, "narrow", prices.cast(pa.decimal32(7, 2)))
    given = given.set_column(4, "wider", prices.cast(pa.decimal64(7, 2)))
    ss.write_split(given, case(cases, "types", table, [ALL_ROWS]), "id/V2")


def write_long_deltas(cases):
    """Times that repeat from afar get delta blocks far longer than other writers use."""
    times = np.tile(np.random.default_rng(0).integers(9000, 11_000, 3000).cumsum(), 10)
    table = pa.table({"id": np.arange(len(times)), "tick": times})
    queries = [f"{ALL_ROWS} where tick = {times[-1]}", "select sum(tick) as s from t"]
    times = ss.write_split(table, case(cases, "deltas", table, queries), "id/V2").columns[1]
    assert (times.encoding, times.size_bytes < 15_000) == ("delta", True)


def write_large_dictionary(cases):
    """A dictionary of many megabytes is compressed as several frames."""
    random = np.random.default_rng(0)
    stacks = pa.array([random.bytes(500).hex() for _ in range(10_000)])
    table = pa.table({"id": np.arange(20_000), "stack": stacks.take(np.arange(20_000) % 10_000)})
    queries = [f"{ALL_ROWS} where id = {row}" for row in (0, 5000, 19_999)]
    options = ss.WriteOptions(encodings={"stack": "dictionary"})
    split = ss.write_split(table, case(cases, "frames", table, queries), "id/V2", options=options)
    chunk = pq.read_metadata(split.path).row_group(0).column(1)
    page = Path(split.path).read_bytes()[chunk.dictionary_page_offset : chunk.data_page_offset]
    assert page.count(ZSTD_MAGIC) == 2
    assert ss.read_split(split.path).equals(table)


def write_mixed_floats(cases):
    """A metric that repeats its values gets plain pages, and a noisy one byte streams."""
    random, rows = np.random.default_rng(0), 70_000
    values = np.r_[random.choice(random.normal(size=500), rows), random.normal(9, 0.1, rows)]
    table = pa.table({"name": ["cycle"] * rows + ["noise"] * rows, "id": np.arange(2 * rows)})
    table = table.append_column("value", [values])
    queries = [f"{ALL_ROWS} where id = {row}" for row in (rows - 1, rows)]
    options = ss.WriteOptions(effort="smallest")
    split = ss.write_split(
        table, case(cases, "mixed", table, queries), "name|id/V2", options=options
    )
    encodings = pq.read_metadata(split.path).row_group(0).column(2).encodings
    assert {"PLAIN", "BYTE_STREAM_SPLIT"} <= set(encodings)
    assert ss.read_split(split.path).equals(table)


def write_odd_bounds(cases, exports):
    """The first half has a NaN and strings too long for bounds, and the second is constant."""
    numbers = np.r_[np.arange(49.0), np.nan, np.ones(50)]
    table = pa.table(
        {
            "name": ["latency"] * 50 + ["up"] * 50,
            "f64": numbers,
            "f32": numbers.astype("f4"),
            "line": [f"{'z' * 100}{n}" for n in range(50)] + ["ok"] * 50,
            "trace": [f"{'z' * 20_000}{n}" for n in range(50)] + ["ok"] * 50,
        }
    )
    queries = [
        ALL_ROWS,
        f"{ALL_ROWS} where f64 = 7.0",
        "select min(f32) as a from t",
        "select max(line) as a from t",
    ]
    unbounded = [f"select max({name}) as a from t" for name in ("f64", "f32", "trace")]
    folder = case(cases, "groups", table, queries + unbounded, reference="bounds")
    ss.write_split(table, folder, "name/V2", options=ss.WriteOptions(row_group_rows=50))
    folder = case(cases, "files", table, queries, reference="bounds")
    for number, half in enumerate([table[:50], table[50:]]):
        ss.write_split(half, folder / f"{number}.parquet", "name/V2")
    with ss.Index.create(cases.parent / "bounds", "name/V2", window=None) as index:
        folder = case(exports, "bounds", table, queries + unbounded, reference="bounds")
        # The second export must also mend the copy that the first one made.
        for half in (table[50:], table[:50]):
            index.append(half)
            index.export(folder)


def write_exports(cases):
    """One append for each service, so that the files' bounds do not overlap."""
    with ss.Index.create(cases.parent / "logs", "service_name|timestamp/V2") as index:
        for number in range(6):
            times = pa.array(np.arange(5) + 10 * number + 2**40, pa.timestamp("ms"))
            index.append({"service_name": [f"s{number}"] * 4 + [None], "timestamp": times})
        queries = [
            "select service_name from t order by service_name nulls last",
            "select service_name, count(*) as n from t group by service_name",
        ]
        index.export(case(cases, "nulls", index.scan().read_all(), queries))

    metrics = ss.sample_metrics(2000, hosts=5)
    seconds = metrics["timestamp"].cast(pa.int64()).to_numpy() // 1000
    metrics = metrics.drop_columns("timestamp").append_column("timestamp_secs", [seconds])
    options = ss.WriteOptions(encodings={"value": "byte_stream_split"})
    with ss.Index.create(cases.parent / "metrics", ss.METRICS, options=options) as index:
        index.append(metrics)
        table = index.scan().read_all()
        keys = ["timeseries_id", "timestamp_secs"]
        queries = [ALL_ROWS, *(f"{ALL_ROWS} where {key} = {table[key][900]}" for key in keys)]
        queries.append("select max(timeseries_id) as a, min(timestamp_secs) as b from t")
        index.export(case(cases, "metrics", table, queries))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Folders of cases: default splits, those with chosen deltas or byte streams, and exports."""
    root = tmp_path_factory.mktemp("readers")
    write_encodings(root / "splits", CHOICES)
    for write in (write_types, write_long_deltas, write_large_dictionary):
        write(root / "splits")
    write_odd_bounds(root / "splits", root / "exports")
    write_encodings(root / "deltas", DELTA_CHOICES)
    write_encodings(root / "archives", ARCHIVE_CHOICES)
    write_mixed_floats(root / "archives")
    write_exports(root / "exports")
    return {kind: root / kind for kind in ("splits", "deltas", "archives", "exports")}


@pytest.fixture
def old_python():
    python = os.environ.get("SORTSPLIT_OLD_READERS")
    return python or unavailable(
        "SORTSPLIT_OLD_READERS does not name a Python with the old readers"
    )


def read_with(python, engine, folders, **environment):
    """Check every case, and return the engine's version."""
    command = [python, readers.__file__, engine, *folders]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("engine", [*OLD_VERSIONS, "chdb"])
def test_current_readers_give_right_answers(cases, engine):
    assert read_with(sys.executable, engine, cases.values())


@pytest.mark.parametrize("engine", OLD_VERSIONS)
def test_old_readers_give_right_answers(cases, old_python, engine):
    kinds = ["splits", "exports"] if engine == "polars" else cases
    assert read_with(old_python, engine, [cases[kind] for kind in kinds]) == OLD_VERSIONS[engine]


def test_an_even_older_polars_reads_exports(cases, old_python):
    older = str(Path(old_python).parents[1] / "polars-1.20")
    assert read_with(old_python, "polars", [cases["exports"]], PYTHONPATH=older) == "1.20.0"


@pytest.mark.parametrize("kind", ["splits", "deltas", "exports"])
def test_spark_gives_right_answers(cases, spark, kind):
    def engine(folder, query):
        spark.read.parquet(str(folder)).createOrReplaceTempView("t")
        return spark.sql(query).collect()

    readers.check(cases[kind], engine)


@pytest.mark.parametrize("name", ["cisco_router", "nezha_pods"])
def test_spark_opens_real_metrics(test_data, spark, tmp_path, name):
    table = pq.read_table(test_data / "real" / f"metrics_{name}.parquet")[:300_000]
    path = ss.write_split(table, tmp_path, ss.METRICS).path
    [(total,)] = spark.read.parquet(path).where("not isnan(value)").groupBy().sum("value").collect()
    assert total == pytest.approx(np.nansum(table["value"].to_numpy()))


def test_duckdb_finds_the_bloom_filter_right(cases):
    [path] = (cases["splits"] / "bloom").iterdir()

    def excluded(value):
        probe = "select bloom_filter_excludes from parquet_bloom_probe(?, 'tag', ?) limit 1"
        return duckdb.connect().execute(probe, [str(path), value]).fetchone()[0]

    assert (excluded("tag-0"), excluded("tag-0x")) == (False, True)
