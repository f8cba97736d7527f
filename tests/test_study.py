"""The study's figures are those of real files, and its search finds the best order."""

import itertools
import json
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from services import prompb

import sortsplit as ss

BY_SERIES = "metric_name|host|timestamp/V2"


def scrapes(points, seed=0, **tags):
    """Every combination of tags, in scrape order. Series that share the last tag look alike."""
    rng = np.random.default_rng(seed)
    codes = np.indices(tuple(tags.values())).reshape(len(tags), -1)
    series = codes.shape[1]
    levels = rng.integers(10**6, size=(1, codes[-1].max() + 1))[:, codes[-1]]
    walks = rng.integers(-2, 3, size=(points, series)).cumsum(axis=0) * (codes[0] % 3)
    columns = {
        name: pa.array([f"{name[0]}{n}" for n in range(count)]).take(np.tile(of_series, points))
        for (name, count), of_series in zip(tags.items(), codes, strict=True)
    }
    times = 1_700_000_000_000 + np.arange(points).repeat(series) * 15_000
    columns["timestamp"] = pa.array(times, pa.timestamp("ms"))
    return pa.table({**columns, "value": (levels + walks).ravel().astype(float)})


@pytest.fixture(scope="module")
def metrics():
    return scrapes(100, metric_name=6, host=50)


@pytest.fixture
def size_of(tmp_path):
    def write(table, schema, **keywords):
        return ss.write_split(table, tmp_path / "s.parquet", schema, overwrite=True, **keywords)

    return lambda *given, **keywords: write(*given, **keywords).size_bytes


def test_figures_are_those_of_the_written_file(metrics, tmp_path):
    options = ss.WriteOptions(page_rows=1000)
    queries = ['m1{host="h7"}', {"start": 1_700_001_400_000, "columns": ["value"]}]
    result = ss.study(metrics, [BY_SERIES, ss.METRICS], queries=queries, options=options)
    for at, candidate in enumerate(result.candidates):
        path = tmp_path / f"{at}.parquet"
        split = ss.write_split(metrics, path, candidate.schema, options=options)
        assert candidate.size_bytes == split.size_bytes
        assert candidate.bytes_per_row == split.size_bytes / metrics.num_rows
        group = pq.read_metadata(path).row_group(0)
        chunks = map(group.column, range(group.num_columns))
        assert {name: column.size_bytes for name, column in candidate.columns.items()} == {
            chunk.path_in_schema: chunk.total_compressed_size for chunk in chunks
        }
        reads = [ss.explain_split(path, queries[0]), ss.explain_split(path, **queries[1])]
        assert [(q.rows, q.pages_read, q.bytes_read) for q in candidate.queries] == [
            (read.rows_returned, read.pages_read, read.bytes_read) for read in reads
        ]
        assert candidate.queries[0].pages_read < result.baseline.queries[0].pages_read / 10
        assert not candidate.estimated


def test_sorting_and_encoding_are_told_apart(metrics):
    # Slowly changing values gain the most from sorting when they are stored as byte streams.
    result = ss.study(metrics, BY_SERIES, options=ss.WriteOptions(effort="smallest"))
    assert {column.encoding for column in result.standard.columns.values()} == {"dictionary"}
    assert result.best.saving == 1 - result.best.size_bytes / result.baseline.size_bytes > 0.1
    left = (1 - result.encoding_saving) * (1 - result.best.saving)
    assert result.best.total_saving == pytest.approx(1 - left)
    assert not result.sorting_loses


def test_it_says_when_sorting_loses(metrics):
    shuffle = np.random.default_rng(0).integers(50, size=metrics.num_rows).astype(str)
    table = metrics.append_column("noise", pa.array(shuffle))
    result = ss.study(table, "noise|value/V2")
    assert result.sorting_loses
    assert result.best.saving < 0
    assert "Sorting loses" in str(result)


def test_it_shows_what_the_id_costs_and_saves(metrics, size_of):
    with_id, plain = ss.study(
        metrics, ["metric_name|timeseries_id|timestamp/V2", BY_SERIES]
    ).candidates
    assert with_id.id_cost_bytes == with_id.columns["timeseries_id"].size_bytes > 300 * 8
    without = size_of(metrics, "metric_name|timestamp/V2")
    assert with_id.size_bytes == without + with_id.id_cost_bytes - with_id.id_saved_bytes
    assert plain.id_cost_bytes is None


@pytest.mark.parametrize("seed", range(2))
def test_the_search_is_within_two_percent_of_exhaustive(seed):
    tags = {"metric_name": 3, "zone": 2, "disk": 4, "host": 15}
    if seed:
        tags = dict(reversed(tags.items()))
    table = scrapes(25, seed, **tags)
    orders = (keys for count in range(5) for keys in itertools.permutations(tags, count))
    every = [
        "|".join([*keys, end])
        for keys in orders
        for end in ("timestamp/V2", "timeseries_id|timestamp/V2")
    ]
    result = ss.study(table)
    assert result.best.size_bytes <= 1.02 * ss.study(table, every).best.size_bytes
    assert result.best is result.candidates[0]
    assert ss.METRICS in [candidate.schema for candidate in result.candidates]


def test_a_search_on_a_sample_is_repeatable_and_beats_the_presets(size_of):
    table = scrapes(110, metric_name=40, host=100)
    first, second = ss.study(table), ss.study(table)
    assert [c.name for c in first.candidates] == [c.name for c in second.candidates]
    assert first.best.size_bytes == size_of(table, first.best.schema)
    assert all(first.best.size_bytes <= size_of(table, p) for p in [ss.METRICS, ss.LOGS, ss.TRACES])


def test_queries_steer_the_search_and_name_metadata_columns():
    table = scrapes(50, metric_name=20, host=30)
    table = table.append_column("env", pa.repeat("prod", table.num_rows))
    options = ss.WriteOptions(page_rows=500)
    for label, value in [("host", "h7"), ("metric_name", "m7")]:
        query = f'{{{label}="{value}", env="prod"}}'
        schema = ss.study(table, queries=query, options=options).best.schema
        assert schema.sort_columns[0].name == label
        assert [column.name for column in schema.metadata_columns] == ["env"]
    given = ss.study(table, "metric_name|timestamp/V2", queries=['{host="h1"}', "absent"])
    assert given.best.suggested_metadata_columns == ("host",)
    assert "metric_name|timestamp&host/V2" in str(given)
    assert "absent matches no row" in str(given)


@pytest.mark.parametrize(
    "table",
    [
        {"timestamp": pa.array([2, 1], pa.timestamp("s"))},
        {"host": ["b", "a"], "a|b": ["x", "y"]},
        {"at": pa.array([1, None], pa.timestamp("ms")), "host": [None, "a"], "list": [[1], []]},
        {"metric_name": ["a", "b"], "metric_type": ["odd", "odd"], "value": [1, 2]},
        {"attributes": pa.array([{"a": "1"}, {}], pa.map_("str", "str")), "value": [1.0, 2.0]},
    ],
    ids=lambda table: "+".join(table),
)
def test_the_search_copes_with_odd_tables(table, size_of):
    best = ss.study(pa.table(table)).best
    assert best.size_bytes == size_of(pa.table(table), best.schema)


@pytest.mark.parametrize(
    ("shape", "method"),
    [((1000, 6, 50), "time slices"), ((10, 30, 1000), "whole series")],
)
def test_max_rows_gives_marked_estimates(shape, method):
    points, names, hosts = shape
    table = scrapes(points, metric_name=names, host=hosts)
    table = table.set_column(3, "value", pa.array(np.random.default_rng(0).random(table.num_rows)))
    real, result = ss.study(table, ss.METRICS), ss.study(table, ss.METRICS, max_rows=100_000)
    assert (result.num_rows, result.sampled_by) == (300_000, method)
    assert 25_000 < result.measured_rows <= 100_000
    assert result.best.size_bytes == pytest.approx(real.best.size_bytes, rel=0.15)
    assert result.baseline.size_bytes == pytest.approx(real.baseline.size_bytes, rel=0.15)
    assert all(result.to_table()["estimated"].to_pylist())
    assert "~" in str(result)


def test_a_sample_does_not_keep_the_batches_that_it_came_from():
    table, held = scrapes(20, metric_name=4, host=500), []
    table = table.set_column(0, "metric_name", table["metric_name"].dictionary_encode())

    def batches():
        for _ in range(60):
            held.append(pa.total_allocated_bytes())
            yield from table.take(np.arange(len(table))).combine_chunks().to_batches()

    ss.study(pa.RecordBatchReader.from_batches(table.schema, batches()), BY_SERIES, max_rows=50_000)
    assert max(held) - held[0] < 5 * table.nbytes


def test_files_past_the_memory_limit_are_measured_in_full(tmp_path, monkeypatch):
    table, query = scrapes(400, metric_name=6, host=50), 'm1{host="h7"}'
    for part in range(3):
        pq.write_table(table.slice(part * 40_000, 40_000), tmp_path / f"part{part}.parquet")
    (scratch := tmp_path / "scratch").mkdir()
    for name in ("TMPDIR", "TMP"):
        monkeypatch.setenv(name, str(scratch))
    files, limit = tmp_path / "part*.parquet", {"memory_limit": "8MiB"}
    result = ss.study(files, BY_SERIES, queries=query, **limit)
    split = ss.write_split(ss.read_source(files), tmp_path / "s.parquet", BY_SERIES, **limit)
    assert (result.measured_rows, result.estimated) == (120_000, False)
    assert result.best.size_bytes == pytest.approx(split.size_bytes, rel=0.02)
    assert result.best.queries[0].rows == result.baseline.queries[0].rows == 400
    searched = ss.study(files, **limit)
    assert (searched.measured_rows, searched.estimated) == (120_000, False)
    assert searched.best.size_bytes <= result.best.size_bytes
    assert list(scratch.iterdir()) == []

    scratch.rmdir()
    with pytest.raises(ss.StorageError, match="set TMPDIR"):
        ss.study(files, BY_SERIES, **limit)


def test_a_prometheus_server_is_studied_too(prometheus, cli):
    now = int(time.time() * 1000)
    samples = [(now - 5000 + 1000 * n, prompb.bits(float(n))) for n in range(5)]
    series = [prompb.time_series({"__name__": "studied", "host": h}, samples) for h in "abc"]
    prompb.write(prometheus.write_url, *series)
    remote = ss.RemoteRead(prometheus.url, "studied", start=now - 9000, end=now)
    assert ss.study(remote).num_rows == 15
    scope = ["--selector", "studied", "--start", now - 9000, "--end", now]
    done = cli("study", f"prometheus+{prometheus.read_url}", *scope, "--json")
    assert json.loads(done.stdout)["num_rows"] == 15


def test_text_files_are_studied_too(metrics, tmp_path):
    pyarrow.csv.write_csv(metrics.slice(0, 3000), tmp_path / "m.csv")
    assert ss.study(tmp_path / "m.csv", BY_SERIES).num_rows == 3000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"schemas": ["hots|timestamp/V2"]}, ss.SchemaError, '"hots".*did you mean "host"'),
        ({"schemas": ["host&pod/V2"]}, ss.SchemaError, '"pod"'),
        ({"schemas": []}, ss.ArgumentError, "None to search"),
        ({"queries": ["m1{host=h1}"]}, ss.SelectorError, "value in quotes"),
        ({"queries": ['{pod="a"}']}, ss.SelectorError, '"pod"'),
        ({"queries": [{"columns": ["vaule"]}]}, ss.ArgumentError, 'did you mean "value"'),
        ({"queries": [{"since": 1}]}, ss.ArgumentError, "since"),
        ({"tags": ["pod"]}, ss.ArgumentError, '"pod"'),
        ({"time_column": "when"}, ss.ArgumentError, '"when"'),
        ({"delimiter": ";"}, ss.ArgumentError, "delimiter"),
        ({"max_rows": 5}, ss.ArgumentError, "max_rows"),
        ({"options": ss.WriteOptions(layout="quickwit")}, ss.ArgumentError, "layout"),
    ],
)
def test_a_mistake_is_named_before_any_row_is_read(metrics, arguments, error, message):
    unread = pa.RecordBatchReader.from_batches(metrics.schema, (1 / 0 for _ in "x"))
    with pytest.raises(error, match=message):
        ss.study(unread, **arguments)


def test_no_rows_and_nothing_to_sort_by_are_errors(metrics):
    with pytest.raises(ss.DataError, match="no rows"):
        ss.study(metrics.slice(0, 0))
    with pytest.raises(ss.ArgumentError, match="no tag and no time column"):
        ss.study({"load": np.arange(3.0)})
