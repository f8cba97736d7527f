"""A column's type widens wherever no value changes, and old splits are read under it."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pytest
from points import T0, column, files, points

import sortsplit as ss

NOON = dt.datetime(2024, 1, 31, 12)


@pytest.fixture
def metastore():
    return None


def typed(value, type):
    return pa.array([value], type)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([typed(1, pa.int32()), [2**40], [0.5]], [1.0, 2.0**40, 0.5]),
        ([typed(200, pa.uint8()), [-1]], [200, -1]),
        ([[7], ["x"], [8]], ["7", "x", "8"]),
        ([[7], [0.5], ["x"]], ["7", "0.5", "x"]),
        ([[True], ["x"]], ["true", "x"]),
        ([typed(0.5, pa.float32()), [0.1]], [0.5, 0.1]),
        ([[Decimal("1.5")], [Decimal("100.25")]], [Decimal("1.50"), Decimal("100.25")]),
        (
            [typed(NOON, pa.timestamp("ms")), [NOON.replace(microsecond=1)]],
            [NOON, NOON.replace(microsecond=1)],
        ),
        (
            [[{"a": 1}], [{"a": 2, "b": "x"}], [{"b": "y"}]],
            [{"a": 1, "b": None}, {"a": 2, "b": "x"}, {"a": None, "b": "y"}],
        ),
        ([[[]], [["x"]]], [[], ["x"]]),
        ([[[1]], [[1.5]]], [[1.0], [1.5]]),
        ([[[{"a": 1}]], [[{"b": 2}]]], [[{"a": 1, "b": None}], [{"a": None, "b": 2}]]),
    ],
)
@pytest.mark.parametrize("commits", ["each", "one", "flushed"])
def test_types_widen(index, tmp_path, steps, expected, commits):
    with index.appender() as appender:
        for number, step in enumerate(steps):
            (index if commits == "each" else appender).append(points([number], x=step))
            if commits == "flushed":
                appender.flush()
    assert column(index, "x") == expected
    index.export(tmp_path / "export")
    exported = [ss.read_split(path) for path in (tmp_path / "export").glob("*.parquet")]
    assert pa.concat_tables(exported).sort_by("value")["x"].to_pylist() == expected
    assert index.to_pyarrow_dataset().to_table().sort_by("value")["x"].to_pylist() == expected
    index.compact()
    assert len(index.splits()) == 1
    assert column(index, "x") == expected
    assert column(ss.Index.rebuild(index.location, metastore=tmp_path / "new"), "x") == expected


@pytest.mark.parametrize("one_commit", [False, True])
def test_a_type_does_not_widen_if_a_stored_value_would_change(index, one_commit):
    def append_both():
        with index.appender() as appender:
            (appender if one_commit else index).append(points([1], x=[2**53 + 1]))
            appender.flush()
            appender.append(points([2], x=[0.5]))

    with pytest.raises(ss.DataError, match=r'"x".*9007199254740993'):
        append_both()
    assert len(files(index)) == (not one_commit)
    index.append(points([3], x=[3]))
    assert column(index, "x") == [2**53 + 1, 3][one_commit:]


def test_a_writer_cannot_commit_what_the_widened_type_no_longer_holds(index):
    index.append(points([1], x=[1]))

    def race():
        with index.appender() as slow:
            slow.append(points([2], x=[2**53 + 1]))
            slow.flush()
            index.append(points([3], x=[0.5]))

    with pytest.raises(ss.DataError, match="9007199254740993"):
        race()
    assert column(index, "x") == [1.0, 0.5]


def test_a_widened_tag_keeps_its_series_id_and_selectors(index):
    for number, code in enumerate([200, 0.5, 200.0, "200", "x"]):
        index.append(points([number], code=[code]))
    for _ in ("appended", "compacted"):
        assert index.select('{code="200"}')[0].values.tolist() == [0, 2, 3]
        assert index.label_values("code") == ["0.5", "200", "x"]
        assert len(set(column(index, "timeseries_id"))) == 3
        index.compact()


def test_splits_stay_sorted_when_a_sort_column_becomes_text(create):
    index = create("code|timestamp/V2")
    for start, codes in enumerate([[9, 10, 100], [2, 11, 30], ["1", "3", "x"], [5, 40, 300]]):
        index.append(points(range(3 * start, 3 * start + 3), code=codes))
    before = column(index, "code")
    index.compact(full=True)
    assert len(index.splits()) < 4
    assert all(ss.verify(split.path).ok for split in index.splits())
    assert column(index, "code") == before


def test_the_time_column_takes_a_finer_unit(index):
    def at(micros):
        time = pa.array([T0 * 10**6 + micros], pa.timestamp("us", "UTC"))
        return points([0], values=[float(micros)]).set_column(1, "timestamp", time)

    index.append(points([0, 0.002], values=[0.0, 2000.0]))
    index.append(at(3000))
    assert index.scan().schema.field("timestamp").type.unit == "ms"
    index.append(at(1500))
    for _ in ("appended", "compacted"):
        [series] = index.select()
        assert (series.timestamps.astype("int64") - T0 * 10**6).tolist() == [0, 1500, 2000, 3000]
        late = index.scan(start=T0 * 10**6 + 1501).read_all()
        assert sorted(late["value"].to_pylist()) == [2000, 3000]
        index.compact()


def test_a_batch_is_still_known_after_its_columns_have_widened(index):
    steps = [typed(1, pa.int8()), [300], [0.5], ["x"]]
    batches = [points([number], x=step) for number, step in enumerate(steps)]
    finer = pa.array([T0 * 10**9 + 1], pa.timestamp("ns", "UTC"))
    batches.append(points([9]).set_column(1, "timestamp", finer))
    for done, batch in enumerate(batches):
        index.append(batch, batch_id=str(done))
        for number in range(done + 1):
            assert index.append(batches[number], batch_id=str(number)) == []
    with pytest.raises(ss.ConflictError):
        index.append(points([1], x=[301]), batch_id="1")


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_numbers_and_text_reads_as_their_text(index, seed):
    rng = random.Random(seed)
    kinds = [(-3, pa.int8()), (200, pa.uint8()), (2**40, pa.int64()), (0.25, pa.float32())]
    steps = rng.sample([*kinds, (0.1, pa.float64()), ("x", pa.string_view())], 6)
    for number, step in enumerate(steps):
        index.append(points([number], x=typed(*step)))
        if rng.random() < 0.4:
            index.compact()
    assert column(index, "x") == [str(value) for value, _ in steps]
