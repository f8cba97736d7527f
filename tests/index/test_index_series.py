"""Duplicates, select() and selectors agree on what one series is."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest
from points import DAY, MAP, T0, points

import sortsplit as ss


@pytest.fixture
def metastore():
    return None


def in_map(**labels):
    return {"attributes": pa.array([list(labels.items())], MAP)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"host": ""}, {"host": pa.nulls(1, pa.string())}),
        ({"metric_type": "gauge"}, {"metric_type": "counter"}),
        ({"host": "a"}, in_map(host="a", zone="")),
        ({"load": [0.9]}, {"load": [0.1]}),
    ],
)
@pytest.mark.parametrize("flush", [False, True])
def test_two_values_of_one_series_are_found_however_they_sort(create, first, second, flush):
    index = create("load|host|metric_type|timestamp/V2", duplicates="error")
    others = points(range(10, 5000), host="b", metric_type="gauge", load=np.linspace(0, 1, 4990))

    def append(value):
        with index.appender(memory_limit="100kB" if flush else "1GiB") as appender:
            appender.append(points([1], values=[1.0], **first))
            appender.append(others)
            appender.append(points([1], values=[value], **second))

    with pytest.raises(ss.DuplicateSampleError, match=r'"cpu".* values [12]\.0 and [12]\.0'):
        append(2.0)
    assert index.splits() == []
    append(1.0)
    assert index.scan().read_all().num_rows == 4992


@pytest.mark.parametrize("tags", [{"host": ["", None]}, {"metric_type": ["gauge", "counter"]}])
def test_select_gives_one_series_for_those_and_says_that_they_conflict(index, tags):
    index.append(points([1, 1], values=[1.0, 2.0], **tags))
    found = index.select()
    assert [series.labels for series in found] == [{"__name__": "cpu"}]
    assert "conflicting values" in found.warnings[0]


def test_rows_that_differ_in_a_float_are_never_merged_and_the_advice_works(tmp_path):
    table = points([1, 1, 1], values=[3.0] * 3, le=[0.5, 1.0, float("inf")])
    index = ss.Index.create(tmp_path / "a", ss.METRICS)
    index.append(table)
    with pytest.raises(ss.DataError, match=r'differ in "le".*tags='):
        index.select()
    index = ss.Index.create(tmp_path / "b", ss.METRICS, tags=["le"])
    index.append(table)
    assert [series.labels["le"] for series in index.select()] == ["+Inf", "0.5", "1"]
    assert index.select('{le="0.5"}')[0].labels["le"] == "0.5"
    with pytest.warns(ss.SortsplitWarning, match='write le="1"'):
        index.select('{le="1.0"}')


def test_metric_name_is_the_name_until_it_is_a_label(index):
    index.append(points([1], name="up"))
    assert len(index.select('{metric_name="up"}')) == 1
    assert index.label_values("metric_name") == ["up"]
    index.append(points([2], name="up", **in_map(metric_name="x")))
    assert [series.values[0] for series in index.select('up{metric_name="x"}')] == [2]
    assert len(index.select('{metric_name="up"}')) == 0
    assert index.label_values("metric_name") == ["x"]


def test_a_label_that_the_index_lacks_gets_a_warning(index):
    index.append(points([1], host="a"))
    with pytest.warns(ss.SortsplitWarning, match='"level", and the data has no such label'):
        assert index.scan('{level="ERROR"}').read_all().num_rows == 0
    assert index.scan('{level!="ERROR"}').read_all().num_rows == 1


JANUARY_31 = (dt.date(2024, 1, 31) - dt.date(1970, 1, 1)).days * DAY - T0


@pytest.mark.parametrize(
    "before", [20240131120000, "20240131", 202401311200, "31 Jan 2024", "2024/01/31 12:00 UTC"]
)
def test_expire_reads_a_date_in_any_spelling(index, before):
    index.append(points([JANUARY_31 - 1, JANUARY_31, JANUARY_31 + DAY]))
    assert index.scan(start=before, end="now").read_all().num_rows in (1, 2)
    assert len(index.expire(before)) == 1
    assert len(index.splits()) == 2


@pytest.mark.parametrize("before", [90, 2024, 10**13, "1e30", 2094013112, "now-6M", "01/02/2024"])
def test_what_is_no_likely_time_expires_nothing(index, before, cli):
    index.append(points([0]))
    with pytest.raises(ss.ArgumentError):
        index.expire(before)
    assert cli("index", "expire", index.location, "--before", before).exit_code != 0
    assert len(index.splits()) == 1


def test_times_may_count_from_now(index):
    now = dt.datetime.now(dt.UTC).timestamp() - T0
    index.append(points([now - 100 * DAY, now - 80 * DAY]))
    assert index.scan(start="now - 90d", end="now+1h").read_all().num_rows == 1
    assert len(index.expire("now-90d")) == 1


def test_months_are_not_taken_for_minutes(create):
    with pytest.raises(ss.ArgumentError, match=r'max_age.*"6M".*"180d"'):
        create(max_age="6M")


@pytest.mark.parametrize(
    "schema",
    [ss.METRICS, "timestamp/V2", "host-|timestamp/V2", "value|metric_name|timestamp/V2"],
    ids=str,
)
def test_select_gives_each_series_once_in_label_order_under_any_sort_schema(create, schema):
    index, random = create(schema, window="1h"), np.random.default_rng(3)
    texts = [None, "", "a", "a\0", "a\0b", "ab", "é", "\U0010ffff"]
    columns = {"Zone": "Zone", "host": "host", "label.value": "value", "rack": "rack"}
    expected = {}
    for part in range(3):
        tags = {name: [texts[n] for n in random.integers(0, 8, 700)] for name in columns}
        tags.pop(list(columns)[part])
        secs = (3 * random.permutation(5000)[:700] + part).tolist()
        index.append(points(secs, **tags))
        for row, sec in enumerate(secs):
            labels = {columns[name]: values[row] for name, values in tags.items() if values[row]}
            key = tuple(sorted({"__name__": "cpu", **labels}.items()))
            expected.setdefault(key, []).append(sec)
    long = range(20_000, 40_000)
    index.append(points(long, name="long"))
    expected[(("__name__", "long"),)] = long

    found = index.select()
    assert [tuple(series.labels.items()) for series in found] == sorted(expected)
    for position in random.permutation(len(found)):
        series = found[position]
        secs = sorted(expected[tuple(series.labels.items())])
        assert series.values.tolist() == secs
        assert (series.timestamps.astype("int64") // 1000 - T0).tolist() == secs
