"""What keeps a split small."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .thrift import footer_of


def sizes(split):
    return {column.name: column.size_bytes for column in split.columns}


@pytest.mark.parametrize(
    ("kind", "is_kept"),
    [
        (pa.int64(), False),
        (pa.timestamp("ms", "UTC"), False),
        (pa.timestamp("ms", "Europe/Oslo"), True),
        (pa.duration("us"), True),
    ],
)
def test_the_footer_holds_an_arrow_schema_only_where_a_type_needs_it(tmp_path, kind, is_kept):
    table = pa.table({"name": ["a", "b"], "x": pa.array([1, 2], kind)})
    path = ss.write_split(table, tmp_path, "name/V2").path
    assert (b"ARROW:schema" in pq.read_metadata(path).metadata) == is_kept
    assert pq.read_table(path).equals(table)
    assert ss.read_split(path).equals(table, check_metadata=True)


@pytest.mark.parametrize(("page_rows", "has_index"), [(None, False), (50, True)])
def test_only_a_chunk_of_several_pages_has_a_column_index(tmp_path, page_rows, has_index):
    options = ss.WriteOptions(page_rows=page_rows)
    path = ss.write_split({"id": np.arange(100)}, tmp_path, "id/V2", options=options).path
    assert pq.read_metadata(path).row_group(0).column(0).has_column_index == has_index
    assert ss.verify(path).ok


def test_verify_misses_the_column_index_of_several_pages(tmp_path):
    options = ss.WriteOptions(page_rows=50)
    path = ss.write_split({"id": np.arange(100)}, tmp_path, "id/V2", options=options).path
    with footer_of(Path(path)) as footer:
        groups, columns, index_offset, index_length = 4, 1, 6, 7
        chunk = footer[groups][1][0][columns][1][0]
        del chunk[index_offset], chunk[index_length]
    assert "no column index" in str(ss.verify(path).problems)


def test_a_target_s_times_are_stored_once_for_all_its_metrics(tmp_path):
    random, hosts, points = np.random.default_rng(1), 40, 500
    times = random.integers(9900, 10_100, (hosts, points)).cumsum(axis=1).ravel()

    def time_bytes(metrics):
        table = {
            "metric_name": np.repeat([f"m{n:02}" for n in range(metrics)], hosts * points),
            "host": np.tile(np.repeat([f"h{n:02}" for n in range(hosts)], points), metrics),
            "timestamp": pa.array(np.tile(times, metrics) + 2**40, pa.timestamp("ms")),
        }
        return sizes(ss.write_split(table, tmp_path, ss.METRICS))["timestamp"]

    assert time_bytes(16) < 1.3 * time_bytes(2)


def test_a_series_id_takes_little_more_than_its_eight_bytes(tmp_path):
    table = ss.sample_metrics(30_000, hosts=200)
    series = len(ss.timeseries_id(table).unique())
    assert series > 1000
    assert sizes(ss.write_split(table, tmp_path, ss.METRICS))["timeseries_id"] < 9 * series


@pytest.mark.parametrize(
    ("name", "schema"), [("traces_otel_demo", ss.TRACES), ("logs_nezha_trainticket", ss.LOGS)]
)
def test_an_archive_is_no_larger_than_level_19(test_data, tmp_path, name, schema):
    table = pq.read_table(test_data / "real" / f"{name}.parquet")
    archive, level = (
        ss.write_split(table, tmp_path, schema, options=ss.WriteOptions(**choice)).size_bytes
        for choice in ({"effort": "smallest"}, {"compression_level": 19})
    )
    assert archive <= level


def column_bytes(folder, values, **options):
    table = pa.table({"at": np.arange(len(values)), "x": values})
    split = ss.write_split(table, folder, "at+/V2", options=ss.WriteOptions(**options))
    assert pq.read_table(split.path)["x"] == table["x"]
    return sizes(split)["x"]


def test_real_counters_take_less_than_with_zstd_s_own_search(test_data, tmp_path):
    table = pq.read_table(test_data / "real" / "metrics_cisco_router.parquet")
    ours, level = (
        sizes(ss.write_split(table, tmp_path, ss.METRICS, options=ss.WriteOptions(**choice)))
        for choice in ({}, {"compression_level": 3})
    )
    assert ours["value"] < 0.97 * level["value"]


@pytest.mark.parametrize("distinct", [20_000, 90_000])
def test_numbers_from_a_large_pool_get_a_dictionary(tmp_path, distinct):
    random = np.random.default_rng(0)
    addresses = random.choice(random.integers(1 << 32, size=distinct), 1_000_000)
    assert column_bytes(tmp_path, addresses) < 2.8 * len(addresses)


@pytest.mark.parametrize("run_rows", [1, 10])
def test_floats_that_come_back_three_times_from_afar_get_a_dictionary(tmp_path, run_rows):
    random, runs = np.random.default_rng(0), 1_000_000 // run_rows
    values = np.repeat(random.choice(random.random(runs // 3), runs), run_rows)
    plain = column_bytes(tmp_path, values, encodings={"x": "plain"})
    assert column_bytes(tmp_path, values) < 0.65 * plain


@pytest.mark.parametrize("rows", [8000, 200_000])
def test_an_id_that_repeats_nearby_takes_little_more_than_once(tmp_path, rows):
    random = np.random.default_rng(0)
    ids = np.array([random.bytes(8).hex() for _ in range(rows // 4)])
    assert column_bytes(tmp_path, np.repeat(ids, 4)) < 10 * len(ids)


def test_numbers_that_repeat_only_from_afar_get_no_dictionary(tmp_path):
    # Each metric's series are all alike, and longer than a stretch of the trial.
    random = np.random.default_rng(0)
    series = [np.repeat(random.integers(1 << 40, size=5000), 2).astype(float) for _ in range(8)]
    values = np.concatenate([np.tile(one, 12) for one in series])
    either = [column_bytes(tmp_path, values, encodings={"x": e}) for e in ("plain", "dictionary")]
    assert column_bytes(tmp_path, values) < 1.05 * min(either)


def with_busy_series(values, busy):
    """`values`, where four short stretches that the encoder samples are made by `busy(rows)`."""
    for middle in range(len(values) // 8, len(values), len(values) // 4):
        values[middle - 4000 : middle + 4000] = busy(8000)
    return values


def steady_series(random):
    return np.repeat(random.integers(20, size=800), 500).astype(float)


def test_steady_series_cost_little_where_the_sample_falls_on_noise(tmp_path):
    random = np.random.default_rng(0)
    values = with_busy_series(
        steady_series(random), lambda rows: np.tile(random.random((rows // 400, 100)), 4).ravel()
    )
    assert column_bytes(tmp_path, values) < 1.1 * 8 * len(np.unique(values))


def test_busy_series_in_the_sample_do_not_mislead_the_choice_of_a_dictionary(tmp_path):
    random = np.random.default_rng(0)
    pool = random.random(10_000)

    def siblings(rows):
        own = random.integers(1 << 20, size=(4, 1)) + random.integers(500, size=(4, 500))
        return np.tile(own, rows // own.size).ravel()

    for busy in (siblings, lambda rows: random.choice(pool, rows)):
        values = with_busy_series(steady_series(random), busy)
        either = [
            column_bytes(tmp_path, values, encodings={"x": e}) for e in ("plain", "dictionary")
        ]
        assert column_bytes(tmp_path, values) < 1.05 * min(either)


def test_counters_of_seconds_take_no_more_than_with_zstd_s_own_search(tmp_path):
    random = np.random.default_rng(0)
    hundredths = np.cumsum(random.integers(1500, size=(400, 1000)), axis=1)
    seconds = (hundredths / 100 + random.integers(10**6, size=(400, 1))).ravel()
    values = with_busy_series(seconds, lambda rows: np.arange(rows) // 20)
    level = column_bytes(tmp_path, values, encodings={"x": "plain"}, compression_level=3)
    assert column_bytes(tmp_path, values) < level


@pytest.mark.parametrize(("targets", "share_of_deltas"), [(5, 0.5), (180, 1.01)])
def test_the_times_of_a_day_of_jittery_scrapes_are_small(tmp_path, targets, share_of_deltas):
    random, shape = np.random.default_rng(0), (targets, 5000)
    jitter = random.integers(-3, 4, size=shape) * (random.random(shape) < 0.5)
    starts = 1_700_000_000_000 + random.integers(15_000, size=(targets, 1))
    times = np.tile((starts + np.arange(5000) * 15_000 + jitter).ravel(), 180 // targets)
    deltas = column_bytes(tmp_path, times, encodings={"x": "delta"})
    assert column_bytes(tmp_path, times) < share_of_deltas * deltas
