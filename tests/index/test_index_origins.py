"""Rows remember their source, and nothing that reads them sees it."""

import json
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from points import points, rows, stored

import sortsplit as ss

TABLES = [points([n * 10, n * 10 + 1] * 2, host=["a", "a", "b", "b"], code=n) for n in range(3)]


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{n}.parquet" for n in range(3)]
    for table, path in zip(TABLES, paths, strict=True):
        pq.write_table(table, path)
    return paths


def test_sources_outlast_widening_merges_rewrites_and_a_rebuild(
    index, folder, new_metastore, paths
):
    ss.backfill(paths[:2], index).check()
    ss.backfill(paths[2], index).check()
    index.append(points([5], host="a", code="text"))
    assert index.compact().splits_written == 1
    index.rewrite("code|timestamp/V2", rename={"host": "node"})
    index.delete('{node="b"}')
    rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    rebuilt.unload(paths[1])
    left = rebuilt.scan().read_all()
    assert sorted(left["value"].to_pylist()) == [0, 1, 5, 20, 21]


@pytest.mark.parametrize("row_group_rows", [None, 3, 4])
@pytest.mark.parametrize("groups", ["01 2 345", "345 01 2", "02 13 45"])
def test_merges_keep_the_source_of_each_scrape(tmp_path, groups, row_group_rows):
    options = ss.WriteOptions(row_group_rows=row_group_rows)
    index = ss.Index.create(tmp_path / "index", ss.METRICS, options=options)
    for n in range(7):
        scrape = points([n * 10, n * 10 + 1, n * 10 + 2, n * 10], host=list("abcd"), values=[n] * 4)
        pq.write_table(scrape, tmp_path / f"{n}.parquet")
    for batch in (groups.split(), ["6"]):
        for group in batch:
            ss.backfill([tmp_path / f"{n}.parquet" for n in group], index).check()
        assert index.compact(full=True).splits_written == 1
        assert index.verify().problems == []
    left = set(range(7))
    for n in (2, 0, 6, 4):
        assert index.unload(tmp_path / f"{n}.parquet").rows_removed == 4
        left.remove(n)
        assert sorted(index.scan().read_all()["value"].to_pylist()) == sorted([*left] * 4)


def test_no_reader_sees_the_sources(tmp_path, paths):
    loaded, plain = (ss.Index.create(tmp_path / name, ss.METRICS) for name in ("loaded", "plain"))
    ss.backfill(paths, loaded).check()
    plain.append(pa.concat_tables(TABLES))
    (split,), (twin,) = loaded.splits(), plain.splits()
    (copy,) = loaded.export(tmp_path / "export")
    expected = pq.read_table(twin.path)
    assert loaded.scan().read_all() == plain.scan().read_all()
    assert loaded.to_pyarrow_dataset().to_table() == plain.to_pyarrow_dataset().to_table()
    for path in (split.path, copy.path):
        assert pq.read_table(path) == expected
        assert duckdb.read_parquet(path).columns == expected.column_names
        assert ss.verify(path).ok


def test_a_damaged_record_of_sources_is_found_and_unloads_nothing(tmp_path, paths):
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    ss.backfill(paths, index).check()
    path = Path(index.splits()[0].path)
    _, end = json.loads(pq.read_metadata(path).metadata[b"sortsplit_sources"])
    damaged = bytearray(path.read_bytes())
    damaged[end - 5] ^= 1
    path.write_bytes(damaged)
    assert "sources" in ss.verify(path).problems[0]
    with pytest.raises(ss.CorruptFileError, match="sources"):
        index.unload(paths[0])
    assert stored(index) == rows(pa.concat_tables(TABLES))
