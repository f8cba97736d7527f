import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from points import DAY, MAP, T0, column, files, live_files, points, rows, stored, stream

import sortsplit as ss


def test_an_append_returns_what_the_metastore_and_the_footers_hold(index):
    table = points([3, 1, DAY + 2], host=["b", "a", None])
    splits = index.append(table)
    assert [split.num_rows for split in splits] == [2, 1]
    assert set(splits) == set(index.splits()) == {ss.read_metadata(s.path) for s in splits}
    assert pickle.loads(pickle.dumps(index.splits())) == splits
    assert all(ss.verify(split.path).ok for split in splits)
    assert stored(index) == rows(table)
    assert files(index) == live_files(index)


def test_no_rows_make_no_file(index):
    assert index.append(points([1]).slice(0, 0)) == []
    assert files(index) == set()
    assert index.describe()["last_commit"] == 1


def test_flushed_rows_are_invisible_until_the_commit(index):
    with index.appender() as appender:
        appender.append(points([1]))
        appender.flush()
        appender.append(points([2], host="a"))
        assert len(files(index)) == 1
        assert stored(index) == []
    assert column(index, "host") == [None, "a"]
    with pytest.raises(ss.ArgumentError, match="committed or rolled back"):
        appender.append(points([3]))


def test_an_exception_rolls_back_files_and_pinned_types(index):
    appender = index.appender()
    appender.append(points([1], code=200))
    appender.flush()
    with pytest.raises(KeyError), appender:
        raise KeyError
    assert files(index) == set()
    index.append(points([1], code="ok"))
    assert column(index, "code") == ["ok"]


def test_a_stream_that_fails_stores_nothing_even_if_its_error_is_caught(index):
    tables = [points(range(i * 100, i * 100 + 100)) for i in range(15)]
    with pytest.raises(ZeroDivisionError):
        index.append(stream(*tables, then=ZeroDivisionError()), memory_limit="20kB")
    appender = index.appender(memory_limit="20kB")
    with pytest.raises(ZeroDivisionError):
        appender.append(stream(*tables, then=ZeroDivisionError()))
    with pytest.raises(ss.ArgumentError, match="failed part of the way"):
        appender.commit()
    assert files(index) == set()


def test_a_stream_is_flushed_at_the_memory_limit(index):
    tables = [points(range(i * 1000, i * 1000 + 1000)) for i in range(20)]
    splits = index.append(stream(*tables), memory_limit="300kB")
    assert 3 <= len(splits) <= 10
    assert column(index, "value") == list(range(20_000))
    assert index.describe()["last_commit"] == 2


def test_a_batch_id_stores_once_however_the_rows_are_spelled(index):
    table = points(range(600), host=["a", "b", None] * 200)
    index.append(table, batch_id="day-1")
    index.set_schema("host|timestamp/V2")
    index.compact()
    maps = pa.array([[("host", h)] if h else [] for h in table["host"].to_pylist()], MAP)
    spellings = [
        table,
        table.take(np.arange(600)[::-1]).select([3, 2, 1, 0]),
        table.set_column(1, "host", table["host"].dictionary_encode()),
        table.drop_columns("host").append_column("attributes", maps),
        stream(table.slice(0, 100), table.slice(100)),
    ]
    for data in spellings:
        with index.appender(batch_id="day-1", memory_limit="5kB") as appender:
            appender.append(data)
        assert appender.repeated
        assert appender.splits == []
    assert stored(index) == rows(table)
    assert files(index) == live_files(index)


@pytest.mark.parametrize(
    "other",
    [
        points([1, 2], values=[1.0, 2.5], host=["a", "b"]),
        points([1, 3], values=[1.0, 2.0], host=["a", "b"]),
        points([1, 2], host=["b", "a"]),
        points([1, 2], env=["a", "b"]),
        points([1, 2, 2, 2], host=["a", "b", "b", "b"]),
    ],
)
def test_a_batch_id_with_other_rows_is_refused(index, other):
    table = points([1, 2], host=["a", "b"])
    index.append(table, batch_id=7)
    with pytest.raises(ss.ConflictError, match='batch_id="7"'):
        index.append(other, batch_id=7)
    assert stored(index) == rows(table)
    assert files(index) == live_files(index)


def test_nested_values_count_as_content(index):
    def table(items, inner):
        return points([1], items=[items], record=[{"a": inner}], raw=[b"x"], flag=[True])

    index.append(table([1, 2], "x"), batch_id="b")
    assert index.append(table([1, 2], "x"), batch_id="b") == []
    for other in (table([2, 1], "x"), table([1, 2], "y")):
        with pytest.raises(ss.ConflictError):
            index.append(other, batch_id="b")


def test_repeated_content_without_an_id_is_stored_with_a_warning(index):
    index.append(points([1]))
    with pytest.warns(ss.SortsplitWarning, match="commit 2 stored these same rows"):
        index.append(points([1]))
    assert column(index, "value") == [1, 1]


def test_threads_may_share_an_index_and_a_batch_id(index):
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(lambda n: index.append(points([n // 4]), batch_id=n // 4), range(16))
        assert sum(map(len, done)) == 4
    assert column(index, "value") == [0, 1, 2, 3]


def test_windows_are_aligned_to_1970_and_null_times_have_their_own(create):
    index = create(window="2h")
    splits = index.append(points([-T0 - 1, -T0 - 7200, -T0 - 7201, -T0, 7199, 0, 7200, None, None]))
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    ranges = {
        split.time_range and tuple((t - epoch).total_seconds() for t in split.time_range)
        for split in splits
    }
    assert ranges == {(-7201,) * 2, (-7200, -1), (0, 0), (T0, T0 + 7199), (T0 + 7200,) * 2, None}
    assert index.start_time() == epoch - timedelta(seconds=7201)
    assert index.compact().splits_merged == 0


@pytest.mark.parametrize("window", ["7h", "36h", 0, "soon"])
def test_a_window_must_divide_a_day_or_be_whole_days(folder, window):
    with pytest.raises(ss.ArgumentError, match="window"):
        ss.Index.create(folder, ss.METRICS, window=window)
    assert not folder.exists()


def test_a_table_without_time_needs_an_index_without_windows(index, tmp_path):
    table = pa.table({"host": ["a"], "when": [T0]})
    with pytest.raises(ss.DataError, match="time_column="):
        index.append(table)
    named = ss.Index.create(tmp_path / "named", "host/V2", time_column="when")
    assert named.append(table)[0].time_column == "when"
    timeless = ss.Index.create(tmp_path / "timeless", "host/V2", window=None)
    timeless.append(table)
    assert timeless.start_time() is None
    with pytest.raises(ss.ArgumentError, match="time column"):
        timeless.scan(start=T0)


def at(ticks, value=0.0, name="timestamp"):
    return pa.table({"metric_name": ["m"], name: ticks, "value": [value]})


def test_times_in_other_units_become_the_right_instants(index):
    index.append(at([T0]))
    index.append(at([(T0 + 1) * 1000], 1))
    index.append(at(pa.array([(T0 + 2) * 10**9], pa.timestamp("ns", "Asia/Tokyo")), 2))
    assert column(index, "timestamp") == [T0, T0 + 1, T0 + 2]
    with pytest.raises(ss.DataError, match=r"cannot hold 2023-12-09T00:00:00\.5Z"):
        index.append(at([T0 * 1000 + 500]))
    with pytest.raises(ss.DataError, match="time_unit="):
        index.append(at([5000]))
    index.append(at([5000], 3), time_unit="ms")
    assert column(index, "timestamp")[-1] == 5


def test_a_naive_time_is_utc_in_a_zoned_index(index):
    index.append(at(pa.array([T0], pa.timestamp("s", "Asia/Tokyo"))))
    index.append(at(pa.array([T0 * 1000 + 1], pa.timestamp("ms")), 1))
    assert [time.timestamp() for time in column(index, "timestamp")] == [T0, T0 + 0.001]


def test_milliseconds_in_a_column_of_seconds_are_refused(index):
    index.append(at([5], name="timestamp_secs"))
    with pytest.raises(ss.DataError, match="looks like ms"):
        index.append(at([T0 * 1000], name="timestamp_secs"))
    with pytest.raises(ss.DataError, match="timestamp_secs"):
        index.append(at([T0]))


def test_a_large_window_is_cut_near_the_target(create):
    index = create(target_split_size="40kB")
    values = np.random.default_rng(0).random(250_000)
    table = points(
        np.arange(250_000) % DAY, values=values, host=[f"h{n % 50}" for n in range(250_000)]
    )
    sizes = [split.size_bytes for split in index.append(table)]
    assert len(sizes) > 40
    assert 20_000 < min(sizes) <= max(sizes) < 60_000
    assert index.describe()["num_rows"] == 250_000


def test_both_copies_of_a_point_are_kept_by_default(index):
    index.append(points([1, 1]))
    index.append(points([1]))
    index.compact()
    assert column(index, "value") == [1, 1, 1]


@pytest.mark.parametrize("flush", [False, True])
def test_exact_repeats_can_be_dropped(create, flush):
    index = create(duplicates="drop")
    with index.appender() as appender:
        appender.append(points([1, 2, 2]))
        if flush:
            appender.flush()
        appender.append(points([1, 2], values=[1.0, 5.0]))
    assert appender.duplicates_dropped == 2
    index.append(points([2, 3]))
    assert index.compact().duplicates_dropped == 1
    assert column(index, "value") == [1, 2, 3, 5]


@pytest.mark.parametrize("flush", [False, True])
def test_two_values_at_one_time_can_be_refused(create, flush):
    index = create(duplicates="error")
    appender = index.appender()
    appender.append(points([1, 2], host="a"))
    if flush:
        appender.flush()
    appender.append(points([2], values=[9.0], host="a"))
    with pytest.raises(ss.DuplicateSampleError):
        appender.commit()
    assert files(index) == set()
    index.append(points([2, 2], values=[2.0, 9.0], host=["a", "b"]))
    index.append(points([2], values=[3.0], host="a"))
    assert index.compact().splits_written == 1


def test_old_rows_can_be_refused(create):
    index = create(max_age="1h")
    now = time.time() - T0
    with pytest.raises(ss.TooOldSampleError, match="max_age"):
        index.append(points([now, now - 7200]))
    index.append(points([now, now - 60]))
    assert len(stored(index)) == 2


def test_a_new_schema_reaches_an_open_appender_of_another_handle(index):
    other = pickle.loads(pickle.dumps(index))
    with index.appender() as appender:
        appender.append(points([1], host="a"))
        appender.flush()
        appender.append(points([2], host="b"))
        other.set_schema("host|timestamp/V2")
    assert [split.sort_schema for split in appender.splits] == [ss.METRICS, index.schema]
    other.set_schema("host | timestamp/V2")
    history = [(str(change.schema), change.commit) for change in index.schema_history()]
    assert history == [(str(ss.METRICS), 1), ("host|timestamp/V2", 2)]


def test_a_schema_that_cannot_sort_the_columns_is_refused(index):
    index.append(points([1], items=[[1]], host="a"))
    with pytest.raises(ss.SchemaError, match="items"):
        index.set_schema("items/V2")
    with pytest.warns(ss.SortsplitWarning, match='did you mean "host"'):
        index.set_schema("hots|timestamp/V2")


@pytest.mark.parametrize("seed", range(12))
def test_repeats_are_found_in_series_of_any_order(tmp_path, seed):
    rng, points = random.Random(seed), []
    for host in "abcd":
        times = sorted(rng.sample(range(500), 60), reverse=rng.random() < 0.5)
        if rng.random() < 0.3:
            times.insert(rng.randrange(60), rng.choice(times))
        points += [(at, host, T0 + ms, float(rng.random() < 0.7)) for at, ms in enumerate(times)]
    points = [point[1:] for point in sorted(points)]
    host, time, value = zip(*points, strict=True)
    table = pa.table({"host": host, "timestamp": pa.array(time, "timestamp[ms]"), "value": value})
    table = pa.Table.from_batches(table.to_batches(50))

    dropping = ss.Index.create(tmp_path / "drop", "host|timestamp/V2", duplicates="drop")
    assert sum(split.num_rows for split in dropping.append(table)) == len(set(points))
    strict = ss.Index.create(tmp_path / "error", "host|timestamp/V2", duplicates="error")
    if len({point[:2] for point in points}) < len(set(points)):
        with pytest.raises(ss.DuplicateSampleError):
            strict.append(table)
    else:
        assert sum(split.num_rows for split in strict.append(table)) == len(points)
