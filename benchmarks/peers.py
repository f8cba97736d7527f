"""Sort-and-write at zstd 3 in each peer, from its own frame type, on the same threads as ours."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import chdb.session
import datafusion
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sortsplit as ss

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
Keys = list[tuple[str, bool]]
Writer = Callable[[Path], object]


def keys_of(table: pa.Table, schema: ss.SortSchema) -> Keys:
    """The sort columns that the table has, and whether each descends."""
    return [(c.name, c.descending) for c in schema.sort_columns if c.name in table.column_names]


def with_ids(table: pa.Table, schema: ss.SortSchema) -> pa.Table:
    """The same columns as our file has. Peers get ``timeseries_id`` for free."""
    named = any(column.name == "timeseries_id" for column in schema.sort_columns)
    return table.append_column("timeseries_id", ss.timeseries_id(table)) if named else table


def order_by(keys: Keys) -> str:
    return ", ".join(f'"{name}" {"DESC" if down else "ASC"} NULLS LAST' for name, down in keys)


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "threads": THREADS}
    ).execute("SET enable_progress_bar = false")


def polars_writer(table: pa.Table, keys: Keys) -> Writer:
    frame = pl.DataFrame(table)
    names, descending = [key[0] for key in keys], [key[1] for key in keys]
    return lambda path: frame.sort(names, descending=descending, nulls_last=True).write_parquet(
        path, compression="zstd", compression_level=3
    )


def duckdb_writer(table: pa.Table, keys: Keys) -> Writer:
    connection = connect_duckdb()
    connection.from_arrow(table).create("points")
    return lambda path: connection.execute(
        f"COPY (FROM points ORDER BY {order_by(keys)}) TO '{path}' "
        "(FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 3)"
    )


def datafusion_writer(table: pa.Table, keys: Keys) -> Writer:
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(THREADS))
    batches = table.combine_chunks().to_batches(8192)
    context.register_record_batches(
        "points", [batches[n::THREADS] for n in range(min(THREADS, len(batches)))]
    )
    return lambda path: context.sql(
        f"COPY (SELECT * FROM points ORDER BY {order_by(keys)}) TO '{path}' "
        "STORED AS PARQUET OPTIONS (compression 'zstd(3)')"
    ).collect()


def _plain(table: pa.Table) -> pa.Table:
    """pyarrow sorts neither dictionaries nor views."""
    encoded = (pa.types.is_dictionary, pa.types.is_string_view)
    fields = [
        f.with_type(pa.string()) if any(t(f.type) for t in encoded) else f for f in table.schema
    ]
    return table.cast(pa.schema(fields))


def pyarrow_writer(table: pa.Table, keys: Keys) -> Writer:
    plain = _plain(table)
    order = [(name, "descending" if down else "ascending") for name, down in keys]
    return lambda path: pq.write_table(
        plain.sort_by(order) if order else plain, path, compression="zstd", compression_level=3
    )


def clickhouse_with(table: pa.Table) -> chdb.session.Session:
    """A server in this process, whose Memory table ``points`` holds the rows.

    Text that repeats is ``LowCardinality``, and only a column with nulls is ``Nullable``.
    """
    session, plain = chdb.session.Session(), _plain(table)
    with tempfile.TemporaryDirectory() as folder:
        fields = [f.with_nullable(plain[f.name].null_count > 0) for f in plain.schema]
        pq.write_table(plain.cast(pa.schema(fields)), path := Path(folder, "points.parquet"))
        session.query(f"SET max_threads = {THREADS}, schema_inference_make_columns_nullable = 2")
        columns = []
        for line in str(session.query(f"DESCRIBE file('{path}')", "TSVRaw")).splitlines():
            name, kind = line.split("\t")[:2]
            is_text = kind in ("String", "Nullable(String)")
            repeats = is_text and pc.count_distinct(plain[name]).as_py() * 10 < plain.num_rows
            columns.append(f'"{name}" {f"LowCardinality({kind})" if repeats else kind}')
        session.query(f"CREATE TABLE points ({', '.join(columns)}) ENGINE Memory")
        session.query(f"INSERT INTO points SELECT * FROM file('{path}')")
    return session


def clickhouse_writer(table: pa.Table, keys: Keys) -> Writer:
    session = clickhouse_with(table)
    return lambda path: session.query(
        f"INSERT INTO FUNCTION file('{path}', Parquet) SELECT * FROM points "
        f"ORDER BY {order_by(keys)} SETTINGS output_format_parquet_compression_method = 'zstd', "
        "output_format_compression_level = 3"
    )


class PartWriter:
    """Inserts the rows as one part of a MergeTree table, which ClickHouse keeps where it likes."""

    def __init__(self, table: pa.Table, keys: Keys) -> None:
        self.session, self.rows = clickhouse_with(table), table.num_rows
        order = ", ".join(f'"{name}"{" DESC" * down}' for name, down in keys)
        for statement in (
            f"CREATE TABLE parts AS points ENGINE MergeTree ORDER BY ({order}) SETTINGS "
            "allow_nullable_key = 1, allow_experimental_reverse_key = 1, "
            "default_compression_codec = 'ZSTD(3)'",
            "SYSTEM STOP MERGES parts",
            f"SET min_insert_block_size_rows = {self.rows}, min_insert_block_size_bytes = 0, "
            "max_insert_threads = 1",
        ):
            self.session.query(statement)

    def __call__(self, _: Path) -> object:
        return self.session.query("INSERT INTO parts SELECT * FROM points")

    def size_bytes(self) -> int:
        whole = (
            f"SELECT bytes_on_disk FROM system.parts WHERE table = 'parts' AND rows = {self.rows}"
        )
        return int(str(self.session.query(f"{whole} LIMIT 1", "TSV")))


PART = "ClickHouse part"
PEERS: dict[str, Callable[[pa.Table, Keys], Writer]] = {
    "Polars": polars_writer,
    "DuckDB": duckdb_writer,
    "DataFusion": datafusion_writer,
    "pyarrow": pyarrow_writer,
    "ClickHouse": clickhouse_writer,
    PART: PartWriter,
}
