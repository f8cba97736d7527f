"""Real telemetry from a MinIO folder into an index on MinIO, and out to other engines."""

import json
import multiprocessing
import sys

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion import SessionContext

import sortsplit as ss

PIECES = 4


def upload(bucket, paths, pieces):
    """Put these of each file's pieces into the folder ``in``."""
    for path in paths:
        table = pq.read_table(path)
        rows = -(-table.num_rows // PIECES)
        for piece in pieces:
            sink = pa.BufferOutputStream()
            pq.write_table(table.slice(piece * rows, rows), sink)
            bucket.put(f"in/{path.stem}-{piece}.parquet", sink.getvalue().to_pybytes())


def summary_sql(schema, key, micros, quote='"'):
    """Exact figures of every column for each value of ``key``. ``micros`` is the time."""
    figures = ["count(*)", f"min({micros})", f"max({micros})", f"sum({micros} % 1000003)"]
    texts = []
    for field in schema:
        name = f"{quote}{field.name}{quote}"
        if pa.types.is_string(field.type):
            texts.append(name)
        elif pa.types.is_floating(field.type):
            number = f"case when not isnan({name}) then {name} end"
            figures += [f"count({name})", f"count({number})", f"min({number})", f"max({number})"]
            figures += [f"sum(cast(floor(abs({number}) % 1024 * 64) as bigint))"]
        elif field.name != "timestamp":
            figures += [f"count({name})", f"sum(cast({name} as bigint))"]
    figures.append(f"sum(ascii(md5(concat_ws('|', {', '.join(texts)}))))")
    named = ", ".join(f"{figure} as f{number}" for number, figure in enumerate(figures))
    return f"select {key}, {named} from t group by {key} order by {key}"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("signal", "key"),
    [("metrics", "metric_name"), ("logs", "service_name"), ("traces", "operation_name")],
)
def test_real_files_reach_spark_and_datafusion(
    signal, key, test_data, minio, spark, cli, tmp_path, monkeypatch
):
    paths = sorted((test_data / "real").glob(f"{signal}_*.parquet"))
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SORTSPLIT_METASTORE", str(tmp_path / "metastore.sqlite"))
    fork = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method=None: fork)
    location, exported = f"{minio.url}/index", tmp_path / "export"

    # These files have true nanoseconds, which Spark cannot hold.
    backfill = ["backfill", f"{minio.url}/in/", "--to", location, "--time-resolution", "us"]
    stored = []
    for pieces in ([0, 2], [1, 3], []):
        upload(minio, paths, pieces)
        done = cli(*backfill, "--processes", 4, "--json")
        assert done.exit_code == 0, done.output
        stored.append(json.loads(done.stdout)["rows_stored"])
    assert (sum(stored), stored[-1]) == (sum(pq.read_metadata(p).num_rows for p in paths), 0)

    index = ss.Index.open(location, metastore=tmp_path / "metastore.sqlite")
    before = len(index.splits())
    assert cli("index", "compact", location).exit_code == 0
    assert len(index.splits()) < before
    assert cli("index", "export", location, exported).exit_code == 0

    originals = pa.concat_tables(map(pq.read_table, paths), promote_options="permissive")
    schema, micros = originals.schema, originals["timestamp"].cast("timestamp[us]", safe=False)
    referee = duckdb.connect(config={"autoinstall_known_extensions": False})
    referee.register("t", originals.append_column("micros", micros.cast("int64")))
    expected = referee.sql(summary_sql(schema, key, "micros")).fetchall()
    assert len(expected) > 20

    context = SessionContext()
    context.register_parquet("t", f"{exported}/")
    found = context.sql(summary_sql(schema, key, 'cast("timestamp" as bigint)')).to_pylist()
    assert [tuple(row.values()) for row in found] == expected

    spark.read.parquet(str(exported), mergeSchema=True).createOrReplaceTempView("t")
    found = spark.sql(summary_sql(schema, key, "unix_micros(`timestamp`)", "`")).collect()
    assert [tuple(row) for row in found] == expected
