"""Deleting rows, and the dry run of expiry."""

import random
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from points import DAY, MAP, T0, files, live_files, points, rows, stored

import sortsplit as ss


def test_delete_rewrites_only_the_splits_that_hold_matching_rows(index):
    index.append(points([1, 2, 3], host=["a", "b", "c"]))
    (between,) = index.append(points([4, 5], host=["a", "c"]))
    index.append(points([DAY], host="b"))
    before, last = files(index), index.describe()["last_commit"]

    preview = index.delete('{host="b"}', dry_run=True)
    assert (preview.rows_deleted, preview.commit) == (2, None)
    assert str(preview) == "would delete 2 rows of 2 splits"
    assert files(index) == before

    done = index.delete('{host="b"}')
    assert (done.rows_deleted, done.splits_rewritten, done.splits_dropped) == (2, 1, 1)
    assert done.commit == last + 1 == index.describe()["last_commit"]
    assert f"restore({last})" in str(done)
    assert between in index.splits()
    assert stored(index) == rows(points([1, 3, 4, 5], host=["a", "c", "a", "c"]))
    assert index.delete('{host="b"}').commit is None


@pytest.mark.parametrize("layout", ["default", "quickwit"])
def test_delete_removes_exactly_what_a_scan_returns(tmp_path, layout):
    rng = random.Random(1)
    groups = None if layout == "quickwit" else 40
    options = ss.WriteOptions(layout=layout, row_group_rows=groups, page_rows=8)
    index = ss.Index.create(tmp_path, ss.METRICS, options=options, window="1h")
    for _ in range(4):
        tags = {tag: rng.choices(["a", "b", "c", None], k=200) for tag in ("host", "pod")}
        index.append(points(rng.choices(range(7200), k=200), **tags))
    for selector in ['{host="a",pod!="b"}', '{pod=~"a|c"}', None, '{host=""}', "cpu"]:
        start = T0 + rng.randrange(3000)
        query = {"start": start, "end": start + 2500}
        left, going = stored(index), stored(index, selector, **query)
        for row in going:
            left.remove(row)
        assert index.delete(selector, **query).rows_deleted == len(going) > 0
        assert stored(index) == left
    assert all(ss.verify(path).ok for path in live_files(index))


@pytest.mark.parametrize(
    ("selector", "times", "message"),
    [
        (None, {}, "needs a selector"),
        ("{}", {}, "needs a selector"),
        (None, {"end": 2024}, "is no date"),
        (None, {"start": "2024-02-01", "end": "2024-01-01"}, "swap them"),
        ('{hots!="a"}', {}, "every row would pass"),
    ],
)
def test_delete_refuses_what_may_be_a_mistake(tmp_path, selector, times, message):
    index = ss.Index.create(tmp_path, ss.METRICS)
    index.append(points([1, 2], host=["a", "b"]))
    with pytest.raises((ss.ArgumentError, ss.SelectorError), match=message):
        index.delete(selector, **times)
    assert len(stored(index)) == 2


@pytest.mark.parametrize("filler", [3, 3000])
def test_no_split_keeps_a_deleted_value_or_a_column_that_only_deleted_rows_had(tmp_path, filler):
    index = ss.Index.create(tmp_path, ss.METRICS, options=ss.WriteOptions(compression="none"))
    secs = [0, *range(1, filler), DAY]
    notes = pa.array(["secret-note", *(f"n{sec // 2}" for sec in secs[1:])]).dictionary_encode()
    table = points(
        secs,
        host=["secret-host"] + ["a"] * filler,
        note=notes,
        secret_list=[[1]] + [None] * filler,
        secret_column=["x"] + [None] * filler,
        attributes=pa.array([[("secret_key", "y")]] + [[]] * filler, MAP),
    )
    index.append(table)
    index.delete('{host="secret-host"}')
    index.gc(0)
    assert stored(index) == rows(table.slice(1))
    assert not [path for path in files(index) if b"secret" in Path(path).read_bytes()]
    assert not [
        name for path in files(index) for name in pq.read_schema(path).names if "secret" in name
    ]
    assert "secret" not in str(index.describe()["columns"])


def test_a_column_stays_while_another_window_has_values_in_it(index):
    index.append(points([1, 2, DAY], host=["a", "b", "b"], pod=["p", None, "q"]))
    (other,) = index.splits(start=T0 + DAY)
    index.delete('{host="a"}')
    assert other in index.splits()
    assert stored(index) == rows(points([2, DAY], host="b", pod=[None, "q"]))


def test_delete_reads_splits_from_before_a_column_widened(index):
    index.append(points([1, 2, 3], host=[9, 10, 11]))
    index.append(points([4], host="10"))
    assert index.delete('{host="10"}').rows_deleted == 2
    assert stored(index) == rows(points([1, 3], host=["9", "11"]))
    assert all(ss.verify(path).ok for path in live_files(index))


def test_damage_stops_only_the_work_on_its_own_window(tmp_path):
    index = ss.Index.create(tmp_path, ss.METRICS)
    for sec in range(2):
        index.append(points([sec, DAY + sec, DAY + sec, 2 * DAY + sec], host=["a", "a", "b", "a"]))
    damaged = index.splits(end=T0 + DAY)[0]
    Path(damaged.path).write_bytes(b"x" * damaged.size_bytes)
    with pytest.raises(ss.CorruptFileError, match=damaged.split_id):
        index.delete('{host="a"}')
    assert len(stored(index, start=T0 + DAY)) == 6
    with pytest.raises(ss.CorruptFileError, match="kept 2 splits from being merged"):
        index.compact()
    assert len(index.splits(start=T0 + DAY)) == 2
    assert index.delete('{host="b"}').rows_deleted == 2
    with pytest.raises(ss.CorruptFileError, match="kept 2 splits from being rewritten"):
        index.rewrite("timestamp/V2")
    assert {str(s.sort_schema) for s in index.splits(start=T0 + DAY)} == {"timestamp/V2"}
    assert len(stored(index, start=T0 + DAY)) == 4


def test_deletes_beside_appends_compaction_and_rewrites_lose_and_revive_nothing(index):
    hosts = [f"h{n}" for n in range(9)]
    table = points([n * DAY // 3 for n in range(9)], host=hosts)
    for number in range(3):
        index.append(table, batch_id=number)
    stop, failures, appended, deleted = threading.Event(), [], [], []
    orders = ["host|timestamp/V2", "timestamp/V2"]

    def repeat(work):
        try:
            while not stop.wait(0.02):
                work()
        except Exception as error:
            failures.append(error)

    def delete(some):
        deleted.extend(index.delete(f'{{host="{host}"}}').rows_deleted for host in some)

    works = [
        lambda: appended.append(index.append(points([len(appended)], host="late"))),
        lambda: index.compact() and index.gc("1m"),
        lambda: orders.reverse() or index.rewrite(orders[0]),
    ]
    others = [threading.Thread(target=repeat, args=[work]) for work in works]
    deleters = [threading.Thread(target=delete, args=[some]) for some in (hosts[:4], hosts[2:6])]
    for thread in others + deleters:
        thread.start()
    for thread in deleters:
        thread.join()
    stop.set()
    for thread in others:
        thread.join()
    assert failures == []
    assert (len(deleted), sum(deleted)) == (8, 18)
    late = rows(points(range(len(appended)), host="late"))
    assert stored(index) == sorted(rows(table.slice(6)) * 3 + late)


def test_expiry_has_a_dry_run_and_says_how_to_undo_it(index):
    index.append(points([1, DAY]))
    last = index.describe()["last_commit"]
    preview = index.expire(T0 + DAY, dry_run=True)
    assert str(preview).startswith("would expire 1 split (")
    assert len(index.splits()) == 2
    done = index.expire(T0 + DAY)
    assert done == preview
    assert len(index.splits()) == 1
    assert f"restore({last})" in str(done)
