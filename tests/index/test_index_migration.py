"""Indexes of release 0.2.0, with checkpoints, batch ids and owed splits, in each metastore."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from points import column, points
from services import prompb
from test_index_metastore import log

import sortsplit as ss

TESTS = Path(__file__).parents[1]
PINNED = TESTS / "pinned/owed"


def copy_with(stored, folder, places):
    """Copy a stored folder, with this test's own paths and ports in its log and its tables."""
    shutil.copytree(stored, folder, dirs_exist_ok=True)
    for path in [*folder.glob("**/log/*.json"), *folder.glob("*.sql")]:
        text = path.read_text()
        for old, new in places.items():
            text = text.replace(old, new)
        path.write_text(text)


def fill(metastore, script, request):
    """Makes the tables that a script describes. The result gives the value of a statement."""
    if metastore.startswith("postgresql:"):
        postgres = request.getfixturevalue("postgres")
        postgres.sql(script, metastore)
        return lambda statement: postgres.sql(statement, metastore)
    with closing(sqlite3.connect(metastore)) as database:
        database.executescript(script)

    def query(statement):
        with closing(sqlite3.connect(metastore)) as database:
            return str(database.execute(statement).fetchone()[0])

    return query


def test_it_opens_whole_and_migrates_at_its_first_commit(folder, metastore, tmp_path, request):
    shutil.copytree(PINNED / "index", folder)
    query = fill(metastore, (PINNED / "metastore.sql").read_text(), request)
    with ss.Index.open(folder, metastore=metastore) as index:
        assert (column(index, "value"), index.verify().problems) == ([1, 2, 7], [])
        assert index.history()[1].rows_added is None
    assert query("SELECT version FROM sortsplit_version") == "1"

    with index:
        index.append(points([3]))
    # Each of these makes release 0.2.0 refuse: when it opens, when it has it open, and rebuilds.
    assert query("SELECT version FROM sortsplit_version") == "2"
    assert json.loads(query("SELECT settings FROM sortsplit_indexes"))[0] == 2
    assert json.loads(log(folder)[-1].read_text())["format_version"] == 2

    assert index.append(points([1]), batch_id="first") == []
    assert ss.backfill(shutil.copy(PINNED / "a.csv", tmp_path), index).rows_stored == 0
    [account] = ss.Fanout(index, []).status().accounts
    assert (account.rows_pending, index.gc(0).files_owed) == (1, 1)
    index.restore(2)
    assert (column(index, "value"), index.verify().problems) == ([7], [])
    index.close()


def test_deliveries_go_on_where_they_stopped(folder, metastore, tmp_path, mock, request):
    """Of the samples 0 to 11, the archive has two. The receiver rejected 4 and 5, and went down
    after 7. Compaction has since replaced the split that both are owed."""
    places = {"/FOLDER": str(tmp_path.resolve()), ":PORT": f":{mock.server_port}"}
    copy_with(TESTS / "pinned/half-sent", tmp_path, places)
    fill(metastore, (tmp_path / "metastore.sql").read_text(), request)

    def sent():
        series = [each for sent in mock.handled for each in prompb.written(sent.body)]
        return [ms // 1000 - 1_700_000_000 for _, samples, _ in series for ms, _ in samples]

    archive = ss.Index.rebuild(tmp_path / "archive")
    with archive, ss.Index.open(folder, metastore=metastore) as index:
        fanout = ss.Fanout(index, [archive, ss.RemoteWrite(mock.url)])
        assert [(a.rows_pending, a.rows_rejected) for a in fanout.status()] == [(10, 0), (4, 2)]
        index.gc(0)
        assert [(a.rows_pending, a.rows_rejected) for a in fanout.sync()] == [(0, 0), (0, 2)]
        assert sent() == [8, 9, 10, 11]
        fanout.sync(resend=True).check()
        assert sent() == [8, 9, 10, 11, 4, 5]
        assert column(archive, "value") == column(index, "value") == list(range(12))
        report = fanout.reconcile()
        assert (report.ok, [account.rows_delivered for account in report]) == (True, [12, 12])


def test_a_remote_read_goes_on_after_its_checkpoint(folder, metastore, prometheus):
    """The index has the first hour of ``up``, which holds one sample."""
    start, hour = 1_700_006_400_000, 3_600_000
    samples = [(start + 1, prompb.bits(1.0)), (start + hour, prompb.bits(2.0))]
    prompb.write(prometheus.write_url, prompb.time_series({"__name__": "up"}, samples))
    places = {":9090/": f":{urlsplit(prometheus.url).port}/"}
    copy_with(TESTS / "data/remote-read-0.2.0", folder, places)
    source = ss.RemoteRead(prometheus.url, "up", start=start, end=start + 2 * hour)
    with ss.Index.rebuild(folder, metastore=metastore) as index:
        assert [ss.backfill(source, index).check().rows_stored for _ in range(2)] == [1, 0]
        assert column(index, "value") == [1, 2]
