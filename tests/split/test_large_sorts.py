"""Sorts that are long enough for several threads and several rounds, against pyarrow's."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sortsplit as ss
from sortsplit._arrow import as_arrow

ROWS = 120_000
LIMITS = np.iinfo("i8")


def staircase(random):
    """Strings that share ever longer starts, and some that differ only in trailing NULs."""
    texts = ["a" * (n // 4 * 3) + ["", "\0", "\0\0", "b"][n % 4] for n in range(720)]
    return pa.array(texts).take(random.integers(720, size=ROWS))


KEYS = {
    "near-unique": lambda r: pa.array(r.integers(ROWS, size=ROWS)),
    "all 64 bits": lambda r: pa.array(r.integers(LIMITS.min, LIMITS.max, size=ROWS)),
    "outliers": lambda r: pa.array(
        np.where(
            r.random(ROWS) < 0.01, r.choice([LIMITS.min, LIMITS.max], ROWS), r.permutation(ROWS)
        )
    ),
    "floats": lambda r: pa.array(r.standard_cauchy(ROWS)),
    "few floats": lambda r: pa.array(r.choice([-np.inf, -1e-300, 1.0, 1 + 2**-52], ROWS)),
    "falling": lambda r: pa.array(-np.arange(ROWS) // 2),
    "staircase": staircase,
    "long start": lambda r: pa.array([f"{'path/' * 15}{n}" for n in r.integers(ROWS, size=ROWS)]),
    "uuids": lambda r: pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(16), ROWS, [None, pa.py_buffer(r.bytes(16 * ROWS))]
    ).take(r.integers(ROWS, size=ROWS)),
}


@pytest.fixture(params=[1, 5])
def threads(request, set_threads):
    set_threads(request.param)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("has_nulls", [False, True])
@pytest.mark.parametrize("kind", KEYS)
def test_a_long_sort_has_pyarrows_order(kind, has_nulls, tmp_path):
    random = np.random.default_rng(len(kind))
    key = KEYS[kind](random)
    if has_nulls:
        key = key.take(pa.array(np.arange(ROWS), mask=random.random(ROWS) < 0.3))
    table = pa.table({"key": key, "next": random.normal(size=ROWS).round(1) + 0.0})
    table = table.append_column("row", pa.array(np.arange(ROWS)))
    table = pa.Table.from_batches(table.to_batches(7001))
    for sign, direction in [("+", "ascending"), ("-", "descending")]:
        schema = f"key{sign}|next-/V2"
        expected = pc.sort_indices(table, [("key", direction), ("next", "descending")])
        assert np.array_equal(ss.sort_indices(table, schema), expected)
        split = ss.write_split(table, tmp_path / f"{direction}.parquet", schema)
        assert pq.read_table(split.path).equals(table.take(expected))
        assert ss.verify(split.path).ok


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int8(), pa.string())])
def test_tiny_chunks_give_the_rows_of_one_chunk(kind, tmp_path):
    def chunk(start):
        hosts = pa.array([f"host-{start + n % 3}" for n in range(10)]).cast(kind)
        return pa.record_batch({"host": hosts, "value": range(start, start + 10)})

    table = pa.Table.from_batches(map(chunk, range(30_000, 0, -10)))
    table = table.replace_schema_metadata({"made by": "a test"})
    back = pq.read_table(ss.write_split(table, tmp_path / "split.parquet", "host/V2").path)
    assert back.to_pylist() == sorted(table.to_pylist(), key=lambda row: row["host"])
    assert back.schema.metadata[b"made by"] == b"a test"


def test_short_chunks_of_large_values_are_not_copied():
    batch = pa.record_batch({"key": range(10), "body": [b"x" * 20_000] * 10})
    table, before = pa.Table.from_batches([batch] * 3000), pa.total_allocated_bytes()
    handed_over = as_arrow(table)
    assert handed_over.num_rows == 30_000
    assert pa.total_allocated_bytes() - before < 1 << 20
