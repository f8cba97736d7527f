"""Maps of strings come back as they went in, whichever way they are encoded."""

import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

MAPS = [
    [("a", "1")],
    [("a", "1"), ("b", "")],
    [("b", ""), ("a", "1")],
    [("é" * 80, "x" * 200)],
    [(f"key{n}", f"value{n}") for n in range(300)],
]
ODD = [None, [], [("a", "1"), ("c", None)]]


@pytest.mark.parametrize("seed", range(30))
def test_maps_follow_their_rows(tmp_path, seed):
    rng = random.Random(seed)
    pool = rng.sample(MAPS, rng.randint(0, 5)) + rng.sample(ODD, rng.randint(0, 2)) or MAPS
    maps = [rng.choice(pool) for _ in range(rng.choice([1, 300, 3000]))]
    has_null_value = ODD[2] in pool
    kind = pa.map_(pa.string(), pa.field("value", pa.string(), has_null_value or seed % 2))
    field = pa.field("attributes", kind, None in pool or seed % 3)
    table = pa.table({"row": range(len(maps))}).append_column(field, pa.array(maps, kind))
    table = pa.Table.from_batches(table.to_batches(170))
    options = ss.WriteOptions(page_rows=rng.choice([None, 64]), row_group_rows=1000)
    schema = rng.choice(["timeseries_id|row/V2", "row-/V2"])
    path = ss.write_split(table, tmp_path / "t.parquet", schema, options=options).path

    assert ss.verify(path).problems == []
    for read in (pq.read_table(path), ss.read_split(path), pa.table(duckdb.read_parquet(path))):
        assert read.sort_by("row")["attributes"].to_pylist() == maps
    assert len(pl.read_parquet(path)) == len(maps)
    chosen = ss.read_split(path, '{a="1"}').sort_by("row")["attributes"].to_pylist()
    assert chosen == [each for each in maps if each and ("a", "1") in each]
