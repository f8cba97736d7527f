"""The same points in each telemetry format, loaded by ``backfill``.

python benchmarks/formats.py [--points N] [--repeats N]
"""

import argparse
import json
import shutil
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import inputs
import polars as pl
from google.protobuf import json_format
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from peers import THREADS

import sortsplit as ss

SERIES = 5000
RESOURCE_TAGS = ["service", "env", "datacenter", "region", "host"]
# Each format, the one that it is held against, and the largest ratio of times that is wanted.
GOALS = [("OTLP protobuf", "OTLP JSON", 0.5), ("line protocol", "OpenMetrics", 1.5)]


def tags_of(points: pl.DataFrame) -> list[str]:
    return points.columns[1:-2]


def by_series(points: pl.DataFrame) -> pl.DataFrame:
    """Each series' samples together, as OpenMetrics demands and as InfluxDB exports them."""
    return points.sort("metric_name", *tags_of(points), "timestamp")


def text(points: pl.DataFrame, *parts: pl.Expr) -> bytes:
    lines = points.select(pl.concat_str(parts, separator=" "))
    return lines.write_csv(include_header=False, quote_style="never").encode()


def openmetrics(points: pl.DataFrame) -> bytes:
    labels = [pl.lit(f'{tag}="') + pl.col(tag) + '"' for tag in tags_of(points)]
    series = pl.col("metric_name") + "{" + pl.concat_str(labels, separator=",") + "}"
    seconds = pl.col("timestamp").dt.strftime("%s%.3f")
    return text(by_series(points), series, pl.col("value"), seconds) + b"# EOF\n"


def line_protocol(points: pl.DataFrame) -> bytes:
    tags = [pl.lit(f"{tag}=") + pl.col(tag) for tag in tags_of(points)]
    series = pl.concat_str("metric_name", *tags, separator=",")
    field = "value=" + pl.col("value").cast(pl.String)
    return text(by_series(points), series, field, pl.col("timestamp").dt.epoch("ns"))


def victoriametrics(points: pl.DataFrame) -> bytes:
    series = points.group_by("metric_name", *tags_of(points)).agg(
        values="value", timestamps=pl.col("timestamp").dt.epoch("ms")
    )
    labels = pl.struct(pl.col("metric_name").alias("__name__"), *tags_of(points))
    return series.select(labels.alias("metric"), "values", "timestamps").write_ndjson().encode()


def requests(points: pl.DataFrame) -> Iterator[MetricsData]:
    """A request for each host and scrape. Five tags are the resource's, and five each point's."""

    def attributes(row: dict[str, Any], tags: list[str]) -> list[Any]:
        return [{"key": tag, "value": {"string_value": row[tag]}} for tag in tags]

    own = [tag for tag in tags_of(points) if tag not in RESOURCE_TAGS]
    points = points.with_columns(pl.col("timestamp").dt.epoch("ns"))
    for _, scrape in points.group_by("timestamp", *RESOURCE_TAGS, maintain_order=True):
        metrics: dict[str, list[Any]] = {}
        for row in scrape.iter_rows(named=True):
            point = {"time_unix_nano": row["timestamp"], "as_double": row["value"]}
            point["attributes"] = attributes(row, own)
            metrics.setdefault(row["metric_name"], []).append(point)
        gauges = [{"name": name, "gauge": {"data_points": own}} for name, own in metrics.items()]
        resource: Any = {"resource": {"attributes": attributes(row, RESOURCE_TAGS)}}
        yield MetricsData(resource_metrics=[resource | {"scope_metrics": [{"metrics": gauges}]}])


def otlp_json(points: pl.DataFrame) -> bytes:
    messages = map(json_format.MessageToDict, requests(points))
    return "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in messages).encode()


def otlp_protobuf(points: pl.DataFrame) -> bytes:
    bodies = (request.SerializeToString() for request in requests(points))
    return b"".join(struct.pack(">I", len(body)) + body for body in bodies)


FORMATS: dict[str, Callable[[pl.DataFrame], bytes]] = {
    "OpenMetrics": openmetrics,
    "line protocol": line_protocol,
    "VictoriaMetrics": victoriametrics,
    "OTLP JSON": otlp_json,
    "OTLP protobuf": otlp_protobuf,
}


def load(source: Path, out: Path, count: int) -> tuple[float, float]:
    """The seconds that a backfill takes, by the clock and of CPU time."""
    shutil.rmtree(out, ignore_errors=True)
    index = ss.Index.create(out, ss.METRICS, window="1h")
    clock, cpu = time.perf_counter(), time.process_time()
    if ss.backfill(source, index).check().rows_stored != count:
        raise SystemExit("some points were not stored")
    return time.perf_counter() - clock, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=400_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    ss.set_threads(THREADS)
    points = pl.DataFrame(inputs.metrics(given.points, SERIES))
    best = {}
    for name, encode in FORMATS.items():
        with tempfile.TemporaryDirectory() as scratch:
            source, out = Path(scratch, "in"), Path(scratch, "out")
            size = source.write_bytes(encode(points))
            runs = [load(source, out, len(points)) for _ in range(given.repeats)]
        best[name] = [min(times) / len(points) * 1e9 for times in zip(*runs, strict=True)]
        clock, cpu = best[name]
        print(f"{name:16}{size / 1e6:6.0f} MB{clock:7.0f} ns a point{cpu:7.0f} of CPU", flush=True)
    for name, other, goal in GOALS:
        clock, cpu = (own / theirs for own, theirs in zip(best[name], best[other], strict=True))
        print(f"{name} over {other}: {clock:.2f}, and {cpu:.2f} of CPU; the goal is {goal} at most")


if __name__ == "__main__":
    main()
