import json
import math
import re
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .reference import AWKWARD, comparable, naive_order, random_schema, random_table, rechunked

OPTIONS = [
    {},
    {"page_rows": 7, "row_group_rows": 300},
    {"effort": "smallest"},
    {"compression": "snappy", "page_rows": 129},
    {"compression": "gzip", "compression_level": 1},
    {"compression": "lz4", "bloom_filters": ["text", "i32", "money"]},
    {"compression": "none"},
]


@pytest.mark.parametrize("seed", range(28))
def test_random_tables_come_back_sorted_and_verify(tmp_path, seed):
    table, options = random_table(seed, 1 + seed * 60), ss.WriteOptions(**OPTIONS[seed % 7])
    schema = random_schema(seed, table)
    split = ss.write_split(rechunked(table, seed), tmp_path / "s.parquet", schema, options=options)
    stored = pq.read_table(split.path)
    assert stored.schema == table.schema
    assert comparable(stored) == comparable(table.take(naive_order(table, schema)))
    assert ss.verify(split.path).problems == []
    assert ss.read_metadata(split.path) == split
    assert split.size_bytes == (tmp_path / "s.parquet").stat().st_size


def test_the_footer_agrees_with_the_returned_metadata(tmp_path):
    table = ss.sample_metrics(3000).replace_schema_metadata({"owner": "ops"})
    schema = "m=metric_name|zone|host-|timeseries_id|timestamp&service|value/V2"
    split = ss.write_split(table, tmp_path / "s.parquet", schema)
    file = pq.ParquetFile(split.path)
    keys, hosts = file.metadata.metadata, pc.min_max(table["host"])
    assert keys[b"sort_schema"].decode() == str(split.sort_schema) == schema
    assert json.loads(keys[b"schema_column_min_values"]) == split.min_values
    assert json.loads(keys[b"schema_column_max_values"]) == split.max_values
    assert json.loads(keys[b"schema_column_regexes"]) == split.regexes
    assert split.min_values[:4] == ["bytes_in_total", None, hosts["min"].as_py(), None]
    assert split.max_values[-1] == pc.max(table["value"]).as_py()
    assert [regex is not None for regex in split.regexes] == [1, 0, 1, 0, 0, 1, 0]
    assert split.time_range == tuple(pc.min_max(table["timestamp"]).as_py().values())
    assert split.first_key[:3] == ["bytes_in_total", None, hosts["max"].as_py()]
    assert file.schema_arrow.names == [*table.column_names, "timeseries_id"]
    assert file.schema_arrow.metadata[b"owner"] == b"ops"
    group = file.metadata.row_group(0)
    declared = [(c.column_index, c.descending, c.nulls_first) for c in group.sorting_columns]
    assert declared == [(0, False, False), (5, True, False), (8, False, False), (6, True, False)]
    for number, column in enumerate(split.columns):
        chunk = group.column(number)
        assert (chunk.compression, chunk.has_offset_index) == ("ZSTD", True)
        assert column.size_bytes == chunk.total_compressed_size


@pytest.mark.parametrize(
    ("values", "kind", "bounds"),
    [
        ([1, 2**63 + 1], pa.uint64(), [1, 2**63 + 1]),
        ([-math.inf, math.inf], pa.float64(), ["-Infinity", "Infinity"]),
        ([math.nan, 0.5], pa.float32(), [0.5, "NaN"]),
        ([b"\xff\0", b"\x01"], pa.binary(), ["01", "ff00"]),
        ([b"\xff\0", b"\x01\x01"], pa.binary(2), ["0101", "ff00"]),
        ([Decimal("-1.50"), Decimal("10.25")], pa.decimal128(30, 2), ["-1.50", "10.25"]),
        ([True, False], pa.bool_(), [False, True]),
        ([-5, 7], pa.timestamp("us", "Asia/Tokyo"), [-5, 7]),
        ([-5, 7], pa.timestamp("s"), [-5000, 7000]),
        ([-5, 7], pa.duration("ns"), [-5, 7]),
        ([86_400_000, 0], pa.date64(), [0, 1]),
        ([5, 7], pa.time64("us"), [5, 7]),
        (list(np.array([2, -1], "f2")), pa.float16(), [-1.0, 2.0]),
        ([None, None], pa.string(), [None, None]),
        ([None, None], pa.null(), [None, None]),
    ],
)
def test_each_type_has_its_json_form(tmp_path, values, kind, bounds):
    table = pa.table({"key": pa.array(values, kind)})
    split = ss.write_split(table, tmp_path, "key/V2")
    assert split.min_values + split.max_values == bounds
    assert comparable(pq.read_table(split.path)) == comparable(ss.sort(table, "key/V2"))
    assert ss.verify(split.path).problems == []


@pytest.mark.parametrize(
    "longest", ["z" * 999, "é" * 999, "a" + "\U0010ffff" * 99, "\U0010ffff" * 99, "\ud7ff" * 99]
)
def test_a_shortened_bound_is_still_a_bound(tmp_path, longest):
    split = ss.write_split({"key": [longest]}, tmp_path, "key/V2")
    [low], [high] = split.min_values, split.max_values
    assert len(low) < len(longest)
    assert low.encode() <= longest.encode() <= high.encode()
    # This checks the shortened bounds of the page index. Those of a row group stay whole.
    assert ss.verify(split.path).ok
    native = pq.read_metadata(split.path).row_group(0).column(0).statistics
    assert native.min == native.max == longest


def test_a_regex_is_exact_for_few_values_and_bounded_for_many(tmp_path):
    def regex(values):
        split = ss.write_split({"key": values}, tmp_path, "key/V2")
        assert ss.verify(split.path).problems == []
        assert all(re.fullmatch(split.regexes[0], value) for value in values)
        return split.regexes[0]

    few = regex(AWKWARD)
    assert not any(re.fullmatch(few, other) for other in ["c", "a\0\0", "abc", "x", "1234567"])
    many = regex([f"web-🔥{n}" for n in range(50_000)])
    assert many.startswith("^web-🔥")
    assert len(many) < 2000
    assert len(regex([chr(0x4E00 + n) * 2000 for n in range(500)])) < 6000


def test_nan_payloads_keep_their_bits(tmp_path):
    bits = np.tile(np.array([0x7FF0000000000002, 0xFFF8000000000000, 0x7FF8000000000001], "u8"), 50)
    for encoding in ("plain", "dictionary", "byte_stream_split"):
        options = ss.WriteOptions(encodings={"value": encoding})
        split = ss.write_split({"value": bits.view("f8")}, tmp_path, "value/V2", options=options)
        np.testing.assert_array_equal(
            pq.read_table(split.path)["value"].to_numpy().view("u8"), bits
        )
        assert not pq.read_metadata(split.path).row_group(0).column(0).statistics.has_min_max


def test_nested_columns_follow_their_rows(tmp_path):
    table = pa.table(
        {
            "list": [[1.0, math.nan], None, []],
            "struct": [{"a": 1, "b": "x"}, {"a": None, "b": "y"}, None],
            "map": pa.array([{"k": "v"}, {}, None], pa.map_(pa.string(), pa.string())),
            "fixed": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int8(), 2)),
            "key": ["c", "a", "b"],
        }
    )
    split = ss.write_split(rechunked(table, 0), tmp_path, "key/V2")
    assert comparable(pq.read_table(split.path)) == comparable(table.take([1, 2, 0]))
    group = pq.read_metadata(split.path).row_group(0)
    assert group.sorting_columns[0].column_index == 6
    assert not group.column(0).statistics.has_min_max
    assert ss.verify(split.path).problems == []


def test_no_rows_give_a_valid_empty_file(tmp_path):
    split = ss.write_split(ss.sample_metrics(0), tmp_path, ss.METRICS)
    assert pq.read_table(split.path).shape == (0, 9)
    assert (split.num_rows, split.time_range, split.first_key) == (0, None, [])
    assert ss.verify(split.path).ok


def test_the_time_column_is_found_and_its_unit_known(tmp_path):
    moment = datetime(2026, 1, 1, tzinfo=UTC)
    secs = int(moment.timestamp())
    for data, given in [
        ({"timestamp_secs": [secs]}, {}),
        ({"timestamp": [secs * 1000]}, {}),
        ({"seen": [moment.replace(tzinfo=None)]}, {}),
        (
            {"a": [secs * 10**6], "b": [datetime(2000, 1, 1)]},
            {"time_column": "a", "time_unit": "us"},
        ),
    ]:
        split = ss.write_split(data, tmp_path, "timestamp/V2", **given)
        assert (split.time_range, split.missing_columns) == ((moment, moment), [])
    assert ss.write_split({"timestamp": [7]}, tmp_path, "timestamp/V2").time_range is None


def test_the_encoding_follows_the_data(tmp_path):
    random, rows = np.random.default_rng(0), 40_000
    table = {
        "steps": random.integers(100, size=rows).cumsum(),
        "noise": random.normal(100, size=rows),
        "few": random.choice(random.normal(size=200), rows),
        "ids": [f"{n:016x}" for n in random.integers(2**63, size=rows)],
    }
    split = ss.write_split(table, tmp_path, "steps/V2")
    assert [c.encoding for c in split.columns] == [
        "delta",
        "plain",
        "dictionary",
        "delta_length",
    ]
    assert ss.write_split(table, tmp_path, "steps/V2").columns == split.columns
    fixed = ss.WriteOptions(encodings=dict.fromkeys(table, "plain"), compression_level=3)
    plain = ss.write_split(table, tmp_path, "steps/V2", options=fixed)
    assert {column.encoding for column in plain.columns} == {"plain"}
    smallest = ss.write_split(
        table, tmp_path, "steps/V2", options=ss.WriteOptions(effort="smallest")
    )
    assert smallest.size_bytes < split.size_bytes < plain.size_bytes


def test_row_groups_and_codec_can_be_fixed(tmp_path):
    options = ss.WriteOptions(row_group_rows=400, compression="snappy")
    file = pq.read_metadata(
        ss.write_split(ss.sample_metrics(1000), tmp_path, ss.METRICS, options=options).path
    )
    assert [file.row_group(n).num_rows for n in range(file.num_row_groups)] == [400, 400, 200]
    assert file.row_group(0).column(0).compression == "SNAPPY"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression": "zip"}, "compression='zip' is unknown"),
        ({"compression": "snappy", "compression_level": 3}, "compression_level=3"),
        ({"page_rows": 0}, "page_rows=0"),
        ({"row_group_rows": -1}, "row_group_rows=-1"),
        ({"encodings": {"valeu": "plain"}}, 'did you mean "value"'),
        ({"encodings": {"value": "delta"}}, '"value".*cannot have the encoding "delta"'),
        ({"bloom_filters": ["value"]}, "cannot have a bloom filter"),
        ({"truncate_times": True}, "belong to layout"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(tmp_path, options, message):
    with pytest.raises(ss.ArgumentError, match=message):
        ss.write_split(
            ss.sample_metrics(9), tmp_path, ss.METRICS, options=ss.WriteOptions(**options)
        )
    assert list(tmp_path.iterdir()) == []


def test_over_two_gib_of_strings_in_a_column(tmp_path):
    chunk = pa.array([letter * 2**20 for letter in "dcba" * 50])
    table = pa.table({"text": pa.chunked_array([chunk] * 11), "row": np.arange(2200)})
    split = ss.write_split(table, tmp_path, "text/V2")
    expected = np.arange(2200).reshape(-1, 4).T[::-1].ravel()
    np.testing.assert_array_equal(pq.read_table(split.path, columns=["row"])["row"], expected)
    assert pc.sum(pc.binary_length(ss.sort(table, "row-/V2")["text"])).as_py() == 2200 * 2**20


def test_real_files_come_back_whole(tmp_path, test_data):
    presets = {"metrics": ss.METRICS, "logs": ss.LOGS, "traces": ss.TRACES}
    paths = sorted((test_data / "real").glob("*.parquet"))
    assert paths
    for path in paths:
        table, schema = pq.read_table(path), presets[path.name.split("_")[0]]
        split = ss.write_split(table, tmp_path, schema)
        if schema == ss.METRICS:
            table = table.append_column("timeseries_id", ss.timeseries_id(table))
        keys = [
            (c.name, "descending" if c.descending else "ascending")
            for c in schema.sort_columns
            if c.name in table.column_names
        ]
        expected, stored = table.sort_by(keys), pq.read_table(split.path)
        for name in table.column_names:
            pair = [t[name].combine_chunks() for t in (expected, stored)]
            assert pa.Array.equals(
                *(a.view(pa.int64()) if a.type == pa.float64() else a for a in pair)
            )
        assert ss.verify(split.path).problems == []


def test_slices_of_a_struct_within_a_struct(tmp_path):
    table = pa.table({"k": [3, 2, 1], "s": [{"a": {"b": n}} for n in range(3)]})
    for data, rows in [(table.slice(1), [2, 1]), (table.to_reader(2), [2, 1, 0])]:
        assert pq.read_table(ss.write_split(data, tmp_path, "k/V2").path).equals(table.take(rows))


@pytest.mark.parametrize(
    "wrap", [lambda x: x, lambda x: pa.StructArray.from_arrays([[0.5], x], ["a", "b"])]
)
@pytest.mark.parametrize(
    ("precision", "bits", "decimal"),
    [
        (5, 32, pa.decimal128),
        (10, 64, pa.decimal128),
        (20, 72, pa.decimal128),
        (40, 136, pa.decimal256),
    ],
)
def test_a_decimal_with_too_many_digits_is_kept_or_refused(
    tmp_path, wrap, precision, bits, decimal
):
    def write(number):
        wide = pa.array([number], decimal(38 if precision < 39 else 76))
        table = pa.table({"k": [1], "price": wrap(wide.view(decimal(precision)))})
        return table, ss.write_split(table, tmp_path, "k/V2")

    limit = 2 ** (bits - 1)
    for number in (limit, -limit - 1):
        with pytest.raises(ss.DataError, match=f"price.*{number}.*higher precision"):
            write(number)
    assert not list(tmp_path.iterdir())
    for number in (limit - 1, -limit):
        table, split = write(number)
        assert pq.read_table(split.path)["price"].to_pylist() == table["price"].to_pylist()
