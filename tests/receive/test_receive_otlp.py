"""OTLP over HTTP into an index, from the OpenTelemetry SDK and as JSON."""

import gzip
import json
import time

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as service
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from senders import PROTOBUF, T0, ask, row_counts, series, serving, values, write
from services.mock import DROP
from services.prompb import fields

import sortsplit as ss

JSON = {"Content-Type": "application/json; charset=utf-8"}
RESOURCE = Resource({"service.name": "shop", "host.name": "a"})


def send_metrics(**exporter):
    reader = PeriodicExportingMetricReader(OTLPMetricExporter(**exporter), 3_600_000)
    provider = MeterProvider([reader], RESOURCE)
    provider.get_meter("m").create_counter("orders").add(3, {"kind": "web"})
    provider.get_meter("m").create_histogram("wait", unit="s").record(7)
    provider.shutdown()


def send_logs(**exporter):
    provider = LoggerProvider(RESOURCE)
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(**exporter)))
    for body in ("paid", "sent"):
        provider.get_logger("l").emit(body=body, severity_text="INFO", attributes={"order": 3})
    provider.shutdown()


def send_traces(**exporter):
    provider = TracerProvider(resource=RESOURCE)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(**exporter)))
    tracer = provider.get_tracer("t")
    with tracer.start_as_current_span("order"), tracer.start_as_current_span("pay") as span:
        span.add_event("declined")
    provider.shutdown()


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
@pytest.mark.parametrize(
    ("signal", "send", "preset", "column", "expected"),
    [
        ("metrics", send_metrics, ss.METRICS, "metric_name", {"orders", "wait_sum"}),
        ("logs", send_logs, ss.LOGS, "message", {"paid", "sent"}),
        ("traces", send_traces, ss.TRACES, "operation_name", {"order", "pay"}),
    ],
)
def test_the_sdk_fills_a_new_index(
    tmp_path, start_mock, monkeypatch, compression, signal, send, preset, column, expected
):
    monkeypatch.setenv("no_proxy", "*")
    with serving(tmp_path / "index") as (_, url):
        relay = start_mock(url)
        relay.script = [DROP]
        send(endpoint=f"{relay.url}/v1/{signal}", compression=compression)
        admitted, stored, refused, repeated = row_counts(url)
    assert (admitted, refused, repeated) == (2 * stored, 0, stored)
    index = ss.Index.open(tmp_path / "index")
    rows = index.scan().read_all()
    assert [split.sort_schema for split in index.splits()] == [preset]
    assert set(rows[column].to_pylist()) >= expected
    assert set(rows["host"].to_pylist()) == {"a"}

    body = relay.requests[0].body
    (tmp_path / "sent.pb").write_bytes(
        gzip.decompress(body) if compression == Compression.Gzip else body
    )
    from_file = ss.Index.create(tmp_path / "from-file", preset)
    ss.backfill(tmp_path / "sent.pb", from_file)
    assert rows.equals(from_file.scan().read_all())


def gauge(*points):
    points = [{"timeUnixNano": str(ms * 10**6), "asDouble": value} for ms, value in points]
    metric = {"name": "m", "gauge": {"dataPoints": points}}
    return {"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]}


def logs(*records):
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


@pytest.fixture
def url(index):
    with index.serve(listen=0, receive=True) as server:
        yield server.url


def test_json_is_answered_in_json_and_joins_remote_write(index, url):
    assert write(url, series("m", 1)).status == 204
    body = json.dumps(gauge((T0 + 1, 2))).encode()
    # A retry that is compressed anew has other bytes.
    for mtime in (1, 2):
        answer = ask(
            url,
            "/v1/metrics",
            gzip.compress(body, mtime=mtime),
            JSON | {"Content-Encoding": "gzip"},
        )
        assert (answer.status, answer.body) == (200, b"{}")
        assert answer.headers["Content-Type"] == "application/json"
    assert write(url, series("m", 3, at=T0 + 2)).status == 204
    assert values(index) == [1, 2, 3] == index.select("m")[0].values.tolist()


@pytest.mark.parametrize(
    ("name", "signal"), [("metrics", "metrics"), ("logs", "logs"), ("trace", "traces")]
)
def test_the_protocols_examples_give_the_rows_of_their_files(tmp_path, test_data, name, signal):
    file, schema = test_data / "otlp" / f"{name}.json", "service_name|timestamp/V2"
    sent, loaded = (ss.Index.create(tmp_path / folder, schema) for folder in "ab")
    with sent.serve(listen=0, receive=True) as server:
        assert ask(server.url, f"/v1/{signal}", file.read_bytes(), JSON).body == b"{}"
    loaded.append(ss.read_source(file))
    assert sent.scan().read_all().to_pylist() == loaded.scan().read_all().to_pylist()


def test_times_get_the_coarsest_unit_and_the_index_widens_for_finer_ones(index, url):
    sent = []
    for nanos, unit in [(0, "ms"), (2000, "us"), (10**6, "us"), (3, "ns"), (2 * 10**6, "ns")]:
        sent.append(T0 * 10**6 + nanos)
        body = json.dumps(gauge((T0, 1))).replace(str(T0 * 10**6), str(sent[-1]))
        assert ask(url, "/v1/metrics", body, JSON).body == b"{}"
        assert index.scan().schema.field("timestamp").type.unit == unit
    assert sorted(each.value for each in index.scan().read_all()["timestamp"]) == sorted(sent)


def test_partial_success_counts_what_was_left_out(index, url):
    answer = ask(url, "/v1/metrics", json.dumps(gauge((T0, 1), (0, 9))), JSON)
    assert answer.status == 200
    assert json.loads(answer.body)["partialSuccess"]["rejectedDataPoints"] == "1"
    request = ParseDict(gauge((T0 + 1, 2), (0, 9)), service.ExportMetricsServiceRequest())
    answer = ask(url, "/v1/metrics", request.SerializeToString(), {"Content-Type": PROTOBUF})
    partial = service.ExportMetricsServiceResponse.FromString(answer.body).partial_success
    assert (answer.status, partial.rejected_data_points) == (200, 1)
    assert "no time" in partial.error_message
    assert values(index) == [1, 2]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/metrics", "{", 400, "JSON"),
        ("/v1/metrics", '{"streams": []}', 400, "resourceMetrics"),
        ("/v1/metrics", logs({"timeUnixNano": "1"}), 400, "it holds logs"),
        ("/v1/logs", logs({"timeUnixNano": "1"}), 400, "this index holds metrics"),
        ("/v1/metrics", "{}", 200, None),
    ],
)
def test_requests_that_store_nothing(index, url, path, body, status, cause):
    answer = ask(url, path, body, JSON)
    assert answer.status == status
    assert cause is None or cause in json.loads(answer.body)["message"]
    assert index.splits() == []


def test_failures_of_protobuf_are_told_in_protobuf(url):
    answer = ask(url, "/v1/metrics", b"\x0a\x7f", {"Content-Type": PROTOBUF})
    assert (answer.status, answer.headers["Content-Type"]) == (400, PROTOBUF)
    assert b"not protobuf" in fields(answer.body)[2][0]
    assert ask(url, "/v1/metrics", b"", {"Content-Type": PROTOBUF}).status == 200
    assert ask(url, "/v1/metrics", b"{}", {"Content-Type": "text/plain"}).status == 415


def test_logs_without_a_time_get_that_of_their_arrival(tmp_path):
    index, started = ss.Index.create(tmp_path, "service_name|timestamp/V2"), time.time()
    with index.serve(listen=0, receive=True) as server:
        for _ in range(2):
            assert (
                ask(server.url, "/v1/logs", logs({"body": {"stringValue": "up"}}), JSON).status
                == 200
            )
    times = index.scan().read_all()["timestamp"]
    assert len(times) == 2
    assert times.type.unit != "ns"
    assert started <= min(times.to_pylist()).timestamp() <= time.time()
    with index.serve(listen=0, receive=True) as server:
        assert b"holds logs" in write(server.url, series("m", 1)).body
