"""History, restore, and what gc holds back and leaves behind."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from points import DAY, T0, column, files, live_files, points, stored

import sortsplit as ss


def test_history_counts_the_rows_that_came_and_went(index):
    began = datetime.now(UTC) - timedelta(seconds=1)
    index.append(points([1, 2, DAY], host=["a", "b", "a"]))
    index.append(points([3], host="a"))
    index.compact()
    index.delete('{host="b"}')
    index.expire(T0 + DAY)
    index.restore(3)
    history = index.history()
    assert [(c.number, c.operation, c.rows_added, c.rows_removed) for c in history] == [
        (1, "create", 0, 0),
        (2, "append", 3, 0),
        (3, "append", 1, 0),
        (4, "compact", 0, 0),
        (5, "delete", 0, 1),
        (6, "expire", 0, 2),
        (7, "restore", 3, 0),
    ]
    assert all(began < c.time <= datetime.now(UTC) and c.restorable for c in history)
    assert (index.history(2), index.history(0), history[-1].restored) == (history[-2:], [], 3)
    index.gc(0)
    assert [c.number for c in index.history() if c.restorable] == [1, 2, 3, 6, 7]


def test_restore_takes_back_rows_columns_settings_and_batch_ids(
    index, folder, metastore, new_metastore
):
    index.append(points([1], code=1), batch_id="first")
    before, reader = index.describe(), ss.Index.open(folder, metastore=metastore)
    index.set_schema("code|timestamp/V2")
    index.append(points([2], code="x", pod="p"), batch_id="second")
    index.rewrite(window="1h", rename={"code": "status"})
    later, rows_later = index.history()[-1].number, stored(reader)

    assert index.restore(2).number == later + 1
    changing = dict.fromkeys(["last_commit", "schema_history"])
    assert index.describe() | changing == before | changing
    assert column(reader, "code") == [1]
    assert index.schema_history()[-1].schema == ss.METRICS
    assert index.append(points([1], code=1), batch_id="first") == []
    assert index.append(points([3], code=3), batch_id="second") != []

    index.restore(later)
    assert stored(reader) == rows_later
    assert index.append(points([2], code="x", pod="p"), batch_id="second") == []
    assert stored(ss.Index.rebuild(folder, metastore=new_metastore())) == rows_later
    assert index.verify().problems == []


def test_a_backfill_loads_again_what_a_restore_undid(index, tmp_path):
    for n in (1, 2):
        (tmp_path / f"{n}.csv").write_text(f"metric_name,timestamp,value\nm,2024-01-01,{n}\n")
        ss.backfill(tmp_path / "*.csv", index)
    index.restore(2)
    assert column(index, "value") == [1]
    assert ss.backfill(tmp_path / "*.csv", index).rows_stored == 1
    assert column(index, "value") == [1, 2]


def test_a_restore_that_cannot_be_made_changes_nothing(index):
    index.append(points([1, DAY]))
    index.expire(T0 + DAY)
    index.gc(0)
    with pytest.raises(ss.NotFoundError, match="commit 2 cannot be restored"):
        index.restore(2)
    for number in (0, 4, -1, "last", 1.5):
        with pytest.raises(ss.ArgumentError, match=r"commit|number"):
            index.restore(number)
    assert (len(index.history()), column(index, "value")) == (3, [DAY])


def test_a_rebuilt_metastore_restores_from_the_files(index, folder, new_metastore):
    index.append(points([1, DAY]))
    index.expire(T0 + DAY)
    rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    rebuilt.restore(2)
    assert rebuilt.gc(0).files_deleted == 0
    assert column(rebuilt, "value") == [1, DAY]


def test_restore_and_gc_race_without_a_loser_in_between(index):
    with ThreadPoolExecutor(1) as pool:
        for turn in range(20):
            index.append(points([turn]))
            number = index.history(1)[0].number
            expected = stored(index)
            index.expire(T0 + DAY)
            collecting = pool.submit(index.gc, 0)
            # Some reads give gc a start of another length each time.
            for _ in range(turn):
                index.history(1)
            try:
                index.restore(number)
            except ss.NotFoundError:
                expected = []
            collecting.result()
            assert stored(index) == expected
    index.gc(0)
    assert files(index) == live_files(index)


def test_gc_says_what_it_holds_back_and_until_when(index):
    [old, _] = index.append(points([1, DAY]))
    index.expire(T0 + DAY)
    held = index.gc("2h")
    assert (held.files_deleted, held.files_held, held.bytes_held) == (0, 1, old.size_bytes)
    assert held.held_until == index.history()[-1].time + timedelta(hours=2)
    assert f"until {held.held_until:%Y-%m-%d %H:%M}" in str(held)
    assert json.dumps(held.to_dict())
    done = index.gc(0)
    assert (done.files_deleted, done.files_held, done.held_until) == (1, 0, None)


def holders(folder, secret):
    """The files that hold these bytes."""
    return [p.name for p in Path(folder).rglob("*") if p.is_file() and secret in p.read_bytes()]


@pytest.mark.parametrize("rebuilds", [False, True])
def test_after_gc_a_deleted_value_is_in_no_file(folder, rebuilds):
    options = ss.WriteOptions(compression="none")
    index = ss.Index.create(folder, "host|timestamp/V2", options=options)
    for n in range(60):
        index.append(points([n, n, DAY + n], host=["zz-secret", f"h{n}", "zz-secret"]))
        if n == 30:
            index.compact()
            index.gc(0)
    index.compact()
    index.delete('{host="zz-secret"}')
    assert any(name.startswith("metastore") for name in holders(folder, b"zz-secret"))
    if rebuilds:
        index.close()
        (folder / "metastore.sqlite").unlink()
        index = ss.Index.rebuild(folder)
    index.gc(0)
    assert holders(folder, b"secret") == []
    assert len(stored(index)) == 60


def test_the_commands(cli, folder):
    index = ss.Index.create(folder, ss.METRICS)
    index.append(points([1, DAY]))
    index.expire(T0 + DAY)
    assert "holds back 1 file (" in cli("index", "gc", folder).stdout
    assert "restored commit 2 as commit 4" in cli("index", "restore", folder, 2).stdout
    assert "restore of 2" in cli("index", "history", folder).stdout
    [last] = json.loads(cli("index", "history", folder, "--limit", 1, "--json").stdout)
    assert (last["number"], last["rows_added"]) == (4, 1)
    assert cli("index", "restore", folder, 9).exit_code == 2
