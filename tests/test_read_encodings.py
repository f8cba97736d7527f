"""Strings and numbers of any writer, in any encoding, read as they do in pyarrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import sortsplit as ss


def random_codes(rng, rows):
    """Runs and single values mixed, of any width, with nulls in runs, scattered, or none."""
    lengths = rng.choice([1, 1, 2, 9, 300], rows)
    entries = rng.choice([1, 2, 5, 200, 3000])
    codes = np.repeat(rng.integers(entries, size=rows), lengths)[:rows]
    masks = [None, codes % 3 == 0, rng.random(rows) < 0.3, np.arange(rows) < rows * 0.8]
    return pa.array(codes, mask=masks[rng.integers(4)])


def random_table(rng):
    rows = int(rng.choice([1, 700, 70_000], p=[0.1, 0.7, 0.2]))

    def texts(pattern):
        return pa.array([pattern.format(n) * (n % 4) for n in range(3000)]).take(
            random_codes(rng, rows)
        )

    table = pa.table(
        {
            "host": texts("h{}"),
            "city": texts("Zürich {}"),
            "id": pc.multiply(random_codes(rng, rows), -(2**40)),
            "wide": pa.array(
                rng.integers(2 ** rng.integers(1, 65, dtype="u8").item(), size=rows, dtype="u8"),
                mask=random_codes(rng, rows).is_null().to_numpy(zero_copy_only=False),
            ),
            "value": pc.divide(random_codes(rng, rows), 7.0),
            "timestamp": pa.array(rng.integers(100, size=rows), pa.timestamp("ms", "UTC")),
        }
    )
    fields = [f.with_nullable(table[f.name].null_count > 0) for f in table.schema]
    return table.cast(pa.schema(fields)) if rng.random() < 0.5 else table


@pytest.mark.parametrize("seed", range(60))
def test_any_choice_of_rows_equals_a_filter(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "t.parquet"
    table = random_table(rng)
    names = {"plain": "PLAIN", "delta": "DELTA_BINARY_PACKED", "split": "BYTE_STREAM_SPLIT"}
    chosen = {name: rng.choice([*names, "dictionary"]) for name in ("id", "wide", "timestamp")}
    chosen["value"] = rng.choice(["plain", "split", "dictionary"])
    chosen |= dict.fromkeys(["host", "city"], "dictionary")
    if seed % 3:
        pq.write_table(
            table,
            path,
            use_dictionary=[name for name, how in chosen.items() if how == "dictionary"],
            column_encoding={name: names[how] for name, how in chosen.items() if how in names},
            dictionary_pagesize_limit=int(rng.choice([300, 10**6])),
            data_page_version=rng.choice(["1.0", "2.0"]),
            data_page_size=int(rng.choice([50, 10**6])),
            write_batch_size=int(rng.choice([37, 1024])),
            write_page_index=bool(rng.integers(2)),
            row_group_size=int(rng.choice([500, 10**6])),
            compression=rng.choice(["zstd", "snappy", "none"]),
        )
    else:
        options = ss.WriteOptions(
            encodings={
                name: how.replace("split", "byte_stream_split") for name, how in chosen.items()
            },
            page_rows=int(rng.choice([97, 100_000])),
        )
        ss.write_split(table, path, "host/V2", options=options)
    whole = pq.read_table(path)
    times = whole["timestamp"].cast(pa.int64())
    queries = [
        (None, {}, pc.is_valid(times)),
        ('{city=~".*1"}', {}, pc.ends_with(whole["city"].fill_null(""), "1")),
        ('{host=""}', {}, pc.equal(whole["host"].fill_null(""), "")),
        (None, {"start": "1970-01-01T00:00:00.090"}, pc.greater_equal(times, 90)),
    ]
    for selector, bounds, passes in queries:
        for read in (
            ss.read_split(path, selector, **bounds),
            ss.read_split(path, selector, **bounds, dictionaries=True),
            ss.scan_split(path, selector, **bounds).read_all(),
        ):
            read.validate(full=True)
            assert read.cast(whole.schema) == whole.filter(passes)


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("writer", ["sortsplit", "pyarrow", "pyarrow, with a page index"])
def test_threads_that_share_large_pages_keep_their_order(tmp_path, set_threads, threads, writer):
    rng, path, rows = np.random.default_rng(0), tmp_path / "t.parquet", 120_000
    # Stretches of times let a range skip some pages, and the constant values make some small.
    times = np.repeat(rng.integers(4, size=rows // 3000), 3000)
    values = np.where(np.arange(rows) // 20_000 == 2, 0, rng.random(rows))
    table = pa.table(
        {
            "row": np.arange(rows),
            "id": rng.choice(rng.integers(2**60, size=9000), rows),
            "value": pa.array(values, mask=rng.random(rows) < 0.1),
            "timestamp": pa.array(times, pa.timestamp("s", "UTC")).cast(pa.timestamp("ms", "UTC")),
        }
    )
    if writer == "sortsplit":
        ss.write_split(table, path, "row+/V2", options=ss.WriteOptions(page_rows=5000))
    else:
        options = {"max_rows_per_page": 5000, "write_page_index": "index" in writer}
        pq.write_table(table, path, compression="zstd", use_dictionary=["id"], **options)
    set_threads(threads)
    assert ss.read_split(path) == table
    for second in (1, 3):
        assert ss.read_split(path, start=f"1970-01-01T00:00:0{second}") == table.filter(
            times >= second
        )


def test_a_long_string_in_every_row_comes_in_short_batches(tmp_path):
    rows = 3000
    long = pa.DictionaryArray.from_arrays(np.arange(rows) // 2000, ["a" * 10**6, "b" * 10**6])
    table = pa.table({"row": np.arange(rows), "stack": long})
    path = ss.write_split(table, tmp_path / "t.parquet", "row/V2").path
    read = ss.read_split(path)
    assert read["row"] == table["row"]
    assert pc.sum(pc.starts_with(read["stack"], "a")).as_py() == 2000
    assert pc.sum(pc.binary_length(read["stack"])).as_py() == rows * 10**6


def test_changed_bytes_never_give_an_invalid_array(tmp_path):
    """Uncompressed pages have no checksum, so every change reaches the decoder."""
    rng, path = np.random.default_rng(0), tmp_path / "t.parquet"
    names = pa.array(["a", "é", None, "ccc"]).take(
        np.repeat(rng.integers(4, size=30), [1, 40] * 15)
    )
    table = pa.table({"host": names, "id": pc.binary_length(names).cast(pa.int64())})
    table = table.append_column("count", pa.array(np.arange(len(table)) // 9))
    encodings = {
        "use_dictionary": ["host", "id"],
        "column_encoding": {"count": "DELTA_BINARY_PACKED"},
    }
    pq.write_table(table, path, compression="none", store_schema=False, **encodings)
    sound, refused = path.read_bytes(), 0
    for at in range(4, len(sound) - 8 - pq.read_metadata(path).serialized_size):
        for flip in (0x01, 0x04, 0x80):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ flip]) + sound[at + 1 :])
            for selector, dictionaries in ((None, False), (None, True), ('{host="a"}', True)):
                try:
                    ss.read_split(path, selector, dictionaries=dictionaries).validate(full=True)
                except ss.CorruptFileError:
                    refused += 1
    assert refused > 500
