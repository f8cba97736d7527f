"""Clients for the tests of receiving, and a server in a process of its own."""

import http.client
import re
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

from services.prompb import bits, compress, nested, time_series, varint

T0 = 1_767_225_600_000
PROTOBUF = "application/x-protobuf"
V2 = f"{PROTOBUF};proto=io.prometheus.write.v2.Request"


@dataclass
class Answer:
    status: int
    body: bytes
    headers: object

    @property
    def written(self):
        kinds = ("Samples", "Histograms", "Exemplars")
        return [int(self.headers[f"X-Prometheus-Remote-Write-{kind}-Written"]) for kind in kinds]


def ask(url, path, body=None, headers=None):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        answer = connection.getresponse()
        return Answer(answer.status, answer.read(), answer.headers)
    finally:
        connection.close()


def write(url, *messages, kind=PROTOBUF):
    headers = {"Content-Type": kind, "Content-Encoding": "snappy"}
    return ask(url, "/api/v1/write", compress(b"".join(messages)), headers)


def series(name, *values, at=T0, **labels):
    """A series of remote write 1.0, with a sample each millisecond."""
    samples = [(at + step, bits(value)) for step, value in enumerate(values)]
    return time_series({"__name__": name, **labels}, samples)


def sample(time_ms, value):
    return nested(2, struct.pack("<BdB", 9, value, 16) + varint(time_ms))


def refs(*numbers):
    return nested(1, b"".join(map(varint, numbers)))


def symbols(*texts):
    return b"".join(nested(4, text.encode()) for text in ("", *texts))


def counters(url):
    """The server's own metrics without labels, by the middle of their names."""
    lines = re.findall(
        r"^sortsplit_(\w+?)(?:_total)? (\S+)$", ask(url, "/metrics").body.decode(), re.M
    )
    return {name: float(value) for name, value in lines}


def row_counts(url):
    counts = counters(url)
    return [counts[f"rows_{fate}"] for fate in ("admitted", "stored", "refused", "repeated")]


def values(index):
    return sorted(index.scan().read_all()["value"].drop_null().to_pylist())


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


@contextmanager
def serving(location, *words):
    """``sortsplit serve --receive``, as its process and its URL."""
    command = [sys.executable, "-m", "sortsplit", "serve", location, "--receive", "--listen", "0"]
    with subprocess.Popen(
        [*map(str, [*command, *words])], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server, server.stdout.readline().split()[-1]
        finally:
            server.kill()
