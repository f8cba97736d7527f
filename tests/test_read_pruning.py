"""A pruned read equals a full read and a filter, and skips what it can."""

import json
import random
import re

import datafusion
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

LONG = "x" * 300
TEXTS = ["", "a", "ab", "abc", "b", "b.c", "é", "\U0010ffff", "z\n", LONG + "1", LONG + "2", None]
VALUES = {
    "metric_name": ["cpu", "cpu_idle", "mem"],
    "host": TEXTS,
    "env": ["prod", "dev", None],
    "code": [0, 7, 200, 2**63 + 1, None],
    "up": [True, False, None],
}
TYPES = {"code": pa.uint64(), "up": pa.bool_()}
REGEXES = [
    ".*",
    ".+",
    "a.*",
    "a.+",
    "a|b|",
    "(?i)A.*",
    ".*c",
    "[a-b].?",
    "x+1",
    "2..|7",
    "prod|dev",
]
START_MS = 1_700_000_000_000


def random_table(rng):
    pools = {name: rng.sample(all, rng.randint(1, len(all))) for name, all in VALUES.items()}
    series = [{name: rng.choice(pool) for name, pool in pools.items()} for _ in range(12)]
    rows = [
        {**rng.choice(series), "id": at, "timestamp": START_MS + at if at % 50 else None}
        for at in range(rng.choice([1, 40, 600]))
    ]
    fields = {name: TYPES.get(name, pa.string()) for name in VALUES}
    fields |= {"id": pa.int32(), "timestamp": pa.timestamp("ms")}
    if rng.random() < 0.3:
        fields["attributes"] = pa.map_(pa.string(), pa.string())
        for row in rows:
            row["attributes"] = rng.choice([None, {}, {"env": "mapped"}, {"x": "1", "zone": "a"}])
    keys = rng.sample([*VALUES, "timestamp"], 3)
    return pa.Table.from_pylist(rows, pa.schema(fields)), keys


def text_of(value):
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def random_matcher(rng):
    label = rng.choice([*VALUES, "zone"])
    op = rng.choice(["=", "!=", "=~", "!~"])
    value = text_of(rng.choice([*VALUES.get(label, ["a"]), "mapped", "aa"]))
    if "~" in op and rng.random() < 0.7:
        value = rng.choice(REGEXES)
    return label, op, value


def passes(row, label, op, value):
    found = row.get(label)
    text = text_of(dict(row.get("attributes") or ()).get(label) if found is None else found)
    return bool(re.fullmatch(value, text, re.S) if "~" in op else text == value) != ("!" in op)


def by_pyarrow(table, keys, path):
    pq.write_table(
        table.sort_by([(key, "ascending") for key in keys]),
        path,
        row_group_size=250,
        max_rows_per_page=16,
        write_page_index=True,
        use_dictionary=["host", "code"],
    )


def by_polars(table, keys, path):
    pl.from_arrow(table).sort(keys).write_parquet(path, row_group_size=100, data_page_size=64)


def by_duckdb(table, keys, path):
    duckdb.from_arrow(table).order(", ".join(keys)).to_parquet(str(path))


def by_datafusion(table, keys, path):
    options = datafusion.ParquetWriterOptions(
        data_page_row_count_limit=16, write_batch_size=16, bloom_filter_on_write=True
    )
    frame = datafusion.SessionContext().from_arrow(table).sort(*keys)
    frame.write_parquet_with_options(str(path), options)


def by_sortsplit(table, keys, path):
    schema = f"{keys[0]}|{keys[1]}-&{'|'.join(name for name in VALUES if name not in keys[:2])}/V2"
    options = ss.WriteOptions(page_rows=16, row_group_rows=250, bloom_filters=["host"])
    ss.write_split(table, path, schema, options=options)


WRITERS = [by_sortsplit, by_pyarrow, by_polars, by_duckdb, by_datafusion]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:start is after end")
def test_a_pruned_read_equals_a_full_read_and_a_filter(tmp_path, write, seed):
    rng, path = random.Random(seed), tmp_path / "t.parquet"
    table, keys = random_table(rng)
    write(table, keys, path)
    original = table.set_column(6, "timestamp", table["timestamp"].cast(pa.int64())).to_pylist()
    rows = [original[at] for at in pq.read_table(path)["id"].to_pylist()]
    everything = ss.read_split(path)
    for _ in range(60):
        matchers = [random_matcher(rng) for _ in range(rng.randint(0, 2))]
        selector = ",".join(f"{n}{op}{json.dumps(v, ensure_ascii=False)}" for n, op, v in matchers)
        start, end = (rng.choice([None, None, START_MS + rng.randrange(620)]) for _ in "se")
        expected = [
            at
            for at, row in enumerate(rows)
            if all(passes(row, *matcher) for matcher in matchers)
            and (start is None or (row["timestamp"] or start - 1) >= start)
            and (end is None or (row["timestamp"] or end) < end)
        ]
        query = {"selector": f"{{{selector}}}", "start": start, "end": end}
        wanted = everything.take(pa.array(expected, pa.int64()))
        assert wanted["id"].to_pylist() == [rows[at]["id"] for at in expected]
        assert ss.read_split(path, **query).equals(wanted), query
        assert ss.scan_split(path, **query).read_all().equals(wanted), query
        assert ss.explain_split(path, **query).rows_returned == len(expected)


@pytest.fixture(scope="module")
def paged(tmp_path_factory):
    """100 hosts of 1,000 rows: 10 row groups of 10 pages."""
    path = tmp_path_factory.mktemp("paged") / "t.parquet"
    table = pa.table(
        {
            "host": np.repeat([f"h{n:02}" for n in range(100)], 1000),
            "timestamp": pa.array(np.arange(100_000) + START_MS, pa.timestamp("ms")),
            "value": np.random.default_rng(0).random(100_000),
        }
    )
    layout = {"row_group_size": 10_000, "max_rows_per_page": 1000, "use_dictionary": ["host"]}
    pq.write_table(table, path, write_page_index=True, **layout)
    return path


@pytest.mark.parametrize(
    ("query", "groups", "hosts"),
    [
        ({"selector": '{host="h42"}'}, 1, 1),
        ({"selector": '{host=~"h42|h77"}'}, 2, 2),
        ({"selector": '{host=~"h4[23].*"}'}, 1, 2),
        ({"selector": '{host!~"h.*"}'}, 0, 0),
        ({"start": START_MS + 5000, "end": START_MS + 8000}, 1, 3),
    ],
)
def test_row_groups_and_pages_are_skipped(paged, query, groups, hosts):
    stats = ss.explain_split(paged, **query)
    assert stats.row_groups - stats.row_groups_skipped == groups
    assert (stats.pages, stats.pages_read) == (30 * groups, 3 * hosts)
    assert stats.rows_examined == stats.rows_returned == 1000 * hosts
    assert stats.bytes_read < stats.size_bytes * (0.015 + 0.011 * hosts)


def test_skipped_pages_are_not_needed(paged, tmp_path):
    chunk = pq.read_metadata(paged).row_group(4).column(2)
    damaged = bytearray(paged.read_bytes())
    half = chunk.total_compressed_size // 2
    damaged[chunk.data_page_offset + half : chunk.data_page_offset + 2 * half] = bytes(half)
    (path := tmp_path / "t.parquet").write_bytes(damaged)
    assert ss.read_split(path, '{host="h42"}').equals(pq.read_table(paged).slice(42_000, 1000))
    with pytest.raises(ss.CorruptFileError):
        ss.read_split(path, '{host="h48"}')


def test_columns_come_in_the_order_asked_and_the_selector_may_name_others(paged):
    found = ss.read_split(paged, '{host="h01"}', columns=["value", "timestamp"])
    assert found.equals(pq.read_table(paged).select(["value", "timestamp"]).slice(1000, 1000))
    assert ss.read_split(paged, '{host="h01"}', columns=[]).num_rows == 1000
    assert ss.explain_split(paged, '{host="h01"}', columns="value").pages_read == 1


def test_strings_can_stay_dictionaries(paged):
    plain, found = (ss.read_split(paged, '{host=~"h.1"}', dictionaries=d) for d in (False, True))
    assert found["host"].type == pa.dictionary(pa.int32(), pa.string())
    assert found.cast(plain.schema).equals(plain)


def test_a_bloom_filter_rules_out_a_row_group(tmp_path):
    ids = [f"{n:032x}" for n in np.random.default_rng(0).integers(2**62, size=5000)]
    options = {"bloom_filter_options": {"trace_id": {"ndv": 5000, "fpp": 0.001}}}
    pq.write_table(pa.table({"trace_id": ids}), path := tmp_path / "t.parquet", **options)
    assert ss.explain_split(path, f'{{trace_id="{ids[0]}x"}}').row_groups_skipped == 1
    assert ss.read_split(path, f'{{trace_id="{ids[0]}"}}').num_rows == 1


def test_an_object_store_gives_the_same_rows(paged, s3):
    s3.client.upload_file(str(paged), s3.url.removeprefix("s3://"), "t.parquet")
    for selector in [None, '{host=~"h42|h77"}']:
        found = ss.read_split(f"{s3.url}/t.parquet", selector, storage_options=s3.options)
        assert found.equals(ss.read_split(paged, selector))


@pytest.mark.parametrize(
    ("envs", "selector", "skipped"),
    [
        (["prod", "prod"], '{env!="prod"}', True),
        (["prod", None], '{env!="prod"}', False),
        (["prod", None], '{env=""}', False),
        (["dev", "prod"], '{env=""}', True),
        (["dev", "prod"], '{env="test"}', True),
        (["dev", "prod"], '{env="local"}', True),
        (["dev", "prod"], '{env=~".*al"}', True),
        (["dev", "prod"], '{env!~"dev|prod"}', True),
        (["dev", "prod"], '{env=~"p.*"}', False),
        ([f"{kind}-{n}" for kind in ("a", "c") for n in range(900)], '{env="b-1"}', True),
        (["dev", "prod"], '{zone="a"}', True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_split_is_skipped_by_a_metadata_only_column(tmp_path, envs, selector, skipped):
    table = pa.table({"id": range(len(envs)), "env": envs})
    stats = ss.explain_split(
        ss.write_split(table, tmp_path / "s.parquet", "id&env/V2").path, selector
    )
    assert stats.splits_skipped == skipped
    assert (stats.rows_returned == 0) == skipped


def test_split_metadata_that_pyarrow_copied_into_another_file_is_not_trusted(tmp_path):
    split = ss.write_split({"host": ["a"]}, tmp_path / "a.parquet", "host/V2")
    copied = pa.table({"host": ["z"]}).replace_schema_metadata(
        pq.read_metadata(split.path).metadata
    )
    pq.write_table(copied, path := tmp_path / "z.parquet")
    assert b"schema_column_max_values" in pq.read_metadata(path).metadata
    assert ss.read_split(path, '{host="z"}').num_rows == 1


def test_quickwits_own_split_is_pruned_and_read(quickwit_files):
    (path,) = (quickwit_files / "default").glob("metrics_*.parquet")
    rows = pq.read_table(path).to_pylist()
    for label in ["metric_name", "service", "host"]:
        for value in {text_of(row[label]) for row in rows}:
            found = ss.read_split(path, f"{{{label}={json.dumps(value, ensure_ascii=False)}}}")
            assert found.num_rows == sum(text_of(row[label]) == value for row in rows)
    assert ss.explain_split(path, end="2001-02-03").splits_skipped == 1


def test_datafusion_skips_pages_of_our_files(tmp_path):
    table, options = ss.sample_metrics(), ss.WriteOptions(page_rows=2000)
    split = ss.write_split(table, tmp_path / "s.parquet", ss.METRICS, options=options)
    context = datafusion.SessionContext()
    context.register_parquet("t", split.path)
    query = "EXPLAIN ANALYZE SELECT value FROM t WHERE metric_name = 'cpu' AND host = 'web-000'"
    plan = context.sql(query).to_pydict()["plan"][0]
    total, matched = re.search(
        r"page_index_pages_pruned=(\d+) total → (\d+) matched", plan
    ).groups()
    assert 0 < int(matched) < int(total) / 5
