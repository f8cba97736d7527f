import collections
import json
import random
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from services import prompb
from services.mock import DROP, STALL, Reply
from services.prompb import STALE, bits

import sortsplit as ss

DAY = 86_400_000
T0 = 19_700 * DAY
QUICK = ss.Retry(base_secs=0.001)
pytestmark = pytest.mark.filterwarnings("ignore:.*(falling behind|rejected rows)")


def table(times, values=None, unit="ms", **labels):
    rows = len(times)
    labels = {"metric_name": "cpu"} | labels
    columns = {k: [v] * rows if isinstance(v, str) else v for k, v in labels.items()}
    columns["timestamp"] = pa.array(times, pa.timestamp(unit, "UTC"))
    return pa.table(columns | {"value": np.arange(rows, dtype=float) if values is None else values})


def two_days():
    """Five series, with a sample every ten minutes, shuffled."""
    order = np.random.default_rng(1).permutation(5 * 288)
    return table(T0 + order // 5 * 600_000, order / 7, host=[f"h{n % 5}" for n in order])


def by_host(rows):
    found = collections.defaultdict(list)
    times = rows["timestamp"].cast(pa.int64()).to_pylist()
    for host, *sample in zip(rows["host"].to_pylist(), times, rows["value"].to_pylist()):  # noqa: B905
        found[host].append(tuple(sample))
    return {host: sorted(samples) for host, samples in found.items()}


def promql(prometheus):
    return {
        series["metric"]["host"]: [(round(t * 1000), float(v)) for t, v in series["values"]]
        for series in prometheus.query("cpu[30d]", (T0 + 3 * DAY) / 1000)
    }


def received(mock):
    return [series for request in mock.handled for series in prompb.written(request.body)]


def counts(account):
    return tuple(getattr(account, f"rows_{n}") for n in ("delivered", "pending", "rejected"))


@pytest.fixture
def primary(tmp_path):
    return ss.Index.create(tmp_path / "primary", "metric_name|timeseries_id|timestamp/V2")


def joined(primary, url, **options):
    return ss.Fanout(primary, [ss.RemoteWrite(url, **options)], delivery="joined", retry=QUICK)


def test_prometheus_returns_what_was_written(primary, prometheus, tmp_path):
    joined(primary, prometheus.write_url, max_samples=100).append(two_days())
    assert promql(prometheus) == by_host(two_days())
    empty = ss.Index.create(tmp_path / "empty", ss.METRICS)
    for index in (empty, primary):
        found = ss.Fanout(index, [ss.RemoteRead(prometheus.url)]).select("cpu")
        times = [series.timestamps.astype("datetime64[ms]").astype(int) for series in found]
        pairs = [list(zip(t, s.values, strict=True)) for t, s in zip(times, found, strict=True)]
        assert pairs == [samples for _, samples in sorted(by_host(two_days()).items())]
        assert not found.warnings


def test_special_values_keep_their_bits(primary, prometheus):
    patterns = [bits(-0.0), STALE, 0x7FF8000000000001, bits(float("-inf")), 0]
    values = np.array(patterns, np.uint64).view(float)
    joined(primary, prometheus.url).append(table(T0 + np.arange(5), values))
    back = ss.RemoteRead(prometheus.url, start=T0, end=T0 + 5).read().read_all()
    assert back["value"].to_numpy().view(np.uint64).tolist() == patterns


def test_exemplars_arrive(primary, prometheus):
    labels = pa.array([None, [("trace_id", "abc")], None], pa.map_(pa.string(), pa.string()))
    rows = table(T0 + np.arange(3) * 1000, exemplar_labels=labels, exemplar_value=[None, 0.5, None])
    joined(primary, prometheus.url, max_samples=1).append(rows)
    (found,) = prometheus.api("query_exemplars", query="cpu", start=T0 / 1e3, end=T0 / 1e3 + 9)
    expected = {"labels": {"trace_id": "abc"}, "value": "0.5", "timestamp": T0 / 1000 + 1}
    assert found["exemplars"] == [expected]


def test_requests_follow_the_specification(primary, mock):
    rows = two_days().append_column("Zone", pa.array(["z"] * 1440))
    rows = rows.append_column("k8s.pod", pa.array(["", "p", None] * 480))
    rows = rows.set_column(0, "metric_name", pa.array(["1cpu.idle:sum"] * 1440))
    joined(primary, mock.url, max_samples=50, bearer_token="token").append(rows)
    newest = {}
    for request in mock.requests:
        assert request.path == "/api/v1/write"
        assert request.headers["Content-Encoding"] == "snappy"
        assert request.headers["Content-Type"] == "application/x-protobuf"
        assert request.headers["X-Prometheus-Remote-Write-Version"] == "0.1.0"
        assert request.headers["User-Agent"] == f"sortsplit/{ss.__version__}"
        assert request.headers["Authorization"] == "Bearer token"
        assert sum(len(samples) for _, samples, _ in prompb.written(request.body)) <= 50
    for labels, samples, _ in received(mock):
        assert labels[:2] == (("Zone", "z"), ("__name__", "_1cpu_idle:sum"))
        assert labels[3:] in ((), (("k8s_pod", "p"),))
        for at, _ in samples:
            assert at > newest.get(labels, 0)
            newest[labels] = at
    assert sum(len(samples) for _, samples, _ in received(mock)) == 1440


def test_requests_are_bounded_in_bytes_too(primary, mock):
    joined(primary, mock.url).append(table([T0] * 300, note=[f"{n:010000}" for n in range(300)]))
    assert len(received(mock)) == 300
    assert max(len(prompb.decompress(request.body)) for request in mock.requests) < 1.1 * 2**20


@pytest.mark.filterwarnings("ignore:.*without a metric_name")
def test_a_window_that_is_loaded_in_parts_arrives_whole(primary, mock):
    rows = 2**23 + 1000
    hosts = pa.DictionaryArray.from_arrays(np.arange(rows, dtype="i4") % 2, ["a", "b"])
    times = pa.array(T0 + np.arange(rows), pa.timestamp("ms"))
    fanout = joined(primary, mock.url, max_samples=40_000)
    mock.script = [401]
    with pytest.raises(ss.DeliveryError):
        fanout.append({"host": hosts, "timestamp": times, "value": np.zeros(rows)})
    assert prompb.written(mock.requests[0].body) == []
    assert counts(fanout.sync()[0]) == (rows, 0, 0)
    assert prompb.written(mock.requests[-1].body)[-1][1][-1] == (T0 + rows - 1, 0)


def test_names_that_would_merge_two_series_are_refused(primary, mock):
    rows = table([T0, T0], metric_name=["a.b", "a_b"])
    with pytest.raises(ss.DeliveryError, match="utf8_names"):
        joined(primary, mock.url).append(rows)
    assert not mock.requests
    mended = joined(primary, mock.url, utf8_names=True)
    assert mended.redirect(f"prometheus+{mock.url}/api/v1/write") == 2
    assert mended.sync().ok
    assert [labels[0][1] for labels, _, _ in received(mock)] == ["a.b", "a_b"]


def test_a_series_without_a_name_is_sent_with_a_warning(primary, mock):
    with pytest.warns(ss.SortsplitWarning, match="without a metric_name"):
        joined(primary, mock.url).append(table([T0, T0], metric_name=["cpu", None], host="a"))
    assert len(received(mock)) == 2


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("{}", {"headers": {"Authorization": "Token hunter2"}}),
        ("hunter2@{}", {}),
        ("{}/write?key=hunter2%2B", {}),
    ],
)
def test_a_token_that_the_receiver_repeats_is_hidden(primary, mock, url, options):
    mock.fault = lambda request: Reply(401, b"unknown token hunter2%2B")
    url = "http://" + url.format(mock.url.removeprefix("http://"))
    with pytest.raises(ss.DeliveryError, match="unknown token") as failure:
        joined(primary, url, **options).append(table([T0]))
    assert "hunter2" not in str(failure.value)


def test_labels_that_get_one_name_are_joined(primary, mock):
    joined(primary, mock.url).append(table([T0], **{"a_b": "2", "a.b": "1"}))
    assert received(mock)[0][0] == (("__name__", "cpu"), ("a_b", "1;2"))


def test_rows_that_are_no_sample_are_counted_apart(primary, mock):
    times = [T0 * 1000, T0 * 1000, T0 * 1000 + 1, T0 * 1000 + 1000, T0 * 1000 + 2000, None]
    fanout = joined(primary, mock.url)
    with pytest.warns(ss.SortsplitWarning, match="millisecond"):
        fanout.append(table(times, [1.0, 1.0, 2.0, 3.0, None, 5.0], unit="us"))
    assert [samples for _, samples, _ in received(mock)] == [[(T0, bits(2)), (T0 + 1, bits(3))]]
    (account,) = fanout.status()
    assert (account.rows_admitted, account.rows_delivered, account.rows_skipped) == (6, 2, 4)


@pytest.mark.parametrize(
    ("offset", "error"),
    [(-1, ss.OutOfOrderSampleError), (-DAY, ss.OutOfBoundsError), (0, ss.DuplicateSampleError)],
)
def test_rejections_are_typed_and_counted(primary, prometheus, offset, error):
    fanout = joined(primary, prometheus.url)
    fanout.append(table([T0 + 5]))
    with pytest.raises(error):
        fanout.append(table([T0 + 5 + offset], [7.0]))
    fanout.append(table([T0 + 6]))
    report = ss.Fanout(primary, []).reconcile()
    assert counts(report[0]) == (2, 0, 1)
    with pytest.raises(error):
        report.check()


def test_resending_sends_only_what_was_rejected(primary, mock):
    mock.script = [None, Reply(400, b"out of order sample"), None, 400]
    fanout = joined(primary, mock.url, max_samples=100)
    with pytest.raises(ss.OutOfOrderSampleError):
        fanout.append(two_days())
    requests = len(mock.requests)
    assert counts(fanout.sync()[0]) == (1240, 0, 200)
    assert len(mock.requests) == requests
    fanout.expire("2030-01-01")
    fanout.gc(grace=0)
    assert counts(joined(primary, mock.url, max_samples=33).sync(resend=True)[0]) == (1440, 0, 0)
    sent = [value for _, samples, _ in received(mock) for _, value in samples]
    assert sorted(sent) == sorted(bits(n / 7) for n in range(1440))


def test_a_stopped_transfer_goes_on_where_it_was(primary, prometheus, start_mock):
    proxy = start_mock(prometheus.url)
    proxy.fault = lambda request: 503 if len(proxy.handled) == 3 else None
    with pytest.raises(ss.DeliveryError, match="503"):
        joined(primary, proxy.url, max_samples=70).append(two_days())
    (account,) = ss.Fanout(primary, []).status()
    assert (counts(account), account.retries) == ((210, 1230, 0), 5)
    proxy.fault = lambda request: None
    assert joined(primary, proxy.url).sync().ok
    assert promql(prometheus) == by_host(two_days())


def test_an_unreliable_receiver_loses_nothing(primary, start_prometheus, start_mock):
    prometheus = start_prometheus(out_of_order="7d")
    proxy = start_mock(prometheus.url)
    proxy.script = random.Random(5).sample([DROP, 400, 429, 503] * 4 + [STALL] + [None] * 20, 37)
    receiver = ss.RemoteWrite(proxy.url, max_samples=40, timeout=1)
    fanout = ss.Fanout(primary, [receiver], retry=QUICK)
    fanout.append(two_days())
    assert any(fanout.sync(resend=True).ok for _ in range(20))
    assert not proxy.script
    assert promql(prometheus) == by_host(two_days())


def test_credentials_reach_no_stored_file(primary, mock, tmp_path):
    mock.fault = lambda request: Reply(400, f"{request.path} {request.headers}".encode())
    url = mock.url.replace("//", "//me:hunter2@") + "/push?key=hunter3"
    fanout = joined(primary, url, headers={"X-Scope-OrgID": "hunter4"})
    with pytest.raises(ss.DeliveryError) as failure:
        fanout.append(table([T0]))
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"400 Bad Request" in stored
    assert b"hunter" not in stored + f"{failure.value} {fanout!r} {fanout.status()}".encode()


@pytest.fixture
def exports(tmp_path):
    """Files that each have rows of both days."""
    (tmp_path / "exports").mkdir()
    for number in range(4):
        pq.write_table(two_days().slice(number * 360, 360), tmp_path / f"exports/{number}.parquet")
    return tmp_path / "exports"


def test_a_backfill_reaches_prometheus_oldest_first(primary, prometheus, exports, tmp_path):
    result = ss.backfill(exports, ss.Fanout(primary, [prometheus.url, tmp_path / "copy"]))
    assert result.ok
    assert promql(prometheus) == by_host(two_days())
    assert by_host(ss.Index.open(tmp_path / "copy").scan().read_all()) == by_host(two_days())


def test_a_backfill_with_a_backlog_fails_until_synced(primary, mock, exports, tmp_path, cli):
    location = tmp_path / "primary"
    result = cli("backfill", exports, "--to", location, "--also", f"{mock.url}/stop#max_samples=0")
    assert (result.exit_code, primary.splits()) == (2, [])
    mock.fault = lambda request: None if request.headers["Authorization"] == "Bearer t" else 401
    result = cli("backfill", exports, "--to", location, "--also", mock.url)
    assert result.exit_code == 1
    assert "1,440 rows pending" in result.output
    assert cli("sync", location).exit_code == 1
    (tmp_path / "token").write_text("t\n")
    also = f"{mock.url}#bearer_token_file={tmp_path / 'token'}&header.X-Team=a%20b"
    result = cli("sync", location, "--also", also, "--json")
    assert json.loads(result.stdout)["destinations"][0]["rows_delivered"] == 1440
    assert (result.exit_code, mock.requests[-1].headers["X-Team"]) == (0, "a b")


def test_a_backfill_from_prometheus_resumes(primary, prometheus, start_mock, tmp_path, cli):
    joined(primary, prometheus.url).append(two_days())
    proxy = start_mock(prometheus.url)
    copy = ss.Index.create(tmp_path / "copy", "metric_name|host|timestamp/V2")
    first = ss.RemoteRead(proxy.url, "cpu", start=T0, end=T0 + DAY + 1, slice="6h")

    def reads():
        return sum(request.path.endswith("/read") for request in proxy.requests)

    proxy.fault = lambda request: 400 if request.path.endswith("/read") and reads() == 2 else None
    assert len(ss.backfill(first, copy).failures) == 1
    assert ss.backfill(first, copy).ok
    assert reads() == 5 + 1
    scope = ("--selector", "cpu", "--start", T0, "--end", T0 + 2 * DAY)
    assert (
        cli("backfill", f"prometheus+{proxy.url}", "--to", tmp_path / "copy", *scope).exit_code == 0
    )
    assert by_host(copy.scan().read_all()) == by_host(two_days())


def test_a_backfill_does_not_record_the_future_as_stored(primary, prometheus):
    start = int(time.time() * 1000) - 5000
    source = ss.RemoteRead(prometheus.url, start=start, end=start + DAY)
    for _ in range(2):
        now = int(time.time() * 1000) + 1
        prompb.write(prometheus.write_url, prompb.time_series({"__name__": "up"}, [(now, 0)]))
        time.sleep(0.01)
        assert ss.backfill(source, primary).rows_stored == 1


def test_a_study_reads_prometheus(primary, prometheus, cli):
    joined(primary, prometheus.url).append(two_days())
    source = ss.RemoteRead(prometheus.url, start=T0, end=T0 + 2 * DAY)
    assert by_host(ss.read_source(source).read_all()) == by_host(two_days())
    assert ss.study(source, ["host|timestamp/V2"]).best.size_bytes > 0
    scope = ("--start", T0, "--end", T0 + DAY)
    assert cli("study", f"prometheus+{prometheus.url}", *scope).exit_code == 0


def test_each_exemplar_has_a_time_series_of_its_own(primary, mock):
    rows = table(T0 + np.arange(3), exemplar_value=[0.5, None, 0.7])
    joined(primary, mock.url).append(rows)
    shapes = [
        (labels, len(samples), len(exemplars)) for labels, samples, exemplars in received(mock)
    ]
    name = (("__name__", "cpu"),)
    assert shapes == [(name, 3, 0), (name, 0, 1), (name, 0, 1)]


def test_a_unit_is_no_label(primary, mock, tmp_path):
    sample = 'wait_seconds{job="a"} %d %d\n# EOF\n'
    head = "# TYPE wait_seconds gauge\n# UNIT wait_seconds seconds\n"
    (tmp_path / "a.om").write_text(head + sample % (1, T0 // 1000))
    (tmp_path / "b.om").write_text(sample % (2, T0 // 1000 + 1))
    ss.backfill(sorted(tmp_path.glob("*.om")), ss.Fanout(primary, [mock.url])).check()
    labels = (("__name__", "wait_seconds"), ("job", "a"))
    assert received(mock) == [(labels, [(T0, bits(1)), (T0 + 1000, bits(2))], [])]


def test_series_that_only_their_units_tell_apart_keep_them(primary, mock):
    joined(primary, mock.url).append(table([T0, T0], metric_unit=["ms", "s"]))
    assert [dict(labels)["metric_unit"] for labels, _, _ in received(mock)] == ["ms", "s"]


def test_samples_that_are_read_back_from_the_receiver_count_once(primary, prometheus):
    times = [T0 * 1000 + 5, T0 * 1000 + 2007]
    rows = table(times, unit="us", metric_unit="s", **{"k8s.pod": "p"})
    joined(primary, prometheus.url).append(rows)
    sent = {"__name__": "cpu", "k8s_pod": "p"}
    prompb.write(prometheus.write_url, prompb.time_series(sent, [(T0 + 9, bits(9))]))
    [series] = ss.Fanout(primary, [ss.RemoteRead(prometheus.url)]).select("cpu")
    assert (series.labels["k8s.pod"], series.values.tolist()) == ("p", [0, 1, 9])


def test_a_receiver_that_limits_its_rate_gets_everything(primary, mock):
    def limit(request):
        is_early = mock.handled and request.time - mock.handled[-1].time < 0.004
        return 429 if is_early else None

    mock.fault = limit
    joined(primary, mock.url, max_samples=4).append(two_days())
    assert sum(len(samples) for _, samples, _ in received(mock)) == 1440
    assert len(mock.requests) > len(mock.handled)


def test_a_receiver_that_only_answers_429_gets_no_more_than_the_budget(primary, mock):
    mock.fault = lambda request: 429 if mock.handled else None
    fanout = joined(primary, mock.url, max_samples=4)
    with pytest.raises(ss.DeliveryError, match="429"):
        fanout.append(two_days())
    assert not any(fanout.sync().ok for _ in range(20))
    assert len(mock.requests) <= 1.1 * 22 + 10
