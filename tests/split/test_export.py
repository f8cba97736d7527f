"""What an export's files are. test_readers.py has other engines read them."""

import base64
import os
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .thrift import STRING, footer_of

ROWS = {"a": ["x", "x", "y"], "b": ["p", "q", "p"], "n": [3, 2, 1], "f": [0.5, 1.5, 2.5]}


def index_of(folder, schema="a|b/V2", **more):
    index = ss.Index.create(folder / "index", schema, window=None, **more)
    index.append(ROWS | {"gaps": ["u", None, "v"]})
    return index


def declared_order(path):
    file = pq.ParquetFile(path)
    keys = file.metadata.row_group(0).sorting_columns
    return [file.schema.column(key.column_index).name for key in keys]


@pytest.mark.parametrize(
    ("keys", "declared"),
    [
        ("a|b", ["a", "b"]),
        ("a|gaps|b", ["a"]),
        ("gaps|a", []),
        ("a|n|b", ["a"]),
        ("n|a", ["n", "a"]),
        ("a|f|b", ["a"]),
    ],
)
def test_an_export_declares_the_order_that_all_readers_handle(tmp_path, keys, declared):
    index = index_of(tmp_path, f"{keys}/V2")
    [split], [copy] = index.splits(), index.export(tmp_path / "out")
    assert (declared_order(split.path), declared_order(copy.path)) == (keys.split("|"), declared)
    assert ss.read_split(copy.path) == ss.read_split(split.path)
    assert ss.read_metadata(copy.path) == copy
    assert ss.verify(copy.path).ok
    chunks = pq.read_metadata(copy.path).row_group(0).to_dict()["columns"]
    assert all(chunk["statistics"]["has_min_max"] for chunk in chunks)


def test_writing_over_an_export_leaves_the_index_whole(tmp_path):
    index = index_of(tmp_path)
    before, [copy] = index.scan().read_all(), index.export(tmp_path / "out")
    pq.write_table(pa.table({"other": [1]}), copy.path)
    assert index.scan().read_all() == before
    with pytest.raises(ss.AlreadyExistsError, match="has been changed"):
        index.export(tmp_path / "out")
    assert index.export(tmp_path / "out", overwrite=True) == [copy]
    assert ss.read_split(copy.path).num_rows == 3


def test_a_hard_link_into_the_index_is_replaced_and_a_copy_is_kept(tmp_path):
    index = index_of(tmp_path)
    [split] = index.splits()
    link = tmp_path / "out" / Path(split.path).name
    link.parent.mkdir()
    os.link(split.path, link)
    index.export(link.parent)
    assert not link.samefile(split.path)
    inode = link.stat().st_ino
    index.export(link.parent)
    assert link.stat().st_ino == inode


def test_only_the_smallest_effort_chooses_byte_streams_and_no_export_has_them(tmp_path):
    values = np.random.default_rng(0).normal(100, 1, 20_000)
    table = {"a": ["x"] * len(values), "f": values}
    assert ss.write_split(table, tmp_path, "a/V2").columns[1].encoding == "plain"
    options = ss.WriteOptions(effort="smallest")
    index = ss.Index.create(tmp_path / "index", "a/V2", window=None, options=options)
    index.append(table)
    [split], [copy] = index.splits(), index.export(tmp_path / "out")
    assert (split.columns[1].encoding, copy.columns[1].encoding) == ("byte_stream_split", "plain")
    assert ss.read_split(copy.path) == ss.read_split(split.path)
    assert (copy.split_id, ss.verify(copy.path).ok) == (split.split_id, True)


def test_a_pinned_index_is_exported(tmp_path):
    pinned = Path(__file__).parents[1] / "pinned" / "v1" / "index"
    index = ss.Index.open(shutil.copytree(pinned, tmp_path / "index"))
    for split, copy in zip(index.splits(), index.export(tmp_path / "out"), strict=True):
        assert ss.read_split(copy.path) == ss.read_split(split.path)
        assert ss.verify(copy.path).ok


def test_a_split_that_declares_a_narrow_decimal_is_sound_and_its_export_does_not(tmp_path):
    index = ss.Index.create(tmp_path / "index", "a/V2", window=None)
    index.append({"a": ["x"], "price": pa.array([Decimal("1.50")], pa.decimal32(7, 2))})
    path = Path(index.splits()[0].path)
    narrow = pq.read_schema(path).set(1, pa.field("price", pa.decimal32(7, 2))).remove_metadata()
    with footer_of(path) as footer:
        keys, name, value = 5, 1, 2
        text = base64.b64encode(narrow.serialize())
        footer[keys][1].append({name: [STRING, b"ARROW:schema"], value: [STRING, text]})
    assert (ss.read_split(path).schema, ss.verify(path).problems) == (narrow, [])
    [copy] = index.export(tmp_path / "out")
    prices = ss.read_split(copy.path)["price"]
    assert (prices.type, prices.to_pylist()) == (pa.decimal128(7, 2), [Decimal("1.50")])
