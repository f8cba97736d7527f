import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from services import unavailable

import sortsplit as ss

SCRIPT = Path(__file__).with_name("readers.py")
SCHEMA = "tag|int|row/V2"
TEXTS, INTEGERS, FLOATS = ["tag", "text"], ["int", "wide", "small", "timestamp"], ["float", "f32"]
CHOICES = {
    "default": {},
    "smallest": {"effort": "smallest"},
    "bloom": {"bloom_filters": ["tag", "int"], "row_group_rows": 700},
    "plain": {"encodings": dict.fromkeys(TEXTS + INTEGERS + FLOATS, "plain"), "compression": "lz4"},
    "dictionary": {
        "encodings": dict.fromkeys([*TEXTS, *INTEGERS, *FLOATS, "unset", "uuid"], "dictionary")
    },
    "delta": {"encodings": dict.fromkeys(TEXTS + INTEGERS, "delta")},
    "split": {
        "encodings": dict.fromkeys(FLOATS, "byte_stream_split")
        | dict.fromkeys(TEXTS, "delta_length")
    },
}


def with_maps(table):
    maps = [[("a", "1"), ("b", "2")], None, [("c", "3")]]
    kind = pa.map_(pa.string(), pa.string())
    return table.append_column("map", pa.array(maps, kind).take(np.arange(len(table)) // 1000))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("readers"), np.random.default_rng(0), 3000
    gaps = (random.random(rows) < 0.1) | (np.arange(rows) > 2500)
    table = pa.table(
        {
            "row": np.arange(rows),
            "tag": pa.array([f"tag-{n}" for n in random.integers(9, size=rows)], mask=gaps),
            "text": pa.array([f"{n:x}" for n in random.integers(900, size=rows)], mask=gaps),
            "int": pa.array(random.integers(-3, 3, rows), mask=gaps),
            "wide": pa.array(random.integers(-(2**63), 2**63, rows), mask=gaps),
            "cycle": np.tile(random.integers(-(2**40), 2**40, 100), rows // 100),
            "small": random.integers(-(2**31), 2**31, rows, dtype="i4"),
            "float": np.where(np.arange(rows) % 97 == 96, np.nan, 3.0),
            "f32": pa.array(random.normal(size=rows).astype("f4"), mask=gaps),
            "unset": pa.nulls(rows, pa.string()),
            "uuid": pa.array([random.bytes(16) for _ in range(rows)], pa.binary(16), mask=gaps),
            "flag": pa.array(random.random(rows) < 0.5, mask=gaps),
            "timestamp": pa.array(random.integers(2**40, 2**40 + 10**6, rows), pa.timestamp("ms")),
        }
    )
    for name, choice in CHOICES.items():
        options = ss.WriteOptions(**choice, page_rows=None if name == "default" else 200)
        ss.write_split(table, folder / f"{name}.parquet", SCHEMA, options=options)
        with pa.ipc.new_file(folder / f"{name}.arrow", table.schema) as file:
            file.write_table(ss.sort(table, SCHEMA).cast(table.schema))
    mapped = with_maps(table.select(["row"]))
    ss.write_split(mapped, folder / "maps.parquet", "row/V2")
    with pa.ipc.new_file(folder / "maps.arrow", mapped.schema) as file:
        file.write_table(mapped)
    return folder


def test_long_repeating_times_are_read_by_all(tmp_path):
    """They get delta blocks far longer than other writers use."""
    rows, random = 30_000, np.random.default_rng(0)
    times = np.tile(random.integers(9000, 11_000, 3000).cumsum(), 10)
    table = pa.table(
        {"row": np.arange(rows), "tag": ["a"] * rows, "int": times, "float": np.ones(rows)}
    )
    split = ss.write_split(table, tmp_path / "t.parquet", "row/V2")
    assert (split.columns[2].encoding, split.columns[2].size_bytes < 15_000) == ("delta", True)
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as file:
        file.write_table(table)
    for python in filter(None, [sys.executable, os.environ.get("SORTSPLIT_OLD_READERS")]):
        read_with(python, tmp_path)


def read_with(python, folder):
    done = subprocess.run([python, SCRIPT, folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    count, *versions = done.stdout.split()
    assert int(count) == len(list(folder.glob("*.arrow"))) > 0
    return versions


def test_current_readers_give_right_answers(folder):
    assert read_with(sys.executable, folder)[0] == pa.__version__


def test_old_readers_give_right_answers(folder):
    python = os.environ.get("SORTSPLIT_OLD_READERS")
    if not python:
        unavailable("SORTSPLIT_OLD_READERS does not name a Python with the old readers")
    assert read_with(python, folder) == ["17.0.0", "1.20.0", "1.1.3", "45.2.0"]


def test_duckdb_finds_the_bloom_filter_right(folder):
    def excluded(value):
        probe = "select bloom_filter_excludes from parquet_bloom_probe(?, 'tag', ?) limit 1"
        return duckdb.connect().execute(probe, [str(folder / "bloom.parquet"), value]).fetchone()[0]

    assert (excluded("tag-0"), excluded("tag-0x")) == (False, True)
