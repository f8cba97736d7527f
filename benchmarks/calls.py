"""Times the other calls and commands, each beside a peer or beside ``write_split``."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import inputs
import peers
import polars as pl
import pyarrow.parquet as pq

import sortsplit as ss

Call = Callable[[], object]


def best(call: Call, runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def row(name: str, ours: Call, beside: str, other: Call, runs: int = 3) -> None:
    secs, other_secs = best(ours, runs), best(other, runs)
    print(
        f"{name:34}{secs:8.4f} s  {beside:30}{other_secs:8.4f} s{other_secs / secs:6.1f}x",
        flush=True,
    )


def python(*words: object) -> Call:
    return lambda: subprocess.run(
        [sys.executable, *map(str, words)], check=True, capture_output=True
    )


def main(folder: Path) -> None:
    table, out, source = (
        inputs.metrics(2_000_000, 20_000),
        folder / "out.parquet",
        folder / "in.parquet",
    )
    frame, pandas_frame = pl.DataFrame(peers.with_ids(table, ss.METRICS)), table.to_pandas()
    names, descending = zip(*peers.keys_of(frame.to_arrow(), ss.METRICS), strict=True)
    plain_frame, tags = frame.drop("timeseries_id"), table.column_names[:11]
    pq.write_table(table, source)

    def write(data: object, **settings: object) -> Call:
        return lambda: ss.write_split(data, out, ss.METRICS, overwrite=True, **settings)

    def spill() -> object:
        return write(table.to_reader(50_000), memory_limit="64MB")()

    polars_command = (
        f"import polars as pl; pl.scan_parquet({str(source)!r})"
        f".sort({[*names[:-2], 'pod', 'timestamp']})"
        f".sink_parquet({str(out)!r}, compression_level=3)"
    )
    row(
        "sort",
        lambda: ss.sort(table, ss.METRICS),
        "Polars sort",
        lambda: frame.sort(names, descending=descending),
    )
    row(
        "sort_indices",
        lambda: ss.sort_indices(table, ss.METRICS),
        "Polars arg_sort_by",
        lambda: frame.select(pl.arg_sort_by(names, descending=descending)),
    )
    row(
        "timeseries_id",
        lambda: ss.timeseries_id(table),
        "Polars hash_rows",
        frame.select(tags).hash_rows,
    )
    row("write_split, Polars frame", write(plain_frame), "the same, pyarrow table", write(table))
    row("write_split, pandas frame", write(pandas_frame), "the same, pyarrow table", write(table))
    row("write_split, spilled at 64 MB", spill, "the same, in memory", write(table))
    row("verify", lambda: ss.verify(out), "pyarrow read_table", lambda: pq.read_table(out))
    row(
        "read_metadata",
        lambda: ss.read_metadata(out),
        "pyarrow read_metadata",
        lambda: pq.read_metadata(out),
        50,
    )
    row(
        "sortsplit write",
        python("-m", "sortsplit", "write", source, out, "--overwrite"),
        "a Polars script",
        python("-c", polars_command),
        2,
    )
    import_pyarrow = python("-c", "import pyarrow")
    row("import sortsplit", python("-c", "import sortsplit"), "import pyarrow", import_pyarrow, 5)
    row(
        "the same, and load write_split",
        python("-c", "from sortsplit import write_split"),
        "import pyarrow",
        import_pyarrow,
        5,
    )
    row(
        "sortsplit --help", python("-m", "sortsplit", "--help"), "import pyarrow", import_pyarrow, 5
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
