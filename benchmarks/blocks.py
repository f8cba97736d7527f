"""TSDB blocks into an index, against ``promtool tsdb dump``.

python benchmarks/blocks.py [--samples N] [--repeats N] [--keep FOLDER] [CASE...]
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import inputs
import numpy as np
import pyarrow as pa

import sortsplit as ss

SCRAPES = 480
"""Two hours, which is the length of a first-level block."""
SCRAPES_PER_WRITE = 120
"""A Prometheus takes no sample that is an hour older than its newest."""
SERIES_PER_TARGET = 500


def fleet(samples: int) -> Iterator[pa.Table]:
    """Exporters of 500 series: 45% constant, 15% rare events, 25% counters and 15% gauges."""
    random = np.random.default_rng(0)
    series = -(-samples // SCRAPES)
    target, own = np.divmod(np.arange(series), SERIES_PER_TARGET)
    labels = pa.table(
        {
            "metric_name": [f"node_subsystem_{n // 5:03}_total" for n in own],
            "device": [f"device{n % 5}" for n in own],
            "instance": [f"10.0.{n // 200}.{n % 200}:9100" for n in target],
            "job": [f"job-{n % 7}" for n in target],
            "namespace": [f"team-{n % 9}" for n in target],
            "pod": [f"exporter-{n * 2_654_435_761 % 16**8:08x}" for n in target],
        }
    )
    shape = (SCRAPES, series)
    level = np.where(random.random(series) < 0.5, 0, random.lognormal(12, 4, series).round())
    rate = random.lognormal(4, 2, series)
    counts = random.poisson(rate, shape).cumsum(axis=0)
    kinds = [
        (45, np.broadcast_to(level, shape)),
        (15, random.poisson(0.05, shape).cumsum(axis=0) + rate.round()),
        (17, level + counts),
        (8, (level + counts) / 100),
        (12, 4096 * (1e5 + random.normal(0, 50, shape).cumsum(axis=0).round())),
        (3, random.lognormal(-5, 1, shape).round(9)),
    ]
    kind = random.choice(len(kinds), SERIES_PER_TARGET // 5, p=[p / 100 for p, _ in kinds])
    values = np.choose(kind[own // 5], [np.asarray(own, "f8") for _, own in kinds])
    # Prometheus stamps a scrape with its planned time, unless it is more than 2 ms late.
    by_target = (SCRAPES, target[-1] + 1)
    late = np.where(random.random(by_target) < 0.05, random.integers(3, 30, by_target), 0)
    offsets = random.integers(14_900, size=by_target[1]) + late
    times = (inputs.START_MS + 15_000 * np.arange(SCRAPES)[:, None] + offsets)[:, target]
    coded = pa.table({name: labels[name].dictionary_encode() for name in labels.column_names})
    rows = coded.take(np.tile(np.arange(series), SCRAPES_PER_WRITE))
    for start in range(0, SCRAPES, SCRAPES_PER_WRITE):
        part = slice(start, start + SCRAPES_PER_WRITE)
        stamps = pa.array(times[part].ravel(), pa.timestamp("ms", "UTC"))
        yield rows.append_column("timestamp", stamps).append_column("value", [values[part].ravel()])


def busy(samples: int) -> Iterator[pa.Table]:
    """The other benchmarks' metrics: 10 tags, and every value differs from the one before."""
    series = -(-samples // SCRAPES)
    table = inputs.metrics(series * SCRAPES, series)
    for start in range(0, SCRAPES, SCRAPES_PER_WRITE):
        yield table.slice(start * series, SCRAPES_PER_WRITE * series)


CASES = {"fleet": fleet, "busy": busy}


def make_blocks(tables: Iterator[pa.Table], folder: Path) -> None:
    """Has a Prometheus write the block, as a snapshot of what it was sent."""
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    from services import get
    from services.prometheus import running_prometheus

    with (
        tempfile.TemporaryDirectory() as work,
        running_prometheus(Path(work), flags=["--web.enable-admin-api"]) as server,
    ):
        fanout = ss.Fanout(ss.Index.create(Path(work, "index"), ss.METRICS), [server.url])
        for table in tables:
            fanout.append(table)
            fanout.sync().check()
        request = urllib.request.Request(f"{server.url}/api/v1/admin/tsdb/snapshot", method="POST")
        name = json.load(get(request))["data"]["name"]
        shutil.move(Path(work, "data", "snapshots", name), folder)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def timed(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def compare(name: str, blocks: Path, work: Path, repeats: int) -> None:
    metas = [json.loads(path.read_text()) for path in blocks.glob("*/meta.json")]
    samples = sum(meta["stats"]["numSamples"] for meta in metas)
    index = work / "index"

    def load() -> None:
        report = ss.backfill(blocks, ss.Index.create(index, ss.METRICS)).check()
        assert report.rows_stored == samples

    ours = []
    for _ in range(repeats):
        shutil.rmtree(index, ignore_errors=True)
        ours.append(timed(load))
    # promtool opens only a folder that has a WAL.
    (blocks / "wal").mkdir(exist_ok=True)
    command = ["promtool", "tsdb", "dump", str(blocks)]
    dump = timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True))
    theirs, own = size_of(blocks), size_of(index)
    print(
        f"{name}: {samples:,} samples; backfill {min(ours):.2f} s, promtool {dump:.1f} s, "
        f"{dump / min(ours):.1f}x; blocks {theirs / 1e6:.1f} MB, index {own / 1e6:.1f} MB, "
        f"{own / theirs:.2f} of their size"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["fleet"], help=f"Of {', '.join(CASES)}.")
    parser.add_argument("--samples", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="Keep the blocks here, for the next run.")
    given = parser.parse_args()
    warnings.filterwarnings("ignore", ".*falling behind")
    for name in given.cases:
        with tempfile.TemporaryDirectory() as work:
            blocks = (given.keep or Path(work)) / f"{name}-{given.samples}"
            if not blocks.exists():
                make_blocks(CASES[name](given.samples), blocks)
            compare(name, blocks, Path(work), given.repeats)


if __name__ == "__main__":
    main()
