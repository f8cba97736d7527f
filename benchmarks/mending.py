"""Times delete and rewrite, and measures what it costs that rows remember their source.

python benchmarks/mending.py [delete rewrite source_bytes source_time]

"source_bytes" needs the real files under SORTSPLIT_TEST_DATA.
"""

# Each closure is called at once, inside its loop.
# ruff: noqa: B023
import argparse
import itertools
import json
import shutil
import tempfile
from pathlib import Path

import deltalake
import inputs
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sortsplit as ss
from index import report, timed

HOST_COLUMNS = ["host", "pod", "k8s.pod.name", "service_name", "metric_name"]


def best_on_copies(folder, work, runs=3):
    """The least time of ``work``, which gets a fresh copy of ``folder`` each time."""
    times = []
    for _ in range(runs):
        copy = shutil.copytree(folder, folder.with_name("copy"))
        times.append(timed(lambda: work(copy)))
        shutil.rmtree(copy)
    return min(times)


def filled(folder, table, schema=ss.METRICS):
    with ss.Index.create(folder, schema) as index:
        index.append(table)
    return folder


def delete(scratch):
    table, host = inputs.metrics(), "host-00007"
    rows = pc.sum(pc.equal(table["host"], host)).as_py()

    def ours(folder):
        with ss.Index.open(folder) as index:
            assert index.delete(f'{{host="{host}"}}').rows_deleted == rows

    def theirs(folder):
        assert deltalake.DeltaTable(folder).delete(f"host = '{host}'")["num_deleted_rows"] == rows

    others = {}
    for name, given in {"as it came": table, "sorted": ss.sort(table, ss.METRICS)}.items():
        deltalake.write_deltalake(scratch / name, given.select(table.column_names))
        others[f"deltalake, {name}"] = best_on_copies(scratch / name, theirs)
    report("delete one host", best_on_copies(filled(scratch / "delete", table), ours), others)


def rewrite(scratch):
    cases = {
        "metrics": (inputs.metrics(), ss.METRICS, "host|metric_name|timeseries_id|timestamp/V2"),
        "logs": (inputs.logs(), ss.LOGS, "host|timestamp/V2"),
    }
    for name, (table, old, new) in cases.items():
        folder = filled(scratch / name, table, old)

        def ours(folder):
            with ss.Index.open(folder) as index:
                assert index.rewrite(new).rows_rewritten == table.num_rows

        def by_hand(folder):
            with ss.Index.open(folder) as index:
                filled(folder / "new", index.scan(), new)

        others = {"scan and append": best_on_copies(folder, by_hand)}
        report(f"rewrite, {name}", best_on_copies(folder, ours), others)


def cut_by_time(table, count):
    ticks = table["timestamp"].cast("int64").to_numpy()
    edges = np.searchsorted(ticks, np.unique(ticks[:: len(ticks) // count])).tolist()
    return [table[start:end] for start, end in itertools.pairwise([*edges, len(ticks)])]


def cut_by_host(table):
    columns = (table[name] for name in HOST_COLUMNS if name in table.column_names)
    hosts = next(column for column in columns if len(column.unique()) > 1).fill_null("")
    return [table.filter(pc.equal(hosts, host)) for host in hosts.unique()]


def saved(parts, folder):
    folder.mkdir(parents=True)
    for number, part in enumerate(parts):
        pq.write_table(part, folder / f"{number:05}.parquet")
    return sorted(folder.iterdir())


def bytes_for_sources(path):
    """A split's list of sources, and the blocks that say which row has which."""
    keys = pq.read_metadata(path).metadata
    start, end = json.loads(keys.get(b"sortsplit_sources", "[0, 0]"))
    return end - start + len(json.loads(keys[b"sortsplit"])["sources"])


def source_bytes(scratch):
    for name, make in inputs.real().items():
        table, schema = make()
        for cut, parts in {"time": cut_by_time(table, 100), "host": cut_by_host(table)}.items():
            folder = scratch / f"{name}-{cut}"
            index = ss.Index.create(folder / "index", schema)
            ss.backfill(saved(parts, folder / "files"), index).check()
            index.compact(full=True)
            added = sum(bytes_for_sources(split.path) for split in index.splits())
            others = sum(split.size_bytes for split in index.splits()) - added
            print(f"{name}, {len(parts)} files by {cut}: {added / others:+.2%} bytes")


def source_time(scratch):
    table = inputs.metrics()
    for count in (16, 100):
        folder = scratch / f"time-{count}"
        parts = cut_by_time(table.sort_by("timestamp"), count)
        groups = np.array_split(saved(parts, folder / "files"), 8)
        with ss.Index.create(folder / "loaded", ss.METRICS) as loaded:
            for group in groups:
                ss.backfill(group.tolist(), loaded).check()
        with ss.Index.create(folder / "plain", ss.METRICS) as plain:
            for group in groups:
                plain.append(pq.read_table(group.tolist()))

        def compact(folder):
            with ss.Index.open(folder) as index:
                index.compact(full=True)

        others = {"without sources": best_on_copies(folder / "plain", compact, 5)}
        report(f"compact, {count} sources", best_on_copies(folder / "loaded", compact, 5), others)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (delete, rewrite, source_bytes, source_time)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    with tempfile.TemporaryDirectory() as scratch:
        for part in parser.parse_args().parts or parts:
            parts[part](Path(scratch))
