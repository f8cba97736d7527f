"""What secondaries cost, and how fast samples go into and out of Prometheus.

python benchmarks/fanout.py [large] [medium] [small] [prometheus] [send]
"""

import socket
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from inputs import START_MS, metrics

import sortsplit as ss

ROUNDS = 5
# Appends, rows in each, and series.
WORKLOADS = {
    "large": (2, 2_000_000, 50_000),
    "medium": (40, 100_000, 5000),
    "small": (300, 1000, 1000),
}


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def load(setup: str, tables: list[pa.Table], folder: Path, dead_url: str) -> float:
    """Seconds until the rows are in every destination that is up."""
    primary, *others = (ss.Index.create(folder / name, ss.METRICS) for name in "abcd")
    targets = {
        "one index": lambda: [primary],
        "one dead secondary": lambda: [ss.Fanout(primary, [dead_url])],
        "three secondaries": lambda: [ss.Fanout(primary, others)],
        "three, joined": lambda: [ss.Fanout(primary, others, delivery="joined")],
        "four separate appends": lambda: [primary, *others],
    }[setup]()
    seconds = timed(lambda: [target.append(table) for table in tables for target in targets])
    rows = sum(map(len, tables))
    if setup.startswith("three"):
        seconds += timed(targets[0].sync)
        assert [account.rows_stored for account in targets[0].reconcile()] == [rows] * 3
    elif "dead" in setup:
        # Leaves its courier nothing to do while the next setup is timed.
        assert targets[0].discard(targets[0].status()[0].destination) == rows
    return seconds


def secondaries(name: str) -> None:
    appends, rows, series = WORKLOADS[name]
    table = metrics(appends * rows, series)
    tables = [table.slice(number * rows, rows) for number in range(appends)]
    setups = ["one index", "one dead secondary", "three secondaries", "three, joined"]
    times: dict[str, list[float]] = {setup: [] for setup in [*setups, "four separate appends"]}
    with socket.socket() as dead, tempfile.TemporaryDirectory() as folder:
        # Bound and not listening, so connections are refused.
        dead.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead.getsockname()[1]}"
        for number in range(ROUNDS):
            for setup, found in times.items():
                found.append(load(setup, tables, Path(folder, f"{number} {setup}"), url))
    print(f"{name}: {appends} appends of {rows:,} rows")
    alone = statistics.median(times["one index"])
    for setup, found in times.items():
        median = statistics.median(found)
        print(f"  {setup:22} {median:6.3f} s  {median / alone:4.2f}x  (best {min(found):.3f})")


def prometheus() -> None:
    from services.prometheus import running_prometheus

    table = metrics(2_000_000, 5000)
    end_ms = pc.max(table["timestamp"]).value + 1
    with tempfile.TemporaryDirectory() as folder, running_prometheus(Path(folder)) as server:
        fanout = ss.Fanout(ss.Index.create(Path(folder, "index"), ss.METRICS), [server.url])
        source = ss.RemoteRead(server.url, start=START_MS, end=end_ms)
        promql = f'{{__name__!=""}}[{end_ms - START_MS + 1}ms]'
        steps: dict[str, Callable[[], object]] = {
            "append and remote write": lambda: (fanout.append(table), fanout.sync().check()),
            "remote read": lambda: source.read().read_all(),
            "query API and json.load": lambda: server.query(promql, end_ms / 1000),
        }
        print(f"prometheus: {len(table):,} samples")
        for name, step in steps.items():
            cpu = time.process_time()
            seconds = timed(step)
            print(f"  {name:24} {seconds:6.3f} s  (our CPU {time.process_time() - cpu:.3f} s)")
        assert source.read().read_all().num_rows == len(table)


def report(name: str, rows: int, work: Callable[[], ss.DeliveryReport]) -> None:
    cpu = time.process_time()
    seconds = timed(lambda: work().check())
    cpu = time.process_time() - cpu
    print(f"  {name:44} {seconds:6.3f} s  (our CPU {cpu:.3f} s)  {rows / seconds / 1e6:5.1f}M/s")


def send() -> None:
    from services.prometheus import running_prometheus

    table = metrics(4_000_000, 5000)
    print(f"send: {len(table):,} samples")
    with tempfile.TemporaryDirectory() as folder:
        index = ss.Index.create(Path(folder, "index"), ss.METRICS)
        index.append(table)
        setups: list[tuple[int, str]] = [
            (2, "max_in_flight=1"),
            (2, "max_in_flight=4"),
            (3, "protocol=1.0"),
            (3, "protocol=2.0"),
        ]
        for version, options in setups:
            with (
                tempfile.TemporaryDirectory() as own,
                running_prometheus(Path(own), version=version) as server,
            ):
                work = partial(index.send, f"{server.url}#{options}")
                report(f"Prometheus {version}, {options}", len(table), work)
        report("a new index", len(table), partial(index.send, Path(folder, "copy")))
        other = ss.Index.create(Path(folder, "other"), ss.METRICS)
        other.append(table.slice(0, len(table) // 2))
        report("an index that has half of them", len(table), partial(index.send, other))
        assert sum(split.num_rows for split in other.splits()) == len(table)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
    warnings.filterwarnings("ignore", ".*falling behind")
    for chosen in sys.argv[1:] or [*WORKLOADS, "prometheus", "send"]:
        {"prometheus": prometheus, "send": send}.get(chosen, partial(secondaries, chosen))()
