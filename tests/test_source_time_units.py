"""Times from text get the coarsest unit that loses nothing."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

SECS = 1_706_702_400


def write(path, *fractions):
    times = [f"2024-01-31T12:00:00{fraction}Z" for fraction in fractions]
    if path.suffix == ".parquet":
        pq.write_table(pa.table({"timestamp": times, "value": [1.0] * len(times)}), path)
    elif path.suffix == ".csv":
        path.write_text("timestamp,value\n" + "".join(f"{time},1\n" for time in times))
    else:
        path.write_text("".join(f'{{"timestamp": "{time}", "value": 1}}\n' for time in times))
    return path


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize(
    ("fraction", "unit", "ticks"),
    [("", "ms", 0), (".250000000", "ms", 250), (".0001", "us", 100), (".0000001", "ns", 100)],
)
def test_the_unit_is_that_of_the_finest_time(tmp_path, suffix, fraction, unit, ticks):
    path = write(tmp_path / f"a{suffix}", *[""] * 3, fraction)
    times = ss.read_source(path).read_all()["timestamp"]
    assert times.type == pa.timestamp(unit, "UTC")
    assert times[-1].value - times[0].value == ticks


def test_one_fine_time_late_in_a_long_file_counts(tmp_path):
    path = write(tmp_path / "a.csv", *[""] * 400_000, ".000001")
    times = ss.read_source(path).read_all()["timestamp"]
    assert (times[0].value, times[-1].value) == (SECS * 10**6, SECS * 10**6 + 1)


def test_an_index_widens_when_finer_times_come(tmp_path):
    index = ss.Index.create(tmp_path / "index", "timestamp/V2")
    for fraction, unit in [(".5", "ms"), (".000002", "us"), (".25", "us"), (".000000003", "ns")]:
        ss.backfill(write(tmp_path / f"{fraction[1:]}.csv", fraction), index).check()
        assert index.scan().schema.field("timestamp").type.unit == unit
    nanos = [time.value - SECS * 10**9 for time in index.scan().read_all()["timestamp"]]
    assert sorted(nanos) == [3, 2000, 250_000_000, 500_000_000]


@pytest.mark.parametrize(("resolution", "unit"), [(None, "ms"), ("us", "us"), ("ns", "ns")])
def test_every_time_column_gets_its_unit(tmp_path, resolution, unit):
    (tmp_path / "a.csv").write_text("timestamp,ended\n2024-01-31T12:00:00Z,2024-01-31T13:00:00Z\n")
    options = {"types": {"ended": "timestamp"}, "time_resolution": resolution}
    schema = ss.read_source(tmp_path / "a.csv", **options).schema
    assert schema.types == [pa.timestamp(unit, "UTC")] * 2


def test_stored_nanoseconds_stay_unless_a_resolution_cuts_them(tmp_path):
    times = {"timestamp": [SECS * 10**9], "ended": [SECS * 10**9 + 1999]}
    schema = pa.schema(dict.fromkeys(times, pa.timestamp("ns", "UTC")))
    pq.write_table(pa.table(times, schema), tmp_path / "a.parquet")
    assert ss.read_source(tmp_path / "a.parquet").schema == schema
    cut = ss.read_source(tmp_path / "a.parquet", time_resolution="us").read_all()
    assert [column[0].value for column in cut.columns] == [SECS * 10**6, SECS * 10**6 + 1]


def test_spark_reads_what_came_from_a_csv(tmp_path, cli, spark):
    path, index, export = write(tmp_path / "a.csv", "", ".25"), tmp_path / "i", tmp_path / "e"
    assert cli("backfill", path, "--to", index).exit_code == 0
    assert cli("index", "export", index, export).exit_code == 0
    found = spark.read.parquet(str(export)).selectExpr("unix_millis(timestamp)").collect()
    assert sorted(row[0] for row in found) == [SECS * 1000, SECS * 1000 + 250]
