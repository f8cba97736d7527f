"""A study's figures are those of a real index, and costs are what dropping rows saves."""

import json
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from study_data import START_MS, scrapes

import sortsplit as ss

BY_SERIES = "metric_name|host|timestamp/V2"
METRICS = scrapes(96, step_secs=60, metric_name=6, host=40)
QUERIES = [
    {"selector": 'm1{host="h7"}'},
    {"selector": '{host="h3"}', "columns": ["timestamp", "value"]},
    {"selector": "m2", "start": START_MS + 1_000_000, "end": START_MS + 2_000_000},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_a_map(table):
    maps = [{"host": host, f"rare{host[-1]}": "x"} for host in table["host"].to_pylist()]
    table = table.append_column("attributes", pa.array(maps, pa.map_("str", "str")))
    return table.drop_columns("host")


def stored(index):
    splits = index.splits()
    return pytest.approx(sum(split.size_bytes for split in splits), rel=0.02), len(splits)


def assert_like(candidate, index):
    assert (candidate.size_bytes, candidate.num_splits) == stored(index)
    for cost, query in zip(candidate.queries, QUERIES, strict=True):
        real = index.explain(**query)
        assert cost.rows == real.rows_returned > 0
        assert cost.bytes_read == pytest.approx(real.bytes_read, rel=0.02)
        assert cost.pages_read == pytest.approx(real.pages_read, rel=0.02)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (None, {}),
        (None, {"window": "15m"}),
        (None, {"window": None}),
        (None, {"window": "1h", "target_split_size": "6kB"}),
        (None, {"window": "15m", "options": ss.WriteOptions(compression="lz4", page_rows=500)}),
        (in_a_map, {"window": "15m"}),
        (lambda table: table.sort_by("host"), {"window": "5m"}),
        (lambda table: table.set_column(3, "value", table["value"].cast("int32")), {}),
    ],
)
def test_bytes_and_reads_are_those_of_an_index(shape, settings):
    table = shape(METRICS) if shape else METRICS
    schemas = [ss.METRICS, "host|timestamp+/V2"]
    for at, candidate in enumerate(
        ss.study(table, schemas, queries=QUERIES, **settings).candidates
    ):
        index = ss.Index.create(str(at), candidate.schema, **settings)
        index.append(table)
        assert candidate.window == index.window
        assert_like(candidate, index)


@pytest.mark.parametrize("nodes", [7, 8])
@pytest.mark.parametrize("table", [METRICS, METRICS.sort_by("host")], ids=["by time", "by host"])
def test_nodes_write_and_compact_as_in_an_index(table, nodes):
    schemas = [ss.METRICS, "metric_name|timestamp/V2"]
    result = ss.study(table, schemas, queries=QUERIES, window="30m", nodes=nodes)
    for at, candidate in enumerate(result.candidates):
        index = ss.Index.create(str(at), candidate.schema, window="30m")
        for node in range(nodes):
            index.append(table.take(np.arange(node, len(table), nodes)))
        assert (candidate.uncompacted_bytes, candidate.uncompacted_splits) == stored(index)
        index.compact()
        assert_like(candidate, index)
        assert candidate.uncompacted_bytes > 1.5 * candidate.size_bytes


def test_a_stream_past_the_memory_limit_gives_the_figures_of_a_table():
    table = in_a_map(METRICS)
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(2000))
    given = {"queries": QUERIES, "window": "15m", "nodes": 3}
    whole = ss.study(table, BY_SERIES, **given).best
    spooled = ss.study(stream, BY_SERIES, memory_limit="4MiB", **given).best
    assert spooled.size_bytes == pytest.approx(whole.size_bytes, rel=0.02)
    assert spooled.uncompacted_bytes == pytest.approx(whole.uncompacted_bytes, rel=0.02)


def test_windows_and_options_are_compared_in_one_call():
    options = [ss.WriteOptions(compression="snappy"), ss.WriteOptions(compression_level=9)]
    result = ss.study(METRICS, BY_SERIES, window=["15m", "1d"], options=options)
    assert [c.codec for c in result.candidates] == ["snappy", "zstd 9"] * 2
    assert result.best is result.candidates[3]
    for at, setup in enumerate(result.setups):
        own = setup.best
        index = ss.Index.create(str(at), own.schema, window=own.window, options=own.options)
        index.append(METRICS)
        assert (own.size_bytes, own.num_splits) == stored(index)
        assert setup.standard.options.compression == own.options.compression
    assert result.setups[0].standard.size_bytes > result.setups[1].standard.size_bytes


def test_the_commands_printed_for_an_index_give_what_the_study_said(cli):
    options = ss.WriteOptions(compression="gzip", page_rows=1000)
    index = ss.Index.create("it's $HOME", "timeseries_id/V2", window="15m", options=options)
    index.append(METRICS)
    result = ss.study(index, queries=QUERIES)
    assert (result.present.schema, result.best.options) == (index.schema, options)
    assert_like(result.present, index)
    assert "(present)" in str(result)
    assert [shlex.split(line)[2] for line in result.commands] == ["set-schema", "rewrite"]
    assert "sortsplit index set-schema " in cli("study", index.location).stdout

    result = ss.study(index, queries=QUERIES, window="1h", options=ss.WriteOptions(page_rows=900))
    for command in result.commands:
        assert cli(*shlex.split(command)[1:]).exit_code == 0
    assert_like(result.best, index)
    again = ss.study(index.location, result.best.schema)
    assert (again.commands, again.best is again.present) == ([], True)


def mixed_metrics():
    """Metrics of equal rows whose values cost from nothing to 8 bytes each."""
    table = scrapes(300, metric_name=4, host=30)
    random, metric = np.random.default_rng(0), np.arange(len(table)) // 30 % 4
    kinds = [np.zeros(len(table)), random.integers(200, size=len(table)), table["value"]]
    return table.set_column(3, "value", [np.choose(metric, [*kinds, random.random(len(table))])])


@pytest.mark.parametrize(("by", "schema"), [("metric_name", ss.METRICS), ("host", BY_SERIES)])
def test_costs_sum_to_the_total_and_are_what_dropping_saves(by, schema):
    def size_of(name, table):
        splits = ss.Index.create(name, schema, window="1h").append(table)
        return sum(split.size_bytes for split in splits)

    table = mixed_metrics()
    total, costs = size_of("all", table), ss.Index.open("all").costs(by=by)
    assert costs.column_names == [by, "rows", "series", "size_bytes"]
    assert [pc.sum(column).as_py() for column in costs.columns[1:]] == [len(table), 120, total]
    assert costs == ss.study(table, schema, window="1h").costs(by=by)
    rows = costs.to_pylist()
    assert rows == sorted(rows, key=lambda row: -row["size_bytes"])
    for row in rows[:4]:
        saved = total - size_of(row[by], table.filter(pc.field(by) != row[by]))
        assert row["size_bytes"] == pytest.approx(saved, rel=0.15, abs=0.03 * total)


def test_costs_count_rows_without_the_label_and_labels_in_maps(cli):
    index = ss.Index.create("index", ss.METRICS, window="1h")
    assert index.costs().num_rows == 0
    index.append(in_a_map(METRICS))
    index.append(METRICS.drop_columns("host").slice(0, 10))
    assert index.costs("rare3").select([0, 1, 2]).to_pylist() == [
        {"rare3": None, "rows": len(METRICS) * 9 // 10 + 10, "series": 217},
        {"rare3": "x", "rows": len(METRICS) // 10, "series": 24},
    ]
    assert index.costs("__name__")["__name__"] == index.costs()["metric_name"]
    with pytest.raises(ss.ArgumentError, match='did you mean "host"'):
        index.costs("hots")
    text = cli("index", "costs", "index", "--by", "host", "--limit", 5).stdout
    assert "(36 more)" in text
    assert "100.0%" in text.splitlines()[-1]
    assert json.loads(cli("index", "costs", "index", "--json").stdout) == index.costs().to_pylist()
    assert "(total)" in cli("study", "index", "-s", "metrics", "--costs", "host").stdout


def test_an_index_with_the_best_schema_is_told_what_it_still_needs():
    index = ss.Index.create("index", BY_SERIES)
    for node in range(4):
        index.append(METRICS.take(np.arange(node, len(METRICS), 4)))
    assert [line.split()[2] for line in ss.study(index, BY_SERIES).commands] == ["compact"]
    index.set_schema("host|metric_name|timestamp/V2")
    assert [line.split()[2] for line in ss.study(index, index.schema).commands] == ["rewrite"]


def test_a_window_of_an_index_does_not_pay_for_the_columns_of_others():
    index = ss.Index.create("index", BY_SERIES, window="15m")
    for number in range(6):
        rows = METRICS.slice(number * 3600, 3600)
        for tag in range(5):
            rows = rows.append_column(f"tag{number}_{tag}", rows["host"])
        index.append(rows)
    present = ss.study(index, BY_SERIES).present
    assert (present.size_bytes, present.num_splits) == stored(index)
