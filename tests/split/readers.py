"""Checks that other engines answer queries on our files as they do on plain ones.

A script, so that it also runs in an environment of old readers, without sortsplit. A case is a
folder of our files, beside a JSON file of the same name with the queries and the path of the
reference: the same rows, which pyarrow wrote without statistics or a declared order.
"""

import functools
import importlib
import json
import sys
from pathlib import Path


def pyarrow(folder, query):
    import pyarrow.parquet as pq

    # pyarrow has no SQL, so it answers only the queries for whole rows.
    if query.startswith("select * from t"):
        _, _, condition = query.partition(" where ")
        name, _, value = condition.partition(" = ")
        filters = [(name, "=", json.loads(value.replace("'", '"')))] if condition else None
        return pq.read_table(folder, filters=filters).to_pylist()
    return []


def polars(folder, query):
    import polars as pl

    return pl.SQLContext(t=pl.scan_parquet(f"{folder}/*.parquet")).execute(query).collect().rows()


def duckdb(folder, query):
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.read_parquet(f"{folder}/*.parquet").create_view("t")
    return connection.sql(query).fetch_arrow_table().to_pylist()


def datafusion(folder, query):
    from datafusion import SessionConfig, SessionContext

    # With fewer partitions than files, it reads files in turn where it takes them to be in order.
    context = SessionContext(SessionConfig().with_target_partitions(2))
    context.register_parquet("t", f"{folder}/")
    return [row for batch in context.sql(query).collect() for row in batch.to_pylist()]


def chdb(folder, query):
    import chdb

    table = f"file('{folder}/*.parquet', Parquet)"
    answer = chdb.query(query.replace("from t", f"from {table}"), "TabSeparated")
    return answer.bytes().splitlines()


def check(cases, engine):
    """``engine(folder, query)`` gives rows."""

    @functools.cache
    def answer(folder, query):
        rows = [repr(row) for row in engine(folder, query)]
        return rows if "order by" in query else sorted(rows)

    paths = sorted(Path(cases).glob("*.json"))
    assert paths
    for path in paths:
        case = json.loads(path.read_text())
        for query in case["queries"]:
            found, expected = answer(path.with_suffix(""), query), answer(case["reference"], query)
            assert expected or engine is pyarrow, f"no rows for {query}"
            differences = [
                pair for pair in zip(found, expected, strict=False) if len(set(pair)) > 1
            ]
            assert found == expected, (path.stem, query, len(found), differences[:2])


if __name__ == "__main__":
    name, *folders = sys.argv[1:]
    for folder in folders:
        check(folder, globals()[name])
    print(importlib.import_module(name).__version__)
