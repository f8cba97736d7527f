"""What sorting saves on the real files, and how fast and how good the study is.

python benchmarks/study.py [experiment] [speed] [search] [estimates] [figure]
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import inputs
import peers
import pyarrow as pa

import sortsplit as ss


def standard_options(table: pa.Table) -> ss.WriteOptions:
    encodings = dict.fromkeys(table.column_names, "dictionary")
    return ss.WriteOptions(encodings=encodings, compression_level=3, page_rows=20_000)


def experiment() -> None:
    """Sorts each real file by its preset, and by the schema that a search finds."""
    print("file | standard, preset | S | U | preset | best | id costs, saves | secs | best schema")
    for name, load in inputs.real().items():
        table, preset = load()
        standard = ss.study(table, preset, options=standard_options(table)).best
        started = time.perf_counter()
        found = ss.study(table)
        secs = time.perf_counter() - started
        ours = next(candidate for candidate in found.candidates if candidate.schema == preset)
        cells = [name, f"{standard.saving:.1%}"]
        cells += [f"{each.size_bytes:,}" for each in (found.standard, found.baseline)]
        cells += [f"{each.saving:.1%} ({each.total_saving:.1%})" for each in (ours, found.best)]
        cells += [f"{ours.id_cost_bytes}, {ours.id_saved_bytes}", f"{secs:.1f}", found.best.name]
        print(*cells, sep=" | ", flush=True)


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
    """The error of the preset's size with ``max_rows`` at a half and at an eighth of the rows."""
    for name, load in {"scrape": inputs.MAIN["scrape"], **inputs.real()}.items():
        table, preset = load()
        size = ss.study(table, preset).best.size_bytes
        for part in (2, 8):
            found = ss.study(table, preset, max_rows=math.ceil(table.num_rows / part))
            share, error = found.measured_rows / found.num_rows, found.best.size_bytes / size - 1
            print(f"{name}: {error:+.1%} from {share:.0%} of the rows, as {found.sampled_by}")


def figure() -> None:
    """Redraws docs/study.svg."""
    import matplotlib

    table, preset = inputs.real()["metrics_cisco_router"]()
    found = ss.study(table, [preset, ss.study(table).best.schema])
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sortsplit"}):
        path = Path(__file__).parents[1] / "docs" / "study.svg"
        found.plot().savefig(path, metadata={"Date": None})


def main() -> None:
    parts = {part.__name__: part for part in (experiment, speed, search, estimates, figure)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    ss.set_threads(peers.THREADS)
    for name in parser.parse_args().parts or ["experiment", "speed"]:
        parts[name]()


if __name__ == "__main__":
    main()
