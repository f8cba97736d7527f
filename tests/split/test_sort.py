import math

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .reference import comparable, naive_order, random_schema, random_table, rechunked

ENCODINGS = {
    "large": lambda chunk: chunk.cast(pa.large_string()),
    "view": lambda chunk: chunk.cast(pa.string_view()),
    "dictionary": lambda chunk: chunk.dictionary_encode(),
    "null entries": lambda chunk: pc.dictionary_encode(chunk, null_encoding="encode"),
    "run-end": lambda chunk: pc.run_end_encode(pa.concat_arrays([chunk[:1], chunk]))[
        min(1, len(chunk)) :
    ],
}


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_sort_as_the_naive_sort_does(seed):
    table = random_table(seed, 1 + seed * 40)
    schema = random_schema(seed, table)
    order = naive_order(table, schema)
    assert ss.sort_indices(rechunked(table, seed), schema).tolist() == order
    assert comparable(ss.sort(rechunked(table, seed), schema)) == comparable(table.take(order))


@pytest.mark.parametrize("name", ENCODINGS)
def test_string_encodings_give_the_same_order_ids_and_file(tmp_path, name):
    plain = rechunked(random_table(3, 3000).select(["text", "many", "timestamp"]), 1)
    columns = {
        c: pa.chunked_array([ENCODINGS[name](x) for x in plain[c].chunks]) for c in ("text", "many")
    }
    encoded, schema = (
        pa.table({**columns, "timestamp": plain["timestamp"]}),
        "text-|timeseries_id|timestamp&many/V2",
    )
    assert ss.sort(encoded, schema).to_pylist() == ss.sort(plain, schema).to_pylist()
    ours, theirs = (ss.write_split(table, tmp_path, schema) for table in (encoded, plain))
    assert pq.read_table(ours.path).equals(pq.read_table(theirs.path))
    assert (ours.min_values, ours.max_values, ours.regexes) == (
        theirs.min_values,
        theirs.max_values,
        theirs.regexes,
    )


def test_dictionaries_order_by_value_whatever_their_entries():
    def chunk(codes, entries):
        return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), entries)

    many = [[f"v{n:03}" for n in range(start, start + 100)] for start in (0, 100)]
    chunks = [chunk([0, 1, 2, None], ["z", "a", "m"]), chunk([0, 1, 2], ["a", None, "a", "unused"])]
    chunks += [chunk(range(100), entries) for entries in many]
    keys = ss.sort(pa.table({"key": pa.chunked_array(chunks)}), "key/V2")["key"]
    assert keys.to_pylist() == ["a", "a", "a", "m", *many[0], *many[1], "z", None, None]
    assert pa.types.is_dictionary(keys.type)


def test_nulls_come_last_and_nan_is_greatest():
    assert ss.sort({"k": pa.array([1, None, 2])}, "k-/V2")["k"].to_pylist() == [2, 1, None]
    floats = {"k": pa.array([None, -math.nan, math.inf, 0.0, math.nan, -0.0, -math.inf])}
    assert ss.sort_indices(floats, "k/V2").tolist() == [6, 5, 3, 2, 1, 4, 0]
    assert ss.sort_indices(floats, "k-/V2").tolist() == [1, 4, 2, 3, 5, 6, 0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("arrival", ["scrapes", "churn", "one gap", "shuffled", "repeats"])
def test_large_tables_sort_as_polars_does_on_any_threads(threads, arrival):
    table, random = ss.sample_metrics(140_000, hosts=30), np.random.default_rng(0)
    rows = np.arange(table.num_rows)
    picks = {
        "scrapes": rows,
        "churn": rows[random.random(len(rows)) < 0.99],
        "one gap": np.delete(rows, len(rows) * 5 // 6),
        "shuffled": random.permutation(rows),
        "repeats": rows // 2,
    }
    table = table.take(picks[arrival])
    frame = pl.DataFrame(
        table.append_column("timeseries_id", ss.timeseries_id(table))
    ).with_row_index()
    ss.set_threads(threads)
    try:
        for schema in (
            ss.METRICS,
            ss.SortSchema("env|timestamp|value-/V2"),
            ss.SortSchema("value|host-|timeseries_id-/V2"),
        ):
            names, descending = zip(
                *((c.name, c.descending) for c in schema.sort_columns), strict=True
            )
            expected = frame.sort(names, descending=descending, maintain_order=True)["index"]
            np.testing.assert_array_equal(ss.sort_indices(table, schema), expected)
    finally:
        ss.set_threads(2)


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame,
        lambda table: pl.DataFrame(table).with_columns(pl.col("host").cast(pl.Categorical)),
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas(categories=["host"]),
        lambda table: duckdb.connect().from_arrow(table),
        lambda table: table.to_reader(2),
        lambda table: table.to_batches()[0],
        lambda table: {name: table[name].to_numpy() for name in table.column_names},
    ],
)
def test_every_kind_of_table_is_taken(tmp_path, convert):
    table = pa.table({"host": ["z", "a", "m"], "value": [1.0, 2.0, 3.0]})
    split = ss.write_split(convert(table), tmp_path, "host/V2")
    assert pl.read_parquet(split.path).rows() == [("a", 2.0), ("m", 3.0), ("z", 1.0)]


def test_a_pandas_index_is_a_column_only_if_it_means_something(tmp_path):
    times = pd.to_datetime(["2026-01-01", "2026-01-03", "2026-01-02"])
    frame = pd.DataFrame({"host": ["a", "a", "a"], "value": [1.0, 2.0, 3.0]})
    for name in (None, "when"):
        split = ss.write_split(frame.set_index(times.rename(name)), tmp_path, "host|timestamp/V2")
        assert split.time_column == (name or "timestamp")
        assert pq.read_table(split.path)["value"].to_pylist() == [2.0, 3.0, 1.0]
    filtered = frame.iloc[[2, 0, 1]]
    assert len(ss.timeseries_id(filtered).unique()) == 1
    assert len(ss.timeseries_id(pa.Table.from_pandas(filtered)).unique()) == 1


@pytest.mark.parametrize(
    ("data", "schema", "error", "message"),
    [
        (pa.table([[1], [2]], names=["a", "a"]), "a/V2", ss.DataError, 'two columns named "a"'),
        (pa.table({"a": [[1]]}), "a/V2", ss.SchemaError, 'column "a" has type List'),
        ({"a": [1, 2], "b": [1]}, "a/V2", ss.DataError, "not an Arrow table"),
        ({"a\0b": [1]}, "a/V2", ss.DataError, "holds a NUL"),
        ("points.parquet", "a/V2", TypeError, "read_source"),
        ({"a": [1]}, None, ss.SchemaError, "not None"),
    ],
)
def test_bad_input_is_named(data, schema, error, message):
    with pytest.raises(error, match=message):
        ss.sort(data, schema)


def test_a_streams_columns_are_matched_by_name():
    def stream(*batches):
        batches = [pa.record_batch(batch) for batch in batches]
        return pa.RecordBatchReader.from_batches(batches[0].schema, iter(batches))

    swapped = stream({"a": [1], "k": [2]}, {"k": [3], "a": [4]})
    assert ss.sort(swapped, "k/V2").to_pydict() == {"a": [1, 4], "k": [2, 3]}
    with pytest.raises(ss.DataError, match="other columns"):
        ss.sort(stream({"k": [2]}, {"b": [3]}), "k/V2")


def test_a_categorical_keeps_its_categories():
    levels = pd.Categorical(["high", "low", None], ["low", "mid", "high"], ordered=True)
    frame = ss.sort(pd.DataFrame({"k": [3, 2, 1], "level": levels}), "k/V2").to_pandas()
    pd.testing.assert_extension_array_equal(frame["level"].array, levels[::-1])


def test_no_value_is_lost_on_the_way_in():
    assert ss.sort({"k": np.array([b"b\0c", b"\0a"])}, "k/V2")["k"].to_pylist() == [b"\0a", b"b\0c"]
    with pytest.raises(ss.DataError, match='"k" holds Python objects'):
        ss.sort(pl.DataFrame([pl.Series("k", [object()], pl.Object)]), "k/V2")
    with pytest.raises(ss.DataError, match='both named "k"'):
        ss.sort(pd.DataFrame({"k": [1]}, pd.Index([2], name="k")), "k/V2")


@pytest.mark.parametrize("seed", range(5))
def test_repeating_runs_under_a_new_dictionary_in_each_chunk(seed):
    rng = np.random.default_rng(seed)
    hosts = np.tile(np.repeat(rng.permutation(40), 25), 12)
    hosts[rng.integers(len(hosts), size=6)] = 41
    names = pa.array([None, *(f"h{n}" for n in range(41))]).take(hosts)
    plain = pa.table(
        {"host": names, "pod": np.arange(len(hosts)) % 1000 // 5, "value": hosts * 1.0}
    )
    chunks = [
        names[start : start + 1700].dictionary_encode() for start in range(0, len(names), 1700)
    ]
    coded = plain.set_column(0, "host", pa.chunked_array(chunks))
    assert ss.timeseries_id(coded) == ss.timeseries_id(plain)
    assert list(ss.sort_indices(coded, "host|pod/V2")) == list(
        ss.sort_indices(plain, "host|pod/V2")
    )
