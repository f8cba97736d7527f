"""Selectors and times mean what they mean in Prometheus."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

MAP = pa.map_(pa.string(), pa.string())
SERIES = pa.table(
    {
        "id": [0, 1, 2, 3, 4, 5],
        "metric_name": ["cpu", "cpu", "cpu.idle", "mem", "mem", "a:b"],
        "host": ["web-1", "web-12", "db\n1", None, "", "wéb-٣"],
        "k8s.pod.name": ["p{1}", "a.b", "axb", 'q"\\', None, "&"],
        "code": pa.array([200, 404, 500, None, -1, 200], pa.int16()),
        "up": [True, False, None, True, True, False],
        "label.value": ["x", None, None, None, None, None],
        "metric_type": ["gauge", "gauge", "sum", "sum", "sum", "sum"],
        "value": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
        "attributes": pa.array(
            [{"zone": "a", "host": "hidden"}, None, {}, {"host": "mapped"}, {"zone": "b"}, {}], MAP
        ),
        "exemplar_labels": pa.array([{"trace": "t"}] * 6, MAP),
    }
)


@pytest.fixture
def saved(tmp_path):
    def save(table, **options):
        pq.write_table(table, tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return save


@pytest.mark.parametrize("row_group_size", [1, 2, 6])
@pytest.mark.parametrize(
    ("selector", "ids"),
    [
        ("{}", [0, 1, 2, 3, 4, 5]),
        ("cpu", [0, 1]),
        (" cpu { host = 'web-1' , } ", [0]),
        ("cpu.idle", [2]),
        ("a:b", [5]),
        ('{"cpu.idle"}', [2]),
        ('{__name__=~"cpu.*"}', [0, 1, 2]),
        ('{metric_name!="cpu"}', [2, 3, 4, 5]),
        ('{host=~"web-1"}', [0]),
        ('{host=~"eb-1|db"}', []),
        ('{host=~"db.1"}', [2]),
        ('{host=~"(?i)WEB-1"}', [0]),
        (r'{host=~"\\w+-\\d+"}', [0, 1]),
        (r"{host=~`w.b-\D`}", [5]),
        (r'{host="w\u00e9b-\xd9\243"}', [5]),
        ('{host=""}', [4]),
        ('{host!=""}', [0, 1, 2, 3, 5]),
        ('{host!~"web-.*"}', [2, 3, 4, 5]),
        ('{host=~"web-.*", host!="web-1"}', [1]),
        ('{host="mapped"}', [3]),
        ('{host="hidden"}', []),
        ('{zone="a"}', [0]),
        ('{zone!="a"}', [1, 2, 3, 4, 5]),
        ('{trace="t"}', []),
        ('{nothing=~".*"}', [0, 1, 2, 3, 4, 5]),
        ('{"k8s.pod.name"="a.b"}', [1]),
        (r"{k8s.pod.name=~`\Qa.b\E`}", [1]),
        ('{k8s.pod.name=~"p{.}"}', [0]),
        ('{k8s.pod.name=~"[a&&[]"}', [5]),
        (r'{k8s.pod.name="q\"\\"}', [3]),
        ('{code="200"}', [0, 5]),
        ('{code="0200"}', []),
        ('{code=~"[45].."}', [1, 2]),
        ('{code=~"-1|"}', [3, 4]),
        ('{up!="true"}', [1, 2, 5]),
        ('{value="x"}', [0]),
        ('{metric_type="gauge"}', [0, 1]),
    ],
)
def test_a_selector_picks(saved, selector, ids, row_group_size):
    path = saved(SERIES, row_group_size=row_group_size)
    assert ss.read_split(path, selector)["id"].to_pylist() == ids


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("", "expected a metric name"),
        ('host="a"', "inside braces"),
        ("cpu{host=a}", "character 10: expected a value in quotes"),
        ('cpu{host=="a"}', "value in quotes"),
        ('cpu{host="a"', "expected `,` or `}`"),
        ('cpu{host="a}', 'closing " is missing'),
        ("cpu{host}", "expected `=`"),
        ("rate(cpu[5m])", "functions"),
        (r'{host=~"a\.b"}', "double the backslash"),
        ('{host=~"*web"}', "bad regex `\\*web` for label `host`"),
        ('{host=~"a)|(b"}', "bad regex"),
        ('{host=~"' + "(" * 5000 + ")" * 5000 + '"}', "bad regex"),
        ({"host": "a"}, "a selector is text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_selector_is_explained_before_the_file_is_opened(selector, message):
    with pytest.raises(ss.SelectorError, match=message):
        ss.read_split("absent.parquet", selector)


def test_a_float_column_is_no_label(saved):
    with pytest.raises(ss.SelectorError, match='"load", a column of type Float64'):
        ss.read_split(saved(pa.table({"load": [1.0]})), '{load="1"}')


@pytest.mark.parametrize(
    ("selector", "hint"),
    [('{hots="a"}', 'did you mean "host"'), ('{value="1"}', "holds no label"), ("a", "bare name")],
)
def test_a_likely_mistake_warns(saved, selector, hint):
    with pytest.warns(ss.SortsplitWarning, match=hint):
        found = ss.read_split(saved(pa.table({"host": ["a"], "value": [1.0]})), selector)
    assert found.num_rows == 0


NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
SECS = int(NOON.timestamp())
AROUND_NOON = [SECS - 1, SECS, SECS + 1, None]


def scaled(per_second, data_type):
    return pa.array([secs and secs * per_second for secs in AROUND_NOON], data_type)


@pytest.mark.parametrize(
    "column",
    [
        {"timestamp": scaled(1, pa.timestamp("s"))},
        {"at": scaled(10**9, pa.timestamp("ns", "Asia/Tokyo"))},
        {"timestamp": scaled(1000, pa.int64())},
        {"timestamp_secs": scaled(1, pa.uint32())},
    ],
)
@pytest.mark.parametrize(
    "noon",
    [
        NOON,
        NOON.replace(tzinfo=None),
        NOON.astimezone(timezone(timedelta(hours=-7))),
        pd.Timestamp(NOON) - pd.Timedelta(1, "ns"),
        pa.scalar(NOON),
        np.datetime64("2024-05-01T12"),
        "2024-05-01 12:00",
        "2024-05-01T14:00:00+02:00",
        "2024-05-01 12:00:00 UTC",
        SECS,
        SECS - 0.5,
        np.int64(SECS * 1000),
        str(SECS * 10**9),
    ],
    ids=repr,
)
def test_start_is_inclusive_and_end_exclusive(saved, column, noon):
    path = saved(pa.table({"id": [0, 1, 2, 3], **column}), row_group_size=2)
    assert ss.read_split(path, start=noon)["id"].to_pylist() == [1, 2]
    assert ss.read_split(path, end=noon)["id"].to_pylist() == [0]
    assert ss.read_split(path, start=noon, end=noon).num_rows == 0


def test_dates_and_times_before_1970_and_past_the_nanosecond_range(saved):
    days = [date(1969, 12, 31), date(1970, 1, 1), date(2500, 1, 1)]
    path = saved(pa.table({"timestamp": days}), row_group_size=1)
    assert ss.read_split(path, start="1969-12-31T00:00:01")["timestamp"].to_pylist() == days[1:]
    assert ss.read_split(path, end=date(2500, 1, 1))["timestamp"].to_pylist() == days[:2]
    assert ss.read_split(path, start=datetime.min, end=datetime.max).num_rows == 3


def test_integer_times_of_unknown_unit_take_numbers_or_a_unit(saved):
    path = saved(pa.table({"t": [10, 20, 30]}))
    assert ss.read_split(path, start=20, time_column="t")["t"].to_pylist() == [20, 30]
    with pytest.raises(ss.ArgumentError, match="time_unit="):
        ss.read_split(path, start="1970-01-01", time_column="t")
    found = ss.read_split(path, end="1970-01-01 00:00:20", time_column="t", time_unit="s")
    assert found["t"].to_pylist() == [10]


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        ({"host": ["a"]}, {"start": NOON}, "need a time column.*time_column="),
        ({"timestamp": ["2024"]}, {"end": NOON}, "has type Utf8"),
        ({"timestamp": [NOON]}, {"start": "01/05/2024"}, "is not a time; give ISO 8601"),
        ({"timestamp": [NOON]}, {"start": pd.NaT}, "is not a time"),
        ({"timestamp": [NOON]}, {"start": timedelta(1)}, "is not a time"),
        ({"host": ["a"]}, {"columns": ["hots"]}, 'did you mean "host"'),
        ({"host": ["a"]}, {"columns": ["host", "host"]}, "twice"),
    ],
)
def test_a_bad_argument_is_named(saved, table, arguments, message):
    with pytest.raises(ss.ArgumentError, match=message):
        ss.read_split(saved(pa.table(table)), **arguments)


def test_a_start_after_the_end_warns(saved):
    path = saved(pa.table({"timestamp": pa.array([5], pa.timestamp("ms"))}))
    with pytest.warns(ss.SortsplitWarning, match="start is after end"):
        assert ss.read_split(path, start="2024-05-02", end="2024-05-01").num_rows == 0
    assert ss.read_split(path, start="2024-05-01", end="2024-05-01").num_rows == 0
