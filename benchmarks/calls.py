"""Times the other calls and commands, each beside a peer or beside our own core path.

python benchmarks/calls.py [--rows N] [sorting] [writing] [sources] [queries] [commands]
"""

import argparse
import gzip
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import inputs
import peers
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq

import backfill
import sortsplit as ss

Call = Callable[[], object]
SECS_PER_CALL = 0.5


def best(call: Call) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECS_PER_CALL:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def row(name: str, ours: Call, others: dict[str, Call]) -> None:
    """Prints our time beside that of the fastest of `others`."""
    secs = best(ours)
    other_secs, other = min((best(call), other) for other, call in others.items())
    times = f"{secs * 1e3:9.1f} ms  {other:30}{other_secs * 1e3:9.1f} ms"
    print(f"{name:36}{times}{other_secs / secs:6.1f}x", flush=True)


def python(*words: object) -> Call:
    command = [sys.executable, *map(str, words)]
    return partial(subprocess.run, command, check=True, capture_output=True)


def sorting(table: pa.Table, _folder: Path) -> None:
    frame = pl.DataFrame(peers.with_ids(table, ss.METRICS))
    names, descending = zip(*peers.keys_of(frame.to_arrow(), ss.METRICS), strict=True)
    order, tags = pl.arg_sort_by(names, descending=descending), frame[table.column_names[:11]]
    sort = partial(frame.sort, names, descending=descending)
    row("sort", partial(ss.sort, table, ss.METRICS), {"Polars": sort})
    indices = partial(ss.sort_indices, table, ss.METRICS)
    row("sort_indices", indices, {"Polars": partial(frame.select, order)})
    row("timeseries_id", partial(ss.timeseries_id, table), {"Polars hash_rows": tags.hash_rows})


def writing(table: pa.Table, folder: Path) -> None:
    out, numbers = folder / "out.parquet", itertools.count()
    write = partial(ss.write_split, path=out, schema=ss.METRICS, overwrite=True)
    plain = {"of a pyarrow table": partial(write, table)}
    row("write_split, Polars frame", partial(write, pl.DataFrame(table)), plain)
    row("write_split, pandas frame", partial(write, table.to_pandas()), plain)

    connection, with_ids = peers.connect_duckdb(), peers.with_ids(table, ss.METRICS)
    connection.execute(f"SET memory_limit = '256MB'; SET temp_directory = '{folder}/spill'")
    copy = (
        f"COPY (FROM stream ORDER BY {peers.order_by(peers.keys_of(with_ids, ss.METRICS))}) "
        f"TO '{folder}/peer.parquet' (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 3)"
    )
    row(
        "write_split, stream in 256 MB",
        lambda: write(table.to_reader(50_000), memory_limit="256MB"),
        {"DuckDB": lambda: connection.register("stream", with_ids.to_reader(50_000)).execute(copy)},
    )
    row("verify", partial(ss.verify, out), {"pyarrow read_table": partial(pq.read_table, out)})
    footer = {"pyarrow": partial(pq.read_metadata, out)}
    row("read_metadata", partial(ss.read_metadata, out), footer)

    def append(duplicates: str) -> None:
        ss.Index.create(folder / str(next(numbers)), ss.METRICS, duplicates=duplicates).append(
            table
        )

    for policy in ("drop", "error"):
        row(
            f'append, duplicates="{policy}"',
            partial(append, policy),
            {"keep": partial(append, "keep")},
        )


def sources(table: pa.Table, folder: Path) -> None:
    for save, _, _ in backfill.FORMATS.values():
        save(table, folder / "in")
    pyarrow.feather.write_feather(table, folder / "in.arrow", compression="lz4")
    (folder / "in.csv.gz").write_bytes(gzip.compress((folder / "in.csv").read_bytes(), 1))
    csv = {"Polars": partial(pl.read_csv, try_parse_dates=True), "pyarrow": pyarrow.csv.read_csv}
    formats = {
        "parquet": {"Polars": pl.read_parquet, "pyarrow": pq.read_table},
        "arrow": {"Polars": pl.read_ipc, "pyarrow": pyarrow.feather.read_table},
        "csv": csv,
        "csv.gz": csv,
        "jsonl": {"Polars": lambda path: backfill.scan_jsonl(path).collect()},
    }

    def read(path: str, dictionaries: bool) -> pa.Table:
        return ss.read_source(path, dictionaries=dictionaries).read_all()

    for suffix, readers in formats.items():
        path = f"{folder}/in.{suffix}"
        others = {name: partial(reader, path) for name, reader in readers.items()}
        row(f"read_source, {suffix}", partial(read, path, False), others)
        row("  with dictionaries", partial(read, path, True), others)


def queries(table: pa.Table, folder: Path) -> None:
    index = ss.Index.create(folder / "index", ss.METRICS, window="5m")
    files = [split.path for split in index.append(table)]
    name, connection = table["metric_name"][7].as_py(), peers.connect_duckdb()

    def rows(*tests: pl.Expr) -> pl.LazyFrame:
        return pl.scan_parquet(files).filter(*tests or [True])

    def series(*tests: pl.Expr) -> pl.DataFrame:
        groups = rows(*tests).sort("timestamp").group_by(table.column_names[:11])
        return groups.agg("timestamp", "value").collect()

    def select(selector: str) -> object:
        return [(each.labels, each.timestamps, each.values) for each in index.select(selector)]

    row("scan, everything", lambda: index.scan().read_all(), {"Polars": lambda: rows().collect()})
    one = partial(series, pl.col("metric_name") == name)
    row("select, one metric", partial(select, name), {"Polars": one})
    row("select, everything", partial(select, "{}"), {"Polars": series})
    distinct = f"SELECT DISTINCT pod FROM read_parquet({files}) ORDER BY pod"
    others = {
        "DuckDB": lambda: connection.sql(distinct).fetchall(),
        "Polars": lambda: rows().select(pl.col("pod").unique().sort()).collect(),
    }
    row("label_values", partial(index.label_values, "pod"), others)


def commands(table: pa.Table, folder: Path) -> None:
    source, split = folder / "in.parquet", folder / "split.parquet"
    pq.write_table(table, source)
    command = partial(python, "-m", "sortsplit")

    def script(path: Path, steps: str) -> dict[str, Call]:
        code = f"import polars as pl; pl.scan_parquet({str(path)!r}).{steps}"
        return {"a Polars script": python("-c", code)}

    keys = [name for name, _ in peers.keys_of(table, ss.METRICS)]
    keys.insert(-1, "pod")
    steps = f"sort({keys}).sink_parquet('{folder}/peer', compression_level=3)"
    row("sortsplit write", command("write", source, split, "--overwrite"), script(source, steps))
    for suffix, sink in {"csv": "csv", "jsonl": "ndjson", "parquet": "parquet"}.items():
        save = command("read", split, "-o", folder / f"out.{suffix}", "--overwrite")
        row(f"sortsplit read, to {suffix}", save, script(split, f"sink_{sink}('{folder}/peer')"))
    import_pyarrow = {"import pyarrow": python("-c", "import pyarrow")}
    row("import sortsplit", python("-c", "import sortsplit"), import_pyarrow)
    row("  and load write_split", python("-c", "from sortsplit import write_split"), import_pyarrow)
    row("sortsplit --help", command("--help"), import_pyarrow)


def main() -> None:
    parts = {part.__name__: part for part in (sorting, writing, sources, queries, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--rows", type=int, default=2_000_000)
    given = parser.parse_args()
    ss.set_threads(peers.THREADS)
    table = inputs.metrics(given.rows, max(50, given.rows // 100), seed=7)
    for name in given.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](table, Path(folder))


if __name__ == "__main__":
    main()
