"""What receiving remote write costs, beside Prometheus on the same requests.

python benchmarks/receive.py [--samples N] [--only NAME]   the comparison
python benchmarks/receive.py --soak SECONDS                memory under a long load
"""

import argparse
import http.client
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from inputs import metrics

import sortsplit as ss

SERIES = 40_000
SNAPPY = pa.Codec("snappy")
HEADERS = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
# Requests in flight, and samples in each. 2,000 is what Prometheus 3 sends by default.
LOADS = [(1, 2000), (4, 2000), (20, 2000), (4, 10_000)]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def nested(tag: int, data: bytes) -> bytes:
    return varint(tag << 3 | 2) + varint(len(data)) + data


class Scrapes:
    """Series as a Prometheus sends them: dealt to shards at random, one sample at a time."""

    def __init__(self, scrapes: int) -> None:
        table = metrics(scrapes * SERIES, SERIES)
        self.values = table["value"].to_numpy().reshape(scrapes, SERIES)
        times = table["timestamp"].slice(0, SERIES).cast("int64").to_numpy()
        self.first_ms = times - times.min() + int(time.time() - 6 * 86_400) * 1000
        labels = table.slice(0, SERIES).drop_columns(["timestamp", "value"])
        labels = labels.rename_columns({"metric_name": "__name__"})
        # Each ends with a sample, whose value and 6-byte time are filled in later.
        sample = nested(2, struct.pack("<BdB6x", 9, 0, 16))
        pairs = (
            [nested(1, nested(1, k.encode()) + nested(2, v.encode())) for k, v in sorted(r.items())]
            for r in labels.to_pylist()
        )
        self.series = [nested(1, b"".join(own) + sample) for own in pairs]

    def shard(self, number: int, shards: int, size: int, scrapes: Iterable[int]) -> Iterator[bytes]:
        own = np.sort(np.random.default_rng(0).permutation(SERIES)[number::shards])
        templates = []
        for chosen in np.split(own, range(size, len(own), size)):
            parts = [self.series[at] for at in chosen]
            ends = np.cumsum([len(part) for part in parts])[:, None]
            templates.append((chosen, np.frombuffer(bytearray(b"".join(parts)), "u1"), ends))
        for scrape in scrapes:
            for chosen, body, ends in templates:
                values = self.values[scrape % len(self.values), chosen]
                body[ends - 15 + np.arange(8)] = values.view("u1").reshape(-1, 8)
                times = self.first_ms[chosen, None] + 15_000 * scrape
                body[ends - 6 + np.arange(6)] = times >> 7 * np.arange(6) & 127 | [128] * 5 + [0]
                yield SNAPPY.compress(body, asbytes=True)


def send(port: int, bodies: Iterable[bytes]) -> list[float]:
    """Sends each request once the one before is answered, and gives the seconds that each took."""
    connection, seconds = http.client.HTTPConnection("127.0.0.1", port), []
    for body in bodies:
        started = time.perf_counter()
        connection.request("POST", "/api/v1/write", body, HEADERS)
        answer = connection.getresponse()
        text = answer.read()
        assert answer.status == 204, text
        seconds.append(time.perf_counter() - started)
    return seconds


def sortsplit(folder: Path, address: str) -> list[str]:
    program = [sys.executable, "-m", "sortsplit"]
    return [*program, "serve", str(folder / "index"), "--receive", "--listen", address]


def prometheus(program: str) -> Callable[[Path, str], list[str]]:
    def command(folder: Path, address: str) -> list[str]:
        (folder / "prometheus.yml").write_text("{}")
        return [
            program,
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={address}",
            "--web.enable-remote-write-receiver",
        ]

    return command


@contextmanager
def running(
    command: Callable[[Path, str], list[str]],
) -> Iterator[tuple[psutil.Process, int, Path]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        quiet = subprocess.DEVNULL
        server = psutil.Popen(command(Path(name), f"127.0.0.1:{port}"), stdout=quiet, stderr=quiet)
        try:
            while not is_ready(port):
                assert server.poll() is None, "the server has stopped"
                time.sleep(0.05)
            yield server, port, Path(name)
        finally:
            server.kill()
            server.wait()


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/-/ready")
        return connection.getresponse().status == 200
    except OSError:
        return False


def cpu_secs(server: psutil.Process) -> float:
    return float(sum(server.cpu_times()[:2]))


def settled_cpu_secs(server: psutil.Process) -> float:
    """The CPU time once the background work that the load has caused is over."""
    before = -1.0
    while (now := cpu_secs(server)) > before + 0.02:
        before = now
        time.sleep(0.6)
    return now


def peak_mib(server: psutil.Process) -> float:
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def compare(samples: int, only: str | None) -> None:
    count = samples // SERIES
    scrapes, samples = Scrapes(count), count * SERIES
    servers = {"sortsplit": sortsplit}
    servers |= {p: prometheus(p) for p in ("prometheus", "prometheus3") if shutil.which(p)}
    print(
        "| In flight | Request | Server | Samples a CPU second | A second | Median answer | Peak |"
    )
    print("|---|---|---|---|---|---|---|")
    for shards, size in LOADS:
        bodies = [list(scrapes.shard(n, shards, size, range(count))) for n in range(shards)]
        for name in [only] if only else servers:
            with running(servers[name]) as (server, port, folder):
                cpu, started = cpu_secs(server), time.perf_counter()
                with ThreadPoolExecutor(shards) as pool:
                    waits = np.concatenate(list(pool.map(send, [port] * shards, bodies)))
                seconds = time.perf_counter() - started
                cpu = settled_cpu_secs(server) - cpu
                if name == "sortsplit":
                    splits = ss.Index.open(folder / "index").splits()
                    assert sum(split.num_rows for split in splits) == samples
                print(
                    f"| {shards} | {size:,} | {name} | {samples / cpu / 1e6:.2f}M "
                    f"| {samples / seconds / 1e6:.2f}M | {np.median(waits) * 1000:.1f} ms "
                    f"| {peak_mib(server):.0f} MiB |",
                    flush=True,
                )


def soak(seconds: float) -> None:
    scrapes, (shards, size) = Scrapes(50), LOADS[1]
    with running(sortsplit) as (server, port, _), ThreadPoolExecutor(shards) as pool:
        started = time.monotonic()

        def until_the_end() -> Iterator[int]:
            scrape = 0
            while time.monotonic() < started + seconds:
                yield (scrape := scrape + 1)

        bodies = (scrapes.shard(n, shards, size, until_the_end()) for n in range(shards))
        senders = [pool.submit(send, port, own) for own in bodies]
        print("| Until | Median memory | Most |\n|---|---|---|")
        for end in np.linspace(0, seconds, 11)[1:]:
            seen = []
            while time.monotonic() < started + end:
                seen.append(server.memory_info().rss / 2**20)
                time.sleep(0.05)
            print(f"| {end:.0f} s | {np.median(seen):.0f} MiB | {max(seen):.0f} MiB |", flush=True)
        samples = size * sum(len(sender.result()) for sender in senders)
        print(f"{samples:,} samples, {samples / cpu_secs(server) / 1e6:.2f}M a CPU second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3_200_000)
    parser.add_argument("--only", choices=["sortsplit", "prometheus", "prometheus3"])
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    given = parser.parse_args()
    if given.soak:
        soak(given.soak)
    else:
        compare(given.samples, given.only)
