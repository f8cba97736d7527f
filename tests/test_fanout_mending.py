"""What deletes, unloads and rewrites mean for a fan-out's secondaries."""

import os
import shutil

import pyarrow.parquet as pq
import pytest
from test_fanout import batch, values

import sortsplit as ss


@pytest.fixture
def primary(tmp_path):
    return ss.Index.create(tmp_path / "primary", ss.METRICS)


@pytest.fixture
def secondary(tmp_path):
    return ss.Index.create(tmp_path / "secondary", ss.METRICS)


def test_a_delete_reaches_secondary_indexes_and_rows_that_they_were_still_owed(primary, secondary):
    fanout = ss.Fanout(primary, secondary)
    for number in range(2):
        fanout.append(batch(number))
    assert fanout.delete('{host="h0"}', dry_run=True).rows_deleted == 4
    assert fanout.delete('{host="h0"}').rows_deleted == 4
    assert values(secondary) == values(primary) == [n for n in range(12) if n % 3]
    assert len(fanout.select('{host="h0"}')) == 0
    report = fanout.reconcile()
    assert report.ok
    assert (report[0].rows_delivered, report[0].rows_stored) == (12, 8)


def test_a_delete_changes_nothing_while_a_secondary_index_is_out_of_reach(primary, secondary):
    with ss.Fanout(primary, secondary.location) as fanout:
        fanout.append(batch(0))
    shutil.rmtree(secondary.location)
    with pytest.raises(ss.DeliveryError, match="nothing was changed"):
        ss.Fanout(primary, secondary.location).delete('{host="h0"}')
    assert len(values(primary)) == 6
    with pytest.warns(ss.SortsplitWarning, match="keeps its copy"):
        assert primary.delete('{host="h0"}').rows_deleted == 2


def test_new_labels_and_windows_reach_secondary_indexes(primary, secondary):
    fanout = ss.Fanout(primary, secondary, delivery="joined")
    fanout.append(batch(0))
    fanout.rewrite(rename={"host": "node"}, window="1h")
    assert secondary.label_names() == primary.label_names() == ["__name__", "node"]
    assert secondary.window == primary.window
    assert len(fanout.select()) == 3
    assert fanout.reconcile().ok


def test_an_owed_split_keeps_a_column_that_the_primary_has_dropped(primary, secondary):
    owing = ss.Index._wrap(primary._inner.owing([secondary.location], False))
    owing.append(batch(0, pod=["p"] * 6))
    primary.rewrite(drop=["pod"])
    assert ss.Fanout(primary, secondary).sync().ok
    assert secondary.label_values("pod") == ["p"]


def test_the_commands_take_secondaries(cli, primary, secondary):
    ss.Fanout(primary, secondary, delivery="joined").append(batch(0))
    also = ["--also", secondary.location]
    assert cli("index", "delete", primary.location, '{host="h0"}', *also).exit_code == 0
    assert cli("index", "rewrite", primary.location, "--drop", "host", *also).exit_code == 0
    assert (values(secondary), secondary.label_names()) == ([1, 2, 4, 5], ["__name__"])


def test_a_secondary_that_was_away_replaces_and_unloads_in_the_primarys_order(
    primary, secondary, tmp_path
):
    first, second = tmp_path / "first.parquet", tmp_path / "second.parquet"
    # This handle records what is owed, and delivers nothing.
    owing = ss.Index._wrap(primary._inner.owing([secondary.location], False))
    pq.write_table(batch(0), first)
    pq.write_table(batch(1), second)
    ss.backfill([first, second], owing).check()
    pq.write_table(batch(2), first)
    ss.backfill(first, owing, changed="replace").check()
    owing.unload(second)
    ss.backfill(second, owing).check()
    rebuilt = ss.Index.rebuild(primary.location, metastore=tmp_path / "new.sqlite")
    assert rebuilt.verify().ok

    fanout = ss.Fanout(primary, secondary)
    assert fanout.sync().ok
    assert values(secondary) == values(primary) == list(range(6, 18))
    fanout.unload(first)
    assert fanout.sync().ok
    assert values(secondary) == list(range(6, 12))
    report = fanout.reconcile()
    assert report.ok
    assert (report[0].rows_delivered, report[0].rows_stored) == (24, 6)


def load(source, fanout, **options):
    ss.backfill(source, fanout, **options).check()
    assert fanout.reconcile().ok


def write_lines(path, numbers):
    lines = (f"{1706702400 + n},cpu,{'h' * 200},{n}.0\n" for n in numbers)
    path.write_text("timestamp,metric_name,host,value\n" + "".join(lines))


def last_commit(index):
    return index.history(1)[0].number


def test_a_reload_after_a_repair_doubles_nothing(primary, secondary, tmp_path):
    fanout, path = ss.Fanout(primary, secondary), tmp_path / "a.csv"
    write_lines(path, [0, 1, 200_000])
    load(path, fanout)
    os.remove(primary.splits()[0].path)
    assert primary.repair().lost
    load(path, fanout)
    assert values(secondary) == values(primary) == [0, 1, 200_000]


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("a.csv", range(2000)),
        ("moved.csv", range(2000)),
        ("moved.csv", range(2100)),
        ("a.csv", range(5, 9)),
    ],
    ids=["same", "moved", "moved and grown", "mended"],
)
def test_a_reload_after_a_restore_doubles_nothing(primary, secondary, tmp_path, name, numbers):
    fanout = ss.Fanout(primary, secondary)
    write_lines(tmp_path / "a.csv", range(2000))
    write_lines(tmp_path / "other.csv", [9000, 9001])
    load([tmp_path / "a.csv", tmp_path / "other.csv"], fanout)
    for _ in range(2):
        primary.restore(1)
    os.remove(tmp_path / "a.csv")
    write_lines(tmp_path / name, numbers)
    load(tmp_path / name, fanout)
    assert values(primary) == list(numbers)
    # The secondary keeps what has not been loaded again.
    assert values(secondary) == [*numbers, 9000, 9001]
    assert primary.verify().ok


@pytest.mark.parametrize("later", [range(6), range(1, 5)], ids=["grown", "replaced"])
@pytest.mark.parametrize("is_redone", [False, True])
def test_a_restore_to_an_earlier_state_of_a_source_doubles_nothing(
    primary, secondary, tmp_path, later, is_redone
):
    fanout, path, commits = ss.Fanout(primary, secondary), tmp_path / "a.csv", []
    for numbers in (range(3), later):
        write_lines(path, numbers)
        load(path, fanout, changed="replace")
        commits.append(last_commit(primary))
    for commit in commits[: 1 + is_redone]:
        primary.restore(commit)
    write_lines(path, [*later, 7])
    load(path, fanout, changed="replace")
    assert values(secondary) == values(primary) == [*later, 7]


def test_a_new_log_under_an_undone_name_leaves_the_old_one_in_the_secondary(
    primary, secondary, tmp_path
):
    fanout, path = ss.Fanout(primary, secondary), tmp_path / "app.csv.1"
    write_lines(path, range(3))
    load(path, fanout, format="csv")
    primary.restore(1)
    write_lines(path, range(3, 6))
    load(path, fanout, format="csv")
    assert (values(primary), values(secondary)) == ([3, 4, 5], list(range(6)))


def test_a_reload_with_other_types_replaces_all_that_a_secondary_had(primary, secondary, tmp_path):
    fanout, path = ss.Fanout(primary, secondary), tmp_path / "a.parquet"
    for extra in ([[1]] * 6, [1.5] * 6):
        primary.restore(1)
        pq.write_table(batch(0, extra=extra), path)
        load(path, fanout)
    assert secondary.scan().read_all() == primary.scan().read_all()


@pytest.mark.parametrize("batch_id", ["first", None])
@pytest.mark.parametrize("undo", ["restore", "repair", "restore both", "restore while away"])
def test_an_append_that_is_made_again_is_in_a_secondary_once(primary, secondary, batch_id, undo):
    fanout = ss.Fanout(primary, secondary, delivery="joined")
    owing = ss.Index._wrap(primary._inner.owing([secondary.location], False))
    (owing if undo == "restore while away" else fanout).append(batch(0), batch_id=batch_id)
    if undo == "repair":
        os.remove(primary.splits()[0].path)
        primary.repair()
    else:
        primary.restore(1)
    if undo == "restore both":
        secondary.restore(1)
    fanout.append(batch(0), batch_id=batch_id)
    assert values(secondary) == values(primary) == list(range(6))
    fanout.append(batch(0), batch_id="on purpose")
    assert values(secondary) == values(primary) == sorted([*range(6)] * 2)
    assert fanout.reconcile().ok
    assert secondary.verify().ok


def test_rows_do_not_overtake_a_rejected_replace(primary, secondary, tmp_path):
    fanout, path = ss.Fanout(primary, secondary), tmp_path / "a.parquet"
    secondary.append(batch(9, extra=[[1]] * 6))
    for table in (batch(0), batch(1, extra=[1.5] * 6)):
        pq.write_table(table, path)
        ss.backfill(path, fanout, changed="replace")
    ss.Index._wrap(primary._inner.owing([secondary.location], False)).append(batch(2))
    account = fanout.sync()[0]
    assert (account.rows_rejected, account.rows_pending) == (6, 6)
    secondary.delete(start=batch(9)["timestamp"][0].as_py())
    assert fanout.sync(resend=True).ok
    assert values(secondary) == values(primary) == list(range(6, 18))
