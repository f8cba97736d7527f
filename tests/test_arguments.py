"""A newcomer's mistakes give errors that name the argument and the way out."""

import io
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import sortsplit as ss

TABLE = ss.sample_metrics(10)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("time,metric_name,value\n2024-01-29 12:00,cpu,0.5\n")
    (tmp_path / "empty").mkdir()


def write(**given):
    return ss.write_split(TABLE, "a.parquet", ss.METRICS, **given)


def read(**given):
    return ss.read_split("a.parquet", **given)


def source(**given):
    return ss.read_source("a.csv", **given)


def backfill(**given):
    return ss.backfill("a.csv", "index", **given)


def study(**given):
    return ss.study(TABLE, **given)


def create(**given):
    return ss.Index.create("index", ss.METRICS, **given)


def series(**given):
    return ss.timeseries_id(TABLE, **given)


@pytest.mark.parametrize(
    ("call", "name", "value"),
    [
        *[(call, "tags", bad) for call in (write, study, series) for bad in (3, [1])],
        *[(call, "time_column", 3) for call in (write, read, study, series, source)],
        *[(call, "time_unit", "seconds") for call in (write, read, study, source)],
        *[(call, "storage_options", "x") for call in (write, read, source, backfill)],
        (read, "columns", [0]),
        (study, "max_rows", 1e5),
        (source, "format", "excel"),
        (source, "delimiter", 1),
        (source, "header_line", "1"),
        (source, "types", {"value": "complex"}),
        (source, "rename", {1: "a"}),
        (source, "unpivot", True),
        (source, "on_error", "ignore"),
        (backfill, "changed", True),
        *[(call, "memory_limit", bad) for call in (write, backfill) for bad in ("a lot", 0, -1)],
        *[(create, "max_age", bad) for bad in ("soon", 1.5, -1, [1])],
        (create, "duplicates", "merge"),
        (create, "options", "zstd"),
        (create, "target_split_size", "1 parsec"),
        (read, "start", "yesterday"),
        (read, "end", True),
        (ss.WriteOptions, "bloom_filters", True),
        (ss.WriteOptions, "encodings", "plain"),
        (ss.WriteOptions, "page_rows", 2**70),
        (ss.sample_metrics, "rows", 1e4),
        (ss.set_threads, "count", "2"),
    ],
)
def test_a_wrong_value_is_named_with_a_way_out(call, name, value):
    with pytest.raises(ss.ArgumentError, match=f"^{name}.*; (give|use) "):
        call(**{name: value})


def test_months_are_not_taken_for_minutes():
    with pytest.raises(ss.ArgumentError, match=r"^max_age='6M'.*months or minutes"):
        create(max_age="6M")


@pytest.mark.parametrize(
    "window", [900, "900", "15m", "0.25h", timedelta(minutes=15), np.int8(9) * 100.0]
)
def test_a_duration_has_many_spellings(window):
    assert create(window=window).window == timedelta(minutes=15)


@pytest.mark.parametrize(
    ("size", "size_bytes"),
    [("2MiB", 2 << 20), (" 1.5 mb", 1_500_000), ("3M", 3_000_000), (1e6, 10**6), (np.int32(9), 9)],
)
def test_a_size_has_many_spellings(size, size_bytes):
    assert create(target_split_size=size).describe()["target_split_bytes"] == size_bytes


def test_a_long_number_is_an_exact_batch_id():
    index = create()
    assert index.append(TABLE, batch_id=2**100)
    assert index.append(TABLE, batch_id=2**100 + 1)
    assert not index.append(TABLE, batch_id=str(2**100))


@pytest.mark.parametrize("name", ["basic_auth", "bearer_token", "headers"])
def test_a_wrong_credential_is_named_but_not_shown(name):
    with pytest.raises(ss.ArgumentError, match=f"^{name} cannot be used; give") as refusal:
        ss.RemoteWrite("http://127.0.0.1:1", **{name: {"hunter": b"hunter"}})
    assert "hunter" not in str(refusal.value)


def test_only_settings_that_were_given_are_compared():
    create(duplicates="drop", window=None, tags=["b", "a"])
    create(exist_ok=True, tags=["a", "b", "a"], window="auto")
    with pytest.warns(ss.SortsplitWarning, match='keeps duplicates="drop" instead of "keep"'):
        create(exist_ok=True, duplicates="keep")


def test_a_presets_name_points_to_the_preset():
    with pytest.raises(ss.SchemaError, match=r"sortsplit\.LOGS"):
        ss.sort(TABLE, "logs")


def test_commas_in_a_schema_point_to_the_separator():
    with pytest.warns(ss.SortsplitWarning, match=r"separate a schema's columns with '\|'"):
        ss.sort(TABLE, "host,timestamp/V2")


def test_what_is_not_a_path_is_named_by_its_type():
    with pytest.raises(ss.ArgumentError, match="type Index is not a path"):
        ss.write_split(TABLE, ss.Index.create("index", ss.METRICS), ss.METRICS)
    with pytest.raises(ss.ArgumentError, match="type StringIO is not a path"):
        ss.read_source(io.StringIO("time,value\n"))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("b.csv", "there is no file or folder .*b.csv"),
        ("*.tsv", "no data file matches"),
        ("empty", "the folder .*empty holds no data file"),
    ],
)
def test_a_missing_source_says_what_is_missing(path, message):
    with pytest.raises(ss.NotFoundError, match=message):
        ss.read_source(path)


@pytest.mark.parametrize(
    ("zone", "hour"),
    [(UTC, 12), (ZoneInfo("Europe/Paris"), 11), (timezone(timedelta(hours=-2)), 14)],
)
def test_a_time_zone_may_be_an_object(zone, hour):
    [time] = source(time_zone=zone).read_all()["time"].to_pylist()
    assert time == datetime(2024, 1, 29, hour, tzinfo=UTC)


@pytest.mark.parametrize(
    ("columns", "preset"),
    [("level,value", ss.METRICS), ("level,operation_name", ss.TRACES), ("level,n", ss.LOGS)],
)
def test_a_new_index_gets_the_preset_that_fits_its_first_file(cli, tmp_path, columns, preset):
    (tmp_path / "a.csv").write_text(f"timestamp,{columns}\n2024-01-29 12:00,a,1\n")
    assert cli("backfill", "a.csv", "--to", "index").exit_code == 0
    assert ss.Index.open("index").schema == preset


def test_a_backfill_refuses_an_index_with_other_settings(cli):
    index = create(window="1h")
    refused = cli("backfill", "a.csv", "--to", "index", "--window", "none")
    assert (refused.exit_code, index.splits()) == (2, [])
    assert "keeps window_secs=3600" in refused.stderr
    assert cli("backfill", "a.csv", "--to", "index", "--window", "60m").exit_code == 0
