"""A pandas frame gives what the same rows give from Arrow."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sortsplit as ss

STALE, NAN = 0x7FF0000000000002, 0x7FF8000000000000
BITS = np.array([STALE, NAN, 0x3FF0000000000000, STALE, 0], np.uint64)
TAGS = [[], None, [("host", "a"), ("pod", None)], [("host", "b")], [("zone", "x"), ("host", "b")]]
TABLE = pa.table(
    {
        "metric_name": ["m"] * 5,
        "tags": pa.array(TAGS, pa.map_(pa.string(), pa.string())),
        "timestamp": pa.array(range(5), pa.timestamp("ms")),
        "value": BITS.view(np.float64),
    }
)
FRAMES = {
    "pairs": TABLE.to_pandas,
    "dicts": lambda: TABLE.to_pandas(maps_as_pydicts="strict"),
    "arrow types": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "time index": lambda: TABLE.to_pandas().set_index("timestamp"),
}


def series(data, folder):
    index = ss.Index.create(folder, ss.METRICS)
    index.append(data)
    return [(s.labels, s.values.view(np.uint64).tolist()) for s in index.select("m")]


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_maps_and_nans_give_the_series_that_arrow_gives(make, tmp_path):
    expected = series(TABLE, tmp_path / "arrow")
    assert sorted(bits for _, values in expected for bits in values) == sorted(BITS.tolist())
    assert [labels.get("host") for labels, _ in expected] == [None, "a", "b", "b"]
    assert series(make(), tmp_path / "pandas") == expected
    assert ss.timeseries_id(make()) == ss.timeseries_id(TABLE)


def test_the_frame_is_left_as_it_was_and_comes_back():
    frame = TABLE.to_pandas()
    back = ss.sort(frame, "timestamp+/V2").to_pandas()
    assert frame["tags"].tolist() == back["tags"].tolist() == TAGS
    assert back.dtypes.equals(frame.dtypes)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
        pa.array([{"a": 1.5, "b": "x"}, None]),
        pa.array([[["a", "b"]], []]),
        pa.array([1.5, None]),
    ],
    ids=["map of numbers", "struct", "list of lists", "null float"],
)
def test_other_columns_keep_their_type_and_nulls(column):
    table = pa.table({"k": [1, 2], "other": column})
    assert ss.sort(table.to_pandas(), "k/V2")["other"] == ss.sort(table, "k/V2")["other"]


def test_a_nullable_value_keeps_its_nulls():
    frame = pd.DataFrame({"value": pd.array([None, 1.0], "Float64")})
    assert ss.sort(frame, "value/V2")["value"].to_pylist() == [1.0, None]
