from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from points import MAP, T0, column, files, live_files, points, rows, stored

import sortsplit as ss


def maps(*entries):
    return pa.array([None if e is None else list(e.items()) for e in entries], MAP)


def roles(index):
    return {c["name"]: c["tag"] for c in index.describe()["columns"]}


@pytest.mark.parametrize("one_commit", [False, True])
def test_a_tag_is_one_column_in_any_encoding(index, one_commit):
    tables = [
        points([1]),
        points([2], host=pa.array(["a"]).dictionary_encode()),
        points([3], host=pa.array(["a"], pa.string_view())),
        points([4], host=pa.nulls(1)),
        points([5], host=pa.array([None], pa.float64())),
        points([6], attributes=maps({"host": "a"})),
    ]
    with index.appender() as appender:
        for table in tables:
            (appender if one_commit else index).append(table)
    assert index.scan().schema.field("host").type == pa.string()
    assert column(index, "host") == [None, "a", "a", None, None, "a"]
    assert len(set(column(index, "timeseries_id"))) == len(index.select("cpu")) == 2


def test_a_column_of_only_nulls_pins_no_type(index):
    index.append(points([1], host=pa.array([None], pa.float64())))
    assert column(index, "host") == [None]
    index.append(points([2], host="a"))
    index.compact()
    assert column(index, "host") == [None, "a"]
    assert roles(index)["host"]


def test_an_integer_tag_survives_pandas(index):
    index.append(points([1], code=200))
    frame = points([2, 3], code=[200, None]).to_pandas()
    assert frame["code"].dtype == np.float64
    index.append(frame)
    index.append(
        {"metric_name": ["cpu"], "code": np.array([np.nan]), "timestamp": [T0], "value": [4]}
    )
    assert column(index, "code") == [200, 200, None, None]
    assert [series.labels.get("code") for series in index.select("cpu")] == [None, "200"]


def test_floats_that_are_named_as_a_tag_are_integers(create):
    index = create(tags=["code"])
    index.append(points([1, 2], code=[200.0, None], note="x"))
    assert column(index, "code") == [200, None]
    assert (roles(index)["code"], roles(index)["note"]) == (True, False)


def test_a_role_stays_when_the_value_column_is_absent(index):
    index.append(points([1], code=200))
    index.append(points([2], code=200).drop_columns("value"))
    assert len(set(column(index, "timeseries_id"))) == 1


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (pa.array([1], pa.int32()), [2], 2),
        ([0.5], pa.array([0.25], pa.float32()), 0.25),
        ([0.5], [3], 3.0),
        ([Decimal("1.25")], [Decimal("1.5")], Decimal("1.50")),
        ([[1]], pa.array([[2]], pa.large_list(pa.field("element", pa.int8()))), [2]),
        ([{"a": 1, "b": "x"}], [{"b": "y", "a": 2}], {"a": 2, "b": "y"}),
    ],
)
def test_lossless_differences_are_cast(index, first, later, expected):
    index.append(points([1], x=first))
    index.append(points([2], x=later))
    index.compact()
    assert column(index, "x")[1] == expected


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([1], [True]),
        ([1], [[1]]),
        (["a"], [b"a"]),
        ([2**53 + 1], [0.5]),
        ([0.5], [2**53 + 1]),
        ([-1], pa.array([2**63], pa.uint64())),
        ([[2**53 + 1]], [[1.5]]),
        ([{"a": 1}], [{"a": [1]}]),
    ],
)
def test_a_conflict_stores_nothing(index, first, later):
    index.append(points([1], x=first))
    with pytest.raises(ss.DataError, match='column "x"'):
        index.append(points([2], x=later))
    assert len(files(index)) == len(stored(index)) == 1


def test_an_appender_goes_on_after_a_refused_table(index):
    with index.appender() as appender:
        appender.append(points([1], x=1))
        with pytest.raises(ss.DataError):
            appender.append(points([2], x=[True]))
        appender.append(points([3], x=3))
    assert column(index, "x") == [1, 3]


def test_writers_side_by_side_agree_on_a_new_column(index):
    with index.appender() as first, index.appender() as second:
        first.append(points([1], x=pa.array([1], pa.int16())))
        second.append(points([2], x=2.0 * np.ones(1)))
        with pytest.raises(ss.DataError, match="Int16"):
            second.append(points([3], x=[True]))
    assert column(index, "x") == [1, 2]


def test_value_is_float64_and_exact(index):
    index.append(points([1], values=[2**53]))
    assert index.scan().schema.field("value").type == pa.float64()
    for values in ([2**53 + 1], [2**63 - 1], pa.array([2**64 - 1], pa.uint64()), ["1"]):
        with pytest.raises(ss.DataError, match='"value"'):
            index.append(points([2], values=values))
    assert column(index, "value") == [2**53]


def test_two_columns_of_one_name_are_refused(index):
    with pytest.raises(ss.DataError, match='two columns named "host"'):
        index.append(points([1], host="a").append_column("host", [["b"]]))


def test_given_ids_are_kept_beside_computed_ones(index):
    with index.appender() as appender:
        appender.append(points([1], timeseries_id=5))
        appender.append(points([2]))
    index.compact()
    assert column(index, "timeseries_id") == [5, ss.timeseries_id(points([2]))[0].as_py()]
    assert len(index.select("cpu")) == 1


def test_map_keys_become_columns_and_keep_their_series_id(index):
    table = points([1, 2, 3], attributes=maps({"host": "a", "k8s.pod": "p"}, None, {"env": "e"}))
    [split] = index.append(table)
    assert "attributes" not in pq.read_schema(split.path).names
    expected = points([1, 2, 3], host=["a", None, None], env=[None, None, "e"])
    assert stored(index) == rows(expected.append_column("k8s.pod", [["p", None, None]]))
    assert column(index, "timeseries_id") == ss.timeseries_id(table).to_pylist()
    assert "host" not in split.missing_columns


def test_a_key_that_clashes_with_a_column_survives(index):
    index.append(points([1], attributes=maps({"value": "v", "timestamp": "t", "x": "1"}), x=[0.5]))
    [series] = index.select('{value="v"}')
    assert series.labels == {"__name__": "cpu", "timestamp": "t", "value": "v", "x": "1"}


def test_a_key_and_its_column_are_joined_unless_they_disagree(index):
    index.append(points([1, 2], host=["a", None], attributes=maps({"host": "a"}, {"host": "b"})))
    assert column(index, "host") == ["a", "b"]
    with pytest.raises(ss.DataError, match='"host" two values'):
        index.append(points([3], host="a", attributes=maps({"host": "b"})))


def test_40000_label_names_do_not_make_40000_columns(index):
    own = [{f"k{n:05}": "v", "zone": "z"} for n in range(40_000)]
    own[-1]["host"] = "h"
    own[-2]["k39999"] = "w"
    index.append(points(range(40_000), attributes=maps(*own)))
    names = index.scan().schema.names
    assert len(names) == 256 + len(["metric_name", "timestamp", "value", "timeseries_id"]) + 2
    assert {"zone", "k39999", "host", "k00253", "attributes"} <= set(names)
    assert len(index.label_names()) == 40_003
    assert len(set(column(index, "timeseries_id"))) == 40_000

    index.append(points([50_000] * 3, attributes=maps(*[{"k20000": "v", "zone": "z"}] * 3)))
    index.compact(full=True)
    assert index.scan().schema.names == names
    [series] = index.select('{k20000="v"}')
    assert series.values.tolist() == [20_000, 50_000]
    assert index.label_values("k20000") == ["v"]


def test_a_key_that_the_schema_names_later_is_still_one_column_to_a_scan(index):
    index.append(points([1], attributes=maps({f"k{n:03}": "old" for n in range(300)})))
    index.set_schema("k299|timestamp/V2")
    [split] = index.append(points([2], attributes=maps({"k299": "new"})))
    assert split.min_values[0] == "new"
    assert column(index, "k299") == ["old", "new"]


def test_a_datetime_index_is_the_time(index):
    frame = pd.DataFrame(
        {"metric_name": "m", "value": [1, 2]}, pd.date_range("2024-01-01", periods=2)
    )
    assert len(index.append(frame)) == 2
    assert files(index) == live_files(index)
