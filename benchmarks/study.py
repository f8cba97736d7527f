"""What sorting saves on the real files, and how fast and how good the study is.

python benchmarks/study.py [experiment] [speed] [tags] [search] [estimates] [costs] [figure]
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import inputs
import numpy as np
import peers
import pyarrow as pa
import pyarrow.compute as pc

import sortsplit as ss


def standard_options(table: pa.Table) -> ss.WriteOptions:
    encodings = dict.fromkeys(table.column_names, "dictionary")
    return ss.WriteOptions(encodings=encodings, compression_level=3, page_rows=20_000)


def experiment() -> None:
    """Stores each real file by its preset and by the schema that a search finds."""
    print("file | window | nodes | splits | S | U | preset | best | preset in S | best schema")
    for name, load in inputs.real().items():
        table, preset = load()
        for window in ("15m", "1d"):
            schemas = [preset, ss.study(table, window=window).best.schema]
            for nodes in (1, 8):
                given = {"window": window, "nodes": nodes}
                found = ss.study(table, schemas, **given)
                plain = ss.study(table, preset, options=standard_options(table), **given)
                pairs = [
                    (each, found.baseline) for each in found.candidates[:1] + found.candidates[-1:]
                ]
                pairs.append((plain.best, plain.baseline))
                # With several nodes, the figures are those before compaction.
                cells = [name, window, nodes, f"{found.baseline.uncompacted_splits:,}"]
                cells += [
                    f"{x.uncompacted_bytes / 1e3:,.0f}" for x in (found.standard, found.baseline)
                ]
                cells += [f"{1 - a.uncompacted_bytes / b.uncompacted_bytes:.1%}" for a, b in pairs]
                ours, best = found.candidates[0], found.candidates[-1]
                cells += [
                    f"compacted {found.baseline.size_bytes:,} {ours.saving:.1%} {best.saving:.1%}"
                ]
                cells += [f"id {ours.id_cost_bytes}, {ours.id_saved_bytes}", best.name]
                print(*cells, sep=" | ", flush=True)


def tags() -> None:
    """A search on 2,000 rows with ever more tags."""
    random = np.random.default_rng(0)
    for count in (500, 1000, 2000, 4000):
        table = inputs.metrics(2000, 200).select(["metric_name", "timestamp", "value"])
        values = (np.tile(random.integers(9, size=200), 10).astype(str) for _ in range(count))
        more = {f"tag_{number}": column for number, column in enumerate(values)}
        table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | more)
        started, cpu = time.perf_counter(), time.process_time()
        tried = ss.study(table).orders_tried
        secs, cpu = time.perf_counter() - started, time.process_time() - cpu
        print(f"{count} tags: {secs:.1f} s ({cpu:.1f} s of CPU) for {tried} orders", flush=True)


def speed() -> None:
    """A whole search, against each peer writing two orders once each."""
    table = inputs.metrics()
    started = time.perf_counter()
    found = ss.study(table)
    ours = time.perf_counter() - started
    print(f"sortsplit: {ours:.2f} s for {found.orders_tried} orders; best {found.best.name}")
    orders = [peers.keys_of(table, schema) for schema in (ss.METRICS, found.best.schema)]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for peer in ("Polars", "DuckDB", "DataFusion"):
            secs = 0.0
            for number, keys in enumerate(orders):
                write = peers.PEERS[peer](table, keys)
                started = time.perf_counter()
                write(Path(folder, f"{peer}{number}.parquet"))
                secs += time.perf_counter() - started
            print(f"{peer}: {secs:.2f} s for two orders", flush=True)
            times.append(secs)
    print(f"{min(times) / ours:.2f}x the fastest peer's speed")


def every_order(table: pa.Table, tags: list[str]) -> Iterator[str]:
    """Each order of each subset of tags, with and without the id, then time.

    Orders are left out that have a column which splits no group of the ones before it: they sort
    as a shorter one does.
    """
    series = table.group_by(tags).aggregate([])
    subsets = (
        keys for count in range(len(tags) + 1) for keys in itertools.combinations(tags, count)
    )
    groups = {
        frozenset(keys): len(series.group_by(keys).aggregate([])) if keys else 1 for keys in subsets
    }
    for count in range(len(tags) + 1):
        for keys in itertools.permutations(tags, count):
            sizes = [groups[frozenset(keys[:length])] for length in range(count + 1)]
            if len(set(sizes)) == len(sizes):
                yield "|".join([*keys, "timestamp/V2"])
                if sizes[-1] < len(series):
                    yield "|".join([*keys, "timeseries_id", "timestamp/V2"])


def search() -> None:
    """The search's best, against the best of every order, on tables of up to 5 tags."""
    real = {name: load()[0] for name, load in inputs.real().items()}
    generated = inputs.metrics(1_000_000, 10_000)
    tables = {
        "scrape": (generated, "metric_name service region host container"),
        "shuffled": (inputs.shuffled(generated), "metric_name env zone pod"),
        "metrics_cisco_router": (None, "metric_name node interface protocol"),
        "metrics_nezha_pods": (None, "metric_name service_name pod"),
        "logs_nezha_trainticket": (None, "service_name level host pod logger"),
    }
    for name, (table, words) in tables.items():
        tags, table = words.split(), real.get(name, table)
        if table is None:
            continue
        if "value" in table.column_names:
            table = table.select([*tags, "timestamp", "value"])
        given = [tag for tag in tags if tag != "metric_name"]
        found = ss.study(table, tags=given).best
        every = ss.study(table, list(every_order(table, tags)), tags=given)
        excess = found.size_bytes / every.best.size_bytes - 1
        print(f"{name}: {excess:+.1%} against the best of {len(every.candidates)} orders")
        print(f"  found {found.name}\n  best  {every.best.name}", flush=True)


def estimates() -> None:
    """The error of the preset's size from a tenth of the windows. Each run starts later."""
    windows = {"cisco": 60, "nezha_pods": 900, "logs": 20, "k8s": 2, "traces": 2}
    for name, load in inputs.real().items():
        table, preset = load()
        secs = next(secs for word, secs in windows.items() if word in name)
        errors, margins = [], []
        for run in range(10):
            rows = table.slice(run * len(table) // 100)
            exact = ss.study(rows, preset, window=secs).best.size_bytes
            found = ss.study(rows, preset, window=secs, max_rows=len(rows) // 10)
            errors.append(abs(found.best.size_bytes - exact) / exact)
            margins.append((found.best.size_interval[1] - found.best.size_bytes) / exact)
        covered = sum(error <= margin for error, margin in zip(errors, margins, strict=True))
        print(
            f"{name}: {found.setup.measured_windows} of {found.setup.num_windows} windows"
            f" of {secs} s, error {np.median(errors):.1%}, at most {max(errors):.1%},"
            f" interval ±{np.median(margins):.1%}, covers {covered} of 10",
            flush=True,
        )


def costs() -> None:
    """The costs of the three largest values, against what an index without each one saves."""
    for name, load in inputs.real().items():
        table, preset = load()
        by = preset.sort_columns[0].name
        with tempfile.TemporaryDirectory() as folder:
            index = ss.Index.create(Path(folder, "all"), preset)
            total = sum(split.size_bytes for split in index.append(table))
            started = time.perf_counter()
            found = index.costs(by)
            cells = [name, f"{len(found)} values in {time.perf_counter() - started:.2f} s"]
            for at, row in enumerate(found.to_pylist()[:3]):
                less = ss.Index.create(Path(folder, str(at)), preset)
                left = sum(s.size_bytes for s in less.append(table.filter(pc.field(by) != row[by])))
                cells.append(f"{row['size_bytes'] / total:.1%}, {1 - left / total:.1%}")
        print(*cells, sep=" | ", flush=True)


def figure() -> None:
    """Redraws docs/study.svg."""
    import matplotlib

    table, preset = inputs.real()["metrics_cisco_router"]()
    found = ss.study(table, [preset, ss.study(table).best.schema])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sortsplit"}):
        path = Path(__file__).parents[1] / "docs" / "study.svg"
        found.plot().savefig(path, metadata={"Date": None})


def main() -> None:
    every = (experiment, speed, tags, search, estimates, costs, figure)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    ss.set_threads(peers.THREADS)
    for name in parser.parse_args().parts or ["speed", "tags"]:
        parts[name]()


if __name__ == "__main__":
    main()
