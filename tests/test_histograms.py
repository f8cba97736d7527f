"""Native histograms, refereed by real servers and by a wire format of their own."""

import itertools
import random
import struct

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from services import prompb
from services.mock import Reply
from services.prompb import STALE, bits, nested, varint

import sortsplit as ss

T0 = 1_700_000_000_000
END = T0 + 3_600_000


def zigzag(number):
    return varint(number << 1 ^ number >> 63)


def double(tag, value_bits):
    return varint(tag << 3 | 1) + struct.pack("<Q", value_bits)


def message(time, sample):
    """A `Histogram` of one span on each side. `sample` is None for a stale marker."""
    if sample is None:
        return nested(4, bytes([8, 0]) + double(3, STALE) + bytes([120]) + varint(time))
    schema, zero, positive, negative, total, custom, hint = sample
    is_float = isinstance(zero, float)
    parts = [double(3, bits(total)), bytes([32]) + zigzag(schema), bytes([112, hint])]
    parts += [bytes([120]) + varint(time), double(5, bits(0 if custom else 2**-128))]
    parts += [double(16, bits(bound)) for bound in custom]
    for tag, count in [(1, zero + sum(positive) + sum(negative)), (6, zero)]:
        parts.append(
            double(tag + 1, bits(count)) if is_float else bytes([tag << 3]) + varint(count)
        )
    for tag, counts in [(11, positive), (8, negative)]:
        if counts:
            parts.append(nested(tag, bytes([8]) + zigzag(1) + bytes([16]) + varint(len(counts))))
            deltas = (
                b"".join(zigzag(b - a) for a, b in itertools.pairwise([0, *counts]))
                if not is_float
                else b""
            )
            floats = struct.pack(f"<{len(counts)}d", *counts)
            parts.append(nested(tag + 2, floats) if is_float else nested(tag + 1, deltas))
    return nested(4, b"".join(parts))


def send(prometheus, series):
    for name, samples in series.items():
        label = nested(1, nested(1, b"__name__") + nested(2, name.encode()))
        # Prometheus stores a request's integer histograms, as a stale marker is, before its floats.
        for _, run in itertools.groupby(samples, lambda own: own[1] is None):
            prompb.write(
                prometheus.write_url, nested(1, label + b"".join(message(*own) for own in run))
            )


def made(version, length=300):
    """Series with resets, stale markers, new buckets and changes of schema.

    Prometheus 2.42 has no custom buckets, and fails to stream part of a chunk of gauges.
    """
    rng, series = random.Random(5), {}
    for name in ["integer", "float", *(["gauge", "custom"] if version == 3 else [])]:
        one, samples, counts = 0.3 if name == "float" else 1, [], []
        for at in range(length):
            if at % 110 == 0 or name == "gauge":
                counts = [one] * 6
            counts = [count + one * rng.randrange(10 ** rng.randrange(6)) for count in counts]
            counts += [one] * (at % 50 == 49)
            total, hint = rng.random() * 1e6, 3 * (name == "gauge")
            sample = (3 - at // 200, counts[0], counts[3:], counts[1:3], total, [], hint)
            if name == "custom":
                sample = (
                    -53,
                    0,
                    counts,
                    [],
                    total,
                    [-1, 0.005, 0.1, 1 / 3, 2, 5, 10, 1e9, 1e10, 1e11],
                    0,
                )
            samples.append((T0 + at * 5000 + rng.randrange(9), None if at == 140 else sample))
        series[name] = samples
    return series


def observed(sample):
    """Without the empty buckets that Prometheus adds as it widens a chunk."""
    return sample and (*sample[:2], [n for n in sample[2] if n], *sample[3:6], sample[6] == 3)


def selected(index):
    def sample(h):
        assert h.count == h.zero_count + sum(h.positive_counts) + sum(h.negative_counts)
        counts = (h.zero_count, h.positive_counts, h.negative_counts)
        return (h.schema, *counts, h.sum, h.custom_values, 3 * (h.reset_hint == "gauge"))

    return {
        series.labels["__name__"]: [
            (int(h.timestamp.astype("int64")), None if h.is_stale else observed(sample(h)))
            for h in series.histograms
        ]
        for series in index.select()
        if series.histograms
    }


def expected(series):
    return {name: [(time, observed(own)) for time, own in all] for name, all in series.items()}


@pytest.fixture
def loaded(start_prometheus, prometheus_version, tmp_path):
    prometheus, series = start_prometheus(version=prometheus_version), made(prometheus_version)
    send(prometheus, series)
    prompb.write(prometheus.write_url, prompb.time_series({"__name__": "up"}, [(T0, bits(1))]))
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    ss.backfill(ss.RemoteRead(prometheus.url, start=T0, end=END, slice="10m"), index)
    return prometheus, series, index


def test_remote_read_stores_every_sample_and_upkeep_keeps_it(loaded):
    prometheus, series, index = loaded
    for name, samples in expected(series).items():
        assert selected(index)[name] == samples, name
    assert index.select("up")[0].values.tolist() == [1]

    for own in index.select('{__name__!="up"}'):
        last = own.histograms[-1]
        [answer] = prometheus.query(own.labels["__name__"], (T0 + 1_500_000) / 1000)
        theirs = [float(n) for bucket in answer["histogram"][1]["buckets"] for n in bucket[1:]]
        assert [n for bucket in last.buckets for n in bucket] == pytest.approx(theirs)

    table = index.select().to_table()
    assert table["value"].null_count == sum(map(len, series.values())) == len(table) - 1
    index.append(table)
    assert index.select().warnings == []
    index.compact()
    index.rewrite("metric_name|timestamp/V2")
    assert selected(index) == expected(series)
    index.delete("float")
    assert selected(index) == expected({k: v for k, v in series.items() if k != "float"})
    assert index.verify().ok


def test_other_engines_read_the_column(loaded, tmp_path):
    _, series, _ = loaded
    sums = sorted(own[4] for _, own in series["integer"] if own)
    rows = (
        pl.scan_delta(str(tmp_path / "index")).filter(pl.col("metric_name") == "integer").collect()
    )
    assert sorted(rows["native_histogram"].struct.field("sum").drop_nans()) == sums
    counts = duckdb.sql(
        f"""SELECT h.count, h.zero_count + list_sum(h.buckets)
        FROM (SELECT native_histogram AS h
              FROM read_parquet('{tmp_path}/index/data/*.parquet', union_by_name = true)
              WHERE metric_name = 'integer') WHERE NOT isnan(h.sum)"""
    ).fetchall()
    assert len(counts) == len(sums)
    assert all(count == total for count, total in counts)


def test_two_histograms_at_one_time_conflict(mock, tmp_path):
    def rows(*counts):
        label = nested(1, nested(1, b"__name__") + nested(2, b"latency"))
        answer = nested(1, nested(1, label + message(T0, (0, 0, counts, [], 1.0, [], 0))))
        mock.fault = lambda request: Reply(200, prompb.compress(answer))
        return ss.RemoteRead(mock.url, start=T0, end=T0 + 1).read().read_all()

    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    index.append(rows(1, 2))
    index.append(rows(1, 2, 0))
    assert index.select().warnings == []
    index.append(rows(2, 1))
    assert len(index.select()[0].histograms) == len(index.select().warnings) == 1

    same, other = (
        pa.concat_tables([rows(1, 2), rows(1, 2, 0)]),
        pa.concat_tables([rows(1), rows(2)]),
    )
    strict = ss.Index.create(tmp_path / "strict", ss.METRICS, duplicates="error")
    strict.append(same)
    with pytest.raises(ss.DuplicateSampleError, match="a histogram of 2 observations"):
        strict.append(other)


def test_an_unknown_chunk_encoding_is_fetched_as_samples(mock):
    label = nested(1, nested(1, b"__name__") + nested(2, b"up"))
    frame, crc = nested(1, label + nested(2, bytes([24, 99]) + nested(4, b"new"))), 0xFFFFFFFF
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    stream = varint(len(frame)) + struct.pack(">I", crc ^ 0xFFFFFFFF) + frame
    samples = nested(1, prompb.time_series({"__name__": "up"}, [(T0, bits(7))]))

    def answer(request):
        if "exemplars" in request.path:
            return Reply(200, b'{"status": "success", "data": []}')
        if prompb.fields(prompb.decompress(request.body))[2] == [bytes([0])]:
            return Reply(200, prompb.compress(samples))
        return Reply(200, stream, {"Content-Type": "application/x-streamed-protobuf"})

    mock.fault = answer
    table = ss.RemoteRead(mock.url, start=T0, end=T0 + 1).read().read_all()
    assert table["value"].to_pylist() == [7]
