"""The engines that read an index as a Delta table, each behind the same call."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pytest

from . import unavailable

# DuckDB's extensions are on PyPI only for an older DuckDB, which therefore has its own process.
_DUCKDB = """
import duckdb, glob, json, sys
db = duckdb.connect(config={"autoinstall_known_extensions": False})
for name in ("httpfs", "delta"):
    db.load_extension(glob.glob(f"{sys.argv[1]}/**/{name}.duckdb_extension", recursive=True)[0])
db.execute("set timezone = 'UTC'")
for line in sys.stdin:
    try:
        db.execute(json.loads(line))
        print("null", flush=True)
    except duckdb.Error as error:
        print(json.dumps(str(error)), flush=True)
"""


@pytest.fixture(scope="session")
def duckdb_delta(tmp_path_factory):
    """Runs a query in a DuckDB that has the delta extension, after a statement that prepares it."""
    import pyarrow.parquet as pq

    folder = os.environ.get("SORTSPLIT_DUCKDB_DELTA")
    if not folder:
        unavailable("SORTSPLIT_DUCKDB_DELTA names no folder with DuckDB's delta extension")
    answer = tmp_path_factory.mktemp("duckdb") / "answer.parquet"
    command, env = [sys.executable, "-c", _DUCKDB, folder], {**os.environ, "PYTHONPATH": folder}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True) as process:

        def query(sql, before=""):
            print(
                json.dumps(f"{before}; copy ({sql}) to '{answer}'"), file=process.stdin, flush=True
            )
            if error := json.loads(process.stdout.readline()):
                raise RuntimeError(error)
            return pq.read_table(answer)

        yield query


def _options(bucket):
    return bucket and {**bucket.env, "AWS_ALLOW_HTTP": "true"}


def _polars(location, sql, bucket):
    import polars as pl

    table = pl.scan_delta(location, storage_options=_options(bucket))
    return pl.SQLContext(t=table).execute(sql).collect().to_arrow()


def _delta_rs(location, sql, bucket):
    from deltalake import DeltaTable, QueryBuilder

    table = DeltaTable(location, storage_options=_options(bucket))
    return pa.table(QueryBuilder().register("t", table).execute(sql).read_all())


def _clickhouse(location, sql, bucket):
    import chdb

    table = f"deltaLakeLocal('{location}')"
    if bucket:
        url, keys = location.replace("s3:/", bucket.endpoint), bucket.options
        table = f"deltaLake('{url}', '{keys['access_key_id']}', '{keys['secret_access_key']}')"
    sql = sql.replace(" from t", f" from {table}") + " settings session_timezone = 'UTC'"
    return chdb.query(sql, "ArrowTable")


@pytest.fixture(params=["polars", "delta-rs", "duckdb", "clickhouse"])
def delta_reader(request, monkeypatch):
    """Runs SQL on the table ``t`` at a location, which may lie in a bucket."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    run = request.getfixturevalue("duckdb_delta") if request.param == "duckdb" else None

    def duckdb(location, sql, bucket):
        secret = bucket and (
            "create or replace secret (type s3, key_id '{access_key_id}', secret "
            "'{secret_access_key}', region '{region}', endpoint '{endpoint}', url_style 'path', "
            "use_ssl false)".format(**bucket.options).replace("http://", "")
        )
        return run(sql.replace(" from t", f" from delta_scan('{location}')"), secret or "")

    engines = {"polars": _polars, "delta-rs": _delta_rs, "duckdb": duckdb}

    def read(location, sql="select * from t", bucket=None):
        return engines.get(request.param, _clickhouse)(str(location), sql, bucket)

    read.name = request.param
    return read
