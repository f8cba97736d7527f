"""Remote write into an index, from real senders and from messages made here."""

import random
import re
import struct
import time

import pyarrow as pa
import pytest
from senders import (
    PROTOBUF,
    T0,
    V2,
    ask,
    counters,
    eventually,
    refs,
    row_counts,
    sample,
    series,
    symbols,
    values,
    write,
)
from services import prompb
from services.mock import DROP, Reply
from services.prompb import STALE, bits, compress, nested, time_series, varint

import sortsplit as ss


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


@pytest.fixture
def url(index):
    with index.serve(listen=0, receive=True) as server:
        yield server.url


def points(index, selector=None):
    return {
        tuple(sorted(one.labels.items())): list(
            zip(
                one.timestamps.astype("M8[ms]").astype(int).tolist(),
                one.values.view("u8").tolist(),
                strict=True,
            )
        )
        for one in index.select(selector)
    }


@pytest.mark.parametrize(
    ("version", "message"),
    [(2, None), (3, "prometheus.WriteRequest"), (3, "io.prometheus.write.v2.Request")],
)
def test_prometheus_sends_all_that_it_has(
    index, url, start_prometheus, start_mock, tmp_path, version, message
):
    target, relay = start_mock(), start_mock(url)
    page = '# TYPE jobs counter\n# HELP jobs Jobs.\njobs_total{value="x"} 7 # {trace_id="ab"} 0.5\n'
    kind = {"Content-Type": "application/openmetrics-text; version=1.0.0"}
    target.fault = lambda _: Reply(200, f"{page}# EOF\n".encode(), kind)
    # The answers to the first requests are lost, so they come again.
    relay.script = [DROP] * 3
    remote = {
        "url": f"{relay.url}/api/v1/write",
        "send_exemplars": True,
        "send_native_histograms": True,
        "queue_config": {"batch_send_deadline": "100ms"},
        "metadata_config": {"send_interval": "1s"},
    } | ({"protobuf_message": message} if message else {})
    scrape = {
        "job_name": "j",
        "static_configs": [{"targets": [target.url.removeprefix("http://")]}],
    }
    config = {
        "remote_write": [remote],
        "scrape_configs": [scrape],
        "global": {"scrape_interval": "200ms"},
    }
    flags = ["--enable-feature=metadata-wal-records"] if "v2" in (message or "") else []
    sender = start_prometheus(version=version, config=config, flags=flags)
    eventually(lambda: index.end_time() and index.exemplars("jobs_total"))
    now = int(time.time() * 1000)
    assert write(sender.url, time_series({"__name__": "waits"}, histograms=[now])).status == 204
    page = ""
    (jobs,) = eventually(
        lambda: [p for p in points(index, "jobs_total").values() if p[-1][1] == STALE]
    )
    eventually(lambda: "waits" in index.label_values("__name__"))

    copy = ss.Index.create(tmp_path / "copy", ss.METRICS)
    selector = "jobs_total"
    copy.append(ss.read_source(ss.RemoteRead(sender.url, selector, start="now-1h", end="now+1m")))
    assert points(index, "jobs_total") == points(copy, "jobs_total")
    ours, theirs = (one.scan(selector).read_all() for one in (index, copy))
    exemplars = ours.filter(ours["exemplar_value"].is_valid())
    assert exemplars["exemplar_labels"][0].as_py() == [("trace_id", "ab")]
    assert set(exemplars["exemplar_value"].to_pylist()) == {0.5}
    rest = ours.filter(ours["exemplar_value"].is_null()).select(theirs.column_names)
    order = [("metric_name", "ascending"), ("timestamp", "ascending")]
    assert rest.schema == theirs.schema
    assert len(rest) == len(jobs)
    # A fetched exemplar is in its sample's row, and a received one in a row of its own.
    assert set(theirs["exemplar_value"].drop_null().to_pylist()) == {0.5}
    same = [name for name in theirs.column_names if not name.startswith(("value", "exemplar_"))]
    assert rest.select(same).sort_by(order).equals(theirs.select(same).sort_by(order))
    (waits,) = index.scan("waits").read_all().to_pylist()
    assert (waits["value"], waits["native_histogram"]["count"]) == (None, 1)
    assert counters(url)["rows_repeated"] > 0 == counters(url)["rows_refused"]
    eventually(lambda: any(b"Jobs." in prompb.decompress(sent.body) for sent in relay.requests))
    statuses = re.findall(
        r'code="(\d+)",handler="/api/v1/write"', ask(url, "/metrics").body.decode()
    )
    assert statuses == ["204"]


def test_any_series_come_back_bit_for_bit(index, url):
    rng, sent = random.Random(1), {}
    names = ["a", "A", "value", "timestamp", "attributes", "label.value", "é b", "metric_name"]
    special = [STALE, bits(-0.0), bits(float("inf")), bits(float("nan")), 0]
    for request in range(12):
        messages = []
        for number in range(40):
            labels = {
                name: rng.choice(["", "x", "ü"]) for name in rng.sample(names, rng.randrange(5))
            }
            labels["__name__"] = rng.choice("mn")
            at = T0 + 100 * request + number
            point = (at, rng.choice([*special, bits(rng.random())]))
            messages.append(time_series(labels, [point]))
            sent.setdefault(tuple(sorted((k, v) for k, v in labels.items() if v)), []).append(point)
        assert write(url, *messages).status == 204
    assert points(index) == sent


def test_version_2_counts_what_it_wrote(index, url):
    exemplar = nested(4, refs(3, 4) + struct.pack("<BdB", 17, 0.5, 24) + varint(T0))
    histogram = nested(3, bytes([8, 1, 48, 1, 120]) + varint(T0))
    floats = nested(
        5, refs(1, 2) + sample(T0, 1) + sample(T0 + 1, 2) + exemplar + nested(5, b"\x08\x01")
    )
    # References need not be packed, and the symbols may come last.
    body = (
        floats
        + nested(5, b"\x08\x01\x08\x05" + histogram)
        + symbols("__name__", "m", "id", "7", "h")
    )
    for _ in range(2):
        answer = write(url, body, kind=V2)
        assert (answer.status, answer.written) == (204, [2, 1, 1])
    assert values(index) == [1, 2]
    assert index.label_values("__name__") == ["h", "m"]
    assert index.exemplars("m")[0].exemplars[0].labels == {"id": "7"}
    assert row_counts(url) == [8, 4, 0, 4]


def label(name, value):
    return nested(1, nested(1, name) + nested(2, value))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (time_series({"host": "a"}, [(T0, 0)]), "no __name__"),
        (series("m", 9, **{"": "a"}), "without a name"),
        (nested(1, label(b"__name__", b"m") * 2 + sample(T0, 9)), "one label twice"),
        (nested(1, label(b"__name__", b"\xff") + sample(T0, 9)), "not UTF-8"),
        (series("m", 9, at=T0 * 1000), "outside the years"),
        (series("m", 9, at=-(2**63)), "outside the years"),
        (
            nested(1, label(b"__name__", b"m") + nested(4, b"\x08\x01" + nested(11, b"\x10\x02"))),
            "bucket",
        ),
    ],
)
def test_an_invalid_series_costs_no_other(index, url, bad, cause):
    answer = write(url, series("m", 1), bad, series("n", 2))
    assert (answer.status, answer.written) == (400, [2, 0, 0])
    assert cause in answer.body.decode()
    assert values(index) == [1, 2]
    assert row_counts(url) == [3, 2, 1, 0]


def test_max_age_refuses_only_the_old_rows(tmp_path):
    index = ss.Index.create(tmp_path, ss.METRICS, max_age="1h")
    with index.serve(listen=0, receive=True) as server:
        answer = write(
            server.url, series("old", 1, at=1000), series("new", 2, at=int(time.time()) * 1000)
        )
    assert answer.status == 400
    assert b"max_age" in answer.body
    assert values(index) == [2]


GOOD = series("m", 1)
GOOD_V2 = symbols("__name__", "m") + nested(5, refs(1, 2) + sample(T0, 1))


@pytest.mark.parametrize(
    ("body", "kind", "status"),
    [
        (b"", PROTOBUF, 204),
        (nested(3, b"\x08\x01" + nested(2, b"m")), PROTOBUF, 204),
        (GOOD + GOOD[:-3], PROTOBUF, 400),
        (GOOD_V2, PROTOBUF, 400),
        (GOOD, V2, 400),
        (GOOD_V2 + nested(5, refs(1, 3) + sample(T0, 1)), V2, 400),
        (GOOD_V2 + nested(5, refs(1, 2, 1) + sample(T0, 1)), V2, 400),
        (GOOD, "application/json", 415),
        (b"".join(series("m", 1, at=day * 86_400_000) for day in range(1001)), PROTOBUF, 413),
        (GOOD, f"{PROTOBUF};proto=io.prometheus.write.v3.Request", 415),
        (nested(1, label(b"__name__", b"m") + nested(2, b"") * 2**21), PROTOBUF, 413),
        (symbols("__name__", "m" * 2**20) + nested(5, refs(1, 2) + sample(T0, 1)) * 200, V2, 413),
        (GOOD_V2 + nested(4, b"") * 9_000_000, V2, 413),
        (
            nested(1, label(b"__name__", b"m") + nested(4, nested(12, bytes(17 << 20)))),
            PROTOBUF,
            413,
        ),
    ],
    ids=lambda given: str(given)[-20:] if not isinstance(given, bytes) else len(given),
)
def test_requests_that_store_nothing(index, url, body, kind, status):
    assert write(url, body, kind=kind).status == status
    assert index.splits() == []


def test_damaged_bodies_are_never_the_servers_fault(url):
    rng = random.Random(2)
    whole = [(GOOD + time_series({"__name__": "h"}, histograms=[T0]), PROTOBUF), (GOOD_V2, V2)]
    for _ in range(200):
        body, kind = rng.choice(whole)
        body = bytearray(body)
        body[rng.randrange(len(body))] = rng.randrange(256)
        assert write(url, bytes(body), kind=kind).status in (204, 400)
    assert ask(url, "/api/v1/write", GOOD).status == 400


@pytest.mark.parametrize("name", ["native_histogram", "timestamp", "exemplar_value", "attributes"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_label_may_have_the_name_of_a_column(index, url, name, order):
    bodies = [series("m", 1, **{name: "x"}), time_series({"__name__": "h"}, histograms=[T0])]
    for body in [*bodies[::order], b"".join(bodies)]:
        answer = write(url, body)
        assert answer.status == 204, answer.body
    assert [one.labels for one in index.select(f'{{{name}="x"}}')] == [{"__name__": "m", name: "x"}]
    assert [len(one.histograms) for one in index.select("h")] == [1]


def test_label_names_cannot_add_columns_without_end(index, url):
    for request in range(3):
        names = [f"key{request}_{number}" for number in range(300)]
        assert write(url, *(series("m", 1, **{name: "x"}) for name in names)).status == 204
    assert len(index.scan().schema) < 530
    assert len(index.select("m")) == 900
    assert len(index.select('m{key2_299="x"}')) == 1


@pytest.mark.parametrize(
    "settings", [{"time_column": "at"}, {}, {"options": ss.WriteOptions(layout="quickwit")}]
)
def test_it_adds_to_rows_that_came_another_way(tmp_path, settings):
    index = ss.Index.create(tmp_path, ss.METRICS, **settings)
    name = "timestamp" if "options" in settings else "at"
    times = pa.array([T0 // 1000 - 1], pa.timestamp("s", "UTC"))
    index.append(pa.table({"metric_name": ["m"], "cpu": ["1"], name: times, "value": [1.0]}))
    with index.serve(listen=0, receive=True) as server:
        assert write(server.url, series("m", 2, cpu="1")).status == 204
    assert [one.values.tolist() for one in index.select("m")] == [[1, 2]]


def test_a_server_is_read_only_by_default(index):
    with index.serve(listen=0) as server:
        assert ask(server.url, "/api/v1/write", compress(GOOD)).status == 404
    assert index.splits() == []
