"""Verifying and repairing whole indexes."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from points import DAY, T0, column, files, live_files, points, stored
from test_index_metastore import log, sql

import sortsplit as ss


def flip_a_bit(path):
    content = bytearray(Path(path).read_bytes())
    chunk = pq.read_metadata(path).row_group(0).column(0)
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    content[start + chunk.total_compressed_size - 1] ^= 4
    Path(path).write_bytes(content)


def raise_its_version(path):
    content, count = re.subn(rb'(format_version":)\d', rb"\g<1>9", path.read_bytes())
    assert count
    path.write_bytes(content)


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:100])


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def filled(index):
    for n in range(3):
        index.append(points([n, DAY + n], host="a"), batch_id=f"batch-{n}")
    return index


def check_mended(folder, metastore, new_metastore, expected):
    """The damage is found and mended by a process that never saw the index whole."""
    damaged = ss.Index.open(folder, metastore=metastore, unchecked=True)
    assert not damaged.verify().ok
    repair = damaged.repair()
    assert (bool(repair.mended), repair.lost) == (True, [])
    index = ss.Index.open(folder, metastore=metastore)
    assert index.verify().problems == []
    assert str(index.repair()) == "nothing to repair"
    assert stored(index) == stored(ss.Index.rebuild(folder, metastore=new_metastore())) == expected
    assert index.append(points([1, DAY + 1], host="a"), batch_id="batch-1") == []


LOG_DAMAGE = {
    "a record is lost": lambda folder: log(folder)[2].unlink(),
    "the first is lost": lambda folder: log(folder)[0].unlink(),
    "the first is cut short": lambda folder: cut_short(log(folder)[0]),
    "the last is cut short": lambda folder: cut_short(log(folder)[-1]),
    "one is changed": lambda folder: replace_text(log(folder)[2], "batch-1", "batch-7"),
    "all are lost": lambda folder: shutil.rmtree(folder / "log"),
}


@pytest.mark.parametrize("damage", LOG_DAMAGE)
def test_the_log_is_mended_from_the_metastore(filled, folder, metastore, new_metastore, damage):
    expected, records = stored(filled), [path.read_bytes() for path in log(folder)]
    LOG_DAMAGE[damage](folder)
    check_mended(folder, metastore, new_metastore, expected)
    assert [path.read_bytes() for path in log(folder)] == records


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM sortsplit_splits WHERE commit_number = 3",
        "DELETE FROM sortsplit_marks",
        "DELETE FROM sortsplit_indexes",
        "DELETE FROM sortsplit_commits",
        "UPDATE sortsplit_splits SET metadata = '{' WHERE commit_number = 3",
        """UPDATE sortsplit_splits SET metadata = replace(metadata, '"cpu"', '"mem"')""",
        "UPDATE sortsplit_indexes SET settings = 'x'",
    ],
)
def test_the_metastore_is_mended_from_the_log(
    filled, folder, metastore, new_metastore, request, statement
):
    expected = stored(filled)
    sql(request, metastore, statement)
    check_mended(folder, metastore, new_metastore, expected)
    assert stored(filled, "cpu") == expected


@pytest.mark.parametrize("damage", [Path.unlink, cut_short, lambda p: p.write_bytes(b"x" * 9000)])
def test_the_commands_mend_an_index_that_does_not_open(cli, folder, damage):
    with ss.Index.create(folder, ss.METRICS) as index:
        index.append(points([1]))
    damage(folder / "metastore.sqlite")
    assert cli("index", "show", folder).exit_code != 0
    found = cli("index", "verify", folder, "--json")
    assert (found.exit_code, json.loads(found.stdout)["ok"]) == (1, False)
    assert "mended: " in cli("index", "repair", folder).stdout
    assert cli("index", "verify", folder).stdout == "ok: 3 commits and 1 split\n"
    assert column(ss.Index.open(folder), "value") == [1]


def test_a_commit_that_is_nowhere_is_not_guessed(filled, folder, new_metastore):
    log(folder)[2].unlink()
    damaged = ss.Index.open(folder, metastore=new_metastore(), unchecked=True)
    assert "no copy" in str(damaged.verify())
    with pytest.raises(ss.CorruptFileError, match="neither the log nor the metastore has commit 3"):
        damaged.repair()
    assert len(log(folder)) == 3


@pytest.mark.parametrize("damage", [Path.unlink, cut_short, flip_a_bit, raise_its_version])
def test_a_lost_split_is_taken_out(index, damage):
    index.append(points([DAY]))
    [split] = index.append(points([1, 2]), batch_id="b")
    damage(Path(split.path))
    [problem] = index.verify().problems
    assert split.split_id in problem
    assert len(stored(index, start=T0 + DAY)) == 1

    repair = index.repair()
    [lost] = repair.lost
    assert (lost.split_id, repair.rows_lost, repair.batch_ids) == (split.split_id, 2, ["b"])
    assert (lost.start.timestamp(), lost.end.timestamp()) == (T0 + 1, T0 + 3)
    assert json.dumps(repair.to_dict())
    assert (index.history()[-1].operation, index.history()[-1].rows_removed) == ("repair", 2)
    index.append(points([1, 2]), batch_id="b")
    index.gc(0)
    assert (index.verify().problems, files(index)) == ([], live_files(index))
    assert column(index, "value") == [1, 2, DAY]


def test_a_lost_split_stops_no_work_on_other_windows(filled, folder, new_metastore):
    filled.compact()
    first, second = sorted(filled.splits(), key=lambda split: split.time_range)
    content = Path(first.path).read_bytes()
    Path(first.path).unlink()
    with pytest.warns(ss.SortsplitWarning, match=first.split_id):
        collected = filled.gc(0)
    assert (collected.files_deleted, collected.files_awaiting_repair) == (3, 3)

    with pytest.warns(ss.SortsplitWarning, match=first.split_id):
        rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    for _ in ("from the metastore", "from the cache"):
        assert len(stored(rebuilt, '{host="a"}', start=T0 + DAY)) == second.num_rows
        with pytest.raises(ss.NotFoundError, match="repair"):
            stored(rebuilt, '{host="a"}', start=T0 + 2.5)
    with pytest.raises(ss.NotFoundError, match="repair"):
        rebuilt.delete('{host="a"}')

    Path(first.path).write_bytes(content)
    assert rebuilt.repair().lost == []
    assert len(stored(rebuilt, '{host="a"}')) == 6


def test_the_inputs_of_a_compaction_stand_in_for_its_lost_output(filled):
    expected = stored(filled)
    filled.compact()
    flip_a_bit(filled.splits()[0].path)
    repair = filled.repair()
    assert (repair.lost, len(filled.splits())) == ([], 4)
    assert "merged from are back" in str(repair)
    filled.gc(0)
    assert (stored(filled), filled.verify().problems) == (expected, [])


def test_files_of_others_are_named_and_left_alone(filled, folder):
    (folder / "data" / "other.parquet").write_text("x")
    with filled.appender() as appender:
        appender.append(points([9]))
        appender.flush()
        found = filled.verify()
    assert (found.ok, found.unknown_files) == (True, [str(folder / "data" / "other.parquet")])


def test_verify_sees_no_damage_in_the_work_of_others(index):
    def work():
        for n in range(15):
            index.append(points([n]))
            index.compact()
            index.gc(0)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            assert index.verify().problems == []
        working.result()


def test_a_bucket_is_verified_on_dask_and_repaired(minio, dask, tmp_path):
    place = {"metastore": tmp_path / "metastore", "storage_options": minio.options}
    index = ss.Index.create(f"{minio.url}/index", ss.METRICS, **place)
    splits = index.append(points([0, DAY, 2 * DAY]))
    index.append(points([1]))
    assert index.verify(executor=dask.get_executor()).num_splits == 4
    minio.client.delete_object(Bucket=minio.name, Key=f"index/data/{splits[1].split_id}.parquet")
    minio.client.put_object(Bucket=minio.name, Key=f"index/log/{3:020}.json", Body=b"{")
    damaged = ss.Index.open(index.location, unchecked=True, **place)
    assert len(damaged.verify(executor=dask.get_executor()).problems) == 2
    assert damaged.repair().rows_lost == 1
    assert (index.verify().problems, column(index, "value")) == ([], [0, 1, 2 * DAY])
