"""OTLP in every encoding and layout. OpenTelemetry's own package writes the requests."""

import base64
import gzip
import json
import re
import struct

import pyarrow as pa
import pytest
from google.protobuf import json_format
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import sortsplit as ss

NANOS = 1_706_702_400_000_000_000
TRACE, SPAN = bytes(range(240, 256)), bytes(range(248, 256))
IDS = {"trace_id": TRACE, "span_id": SPAN}
ATTRIBUTES = [
    {"key": "text", "value": {"string_value": "é\n"}},
    {"key": "flag", "value": {"bool_value": True}},
    {"key": "count", "value": {"int_value": -3}},
    {"key": "ratio", "value": {"double_value": 0.25}},
    {"key": "raw", "value": {"bytes_value": b"\xff\x00"}},
    {"key": "list", "value": {"array_value": {"values": [{"int_value": 1}, {}]}}},
    {"key": "map", "value": {"kvlist_value": {"values": [{"key": "k", "value": {}}]}}},
]
RESOURCE = {"attributes": [{"key": "service.name", "value": {"string_value": "cart"}}]}
SCOPE = {"name": "lib", "version": "1", "attributes": ATTRIBUTES[:1]}
POINT = {"time_unix_nano": NANOS, "start_time_unix_nano": NANOS - 9, "attributes": ATTRIBUTES}
EXEMPLARS = [{"as_int": 2, "time_unix_nano": NANOS, "filtered_attributes": ATTRIBUTES[:1], **IDS}]


def metrics(*listed):
    scopes = [{"scope": SCOPE, "metrics": listed}]
    return MetricsData(resource_metrics=[{"resource": RESOURCE, "scope_metrics": scopes}])


def gauge(**point):
    return metrics({"name": "m", "gauge": {"data_points": [{"time_unix_nano": NANOS, **point}]}})


def every_metric():
    spread = {**POINT, "count": 9, "sum": 4.5, "min": -1, "max": 7, "exemplars": EXEMPLARS}
    points = {
        "gauge": [{**POINT, "as_double": 0.5}, {**POINT, "flags": 1}],
        "sum": [{**POINT, "as_int": -7, "exemplars": EXEMPLARS}],
        "histogram": [{**spread, "bucket_counts": [2, 3, 4], "explicit_bounds": [0.5, 3]}],
        "exponential_histogram": [
            {
                **spread,
                **{"scale": -1, "zero_count": 1, "zero_threshold": 0.001},
                "positive": {"offset": -2, "bucket_counts": [300, 2]},
                "negative": {"offset": 1, "bucket_counts": [5]},
            }
        ],
        "summary": [
            {**POINT, "count": 2, "sum": 3, "quantile_values": [{"quantile": 0.5, "value": 1}]}
        ],
    }
    request = metrics(*({"name": k, "unit": "s", k: {"data_points": p}} for k, p in points.items()))
    request.resource_metrics[0].scope_metrics[0].metrics[1].sum.aggregation_temporality = 1
    return request


def logs(*records):
    full = {"time_unix_nano": NANOS, "observed_time_unix_nano": NANOS + 1, "event_name": "e"}
    full |= {"severity_number": 17, "body": {"string_value": "oh"}, "attributes": ATTRIBUTES, **IDS}
    scopes = [{"scope": SCOPE, "log_records": records or [full, {**full, "severity_text": "Bad"}]}]
    return LogsData(resource_logs=[{"resource": RESOURCE, "scope_logs": scopes}])


def traces():
    span = {"name": "GET", "kind": 2, "parent_span_id": SPAN, "trace_state": "a=b", **IDS}
    span |= {"start_time_unix_nano": NANOS, "end_time_unix_nano": NANOS + 5}
    span |= {"attributes": ATTRIBUTES, "status": {"code": 2, "message": "no"}}
    span["events"] = [{"time_unix_nano": NANOS, "name": "e", "attributes": ATTRIBUTES}]
    span["links"] = [{**IDS, "trace_state": "c=d", "flags": 1, "dropped_attributes_count": 2}]
    scopes = [{"scope": SCOPE, "spans": [span]}]
    return TracesData(resource_spans=[{"resource": RESOURCE, "scope_spans": scopes}])


def as_json(request):
    return json_format.MessageToJson(request, indent=None).encode()


def as_protobuf(request):
    return request.SerializeToString()


def framed(body):
    return struct.pack(">I", len(body)) + body


def zstd(body):
    return pa.compress(body, "zstd", asbytes=True)


LAYOUTS = {
    "bare": as_protobuf,
    "framed": lambda request: framed(as_protobuf(request)),
    "zstd frames": lambda request: framed(zstd(as_protobuf(request))),
    "zstd frames of JSON": lambda request: framed(zstd(as_json(request))),
    "frames in zstd": lambda request: zstd(framed(as_protobuf(request))),
    "after an empty frame": lambda request: framed(b"") + framed(as_protobuf(request)),
    "gzip of gzip": lambda request: gzip.compress(gzip.compress(as_protobuf(request))),
    "JSON after {}": lambda request: b"{}\n" + as_json(request) + b"\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "data").write_bytes(content)
        return ss.read_source(tmp_path / "data", **options).read_all()

    return read


def shown(table):
    """The rows as text, in which NaN equals NaN and times keep their nanoseconds."""
    columns = [
        c.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()) if pa.types.is_timestamp(c.type) else c
        for c in table.columns
    ]
    return repr(pa.table(columns, table.column_names).to_pylist())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("make", [every_metric, logs, traces])
def test_every_layout_gives_the_rows_of_json(read, make, layout):
    expected = read((as_json(make()) + b"\n") * 2)
    assert expected.num_rows >= 2
    assert shown(read(LAYOUTS[layout](make()) * 2)) == shown(expected)
    assert shown(read(LAYOUTS[layout](make()) * 2, format="otlp")) == shown(expected)


@pytest.mark.parametrize(
    ("name", "kind"), [("metrics", MetricsData), ("logs", LogsData), ("trace", TracesData)]
)
def test_the_protocols_own_examples_read_alike_as_protobuf(read, test_data, name, kind):
    def in_base64(found):
        return f'{found[1]}"{base64.b64encode(bytes.fromhex(found[2])).decode()}"'

    text = (test_data / "otlp" / f"{name}.json").read_text()
    request = json_format.Parse(re.sub(r'(Id": )"(\w+)"', in_base64, text), kind())
    assert shown(read(as_protobuf(request))) == shown(read(text.encode()))


@pytest.mark.parametrize("encode", [as_json, as_protobuf])
def test_ids_are_hexadecimal_and_events_are_otlp_json(read, encode):
    [row] = read(encode(traces())).drop(["timestamp"]).to_pylist()
    assert (row["trace_id"], row["parent_span_id"]) == (TRACE.hex(), SPAN.hex())
    span = json.loads(as_json(traces()))["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    assert json.loads(row["events"]) == span["events"]
    ids = {"traceId": TRACE.hex(), "spanId": SPAN.hex()}
    assert json.loads(row["links"]) == [span["links"][0] | ids]


def test_one_file_may_hold_every_signal_and_records_of_one_field(read):
    requests = [gauge(as_int=1), logs({"body": {"string_value": "alone"}}), traces()]
    content = b"".join(framed(as_protobuf(request)) for request in requests)
    with pytest.raises(ss.SourceError, match=r"request 2.*default_time="):
        read(content)
    table = read(content, default_time="2024-01-31T12:00Z")
    assert table["timestamp"].cast("timestamp[ns]").cast(pa.int64()).to_pylist() == [NANOS] * 3
    assert table["metric_name"].to_pylist() == ["m", None, None]
    assert table["message"].to_pylist() == [None, "alone", None]
    assert table["operation_name"].to_pylist() == [None, None, "GET"]


@pytest.mark.parametrize("encode", [as_json, as_protobuf])
def test_large_integers_are_rounded_and_counted_and_empty_metrics_pass(tmp_path, encode):
    points = [{"time_unix_nano": NANOS + n, "as_int": 2**53 + n} for n in range(4)]
    request = metrics({"name": "none"}, {"name": "m", "sum": {"data_points": points}})
    (tmp_path / "data").write_bytes(encode(request))
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    report = ss.backfill(tmp_path / "data", index).check()
    assert (report.rows_stored, report.values_rounded) == (4, 2)
    assert "2 integers past 2^53" in str(report)
    values = sorted(pa.table(index.scan())["value"].to_pylist())
    assert values == [float(2**53 + n) for n in range(4)]
    with pytest.warns(UserWarning, match="rounded 2"):
        ss.read_source(tmp_path / "data").read_all()


def test_requests_keep_their_order_across_blocks(read):
    padding = [{"key": "pad", "value": {"string_value": "x" * 100_000}}]
    content = b"".join(as_protobuf(gauge(as_int=n, attributes=padding)) for n in range(150))
    assert read(content, drop=["pad"])["value"].to_pylist() == list(range(150))


def test_a_bad_request_fails_the_file_or_is_saved_aside(read, tmp_path):
    good, bad = as_protobuf(gauge(as_int=1)), as_protobuf(gauge(as_int=2))[:-3]
    content = framed(good) + framed(bad) + framed(good)
    with pytest.raises(ss.SourceError, match="request 2: its bytes are not protobuf"):
        read(content)
    with pytest.warns(UserWarning, match="skipped 1"):
        assert read(content, on_error="skip", rejects=tmp_path / "bad").num_rows == 2
    [saved] = (tmp_path / "bad").iterdir()
    assert base64.b64decode(json.loads(saved.read_text())["record_base64"]) == bad


@pytest.mark.parametrize("layout", ["bare", "framed", "zstd frames"])
def test_a_file_that_is_cut_short_is_never_read_in_part(read, layout, tmp_path):
    with pytest.raises(ss.SourceError, match="cut short: request 2"):
        read((LAYOUTS[layout](logs()) * 2)[:-5], on_error="skip", rejects=tmp_path / "bad")


def test_limits(read):
    good = framed(as_protobuf(logs()))
    for large in [struct.pack(">I", 65 << 20), framed(zstd(bytes(65 << 20)))]:
        with pytest.raises(ss.LimitError, match="request 2 is over the limit of 64 MiB"):
            read(good + large)
    body = {"string_value": "deep"}
    for _ in range(33):
        body = {"array_value": {"values": [body]}}
    with pytest.raises(ss.SourceError, match="limit of 32 levels"):
        read(as_protobuf(logs({"body": body, "time_unix_nano": NANOS})))
    with pytest.raises(ss.LimitError, match="limit of 3 times"):
        read(zstd(gzip.compress(zstd(gzip.compress(good)))))
