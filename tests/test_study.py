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
from study_data import START_MS, scrapes

import sortsplit as ss

BY_SERIES = "metric_name|host|timestamp/V2"


@pytest.fixture(scope="module")
def metrics():
    return scrapes(100, metric_name=6, host=50)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def size_of():
    names = map(str, itertools.count())

    def store(table, schema, **settings):
        splits = ss.Index.create(next(names), schema, **settings).append(table)
        return sum(split.size_bytes for split in splits)

    return store


def test_figures_are_those_of_the_written_file(metrics, tmp_path):
    options = ss.WriteOptions(page_rows=1000)
    queries = ['m1{host="h7"}', {"start": START_MS + 1_400_000, "columns": ["value"]}]
    result = ss.study(
        metrics, [BY_SERIES, ss.METRICS], queries=queries, options=options, window=None
    )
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
    assert all(
        first.best.size_bytes <= 1.02 * size_of(table, p) for p in [ss.METRICS, ss.LOGS, ss.TRACES]
    )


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
    assert best.size_bytes == size_of(pa.table(table), best.schema, window=best.window)


def test_of_equal_orders_the_short_one_that_prunes_wins(metrics):
    table = metrics.append_column("rare", pa.array(np.arange(len(metrics)) % 300 == 7).cast("str"))
    table = table.set_column(3, "value", pa.array(np.random.default_rng(0).random(len(table))))
    schemas = ["rare|metric_name|host|timestamp/V2", "host|metric_name|timestamp/V2"]
    schemas += ["metric_name|rare|host|timestamp/V2", BY_SERIES]
    sizes = [c.size_bytes for c in ss.study(table, schemas).candidates]
    assert max(sizes) < 1.02 * min(sizes)
    assert ss.study(table, schemas).best.schema == ss.SortSchema(BY_SERIES)
    assert ss.study(table).best.schema.sort_columns[0].name == "metric_name"


def test_runners_up_differ_in_kind_and_usual_queries_are_assumed():
    result = ss.study(ss.sample_metrics(20_000, hosts=20))
    found = [c.schema.sort_columns[0].name for c in result.candidates if c.schema != ss.METRICS]
    assert len(found) == len(set(found)) >= 2
    assert result.assumed_queries
    assert [query.count("=") for query in result.queries] == [1, 1, 2]
    assert [cost.rows for cost in result.best.queries][::2] == [2000, 100]


@pytest.mark.parametrize("queries", [['m1{host="h7"}'], ["m2", '{host="h3"}', 'm1{zone="z1"}']])
def test_no_short_order_beats_the_winner_on_size_and_reads(queries):
    table, tags = scrapes(60, metric_name=6, zone=3, host=25), ["metric_name", "zone", "host"]
    given = {"queries": queries, "options": ss.WriteOptions(page_rows=500), "window": "5m"}
    orders = (keys for count in range(4) for keys in itertools.permutations(tags, count))
    short = ["|".join([*keys, f"timestamp{way}/V2"]) for keys in orders for way in "+-"]
    best = ss.study(table, **given).best
    for other in ss.study(table, short, **given).candidates:
        assert other.size_bytes >= best.size_bytes or other.bytes_read >= best.bytes_read, other


def test_weights_decide_between_queries(metrics):
    schemas, options = [BY_SERIES, "host|metric_name|timestamp/V2"], ss.WriteOptions(page_rows=200)
    for weights, winner in [((100, 1), 0), ((1, 100), 1)]:
        pairs = zip(["m1", '{host="h7"}'], weights, strict=True)
        queries = [{"selector": selector, "weight": weight} for selector, weight in pairs]
        result = ss.study(metrics, schemas, queries=queries, options=options)
        assert result.best is result.candidates[winner]


def test_later_windows_confirm_the_choice_or_overturn_it():
    def table(hours):
        """The values go with the tag `a` for `hours` hours, and then with the tag `b`."""
        random = np.random.default_rng(0)
        hour, (a, b) = np.arange(40_000) // 10_000, random.integers(500, size=(2, 40_000))
        value = random.random(500)[np.where(hour < hours, a, b)]
        times = pa.array(START_MS + hour * 3_600_000, pa.timestamp("ms"))
        return pa.table({"a": a, "b": b, "timestamp": times, "value": value})

    schemas = ["a|timestamp/V2", "b|timestamp/V2"]
    steady = ss.study(table(4), schemas, window="1h")
    assert steady.confirmed
    assert steady.best.later_saving == pytest.approx(steady.best.earlier_saving, abs=0.01)
    changed = ss.study(table(2), schemas, window="1h")
    by_a, by_b = changed.candidates
    assert (changed.confirmed, changed.setup.first_choice) == (False, by_a)
    assert by_a.earlier_saving > by_b.earlier_saving
    assert by_a.later_saving < by_b.later_saving
    assert "do not confirm candidate 1" in str(changed)
    assert ss.study(table(2), schemas).confirmed is None


def test_the_orders_tried_do_not_grow_with_the_tags():
    random = np.random.default_rng(0)
    table = scrapes(2, metric_name=2, host=50)
    for number in range(300):
        values = random.integers(5, size=50).astype(str)
        table = table.append_column(f"tag{number}", pa.array(np.tile(values, 4)))
    assert ss.study(table).orders_tried < 150


def test_estimates_from_a_tenth_of_the_windows_are_close_and_their_intervals_cover():
    covered = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        rows = random.integers(100, 500 + 50 * seed, size=100)
        window = np.arange(100).repeat(rows)
        digits = random.integers(9, 12, size=100)[window]
        table = pa.table(
            {
                "host": random.integers(20, size=len(window)),
                "timestamp": pa.array(START_MS + window * 60_000, pa.timestamp("ms")),
                "value": np.floor(random.random(len(window)) * 8.0**digits),
            }
        )
        index = ss.Index.create(f"index{seed}", "host|timestamp/V2", window="1m")
        real = sum(split.size_bytes for split in index.append(table))
        result = ss.study(table, index.schema, window="1m", max_rows=len(table) // 10)
        assert result.setup.measured_windows <= 10
        assert result.best.size_bytes == pytest.approx(real, rel=0.05)
        low, high = result.best.size_interval
        assert high - low < 0.17 * real
        covered += low <= real <= high
    assert covered >= 18
    assert (result.num_rows, result.sampled_by) == (len(table), "whole windows")
    assert all(result.to_table()["estimated"].to_pylist())
    assert "95% interval" in " ".join(result.notes)


def test_an_estimate_sees_a_query_for_a_short_time():
    table = scrapes(240, metric_name=2, host=25)
    query = {"start": START_MS + 17 * 60_000, "end": START_MS + 18 * 60_000}
    given = {"window": "1m", "queries": [query]}
    exact, rough = (ss.study(table, BY_SERIES, max_rows=n, **given) for n in (None, 1000))
    assert (exact.estimated, rough.estimated) == (False, True)
    assert rough.best.queries == exact.best.queries


def test_one_window_is_never_sampled(metrics):
    result = ss.study(metrics, BY_SERIES, max_rows=1000)
    assert (result.measured_rows, result.best.size_interval) == (len(metrics), None)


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
        ({"window": "7h"}, ss.ArgumentError, "window"),
        ({"window": ["1h", "soon"]}, ss.ArgumentError, "soon"),
        ({"window": []}, ss.ArgumentError, "window is empty"),
        ({"nodes": 0}, ss.ArgumentError, "nodes=0"),
        ({"queries": [{"weight": -1}]}, ss.ArgumentError, "weight=-1"),
        ({"options": ["zstd"]}, ss.ArgumentError, "options"),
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


def test_slices_of_days_far_apart_cover_only_their_own_hours():
    minutes = np.r_[np.arange(61), np.arange(61) + 9 * 1440] + 600
    times = pa.array(1_767_225_600_000 + 60_000 * minutes, pa.timestamp("ms"))
    table = {"metric_name": ["up"] * len(times), "timestamp": times, "value": np.ones(len(times))}
    assert ss.study(pa.table(table), [ss.METRICS]).covered.total_seconds() == 7200
