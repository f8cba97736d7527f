"""An index's rows for notebooks: as a pyarrow dataset, and series as tables."""

import json
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from points import DAY, MAP, T0, points, rows, stored

import sortsplit as ss


def at(secs):
    return datetime.fromtimestamp(T0 + secs, UTC)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Labels in text, integers, floats, booleans and a map, with a column that became text."""
    tags = ["host", "code", "le", "up", "tags", "state"]
    index = ss.Index.create(tmp_path_factory.mktemp("mixed"), "host|state|timestamp/V2", tags=tags)
    index.append(points([0, 1, 2, 3], host=["a", "ab", "", None], code=[200, 404, None, 200]))
    index.append(
        points([4, 5, None], name="mem", host="a\nb", le=[1.0, 0.5, None], state=[9, 10, 9])
    )
    index.append(points([DAY, DAY + 1], up=[True, False], state="ok"))
    keys = [[(f"k{key:03}", "v") for key in range(300)], [("k299", "w")]]
    index.append(points([DAY + 2, DAY + 3], host="c", tags=pa.array(keys, MAP)))
    return index


@pytest.mark.filterwarnings("ignore::sortsplit.errors.SortsplitWarning")
@pytest.mark.parametrize(
    "selector",
    [
        *("cpu", '{host="a"}', '{host!="a"}', '{host=""}', '{host!=""}', '{host=~"a.*"}'),
        *('{host!~"a|c"}', '{host=~"(?i)A"}', '{code="200"}', '{code=~"4..|"}', '{code="0200"}'),
        *('{le="1"}', '{le!="0.5"}', '{up="true"}', '{state="10"}', '{state=~"9|ok"}'),
        *('{k298="v"}', '{k298!="v"}', '{k299="w"}', '{absent=""}', '{absent="x"}', 'mem{le=""}'),
    ],
)
def test_a_selector_filters_the_rows_of_a_dataset_as_those_of_a_scan(mixed, selector):
    assert rows(mixed.to_pyarrow_dataset(selector).to_table()) == stored(mixed, selector)


@pytest.mark.parametrize("kind", ["ms", "us", "date", "seconds"])
def test_times_filter_rows_too(folder, kind):
    secs = pa.array([T0, T0 + DAY, T0 + 2 * DAY, None])
    stamps = secs.cast(pa.timestamp("s"))
    times = {"seconds": secs.cast("uint32"), "date": stamps.cast("date32")}.get(kind)
    times = times or stamps.cast(pa.timestamp(kind))
    index = ss.Index.create(folder, "timestamp/V2", window=None)
    index.append(pa.table({"timestamp": times, "value": [0.0, 1, 2, 3]}))
    for start, end, expected in [
        (at(0.0001), None, [1, 2]),
        (at(0), at(DAY), [0]),
        (None, at(DAY + 0.0001), [0, 1]),
        ("1900-01-01", "2200-01-01", [0, 1, 2]),
    ]:
        dataset = index.to_pyarrow_dataset(start=start, end=end)
        assert sorted(dataset.to_table()["value"].to_pylist()) == expected


def test_engines_keep_the_filter_and_add_their_own(mixed):
    dataset = mixed.to_pyarrow_dataset('{host=~"a.*"}', end=at(5))
    assert duckdb.sql("select value from dataset where value > 0 order by 1").fetchall() == [
        (1,),
        (4,),
    ]
    frame = pl.scan_pyarrow_dataset(dataset).filter(pl.col("value") > 0).select("value").collect()
    assert sorted(frame["value"]) == [1, 4]


def test_bounds_skip_files_and_hide_no_row(folder):
    index = ss.Index.create(folder, "host|timestamp/V2")
    index.append(points([0, 1, 2], host=["a", "b", None]))
    [other] = index.append(points([DAY, DAY + 1], host=["c", None]))
    dataset, host = index.to_pyarrow_dataset(), pc.field("host")
    assert dataset.count_rows(filter=host.is_null()) == 2
    assert dataset.count_rows(filter=host.is_valid()) == 3
    assert dataset.count_rows(filter=host >= "a") == 3
    assert dataset.count_rows(filter=~(host > "x")) == 3
    Path(other.path).unlink()
    assert duckdb.sql("select value from dataset where host = 'b'").fetchall() == [(1,)]
    early = duckdb.execute("select count(*) from dataset where timestamp < ?", [at(2)])
    assert early.fetchall() == [(2,)]


def test_series_become_a_table_and_a_frame(folder):
    index = ss.Index.create(folder, ss.METRICS)
    assert index.select().to_table().column_names == ["timestamp", "value"]
    index.append(points([1, 0], Zone="z", tags=pa.array([[("value", "x")]] * 2, MAP)))
    index.append(points([2], name="mem"))
    series = index.select()
    assert series.to_table().to_pydict() == {
        "metric_name": ["cpu", "cpu", "mem"],
        "Zone": ["z", "z", None],
        "label.value": ["x", "x", None],
        "timestamp": [at(0), at(1), at(2)],
        "value": [0, 1, 2],
    }
    assert series.to_pandas().groupby("metric_name")["value"].sum().to_dict() == {
        "cpu": 1,
        "mem": 2,
    }


def test_an_index_tells_its_time_range(folder, cli):
    index = ss.Index.create(folder, ss.METRICS)
    assert index.end_time() is None
    index.append(points([5, DAY + 0.25, None]))
    assert (index.start_time(), index.end_time()) == (at(5), at(DAY + 0.25))
    for shown in (index._repr_html_(), cli("index", "show", folder).stdout):
        assert at(5).isoformat() in shown
        assert at(DAY + 0.25).isoformat() in shown
    about = json.loads(cli("index", "show", folder, "--json").stdout)
    assert about["end_time"] == at(DAY + 0.25).isoformat()
