"""Remote read from a served index, beside Prometheus's own on the same samples.

python benchmarks/serve.py [--rows N] [--series N] [--seconds N]
"""

import argparse
import http.client
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import pyarrow.compute as pc
from inputs import START_MS, metrics

import sortsplit as ss

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from services.client import chunked_series, read_request, sampled_series
from services.prometheus import running_prometheus

ROUNDS = 5


def fetch(connection: http.client.HTTPConnection, request: bytes, agent: str) -> bytes:
    connection.request("POST", "/api/v1/read", request, {"User-Agent": agent})
    answer = connection.getresponse()
    body = answer.read()
    assert answer.status == 200, body
    return body


def count(body: bytes, streamed: bool) -> int:
    if streamed:
        return sum(samples for *_, samples in chunked_series(body))
    return sum(len(samples) for _, samples in sampled_series(body)[0])


def median_seconds(
    urls: list[str], request: bytes, agent: str, expected: int, seconds: float
) -> list[float]:
    """The servers take turns, and each must give every sample."""
    times: list[list[float]] = [[] for _ in urls]
    for turn in range(ROUNDS):
        for url, own in zip(urls, times, strict=True):
            with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
                body = fetch(connection, request, agent)
                assert turn or count(body, agent.startswith("Prometheus/3")) == expected
                until = time.perf_counter() + seconds / ROUNDS
                while (started := time.perf_counter()) < until:
                    fetch(connection, request, agent)
                    own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--series", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=2)
    given = parser.parse_args()
    table = metrics(given.rows, given.series)
    last_ms = pc.max(table["timestamp"]).value
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        index = ss.Index.create(folder / "index", ss.METRICS)
        index.append(table)
        prometheus = stack.enter_context(running_prometheus(folder, version=3, out_of_order="1y"))
        index.send(prometheus.url)
        urls = [stack.enter_context(index.serve(listen=0)).url, prometheus.url]
        name = table["metric_name"][0].as_py()
        whole = index.select(name)
        one = whole[len(whole) // 2]
        cases = {
            "one series": (one.labels, len(one.values)),
            "a whole metric": ({"__name__": name}, sum(len(series.values) for series in whole)),
        }
        for case, (labels, samples) in cases.items():
            query = (START_MS, last_ms, [(label, "=", value) for label, value in labels.items()])
            for form, agent in [("chunks", "Prometheus/3.5.0"), ("samples", "Prometheus/2.42.0")]:
                request = read_request(query, streamed=form == "chunks")
                ours, theirs = median_seconds(urls, request, agent, samples, given.seconds)
                print(
                    f"{case:15} {form:8} {samples:>10,} samples  sortsplit {ours * 1e3:7.2f} ms  "
                    f"Prometheus {theirs * 1e3:7.2f} ms  {theirs / ours:.2f}x"
                )


if __name__ == "__main__":
    main()
