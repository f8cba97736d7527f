import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from points import DAY, T0, column, files, live_files, points, stored

import sortsplit as ss


def noise(count, seed):
    return points(range(count), values=np.random.default_rng(seed).random(count), host=f"h{seed}")


def test_compaction_merges_only_one_schema_and_window(index):
    for n, tags in enumerate([{"host": "a"}, {"env": "e"}, {"code": 1}]):
        index.append(points([n, DAY + n, None], **tags))
    index.set_schema("host|timestamp/V2")
    index.append(points([5], host="b"))
    index.append(points([6], host="a"))
    before, ids = stored(index), sorted(filter(None, column(index, "timeseries_id")))

    report = index.compact()
    assert (report.splits_merged, report.splits_written) == (11, 4)
    merged = sorted((split.num_rows, str(split.sort_schema)) for split in index.splits())
    assert merged == [(2, "host|timestamp/V2")] + [(3, str(ss.METRICS))] * 3
    assert all(ss.verify(split.path).ok for split in index.splits())
    assert set(index.splits()) == {ss.read_metadata(path) for path in live_files(index)}
    assert stored(index) == before
    assert sorted(filter(None, column(index, "timeseries_id"))) == ids
    assert index.compact().splits_merged == 0


def test_compaction_takes_more_splits_than_one_merge_can(tmp_path):
    index = ss.Index.create(tmp_path, ss.METRICS)
    with index.appender() as appender:
        for sec in range(150):
            appender.append(points([sec]))
            appender.flush()
    index.compact()
    assert [split.num_rows for split in index.splits()] == [150]


def test_compaction_stops_at_the_target(create):
    index = create(target_split_size="100kB")
    for seed in range(12):
        index.append(noise(3000, seed))
    index.compact()
    sizes = [split.size_bytes for split in index.splits()]
    assert len(sizes) <= 5
    assert max(sizes) <= 100_000


def test_write_amplification_is_bounded(tmp_path):
    index = ss.Index.create(tmp_path, ss.METRICS)
    appended = rewritten = 0
    for seed in range(40):
        appended += index.append(noise(20_000, seed))[0].size_bytes
        rewritten += index.compact().bytes_written
    # Merging everything each time would rewrite every byte 20 times.
    assert rewritten < 6 * appended
    assert len(index.splits()) <= 5
    index.append(noise(10, 99))
    index.compact(full=True)
    assert len(index.splits()) == 1


def test_a_damaged_input_fails_compaction_and_replaces_nothing(index):
    splits = [index.append(points([sec]))[0] for sec in range(2)]
    Path(splits[1].path).write_bytes(b"x" * splits[1].size_bytes)
    with pytest.raises(ss.CorruptFileError, match=splits[1].split_id):
        index.compact()
    assert files(index) == live_files(index) == {split.path for split in splits}


def test_expiry_drops_whole_windows(index):
    index.append(points([1, DAY + 1, DAY + 5, 2 * DAY, None]))
    assert [split.num_rows for split in index.expire(T0 + DAY + 100)] == [1]
    assert [split.num_rows for split in index.expire("2023-12-11")] == [2]
    assert len(index.expire("2100-01-01")) == 1
    assert column(index, "timestamp") == [None]


def test_expiry_without_windows_drops_whole_splits(create):
    index = create(window=None)
    for secs in ([1, 2], [1, 9], [1, None]):
        index.append(points(secs))
    assert len(index.expire(T0 + 9)) == 1
    assert len(stored(index)) == 4


def test_gc_waits_for_the_grace_period_and_takes_only_our_files(index):
    first, second = (index.append(points([sec]))[0] for sec in range(2))
    foreign = {
        shutil.copy(first.path, Path(index.location, name))
        for name in ("data/01ARZ3NDEKTSV4RRFFQ69G5FAV.parquet", "tmp/.mine.parquet.abc.tmp")
    }
    index.compact()
    assert index.gc().files_deleted == 0
    size = first.size_bytes + second.size_bytes
    assert index.gc(grace=0) == ss.Collected(2, size, 0, 0, None, 0, 0)
    assert files(index) == live_files(index) | set(map(str, foreign))
    assert column(index, "value") == [0, 1]


def test_gc_spares_a_living_writer_whatever_the_grace(index, folder, metastore):
    with index.appender() as appender:
        appender.append(points([1]))
        appender.flush()
        assert ss.Index.open(folder, metastore=metastore).gc(grace=0).files_deleted == 0
    assert column(index, "value") == [1]


@pytest.mark.parametrize("run_rows", [1, 3, 40])
def test_a_merge_equals_one_sort_of_all_rows(tmp_path, run_rows):
    """Sorted inputs take the sorter's shortcut for runs, and null tags border on every value."""
    rng = np.random.default_rng(run_rows)
    index = ss.Index.create(tmp_path, "host|code|pod-|timestamp/V2")
    tables = []
    for part in range(4):
        series = np.repeat(rng.integers(1200, size=12_000 // run_rows), run_rows)
        tags = {
            "host": pa.array([f"h{n % 11}" for n in series], mask=series % 11 == 0),
            "code": pa.array(series % 3 // 2, mask=series % 3 == 0),
            "pod": pa.array([f"p{n}" for n in series], mask=series % 7 == 0),
        }
        tables.append(points(rng.permutation(12_000) * 4 + part, **tags))
        index.append(tables[-1])
    index.compact()
    order = [("host", "ascending"), ("code", "ascending"), ("pod", "descending")]
    expected = pa.concat_tables(tables).sort_by([*order, ("timestamp", "descending")])
    assert index.scan().read_all().equals(expected)


def test_gc_keeps_replaced_files_while_a_live_one_is_missing(index):
    index.append(points([1]))
    index.append(points([2]))
    index.compact()
    Path(index.splits()[0].path).unlink()
    with pytest.warns(ss.SortsplitWarning, match="missing or cut short"):
        assert index.gc(grace="0s").files_awaiting_repair == 2
    assert len(files(index)) == 2


def test_a_deleted_index_acknowledges_nothing(tmp_path):
    index = ss.Index.create(tmp_path / "gone", ss.METRICS)
    shutil.rmtree(tmp_path / "gone")
    with pytest.raises((ss.NotFoundError, ss.MetastoreError)):
        index.append(points([1]))


def test_a_mangled_url_is_not_taken_for_a_path(tmp_path):
    with pytest.raises(ss.ArgumentError, match="neither a postgresql") as caught:
        ss.Index.create(tmp_path, ss.METRICS, metastore=Path("postgresql://me:hunter2@127.0.0.1/x"))
    assert "hunter2" not in str(caught.value)


def test_repeats_are_dropped_however_many_rows_tie_in_the_order(tmp_path):
    index = ss.Index.create(
        tmp_path, "host/V2", duplicates="drop", options=ss.WriteOptions(row_group_rows=1000)
    )
    times = pa.array(range(5000), pa.timestamp("ms"))
    for rows in (5000, 4999):
        index.append(pa.table({"host": ["a"] * rows, "timestamp": times[:rows]}))
    index.compact(full=True)
    assert index.scan().read_all()["timestamp"].to_pylist() == times.to_pylist()
