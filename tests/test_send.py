"""Sending an index's rows to another index."""

import collections
import json
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_fanout import batch, values

import sortsplit as ss

HOUR = 3_600_000
T0 = 19_700 * 24 * HOUR
pytestmark = pytest.mark.filterwarnings("ignore:.*(same rows|keeps its copy)")


def rows(index, *selector, **times):
    """Each row, with how often it is there."""
    found = index.scan(*selector, **times).read_all().to_pylist()
    present = ({k: v for k, v in row.items() if v is not None} for row in found)
    return collections.Counter(
        tuple(sorted((k, repr(v)) for k, v in row.items() if k != "timeseries_id"))
        for row in present
    )


def lines(rng, count):
    """Log lines of three days, many of them truly equal, and a few without a time."""
    times = [
        T0 + rng.randrange(12) * 6 * HOUR if rng.random() < 0.95 else None for _ in range(count)
    ]
    return pa.table(
        {
            "timestamp": pa.array(times, pa.timestamp("ms", "UTC")),
            "host": rng.choices("abc", k=count),
            "message": rng.choices(["up", "down", None], k=count),
        }
    )


def counts(report):
    (account,) = report
    assert report.ok
    return account.rows_delivered, account.rows_skipped


@pytest.fixture
def primary(tmp_path):
    return ss.Index.create(tmp_path / "primary", ss.METRICS)


def test_a_new_index_gets_copies_of_the_files_and_the_settings(primary, tmp_path):
    for number in range(3):
        primary.append(batch(number))
    assert counts(primary.send(tmp_path / "copy")) == (18, 0)
    copy = ss.Index.open(tmp_path / "copy")
    assert {s.split_id for s in copy.splits()} == {s.split_id for s in primary.splits()}
    commits = len(copy.history())
    assert counts(primary.send(copy)) == (0, 18)
    assert (rows(copy), len(copy.history())) == (rows(primary), commits)
    assert copy.verify().ok


@pytest.mark.parametrize("seed", range(6))
def test_any_sends_leave_each_row_as_often_as_the_sender_has_it(tmp_path, seed):
    rng = random.Random(seed)
    windows = rng.choices(["1d", "6h", None], k=2)
    source = ss.Index.create(tmp_path / "a", "host|timestamp/V2", window=windows[0])
    copy = ss.Index.create(tmp_path / "b", "timestamp|host/V2", window=windows[1])
    expected = collections.Counter()
    for _ in range(10):
        source.append(lines(rng, 40))
        rng.choice([source.compact, copy.compact, lambda: None])()
        selector = rng.choice([None, '{host="a"}', '{host=~"a|b"}', '{host!="a"}'])
        start = rng.choice([None, T0 + rng.randrange(40) * HOUR])
        end = rng.choice([None, T0 + rng.randrange(40, 72) * HOUR])
        wanted = rows(source, selector, start=start, end=end)
        lacking = (wanted - expected).total()
        report = source.send(copy, selector, start=start, end=end)
        assert counts(report) == (lacking, wanted.total() - lacking)
        expected |= wanted
        assert rows(copy) == expected
    source.send(copy)
    assert rows(copy) == rows(source)
    assert counts(copy.send(source))[0] == 0


def test_rows_are_the_same_under_wider_types(primary, tmp_path):
    copy = ss.Index.create(tmp_path / "copy", ss.METRICS)
    primary.append(batch(0, size=pa.array(range(6), pa.int32())))
    primary.send(copy, '{host="h0"}')
    later = batch(1, size=np.arange(6) / 2)
    times = later["timestamp"].cast(pa.timestamp("us", later["timestamp"].type.tz))
    copy.append(later.drop_columns("timestamp").append_column("timestamp", times))
    assert counts(primary.send(copy)) == (4, 2)
    assert values(copy) == list(range(12))


def test_an_index_that_drops_repeats_gets_each_row_once(primary, tmp_path):
    copy = ss.Index.create(tmp_path / "copy", ss.METRICS, duplicates="drop")
    primary.append(pa.concat_tables([batch(0), batch(0)]))
    for _ in range(2):
        primary.send(copy, '{host="h0"}')
    assert values(copy) == [0, 3]


def test_rows_that_were_deleted_come_back_from_a_copy(primary, tmp_path):
    primary.append(batch(0))
    primary.send(tmp_path / "copy")
    copy = ss.Index.open(tmp_path / "copy")
    primary.delete('{host=~"h.*"}')
    assert counts(copy.send(primary)) == (6, 0)
    copy.delete('{host=~"h.*"}')
    assert counts(primary.send(copy)) == (6, 0)
    assert values(copy) == values(primary) == list(range(6))


def test_sends_at_the_same_time_double_nothing(primary, tmp_path):
    primary.append(batch(0, rows=3000))
    copy = ss.Index.create(tmp_path / "copy", ss.METRICS)
    selectors = ['{host=~"h0|h1"}', '{host=~"h1|h2"}', None, None]
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda selector: primary.send(copy, selector), selectors))
    assert sum(report[0].rows_delivered for report in reports) == 3000
    assert rows(copy) == rows(primary)


def test_a_killed_send_is_finished_by_the_next(tmp_path):
    source = ss.Index.create(tmp_path / "source", "host|timestamp/V2", window="1h")
    times = pa.array(T0 + np.arange(1200) // 2 * HOUR, pa.timestamp("ms", "UTC"))
    source.append(pa.table({"timestamp": times, "host": ["a", "b"] * 600}))
    copy = ss.Index.create(tmp_path / "copy", "host|timestamp/V2", window="1h")
    command = [sys.executable, "-m", "sortsplit", "send", source.location, copy.location]
    with subprocess.Popen([*command, '{host="a"}']) as child:
        while not copy.splits() and child.poll() is None:
            time.sleep(0.005)
        child.kill()
    assert 0 < rows(copy).total() < 600
    subprocess.run(command, check=True, capture_output=True)
    assert rows(copy) == rows(source)


@pytest.mark.parametrize("is_lost", [False, True], ids=["new", "lost"])
@pytest.mark.parametrize("keeps_fanout", [False, True])
def test_a_filled_secondary_goes_on_without_doubles(primary, tmp_path, is_lost, keeps_fanout):
    place, file = tmp_path / "secondary", tmp_path / "a.parquet"
    pq.write_table(batch(0), file)
    fanout = ss.Fanout(primary, place, delivery="joined")
    ss.backfill(file, fanout if is_lost else primary).check()
    (fanout if is_lost else primary).append(batch(1))
    name = fanout.status()[0].destination
    if is_lost:
        shutil.rmtree(place)
    # This handle records what is owed, and delivers nothing.
    ss.Index._wrap(primary._inner.owing([name], False)).append(batch(2))
    primary.compact(full=True)
    fanout.send(place, '{host="h1"}')
    fanout.send(place)
    fanout = fanout if keeps_fanout else ss.Fanout(primary, place, delivery="joined")
    fanout.append(batch(3))
    assert values(ss.Index.open(place)) == list(range(24))
    report = fanout.reconcile()
    assert (report.ok, report[0].rows_stored) == (True, 24)
    fanout.unload(file)
    assert values(ss.Index.open(place)) == list(range(6, 24))


def test_a_backlog_that_is_redirected_to_a_filled_index_doubles_nothing(primary, tmp_path):
    owing = ss.Index._wrap(primary._inner.owing(["gone"], False))
    for number in range(3):
        owing.append(batch(number))
    primary.compact(full=True)
    primary.send(tmp_path / "new", '{host="h0"}')
    fanout = ss.Fanout(primary, tmp_path / "new")
    assert fanout.redirect("gone") == 18
    assert fanout.sync().ok
    assert fanout.reconcile().ok
    assert values(ss.Index.open(tmp_path / "new")) == list(range(18))


def test_rows_that_are_appended_during_a_delete_end_up_alike(primary, tmp_path):
    fanout, stop = ss.Fanout(primary, tmp_path / "secondary", delivery="joined"), threading.Event()
    fanout.append(batch(0))

    def append():
        number = 0
        while not stop.is_set():
            fanout.append(batch(number := number + 1))

    with ThreadPoolExecutor(1) as pool:
        appending = pool.submit(append)
        try:
            fanout.delete('{host="h0"}')
        finally:
            stop.set()
        appending.result()
    assert values(ss.Index.open(tmp_path / "secondary")) == values(primary)
    assert fanout.reconcile().ok


def test_what_cannot_take_the_rows_is_refused(primary, tmp_path, mock):
    primary.append(batch(0, extra=[1.5] * 6))
    with pytest.raises(ss.ArgumentError, match="same store"):
        primary.send(primary.location)
    with pytest.raises(ss.ArgumentError, match="RemoteWrite"):
        primary.send(ss.RemoteRead(mock.url))
    other = ss.Index.create(tmp_path / "other", ss.METRICS)
    other.append(batch(1, extra=[[1]] * 6))
    with pytest.raises(ss.SortsplitError, match='"extra"'):
        primary.send(other)
    assert values(other) == list(range(6, 12))


def test_the_command(cli, primary, tmp_path):
    primary.append(batch(0))
    end = batch(0)["timestamp"][3].value
    result = cli(
        "send", primary.location, tmp_path / "copy", '{host!="h1"}', "--end", end, "--json"
    )
    assert json.loads(result.stdout)["destinations"][0]["rows_delivered"] == 2
    assert values(ss.Index.open(tmp_path / "copy")) == [0, 2]


def test_an_index_in_a_bucket(primary, moto):
    for number in range(2):
        primary.append(batch(number))
    place, middle = f"{moto.url}/copy", batch(0)["timestamp"][3].value
    assert counts(primary.send(place, end=middle, storage_options=moto.options)) == (3, 0)
    assert counts(primary.send(place, storage_options=moto.options)) == (9, 3)
    assert rows(ss.Index.open(place, storage_options=moto.options)) == rows(primary)
