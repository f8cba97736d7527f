import json
import math
import struct

import pytest

import sortsplit as ss

NANOS = 1706702400_000000000


@pytest.fixture
def read(tmp_path):
    def rows(text, **options):
        (tmp_path / "data").write_bytes(text.encode())
        table = ss.read_source(tmp_path / "data", **options).read_all()
        return [{k: v for k, v in row.items() if v is not None} for row in table.to_pylist()]

    return rows


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_all_but_time_and_value_is_text_as_written(read):
    [row] = read('{"Time": 1706702400, "v": 1.10, "up": true, "ids": [1, 2], "Value": "2.5"}')
    assert row.pop("Time").year == 2024
    assert row == {"v": "1.10", "up": "true", "ids": "[1, 2]", "value": 2.5}


def test_nested_objects_become_columns(read):
    [row] = read(
        lines({"labels": {"host": "b", "value": "c", "pod": "p"}, "host": "a", "k": {"n": 1}})
    )
    assert row == {"host": "a", "k.n": 1, "labels.host": "b", "label.value": "c", "pod": "p"}


def test_lines_an_array_and_indented_objects_agree(read):
    records = [{"host": f"h{number}" * 30, "value": number} for number in range(30_000)]
    assert read(lines(*records)) == records
    assert read(json.dumps(records)) == records
    assert read(json.dumps(records, indent=2)) == records


def test_pythons_bare_nan_and_infinity(read):
    first, second = read(lines({"a": "NaN", "value": math.nan}, {"value": -math.inf}))
    assert (first["a"], math.isnan(first["value"]), second["value"]) == ("NaN", True, -math.inf)


def test_a_column_that_appears_late_is_in_the_schema(read):
    rows = read(lines({"pad": "x" * 1000}) * 6000 + lines({"late": "y"}))
    assert (len(rows), rows[-1]) == (6001, {"late": "y"})


def test_unpivot(read):
    rows = read(lines({"host": "a", "cpu": 1}, {"host": "b", "mem": 2}), unpivot="*")
    assert rows == [
        {"metric_name": "cpu", "host": "a", "value": 1},
        {"metric_name": "mem", "host": "b", "value": 2},
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"host": "b", "value": ', "bad JSON"),
        ('{"host": "b", "value": "high"}', "not a number"),
        ('{"host": "b", "host": "c"}', "twice"),
        ("[1, 2]", "expected a JSON object"),
        ('{"a":' * 40 + "1" + "}" * 40, "deeper than the limit"),
    ],
)
def test_a_bad_record_fails_or_is_skipped_whole(read, tmp_path, line, cause):
    text = '{"value": 1}\n' + line + '\n{"value": 2}\n'
    with pytest.raises(ss.SourceError, match=f"line 2: .*{cause}"):
        read(text)
    with pytest.warns(ss.SortsplitWarning, match="skipped 1"):
        assert read(text, on_error="skip", rejects=tmp_path / "r") == [{"value": 1}, {"value": 2}]


def attributes(values):
    kinds = {str: "stringValue", int: "intValue", bool: "boolValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def request(signal, records):
    resource = {"attributes": attributes({"service.name": "cart", "host.name": "h", "zone": "a"})}
    key = {"Metrics": "metrics", "Logs": "logRecords", "Spans": "spans"}[signal]
    return lines(
        {f"resource{signal}": [{"resource": resource, f"scope{signal}": [{key: records}]}]}
    )


def metric(kind, **point):
    points = {"dataPoints": [{"timeUnixNano": str(NANOS), **point}]}
    return request("Metrics", [{"name": "m", "unit": "s", kind: points}])


def test_otlp_points_take_resource_and_point_attributes(read):
    own = attributes({"zone": "b", "port": 80, "tls": True, "value": "v"})
    [row] = read(metric("gauge", asInt="7", attributes=own))
    assert row.pop("timestamp").year == 2024
    assert row == {
        **{"metric_name": "m", "metric_type": "gauge", "metric_unit": "s", "value": 7},
        **{"service": "cart", "host": "h", "host.name": "h", "resource.zone": "a"},
        **{"zone": "b", "port": "80", "tls": "true", "label.value": "v"},
    }


def samples(rows):
    return [(row["metric_name"], row.get("le"), row.get("value")) for row in rows]


def test_otlp_histograms_become_cumulative_buckets_with_every_exemplar(read):
    exemplars = [{"asDouble": value, "traceId": "AB"} for value in (0.1, 0.2, 9)]
    point = {"count": "5", "sum": 9.5, "bucketCounts": ["2", "3"], "explicitBounds": [0.5]}
    rows = read(metric("histogram", **point, exemplars=exemplars))
    assert samples(rows) == [
        ("m_bucket", "0.5", 2),
        ("m_bucket", "0.5", None),
        ("m_bucket", "+Inf", 5),
        ("m_count", None, 5),
        ("m_sum", None, 9.5),
    ]
    assert [row["exemplar_value"] for row in rows[:3]] == [0.1, 0.2, 9]
    assert rows[0]["exemplar_labels"] == [("trace_id", "ab")]


def test_otlp_exponential_histograms_keep_their_bounds(read):
    sides = {"positive": {"offset": 1, "bucketCounts": [2, 1]}, "negative": {"bucketCounts": [4]}}
    rows = read(metric("exponentialHistogram", count=8, zeroCount=1, **sides))
    buckets = [(le, value) for name, le, value in samples(rows) if name == "m_bucket"]
    assert buckets == [("-2", 0), ("-1", 4), ("0", 5), ("2", 5), ("4", 7), ("8", 8), ("+Inf", 8)]


def test_otlp_summaries(read):
    rows = read(metric("summary", count=2, sum=3, quantileValues=[{"quantile": 0.5, "value": 1}]))
    assert samples(rows) == [("m", None, 1), ("m_count", None, 2), ("m_sum", None, 3)]
    assert rows[0]["quantile"] == "0.5"


def test_otlp_points_without_a_recorded_value_are_stale_markers(read):
    [row] = read(metric("sum", flags=1))
    assert struct.pack(">d", row["value"]).hex() == "7ff0000000000002"


def test_otlp_refuses_what_it_cannot_hold(read):
    with pytest.raises(ss.SourceError, match=r"line 2.*no value"):
        read(metric("sum", asInt=1) + metric("sum"))
    with pytest.raises(ss.SourceError, match="no gauge"):
        read(metric("sketch"))


def test_otlp_logs_and_spans_fit_their_presets(read):
    log = {"observedTimeUnixNano": NANOS, "severityNumber": 17, "body": {"stringValue": "oh"}}
    [row] = read(request("Logs", [{**log, "attributes": attributes({"level": "mine"})}]))
    assert {column.name for column in ss.LOGS.sort_columns} <= set(row)
    assert (row["level"], row["label.level"], row["message"]) == ("ERROR", "mine", "oh")

    times = {"startTimeUnixNano": NANOS, "endTimeUnixNano": NANOS + 5}
    span = {"traceId": "AB", "name": "GET", "kind": "SPAN_KIND_SERVER", "status": {"code": 2}}
    [row] = read(request("Spans", [{**span, **times, "events": [{"name": "e"}]}]))
    assert {column.name for column in ss.TRACES.sort_columns} <= set(row)
    assert (row["duration_ns"], row["span_kind"], row["status_code"]) == (5, "server", "error")
    assert json.loads(row["events"]) == [{"name": "e"}]


def test_the_protocols_own_examples(test_data):
    def rows(name):
        return ss.read_source(test_data / "otlp" / name).read_all().to_pylist()

    assert samples(rows("metrics.json"))[:2] == [("my.counter", None, 5), ("my.gauge", None, 10)]
    assert rows("logs.json")[0]["map.attribute"] == '{"some.map.key":"some value"}'
    assert rows("trace.json")[0]["parent_span_id"] == "eee19b7ec3c1b173"


@pytest.mark.parametrize("indent", [None, 2])
def test_bare_nan_is_read_in_arrays_and_indented_objects(read, indent):
    values = [math.nan, 1.0, -math.inf] * 20_000
    records = [{"tags": {"note": 'NaN "}'}, "value": value} for value in values]
    rows = read(json.dumps(records, indent=indent))
    assert repr(rows) == repr([{"note": 'NaN "}', "value": value} for value in values])


def test_otlp_takes_null_for_a_default_and_a_point_in_an_integer(read):
    record = {"timeUnixNano": f"{NANOS}.0", "severityNumber": 9.0, "severityText": None}
    request = {"resourceLogs": [{"resource": None, "scopeLogs": [{"logRecords": [record]}]}]}
    [row] = read(lines(request))
    assert row.pop("timestamp").timestamp() * 10**9 == NANOS
    assert row == {"level": "INFO", "severity_number": 9}


def test_a_record_reads_alike_whatever_comes_before_it(read):
    texts = ['"a"', '""', '"q\\"\\u00e9"', '"é,}"', "12", "null", '{"n": 1}', "[1]", '  "b"']
    records = [f'{{"host":{text},"value":{n}}}' for n, text in enumerate(texts)]
    records += ['{"host":"a","value":1,"zone":"z"}', '{"value":2,"host":"a"}', '{"host":"c"}']
    alone = [read(record)[0] for record in records]
    for before, first in zip(records, alone, strict=True):
        together = read("\n".join(line for record in records for line in (before, record)))
        assert together == [row for each in alone for row in (first, each)]
    for bad in ('"a\tb"', "01", "1x", '"a'):
        with pytest.raises(ss.SourceError, match="line 2"):
            read(f'{records[0]}\n{{"host":{bad},"value":1}}\n')
