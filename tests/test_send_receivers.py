"""Sending an index's samples to receivers, in both versions of remote write."""

import collections
import itertools
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
from services import prompb
from services.mock import Reply
from services.prompb import bits
from test_remote_write import DAY, QUICK, T0, by_host, promql, received, table, two_days

import sortsplit as ss

WRITTEN = "X-Prometheus-Remote-Write-{}-Written"
protocols = pytest.mark.parametrize("protocol", ["1.0", "2.0"])
pytestmark = pytest.mark.filterwarnings("ignore:.*does not take remote write 2.0")


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", "metric_name|host|timestamp/V2")


def many_series():
    """Sixty series, with a sample every five minutes for four hours."""
    at = np.arange(60 * 48)
    return table(T0 + at // 60 * 300_000, at / 4, host=[f"h{n % 60}" for n in at])


def is_v2(request):
    return request.headers["Content-Type"].endswith(";proto=io.prometheus.write.v2.Request")


def values_in(mock):
    return sorted(value for _, samples, _ in received(mock) for _, value in samples)


@protocols
def test_prometheus_returns_what_was_sent(index, start_prometheus, prometheus_version, protocol):
    server = start_prometheus(version=prometheus_version)
    index.append(many_series())
    report = index.send(f"{server.url}#protocol={protocol}&max_samples=40")
    assert (report.ok, report[0].rows_delivered) == (True, 2880)
    assert promql(server) == by_host(many_series())


@protocols
def test_victoria_metrics_returns_what_was_sent(index, victoria_metrics, protocol):
    index.append(many_series())
    index.send(ss.RemoteWrite(victoria_metrics.url, protocol=protocol, max_samples=40)).check()
    for _ in range(100):
        exported = victoria_metrics.export()
        found = {
            s["metric"]["host"]: sorted(zip(s["timestamps"], s["values"], strict=True))
            for s in exported
        }
        if sum(map(len, found.values())) >= 2880:
            break
        time.sleep(0.1)
    assert found == by_host(many_series())


def test_a_selector_and_a_range_pick_the_samples(index, prometheus, cli):
    index.append(two_days())
    start, end = T0 + DAY // 2, T0 + DAY + 600_000
    result = cli(
        "send", index.location, prometheus.url, '{host=~"h[12]"}', "--start", start, "--end", end
    )
    assert result.exit_code == 0
    expected = {
        host: [(at, value) for at, value in by_host(two_days())[host] if start <= at < end]
        for host in ("h1", "h2")
    }
    assert promql(prometheus) == expected
    result = cli("send", index.location, prometheus.url)
    assert (result.exit_code, "out of" in result.output) == (1, True)


def test_version_2_brings_metadata_and_exemplars(index, start_prometheus, start_mock):
    server = start_prometheus(version=3)
    proxy = start_mock(server.url)
    labels = pa.array([None, [("trace_id", "abc")], None], pa.map_(pa.string(), pa.string()))
    extra = {"exemplar_labels": labels, "exemplar_value": [None, 0.5, None]}
    index.append(table(T0 + np.arange(3) * 1000, metric_type="counter", metric_unit="s", **extra))
    index.send(ss.RemoteWrite(proxy.url, protocol="2.0")).check()
    (request,) = proxy.requests
    assert is_v2(request)
    assert request.headers["X-Prometheus-Remote-Write-Version"] == "2.0.0"
    message = prompb.fields(prompb.decompress(request.body))
    symbols, (series,) = message[4], map(prompb.fields, message[5])
    assert (symbols[0], len(set(symbols))) == (b"", len(symbols))
    assert [symbols[at] for at in series[1][0]] == [b"__name__", b"cpu"]
    metadata = prompb.fields(series[5][0])
    assert (metadata[1], symbols[metadata[4][0]]) == ([1], b"s")
    (found,) = server.api("query_exemplars", query="cpu", start=T0 / 1e3, end=T0 / 1e3 + 9)
    expected = {"labels": {"trace_id": "abc"}, "value": "0.5", "timestamp": T0 / 1000 + 1}
    assert found["exemplars"] == [expected]


@pytest.mark.parametrize("answer", [415, 400, 204])
def test_a_receiver_of_version_1_is_found_out_once_and_loses_nothing(index, mock, answer):
    mock.fault = lambda request: answer if is_v2(request) else None
    index.append(two_days())
    with pytest.warns(ss.SortsplitWarning, match="does not take remote write 2.0"):
        index.send(ss.RemoteWrite(mock.url, protocol="2.0", max_samples=100)).check()
    assert sum(map(is_v2, mock.requests)) == 1
    assert values_in(mock) == sorted(bits(n / 7) for n in range(1440))


@pytest.mark.parametrize(("status", "written"), [(204, "2"), (400, "0")])
def test_samples_that_version_2_did_not_write_are_rejected(index, mock, status, written):
    mock.fault = lambda request: Reply(status, headers={WRITTEN.format("Samples"): written})
    index.append(table(T0 + np.arange(3)))
    with pytest.warns(ss.SortsplitWarning, match="3 rejected"):
        (account,) = index.send(ss.RemoteWrite(mock.url, protocol="2.0"))
    assert (account.rows_delivered, account.rows_rejected, len(mock.requests)) == (0, 3, 1)


@pytest.mark.parametrize("most", [1, 4])
def test_requests_in_flight_share_no_series_and_lie_within_an_hour(index, mock, most):
    index.append(many_series())
    flying, together, lock, respond = {}, [], threading.Lock(), mock.respond

    def slowly(request):
        with lock:
            flying[id(request)] = prompb.written(request.body)
            together.append(list(flying.values()))
        time.sleep(0.002 + len(together) * 7 % 10 / 500)
        with lock:
            del flying[id(request)]
            return respond(request)

    mock.respond = slowly
    index.send(ss.RemoteWrite(mock.url, max_samples=40, max_in_flight=most)).check()
    assert max(map(len, together)) == most
    for requests in together:
        owners = collections.Counter(s for own in requests for s in {labels for labels, *_ in own})
        times = [at for own in requests for _, samples, _ in own for at, _ in samples]
        assert (max(owners.values()), max(times) - min(times) < 3_600_000) == (1, True)
    assert values_in(mock) == sorted(bits(n / 4) for n in range(2880))


def test_requests_in_flight_slow_down_for_a_rate_limit(index, mock):
    index.append(many_series())
    last = [0.0]

    def limit(request):
        if len(mock.handled) > 8 and request.time - last[0] < 0.01:
            return 429
        last[0] = request.time
        return None

    mock.fault = limit
    index.send(ss.RemoteWrite(mock.url, max_samples=40, max_in_flight=16), retry=QUICK).check()
    assert values_in(mock) == sorted(bits(n / 4) for n in range(2880))


@pytest.mark.parametrize("restart", [False, True])
def test_a_send_that_failed_goes_on_where_it_was(index, mock, restart):
    index.append(many_series())
    index.append(table([T0 + DAY], [9999.0], host="h0"))
    receiver, selector = ss.RemoteWrite(mock.url, max_samples=40), '{host!="secret"}'
    mock.script = [None] * 20 + [401]
    with pytest.raises(ss.RemoteError, match="goes on from here"):
        index.send(receiver, selector)
    assert ss.Fanout(index, []).status().ok
    assert index.sources() == []
    if restart:
        mock.handled.clear()
        index.send(receiver, selector, restart=True).check()
    else:
        with pytest.warns(ss.SortsplitWarning, match="was stopped"):
            assert index.send(receiver, selector)[0].rows_delivered == 2881
    expected = sorted(map(bits, [*np.arange(2880) / 4, 9999]))
    assert values_in(mock) == expected
    # A send that has ended is forgotten.
    mock.handled.clear()
    index.send(receiver, selector).check()
    assert values_in(mock) == expected


def test_a_killed_send_loses_nothing_in_prometheus(index, prometheus, start_mock):
    index.append(many_series())
    proxy, numbers = start_mock(prometheus.url), itertools.count()
    proxy.fault = lambda request: time.sleep(0.04) if next(numbers) < 50 else None
    url = f"{proxy.url}#max_samples=40"
    with subprocess.Popen(
        [sys.executable, "-m", "sortsplit", "send", index.location, url]
    ) as child:
        while len(proxy.handled) < 45 and child.poll() is None:
            time.sleep(0.005)
        child.kill()
    with pytest.warns(ss.SortsplitWarning):
        (account,) = index.send(url)
    assert account.rows_admitted == 2880
    assert len(proxy.requests) < 45 + 80
    assert promql(prometheus) == by_host(many_series())


@pytest.mark.parametrize("options", [{"protocol": "3"}, {"max_in_flight": 0}])
def test_bad_options_are_named(mock, options):
    with pytest.raises(ss.ArgumentError, match=next(iter(options))):
        ss.RemoteWrite(mock.url, **options)


def histogram(at, number, kind):
    """A field of a 1.0 ``TimeSeries`` with ``number`` observations in each of two buckets."""
    nested, varint = prompb.nested, prompb.varint
    if kind == "float":
        counts = struct.pack("<Bd", 2 << 3 | 1, number) + struct.pack("<Bd", 7 << 3 | 1, 0)
        counts += nested(13, struct.pack("<2d", number / 2, number / 2))
    else:
        counts = b"\x08" + varint(2 * number) + b"\x30\0" + nested(12, varint(2 * number) + b"\0")
    if kind == "custom":
        counts += b"\x20" + varint(2 * 53 - 1) + nested(16, struct.pack("<2d", 0.5, 7))
    rest = struct.pack("<Bd", 3 << 3 | 1, number / 3) + nested(11, b"\x10\x02")
    return nested(4, counts + rest + b"\x78" + varint(at))


@protocols
@pytest.mark.parametrize("most", [7, 1000])
def test_native_histograms_arrive_as_they_were(
    index, most, start_prometheus, prometheus_version, protocol
):
    flags = ["--enable-feature=native-histograms"]
    first, second = (start_prometheus(version=prometheus_version, flags=flags) for _ in range(2))
    kinds = ["integer", "float", "custom"] if prometheus_version == 3 else ["integer"]
    for number in range(1, 13):
        at, all_series = T0 + number * 600_000, []
        for kind in [*kinds, "mixed"]:
            is_float = kind == "mixed" and number // 3 % 2
            floats = [(at, bits(number))] if is_float else []
            fields = prompb.fields(prompb.time_series({"__name__": "h", "kind": kind}, floats))
            own = b"" if is_float else histogram(at, number, kind)
            all_series.append(prompb.nested(1, fields[1][0] + own))
        prompb.write(first.write_url, *all_series)
    ss.backfill(ss.RemoteRead(first.url, start=T0, end=T0 + DAY, slice="1d"), index).check()
    report = index.send(ss.RemoteWrite(second.url, protocol=protocol, max_samples=most))
    assert (report.ok, report[0].rows_delivered) == (True, 12 * (len(kinds) + 1))
    sent, back = (server.query("h[1d]", (T0 + DAY) / 1000) for server in (first, second))
    assert sum(len(series["histograms"]) for series in back) == 12 * len(kinds) + 6
    assert back == sent
