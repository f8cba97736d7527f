"""A served index answers queries as Prometheus's own storage does."""

import http.client
import json
import random
import re
import struct
import urllib.parse
from contextlib import ExitStack, closing
from time import sleep

import numpy as np
import pyarrow as pa
import pytest
from services import prompb
from services.client import ask, chunked_series, read_request, sampled_series
from services.prompb import STALE, bits, nested, varint

import sortsplit as ss

# Half an hour before a midnight, so that the samples cross a window.
START_MS = 1_700_004_600_000
END_MS = START_MS + 3_600_000


def table(series, unit="ms"):
    """``series`` are pairs of labels and (ticks, value bits)."""
    rows = [(labels, *sample) for labels, samples in series for sample in samples]
    names = sorted({name for labels, _ in series for name in labels})
    columns = {n.replace("__name__", "metric_name"): [r[0].get(n) for r in rows] for n in names}
    times = pa.array([row[1] for row in rows], pa.timestamp(unit))
    values = pa.array([row[2] for row in rows], pa.uint64()).view(pa.float64())
    return pa.table(columns | {"timestamp": times, "value": values})


def holding(tmp_path, series, unit="ms"):
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    index.append(table(series, unit))
    return index


def write(server, *series):
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"}
    answer = ask(server, "/api/v1/write", prompb.compress(b"".join(series)), headers)
    assert answer.status == 204, answer.body


def scraped():
    chance, series = random.Random(7), []
    for number in range(12):
        labels = {"__name__": ["requests_total", "load"][number % 2], "host": f"h{number // 2}"}
        labels |= {"zone": f"zöne {number % 3}"} if number % 3 else {}
        total, samples = 0.0, []
        for time in range(START_MS, END_MS + 1, 15_000):
            total = 0.0 if chance.random() < 0.01 else total + chance.randrange(50)
            value = STALE if chance.random() < 0.03 else bits(total)
            samples.append((time + chance.choice([0, 0, 3]), value))
        series.append((labels, samples))
    odd = [float("inf"), float("nan"), -0.0, 1e-300]
    series.append(({"__name__": "odd"}, [(START_MS + n, bits(v)) for n, v in enumerate(odd)]))
    return series


def assert_same_answers(own, reader, expressions):
    for expression in expressions:
        span = {"start": START_MS / 1000, "end": END_MS / 1000 + 400, "step": 15}
        call = (
            ("query", {"time": END_MS / 1000}) if expression[-1] == "]" else ("query_range", span)
        )
        expected, found = (p.api(call[0], query=expression, **call[1]) for p in (own, reader))
        assert expected["result"], expression
        by_labels = lambda series: sorted(series["metric"].items())  # noqa: E731
        assert sorted(found["result"], key=by_labels) == sorted(expected["result"], key=by_labels)


def reading_from(server):
    return {"remote_read": [{"url": f"{server.url}/api/v1/read", "read_recent": True}]}


def test_promql_gives_the_same_answers_across_windows_and_schemas(
    tmp_path, start_prometheus, prometheus_version
):
    series = scraped()
    own = start_prometheus(version=prometheus_version, out_of_order="1d")
    write(own, *(prompb.time_series(*one) for one in series))
    index = holding(tmp_path, [(labels, samples[:150]) for labels, samples in series])
    with index.serve(listen=0) as server:
        reader = start_prometheus(version=prometheus_version, config=reading_from(server))
        # These overlap the first rows, and come after the server has started.
        index.set_schema("host|metric_name|timeseries_id|timestamp/V2")
        index.append(table([(labels, samples[100:]) for labels, samples in series]))
        expressions = [
            "load",
            "odd[2h]",
            "load[30m]",
            'load{zone=""}',
            'load{zone!="zöne 1",absent=""}',
            'load{zone=~"|zöne 2",host!~"h[01]"}',
            '{__name__=~"lo.*|requests_total",host="h1"}',
            '{zone="zöne 1"}',
            "sum by (zone) (resets(requests_total[5m]))",
            "rate(requests_total[2m]) / on (host) load offset 10m",
            "max_over_time(load[10m:1m])",
            "timestamp(load)",
            'absent(load{host="none"})',
            'absent({__name__="load",node="a"})',
            '{__name__="load",zone="zöne 1"}',
        ]
        assert_same_answers(own, reader, expressions)
        asked = {"match[]": "load", "start": START_MS / 1000, "end": END_MS / 1000}
        assert sorted(map(str, reader.api("series", **asked))) == sorted(
            map(str, own.api("series", **asked))
        )


EXTERNAL = {"monitor": "m", "region": "eu.1"}


@pytest.mark.parametrize("labelled", ["none", "all", "later"])
def test_external_labels_change_no_answer(tmp_path, start_prometheus, prometheus_version, labelled):
    """Remote write adds them to the samples, and a backfill of blocks does not."""
    series = scraped()
    if prometheus_version == 3 or labelled != "all":
        # With the external labels after them, these two come in the other order.
        series += [({"__name__": "load", **more}, series[1][1]) for more in ({}, {"disk": "a"})]
    cut = {"none": 999, "all": 0, "later": 100}[labelled]
    stored = [(labels, samples[:cut]) for labels, samples in series if cut]
    stored += [(labels | EXTERNAL, samples[cut:]) for labels, samples in series if cut < 999]
    own = start_prometheus(version=prometheus_version, out_of_order="1d")
    write(own, *(prompb.time_series(*one) for one in series))
    with holding(tmp_path, stored).serve(listen=0) as server:
        config = reading_from(server)
        if labelled == "later":
            config["remote_read"][0]["url"] += "?monitor=m&region=eu.1"
        reader = start_prometheus(
            version=prometheus_version, out_of_order="1d", config=config, external_labels=EXTERNAL
        )
        write(reader, *(prompb.time_series(labels, samples[200:]) for labels, samples in series))
        expressions = [
            "load",
            "count(load)",
            'load{zone="zöne 1"}',
            '{__name__="load",zone="zöne 1"}',
            '{__name__=~"lo.*|requests_total",host="h1"}',
            '{host="h1"}',
            'absent(load{node="a"})',
            'absent({__name__="load",node="a"})',
            'absent(load{region="us"})',
            "odd[2h]",
        ]
        assert_same_answers(own, reader, expressions)


def test_promql_gives_the_same_answers_of_native_histograms(tmp_path, start_prometheus):
    def histogram(step):
        count = step % 90 + 1
        span = nested(11, bytes([8, 2, 16, 2]))
        counts = nested(12, varint(2 * count) + varint(2 * count))
        fields = b"\x08" + varint(3 * count) + struct.pack("<Bd", 25, 7.5 * count) + span + counts
        fields = struct.pack("<BQ", 25, STALE) + b"\x08\x00" if step == 130 else fields
        return nested(4, fields + b"\x78" + varint(START_MS + 15_000 * step))

    own = start_prometheus(version=3)
    name = nested(1, nested(1, b"__name__") + nested(2, b"latency"))
    message = nested(1, name + b"".join(map(histogram, range(240))))
    write(own, message)
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    with index.serve(listen=0, receive=True) as server:
        write(server, message)
        reader = start_prometheus(version=3, config=reading_from(server))
        expressions = ["latency", "latency[20m]", "histogram_quantile(0.9, rate(latency[2m]))"]
        assert_same_answers(own, reader, expressions)
        # The client in Prometheus 2.42 ignores histograms, so the form that it asks for is
        # compared with a server's own.
        request = read_request((START_MS, END_MS, [("__name__", "=", "latency")]))
        expected, found = (histograms_in(ask(s, "/api/v1/read", request)) for s in (own, server))
    assert (len(found), found) == (240, expected)


def histograms_in(answer):
    """The count, sum and time of each histogram of the one series, and its buckets unless stale."""
    [result] = prompb.fields(prompb.decompress(answer.body))[1]
    [series] = prompb.fields(result)[1]
    return [
        [h.get(tag, [0]) for tag in ((3, 15) if h[3] == [STALE] else (1, 3, 11, 12, 15))]
        for h in map(prompb.fields, prompb.fields(series)[4])
    ]


def test_dotted_names_are_kept_for_prometheus_3_and_respelled_for_2(
    tmp_path, start_prometheus, prometheus_version
):
    index = holding(
        tmp_path,
        [
            ({"__name__": "http.calls", "service.name": "a"}, [(START_MS, bits(1))]),
            ({"__name__": "http.calls", "service.name": "b"}, [(START_MS, bits(2))]),
            ({"__name__": "http_calls", "service_name": "a"}, [(START_MS + 1000, bits(3))]),
            ({"__name__": "http.other", "host.id": "c"}, [(START_MS, bits(4))]),
        ],
    )
    expected = {
        2: {
            'http_calls{service_name="a"}': ["1", "3"],
            '{__name__=~"http_c.*",service_name!="a"}': ["2"],
            '{host_id="c"}': ["4"],
        },
        3: {'{"http.calls","service.name"="a"}': ["1"], "http_calls": ["3"]},
    }
    with index.serve(listen=0) as server:
        reader = start_prometheus(version=prometheus_version, config=reading_from(server))
        for selector, values in expected[prometheus_version].items():
            [series] = reader.query(f"{selector}[1m]", START_MS / 1000 + 5)
            assert [value for _, value in series["values"]] == values


def test_both_ends_are_inclusive_and_finer_times_become_milliseconds(tmp_path):
    nanos = [-1, 0, 1_000_001, 1_999_999, 2_999_999, 3_000_000]
    samples = [(START_MS * 10**6 + nano, bits(value)) for value, nano in enumerate(nanos)]
    with holding(tmp_path, [({"__name__": "up"}, samples)], "ns").serve(listen=0) as server:
        everything, hints = (-(2**63), 2**63 - 1), (START_MS, START_MS + 2)
        up = [("__name__", "=", "up")]
        request = read_request((*hints, up), (*everything, up, hints), (*everything, up))
        results = sampled_series(ask(server, "/api/v1/read", request).body)
    inner = [(START_MS, bits(1)), (START_MS + 1, bits(3)), (START_MS + 2, bits(4))]
    whole = [(START_MS - 1, bits(0)), *inner, (START_MS + 3, bits(5))]
    assert results == [[({"__name__": "up"}, found)] for found in (inner, inner, whole)]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its answers take many blocks."""
    rows = np.arange(2_000_000)
    index = ss.Index.create(tmp_path_factory.mktemp("large") / "index", ss.METRICS)
    columns = {
        "metric_name": pa.repeat("noise", len(rows)),
        "host": pa.array(rows % 1000).cast("string"),
        "timestamp": pa.array(START_MS + rows // 1000, pa.timestamp("ms")),
        "value": np.random.default_rng(1).random(len(rows)),
    }
    index.append(pa.table(columns))
    return index


NOISE = (0, END_MS, [("__name__", "=", "noise")])


def test_a_long_answer_has_one_frame_for_each_series_in_label_order(large):
    with large.serve(listen=0) as server:
        answer = ask(server, "/api/v1/read", read_request(NOISE, NOISE, streamed=True))
        some = (0, END_MS, [("host", "=~", "..?")])
        [sampled] = sampled_series(ask(server, "/api/v1/read", read_request(some)).body)
    hosts = sorted(map(str, range(1000)))
    found = [(query, labels["host"], count) for query, labels, count in chunked_series(answer.body)]
    assert found == [(query, host, 2000) for query in (0, 1) for host in hosts]
    assert [samples for _, samples in sampled] == [
        [(START_MS + n, bits(value)) for n, value in enumerate(series.values)]
        for series in large.select('{host=~"..?"}')
    ]


def test_too_many_samples_are_refused_however_late(large):
    with large.serve(listen=0, max_samples=3_000_000) as server:
        answer = ask(server, "/api/v1/read", read_request(NOISE, NOISE, streamed=True))
        assert (answer.status, b"more than 1000000 samples" in answer.body) == (400, True)


def metric(server, name):
    text = ask(server, "/metrics").body.decode()
    return float(re.search(rf"^sortsplit_{name} (\S+)$", text, re.M)[1])


def wait_for(server, name, value):
    for _ in range(1200):
        if metric(server, name) == value:
            return
        sleep(0.05)
    pytest.fail(f"{name} never became {value}")


def send_query(server, *queries):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/api/v1/read", read_request(*queries, streamed=True))
    return connection


def test_answers_that_are_not_read_keep_no_query_waiting(large):
    """Prometheus opens one for each selector before it reads any. These pass 64 MiB together."""
    half = (0, START_MS + 999, NOISE[2])
    with large.serve(listen=0, client_timeout=600) as server, ExitStack() as stack:
        answers = [
            stack.enter_context(closing(send_query(server, half))).getresponse() for _ in range(17)
        ]
        first, *others = (answer.read() for answer in answers)
    assert sum(count for *_, count in chunked_series(first)) == 1_000_000
    assert all(other == first for other in others)


def test_a_full_queue_refuses_and_work_stops_when_its_client_leaves(large):
    with large.serve(listen=0, client_timeout=1, max_samples=10**9) as server:
        with ExitStack() as stack:
            for _ in range(8):
                stack.enter_context(closing(send_query(server, *[NOISE] * 64)))
            wait_for(server, "read_queries", 8)
            answer = ask(server, "/api/v1/labels")
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
        wait_for(server, "read_queries", 0)
        assert metric(server, "read_samples_total") == 0
        assert ask(server, "/api/v1/labels").status == 200


def test_a_series_too_long_for_a_frame_is_still_one_series(tmp_path, start_prometheus):
    chance, count = np.random.default_rng(2), 5_600_000
    # Their bits differ in sign and exponent too, so each takes more than 8 bytes of a chunk.
    values = chance.normal(size=count) * 10.0 ** chance.integers(-9, 9, count)
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    # The appends are out of order, and overlap.
    for rows in (np.arange(2_000_000, count), np.arange(2_100_000)):
        times = pa.array(START_MS + rows, pa.timestamp("ms"))
        names = pa.repeat("long", len(rows))
        index.append(pa.table({"metric_name": names, "timestamp": times, "value": values[rows]}))
    with index.serve(listen=0) as server:
        request = read_request((0, 2 * END_MS, [("__name__", "=", "long")]), streamed=True)
        counts = [n for *_, n in chunked_series(ask(server, "/api/v1/read", request).body)]
        assert (len(counts), sum(counts)) == (2, count)
        reader = start_prometheus(version=3, config=reading_from(server))
        promql = "sum_over_time(long[3h]) / count_over_time(long[3h])"
        [mean] = reader.query(promql, END_MS / 1000 + 3600)
    assert float(mean["value"][1]) == pytest.approx(values.mean(), rel=1e-9)


def test_the_slices_of_a_long_series_share_no_millisecond(tmp_path):
    index, rows = ss.Index.create(tmp_path / "index", ss.METRICS), np.arange(1_400_000)
    for own in (rows[::2], rows[1::2]):
        times = pa.array(START_MS * 10**6 + own * 10**6 // 7, pa.timestamp("ns"))
        names = pa.repeat("fine", len(own))
        index.append(pa.table({"metric_name": names, "timestamp": times, "value": own * 1.0}))
    with index.serve(listen=0) as server:
        request = read_request((0, END_MS, [("__name__", "=", "fine")]))
        answer = ask(server, "/api/v1/read", request, {"User-Agent": "Prometheus/2.42.0"})
    [[(_, found)]] = sampled_series(answer.body)
    assert found == [(START_MS + n, bits(7 * n + 6)) for n in range(200_000)]


def begin_reading(server):
    connection = send_query(server, NOISE)
    return connection, connection.getresponse()


def test_a_client_that_stops_reading_is_cut_off(large):
    with large.serve(listen=0, client_timeout=1) as server:
        connection, answer = begin_reading(server)
        wait_for(server, "http_connections", 1)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            answer.read()
        connection.close()


def test_an_answer_survives_compaction_and_collection(large):
    with large.serve(listen=0) as server:
        connection, answer = begin_reading(server)
        large.append(table([({"__name__": "other"}, [(START_MS, 0)])]))
        large.compact(full=True)
        large.gc(grace=0)
        assert sum(count for *_, count in chunked_series(answer.read())) == 2_000_000
        connection.close()


def test_a_lost_split_is_the_servers_failure(tmp_path):
    index = holding(tmp_path, scraped())
    next((tmp_path / "index" / "data").iterdir()).unlink()
    with index.serve(listen=0) as server:
        request = read_request((0, END_MS, [("__name__", "=", "load")]), streamed=True)
        assert ask(server, "/api/v1/read", request).status == 500


def api(server, method, path, parameters):
    form = urllib.parse.urlencode(parameters, doseq=True)
    kind = {"Content-Type": "application/x-www-form-urlencoded"}
    if method == "POST":
        return json.loads(ask(server, f"/api/v1/{path}", form.encode(), kind).body)
    return json.loads(ask(server, f"/api/v1/{path}?{form}").body)


def test_calls_for_labels_and_series_agree_with_prometheus(tmp_path, start_prometheus):
    own, series = start_prometheus(version=3, out_of_order="1d"), scraped()
    series.append(({"__name__": "a.b", "my_service.name": "x"}, [(END_MS, 0)]))
    write(own, *(prompb.time_series(*one) for one in series))
    several = {"match[]": ['load{zone=""}', '{host="h1"}']}
    calls = [
        ("labels", {}),
        ("labels", several),
        ("labels", {"limit": 2}),
        ("series", several | {"start": "2023-11-14T00:00:00Z", "end": START_MS / 1000 + 0.003}),
        ("series", {"match[]": '{"a.b"}', "start": END_MS // 1000, "end": END_MS // 1000}),
        ("series", {"match[]": "load", "start": 0, "end": 1000}),
        ("series", {}),
        ("series", {"match[]": "load{"}),
        ("labels", {"start": "yesterday"}),
        ("label/__name__/values", {}),
        ("label/zone/values", several),
        ("label/U__my__service_2e_name/values", {}),
        ("label/none/values", {}),
    ]
    with holding(tmp_path, series).serve(listen=0) as server:
        for path, parameters in calls:
            expected = api(own, "GET", path, parameters)
            for method in ("GET", "POST"):
                found = api(server, method, path, parameters)
                assert found.get("errorType") == expected.get("errorType"), (path, parameters)
                assert sorted(map(str, found.get("data", ()))) == sorted(
                    map(str, expected.get("data", ()))
                ), (path, parameters)
                assert set(found.get("warnings", ())) >= set(expected.get("warnings", ()))
        [warning] = api(server, "GET", "series", {"match[]": '{hots="h1"}'})["warnings"]
        assert 'did you mean "host"' in warning


def test_exemplars_are_found_for_each_selector_of_an_expression(tmp_path):
    names = ["a_bucket", "b", "le", "rate", "sum"]
    rows = table([({"__name__": name, "le": "}"}, [(START_MS, 0)]) for name in names])
    own = pa.array([[("trace_id", "t")]] * 5, pa.map_(pa.string(), pa.string()))
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    index.append(
        rows.append_column("exemplar_value", [[0.5] * 5]).append_column("exemplar_labels", own)
    )
    query = (
        'histogram_quantile(0.9, sum by (le) (rate(a_bucket{le="}"}[5m]))) > on (le) b offset 1h'
    )
    with index.serve(listen=0) as server:
        found = api(server, "POST", "query_exemplars", {"query": query})["data"]
    with index.serve(listen=0, max_samples=100) as server:
        assert (
            "exemplars; select" in api(server, "POST", "query_exemplars", {"query": query})["error"]
        )
        assert "more than 200 bytes" in api(server, "GET", "label/__name__/values", {})["error"]
    exemplar = {"labels": {"trace_id": "t"}, "value": "0.5", "timestamp": START_MS / 1000}
    assert found == [
        {"seriesLabels": {"__name__": name, "le": "}"}, "exemplars": [exemplar]}
        for name in names[:2]
    ]


def test_times_before_1970_and_an_empty_index_are_answered(tmp_path):
    index, samples = ss.Index.create(tmp_path / "index", ss.METRICS), [(-5, bits(1)), (0, 0)]
    request = read_request((-9, 9, [("__name__", "=", "up")]))
    with index.serve(listen=0) as server:
        assert sampled_series(ask(server, "/api/v1/read", request).body) == [[]]
        assert api(server, "GET", "labels", {}) == {"status": "success", "data": []}
        index.append(table([({"__name__": "up"}, samples)]))
        [[(_, found)]] = sampled_series(ask(server, "/api/v1/read", request).body)
    assert found == samples


def test_an_answer_that_takes_too_long_is_broken_off(large):
    with large.serve(listen=0, query_timeout=1) as server:
        connection, answer = begin_reading(server)
        if answer.status != 504:
            sleep(1.2)
            with pytest.raises(http.client.IncompleteRead):
                answer.read()
        connection.close()
