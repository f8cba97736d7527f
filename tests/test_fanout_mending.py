"""What deletes, unloads and rewrites mean for a fan-out's secondaries."""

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
