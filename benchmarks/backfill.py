"""Files to sorted, time-partitioned Parquet: ``backfill`` against DuckDB, Polars and promtool.

python benchmarks/backfill.py [--rows N] [--repeats N] [CASE...]
"""

import argparse
import shutil
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import inputs
import polars as pl
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
from peers import THREADS, Keys, connect_duckdb, keys_of, order_by

import sortsplit as ss

FILES = 4
WINDOW_SECS = 3600
Loader = Callable[[Path, Path], object]


def save_parquet(table: pa.Table, path: Path) -> None:
    pq.write_table(table, path.with_suffix(".parquet"), compression="zstd")


def save_csv(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_csv(path.with_suffix(".csv"))


def save_jsonl(table: pa.Table, path: Path) -> None:
    pl.DataFrame(table).write_ndjson(path.with_suffix(".jsonl"))


def save_openmetrics(table: pa.Table, path: Path) -> None:
    """Each series' samples together, as the format demands."""
    tags = table.column_names[1:-2]
    frame = pl.DataFrame(table).sort("metric_name", *tags, "timestamp")
    labels = pl.concat_str([pl.lit(f'{tag}="') + pl.col(tag) + '"' for tag in tags], separator=",")
    series = pl.col("metric_name") + "{" + labels + "}"
    seconds = pl.col("timestamp").dt.strftime("%s%.3f")
    lines = frame.select(pl.concat_str(series, "value", seconds, separator=" "))
    with path.with_suffix(".om").open("wb") as file:
        lines.write_csv(file, include_header=False, quote_style="never")
        file.write(b"# EOF\n")


def ours(schema: ss.SortSchema) -> Loader:
    def load(source: Path, out: Path) -> object:
        return ss.backfill(source, ss.Index.create(out, schema, window=WINDOW_SECS)).check()

    return load


def duckdb(keys: Keys, reader: str) -> Loader:
    window = f"epoch_ms(timestamp) // {WINDOW_SECS * 1000}"
    return lambda source, out: connect_duckdb().execute(
        f"COPY (SELECT *, {window} AS w FROM {reader}('{source}/*') ORDER BY {order_by(keys)}) "
        f"TO '{out}' (FORMAT parquet, PARTITION_BY (w), COMPRESSION zstd, COMPRESSION_LEVEL 3)"
    )


def polars(keys: Keys, scan: Callable[[str], pl.LazyFrame]) -> Loader:
    names, descending = [key[0] for key in keys], [key[1] for key in keys]

    def load(source: Path, out: Path) -> None:
        window = pl.col("timestamp").dt.epoch("s") // WINDOW_SECS
        rows = scan(f"{source}/*").with_columns(w=window)
        frame = rows.sort(names, descending=descending, nulls_last=True).collect()
        frame.write_parquet(out, partition_by="w", compression="zstd", compression_level=3)

    return load


def promtool(source: Path, out: Path) -> None:
    for path in source.iterdir():
        command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "-q"]
        subprocess.run([*command, path, out], check=True, capture_output=True)


def scan_jsonl(pattern: str) -> pl.LazyFrame:
    return pl.scan_ndjson(pattern).with_columns(pl.col("timestamp").str.to_datetime("%+"))


FORMATS = {
    "parquet": (save_parquet, "read_parquet", pl.scan_parquet),
    "csv": (save_csv, "read_csv", lambda pattern: pl.scan_csv(pattern, try_parse_dates=True)),
    "jsonl": (save_jsonl, "read_json", scan_jsonl),
}


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def compare(case: str, table: pa.Table, schema: ss.SortSchema, files: int, repeats: int) -> None:
    """Peers sort by the same columns, but need not compute ``timeseries_id``."""
    kind, keys = case.rpartition(":")[2], keys_of(table, schema)
    loaders: dict[str, Loader] = {"sortsplit": ours(schema)}
    if kind == "openmetrics":
        save, files = save_openmetrics, 1
        loaders["promtool"] = promtool
    else:
        save, reader, scan = FORMATS[kind]
        loaders |= {"DuckDB": duckdb(keys, reader), "Polars": polars(keys, scan)}
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "in"), Path(scratch, "out")
        source.mkdir()
        rows = -(-table.num_rows // files)
        for number in range(files):
            save(table.slice(number * rows, rows), source / f"{number:04}")
        print(
            f"{case}: {table.num_rows:,} rows, {files} files, {folder_bytes(source) / 1e6:.0f} MB"
        )
        best: dict[str, float] = {}
        for name, load in loaders.items():
            for _ in range(repeats):
                shutil.rmtree(out, ignore_errors=True)
                started = time.perf_counter()
                load(source, out)
                best[name] = min(best.get(name, float("inf")), time.perf_counter() - started)
            size = folder_bytes(out / "data" if name == "sortsplit" else out) / 1e6
            ratio = best[name] / best["sortsplit"]
            print(f"  {name:10}{best[name]:7.2f} s{ratio:6.1f}x{size:8.1f} MB", flush=True)


def rerun(files: int, repeats: int) -> None:
    """A run that finds one of many files grown, against listing them with their sizes and times."""
    with tempfile.TemporaryDirectory() as scratch:
        source, index = Path(scratch, "in"), ss.Index.create(Path(scratch, "out"), ss.METRICS)
        source.mkdir()
        for number in range(files):
            rows = "".join(f"{1706702400 + n},cpu,h{number},{n}\n" for n in range(20))
            (source / f"{number}.csv").write_text(f"timestamp,metric_name,host,value\n{rows}")
        ss.backfill(source, index).check()

        def load_one_line() -> None:
            with (source / "0.csv").open("a") as file:
                file.write("1706702500,cpu,h0,1\n")
            assert ss.backfill(source, index).check().rows_stored == 1

        def listing() -> None:
            pafs.LocalFileSystem().get_file_info(pafs.FileSelector(str(source)))

        print(f"rerun: {files:,} files, of which one has grown")
        for name, work in [("sortsplit", load_one_line), ("listing", listing)]:
            print(f"  {name:10}{min(timeit.repeat(work, number=1, repeat=repeats)):7.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        default=["parquet", "csv", "openmetrics", "rerun"],
        help="rerun, or [INPUT:]FORMAT, where INPUT is logs, small-files or a real file's name",
    )
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    ss.set_threads(THREADS)
    made = {
        "": lambda: (inputs.metrics(given.rows, max(50, given.rows // 100)), ss.METRICS),
        "small-files": lambda: (inputs.metrics(given.rows, 1000), ss.METRICS),
        "logs": lambda: (inputs.logs(given.rows), ss.LOGS),
        **inputs.real(),
    }
    for case in given.cases:
        if case == "rerun":
            rerun(10_000, given.repeats)
            continue
        name = case.rpartition(":")[0]
        compare(case, *made[name](), 1000 if name == "small-files" else FILES, given.repeats)


if __name__ == "__main__":
    main()
