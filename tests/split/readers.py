"""Checks that pyarrow, Polars, DuckDB and DataFusion read a folder's files rightly.

A script, so that it also runs in an environment of old readers, without sortsplit.
Each ``X.parquet`` has its expected rows in ``X.arrow``, with a unique column ``row``.
"""

import math
import sys
from pathlib import Path

import datafusion
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq


def read(path, name=None, value=None):
    """Each reader's rows where the column `name` equals `value`; all rows without a name."""
    where = "" if name is None else f' where "{name}" = {value!r}'
    context = datafusion.SessionContext()
    context.register_parquet("t", str(path))
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    lazy = pl.scan_parquet(path)
    return {
        "pyarrow": pq.read_table(path, filters=name and [(name, "=", value)]),
        "Polars": (lazy.filter(pl.col(name) == value) if name else lazy).collect().to_arrow(),
        "DuckDB": pa.table(connection.sql(f"select * from '{path}'{where}")),
        "DataFusion": context.sql(f"select * from t{where}").to_arrow_table(),
    }


def same(table, expected):
    columns = {c: pa.array(table[c].to_pylist(), expected[c].type) for c in expected.column_names}
    return repr(pa.table(columns).sort_by("row").to_pydict()) == repr(
        expected.sort_by("row").to_pydict()
    )


def check(path):
    expected = pa.ipc.open_file(path.with_suffix(".arrow")).read_all()
    for reader, table in read(path).items():
        assert same(table, expected), (reader, path.name)
    for name in {"tag", "int", "small", "float"} & set(expected.column_names):
        value = expected[name].drop_null()[0].as_py()
        assert not isinstance(value, float) or not math.isnan(value)
        matching = expected.filter(pc.equal(expected[name], value))
        for reader, table in read(path, name, value).items():
            # Polars 1.20 takes each integer sort column as sorted by itself, in any writer's file.
            is_known = (reader, pl.__version__, name) == ("Polars", "1.20.0", "int")
            assert is_known or same(table, matching), (reader, path.name, name)


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).glob("*.parquet"))
    for path in paths:
        check(path)
    print(len(paths), pa.__version__, pl.__version__, duckdb.__version__, datafusion.__version__)
