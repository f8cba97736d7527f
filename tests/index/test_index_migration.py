"""An index of release 0.2.0, with a checkpoint, a batch id and an owed split, in each metastore."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from points import column, points
from test_index_metastore import log

import sortsplit as ss

PINNED = Path(__file__).parents[1] / "pinned/owed"


@pytest.fixture
def query(folder, metastore, request):
    """Puts the pinned index and its tables in place. The result gives the value of a statement."""
    shutil.copytree(PINNED / "index", folder)
    script = (PINNED / "metastore.sql").read_text()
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


def test_it_opens_whole_and_migrates_at_its_first_commit(query, folder, metastore, tmp_path):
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
