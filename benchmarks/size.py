"""Compares the bytes of our files with the smallest Parquet peer's, on the real files.

    python benchmarks/size.py

Each file is written whole, by default and as an archive, and then one 15-minute window at a time.
The Prometheus blocks beside them show the default on data that the encoders were not tuned on.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import inputs
import peers
import pyarrow as pa
import pyarrow.compute as pc

import sortsplit as ss

PARQUET_PEERS = ("Polars", "DuckDB", "DataFusion", "pyarrow")
WINDOWS = 12
OPTIONS = {
    "default": ss.WriteOptions(),
    "smallest": ss.WriteOptions(effort="smallest"),
    "level 19": ss.WriteOptions(compression_level=19),
}


def smallest_peer(table: pa.Table, schema: ss.SortSchema, path: Path) -> int:
    table, sizes = peers.with_ids(table, schema), []
    for peer in PARQUET_PEERS:
        path.unlink(missing_ok=True)
        peers.PEERS[peer](table, peers.keys_of(table, schema))(path)
        sizes.append(path.stat().st_size)
    return min(sizes)


def windows(table: pa.Table) -> list[pa.Table]:
    """Some of the table's 15-minute windows, evenly spread."""
    starts = pc.floor_temporal(table["timestamp"], 15, "minute")
    distinct = pc.unique(starts)
    chosen = distinct[:: max(1, len(distinct) // WINDOWS)][:WINDOWS]
    return [table.filter(pc.equal(starts, start)) for start in chosen]


def blocks() -> Iterator[tuple[str, pa.Table]]:
    """The float samples of the blocks under ``$SORTSPLIT_TEST_DATA/tsdb``."""
    for folder in sorted(Path(os.environ["SORTSPLIT_TEST_DATA"], "tsdb").glob("*_floats_*")):
        (block,) = (meta.parent for meta in folder.rglob("meta.json"))
        yield folder.name, ss.read_source(block).read_all()


def main() -> None:
    ratios: dict[str, list[float]] = {kind: [] for kind in [*OPTIONS, "windows", "blocks"]}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "out.parquet")
        for name, make in inputs.real().items():
            table, schema = make()
            peer = smallest_peer(table, schema, path)
            print(f"\n{name}: the smallest peer takes {peer:,} bytes")
            for kind, options in OPTIONS.items():
                started = time.perf_counter()
                size = ss.write_split(
                    table, path, schema, options=options, overwrite=True
                ).size_bytes
                secs = time.perf_counter() - started
                ratios[kind].append(size / peer)
                print(f"  {kind:10}{size:12,} bytes{size / peer:7.3f}{secs:7.2f} s", flush=True)
            each = [
                ss.write_split(window, path, schema, overwrite=True).size_bytes
                / smallest_peer(window, schema, path)
                for window in windows(table)
            ]
            ratios["windows"].append(geometric_mean(each))
            print(f"  {len(each)} windows: {geometric_mean(each):.3f}, at worst {max(each):.3f}")
        for name, table in blocks():
            size = ss.write_split(table, path, ss.METRICS, overwrite=True).size_bytes
            ratios["blocks"].append(size / smallest_peer(table, ss.METRICS, path))
            print(f"\n{name}: {table.num_rows:,} rows, {size:,} bytes, {ratios['blocks'][-1]:.3f}")
    print()
    for kind, of_files in ratios.items():
        print(f"Geometric mean, {kind}: {geometric_mean(of_files):.3f}")


if __name__ == "__main__":
    main()
