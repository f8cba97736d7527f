"""Checkpoints of the log, which keep the cost of an index's age down."""

import shutil

import pytest
from points import DAY, T0, column, files, live_files, points, stored
from test_index_metastore import log, proxied  # noqa: F401

import sortsplit as ss


def age(index, commits):
    """Makes quick commits up to this number, which leave the rows as they are."""
    for number in range(index.history(1)[0].number, commits):
        index.set_schema(f"host|tag{number % 2}|timestamp/V2")


pytestmark = pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")


def checkpoints(folder):
    return sorted((folder / "log-checkpoints").iterdir())


def test_requests_do_not_grow_with_the_number_of_commits(proxied, tmp_path):  # noqa: F811
    place, proxy = proxied
    index = ss.Index.create(schema=ss.METRICS, metastore=tmp_path / "metastore", **place)
    index.append(points([1]))

    def costs(commits):
        age(index, commits)
        calls = [
            lambda: ss.Index.open(metastore=tmp_path / "metastore", **place),
            lambda: index.gc(0),
            lambda: ss.Index.rebuild(metastore=tmp_path / str(commits), **place),
        ]
        counts = []
        for call in calls:
            proxy.requests = []
            call()
            counts.append(len(proxy.requests))
            assert not [r for r in proxy.requests if r.path.endswith(("%2Flog%2F", "/log/"))]
        return counts

    young = costs(103)
    assert costs(203) == young
    assert max(young) < 20


@pytest.fixture
def old(index, folder, tmp_path):
    """An index with batch ids, an owed split and a removed one before its checkpoints."""
    (tmp_path / "a.csv").write_text("metric_name,timestamp,value\nm,2024-01-01,7\n")
    ss.backfill(tmp_path / "a.csv", index)
    ss.Index._wrap(index._inner.owing(["far"], False)).append(points([1]))
    index.append(points([2, DAY]), batch_id="b")
    index.expire(T0 + DAY)
    age(index, 155)
    assert [int(path.stem) for path in checkpoints(folder)] == [100, 150]
    return index


def test_a_rebuild_from_a_checkpoint_has_everything(old, folder, new_metastore, tmp_path):
    hidden = shutil.copytree(folder / "log", tmp_path / "hidden")
    for record in log(folder)[1:149]:
        record.unlink()
    rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    assert rebuilt.describe() | {"metastore": 0} == old.describe() | {"metastore": 0}
    assert rebuilt.splits() == old.splits()
    assert rebuilt.append(points([2, DAY]), batch_id="b") == []
    assert ss.backfill(tmp_path / "a.csv", rebuilt).rows_stored == 0
    held = rebuilt.gc()
    assert (held.files_held, held.files_owed) == (2, 1)

    shutil.copytree(hidden, folder / "log", dirs_exist_ok=True)
    assert (rebuilt.history(), rebuilt.verify().problems) == (old.history(), [])
    rebuilt.restore(4)
    assert column(rebuilt, "value") == [1, 2, 7, DAY]


def test_a_metastore_that_is_far_behind_jumps_to_a_checkpoint(index, folder, new_metastore):
    index.append(points([1, DAY]))
    behind = ss.Index.rebuild(folder, metastore=new_metastore())
    assert len(stored(behind)) == 2
    index.expire(T0 + DAY)
    age(index, 52)
    behind.append(points([DAY + 1]))
    assert column(behind, "value") == [DAY, DAY + 1]
    behind.gc(0)
    assert (files(behind), behind.verify().problems) == (live_files(behind), [])


def test_a_damaged_checkpoint_is_passed_over_and_mended(old, folder, new_metastore):
    newest = checkpoints(folder)[-1]
    newest.write_text(newest.read_text().splitlines()[0])
    assert stored(ss.Index.rebuild(folder, metastore=new_metastore())) == stored(old)
    assert newest.name in old.verify().problems[0]
    old.repair()
    assert (old.verify().problems, int(checkpoints(folder)[-1].stem)) == ([], 155)


def test_a_checkpoint_stands_in_for_a_record_that_is_nowhere(old, folder, new_metastore):
    log(folder)[2].unlink()
    rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    assert not rebuilt.verify().ok
    assert rebuilt.repair().lost == []
    assert (rebuilt.verify().problems, rebuilt.history()[2].operation) == ([], "lost")
    with pytest.raises(ss.CorruptFileError, match="commit 3 was lost"):
        rebuilt.restore(20)
    assert stored(rebuilt) == stored(old)
