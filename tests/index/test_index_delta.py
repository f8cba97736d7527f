"""An index as a Delta table, read by four engines."""

import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from points import DAY, T0, points, rows

import sortsplit as ss

NANOS = pa.timestamp("ns", "UTC")


@pytest.fixture
def index(folder):
    with ss.Index.create(folder, "metric_name|host|x|timestamp/V2") as index:
        yield index


def assert_shows(read, index, **where):
    expected, found = index.scan().read_all(), read(index.location, **where)
    assert found.column_names == expected.column_names
    assert rows(found.cast(expected.schema)) == rows(expected)


def delta_rs(location):
    return DeltaTable(location).to_pyarrow_table(engine="datafusion")


def values(read, index, condition):
    table = read(index.location, f"select value from t where {condition}")
    return sorted(table["value"].to_pylist()) if table.num_rows else []


def view(index):
    return Path(index.location, "_delta_log")


@pytest.mark.parametrize("place", ["disk", "minio"])
def test_engines_see_the_live_rows_after_every_kind_of_commit(
    place, delta_reader, request, tmp_path
):
    bucket = request.getfixturevalue("minio") if place == "minio" else None
    index = ss.Index.create(
        f"{bucket.url}/index" if bucket else tmp_path / "index",
        ss.METRICS,
        metastore=tmp_path / "metastore.sqlite",
        storage_options=bucket and bucket.options,
    )
    micros = pa.array([T0 * 10**6 + 1], pa.timestamp("us", "UTC"))
    steps = [
        lambda: index.append(points([0, 1, DAY], host="a", code=pa.array([1, 2, 3], pa.int32()))),
        lambda: index.append(points([2, 3], host="b", region="eu")),
        lambda: index.append(points([4], host="c", code=2**40)),
        lambda: index.append(points([5], host="c").set_column(2, "timestamp", micros)),
        index.compact,
        lambda: index.delete('{host="b"}'),
        lambda: index.restore(4),
        lambda: index.rewrite(rename={"region": "zone"}),
        lambda: index.expire(datetime.fromtimestamp(T0 + DAY, UTC)),
        lambda: index.gc(0),
        lambda: index.append(points([6], host="d")),
    ]
    for step in steps:
        step()
        assert_shows(delta_reader, index, bucket=bucket)
    assert index.verify().ok


def test_engines_skip_files_by_time_and_by_tag(index, delta_reader):
    index.append(points([0, 0.001], host="a"))
    index.append(points([DAY], host="b"))
    [other] = index.splits('{host="b"}')
    Path(other.path).write_bytes(b"x" * other.size_bytes)
    assert values(delta_reader, index, "host = 'a'") == [0, 0.001]
    if delta_reader.name == "polars":
        import polars as pl

        early = pl.col("timestamp") < datetime.fromtimestamp(T0 + 1, UTC)
        assert len(pl.scan_delta(index.location).filter(early).collect()) == 2
    elif delta_reader.name == "delta-rs":
        # DuckDB and ClickHouse skip no file of any Delta table by a timestamp.
        text = f"'{datetime.fromtimestamp(T0 + 1, UTC):%Y-%m-%d %H:%M:%S}'"
        assert values(delta_reader, index, f"timestamp < {text}") == [0, 0.001]
    with pytest.raises(Exception, match=r"(?i)parquet"):
        delta_reader(index.location)


def test_statistics_never_hide_a_row(index, delta_reader):
    long = "é" * 300
    index.append(points([0, 1], host=[long + "a", long + "z"], x=[1.5, math.nan]))
    index.append(points([2, 3], host=[None, "b"], x=[2.5, 2.5]))
    index.append(points([4]))
    assert values(delta_reader, index, f"host = '{long}z'") == [1]
    assert values(delta_reader, index, "host is null") == [2, 4]
    assert values(delta_reader, index, "host != 'b'") == [0, 1]
    assert values(delta_reader, index, "x != 1.5") == [1, 2, 3]


def test_time_bounds_are_rounded_outwards(index):
    micros = pa.array([T0 * 10**6 + 1500], pa.timestamp("us", "UTC"))
    index.append(points([0]).set_column(1, "timestamp", micros))
    [add] = pa.table(DeltaTable(index.location).get_add_actions(flatten=True)).to_pylist()
    assert (add["min.timestamp"].microsecond, add["max.timestamp"].microsecond) == (1000, 2000)


@pytest.mark.parametrize(
    ("first", "then", "condition", "passing", "refusers"),
    [
        (pa.array([9, 10], pa.int8()), [2**40], "x > 9", [1, 2], []),
        (pa.array([9, 2**32 - 1], pa.uint32()), [-1], "x > 9", [1], []),
        (pa.array([9, 10], pa.float32()), [0.1], "x > 9", [1], []),
        ([9, 10], [9.5], "x > 9", [1, 2], ["polars"]),
        ([9, 10], ["ok"], "x < '2'", [1], ["polars"]),
        ([9, 10], ["ok"], "x = '10'", [1], ["polars"]),
        ([True, False], ["maybe"], "x = 'true'", [0], ["polars"]),
        (pa.array([9, 2**64 - 1], pa.uint64()), [1], "x > 9", [1], ["polars"]),
        ([Decimal("1.5"), Decimal("9.5")], [Decimal("10.25")], "x > 9", [1, 2], ["polars"]),
    ],
)
def test_narrower_splits_read_rightly_or_fail_until_a_rewrite(
    index, delta_reader, first, then, condition, passing, refusers
):
    index.append(points([0, 1], x=first))
    index.append(points([DAY], x=then, values=[2.0]))
    if delta_reader.name in refusers:
        with pytest.raises(Exception, match="mismatch"):
            delta_reader(index.location)
        if index.scan().schema.field("x").type == pa.uint64():
            return
        index.rewrite()
    assert_shows(delta_reader, index)
    assert values(delta_reader, index, condition) == passing


def test_floats_that_became_text_are_left_out_until_a_rewrite(index, delta_reader):
    index.append(points([0], x=[200.0]))
    index.append(points([DAY], x="ok"))
    assert "x" not in delta_reader(index.location).column_names
    assert DeltaTable(index.location).metadata().description.endswith("columns: x.")
    index.rewrite()
    assert_shows(delta_reader, index)


def test_nanoseconds_are_never_cut(index, delta_reader):
    def at(nanos):
        times = pa.array([T0 * 10**9 + nanos], NANOS)
        return points([0], seen=times).set_column(2, "timestamp", times)

    index.append(at(1000))
    assert_shows(delta_reader, index)
    index.append(at(2000).set_column(1, "seen", pa.array([1], NANOS)))
    assert delta_reader(index.location).column_names == ["metric_name", "timestamp", "value"]
    index.append(at(1))
    index.append(at(3000))
    if delta_reader.name == "delta-rs":
        found = delta_reader(index.location)["timestamp"]
        assert sorted(time.value - T0 * 10**9 for time in found) == [1, 1000, 2000, 3000]
    else:
        with pytest.raises(Exception, match=r"(?i)nanos"):
            delta_reader(index.location)
    index.restore(2)
    assert_shows(delta_reader, index)


def test_needless_nanoseconds_are_found_out(folder):
    index = ss.Index.create(folder, ss.METRICS)
    for host, nanos in (("a", 1000), ("b", 1)):
        index.append(
            points([0], host=host).set_column(2, "timestamp", pa.array([T0 * 10**9 + nanos], NANOS))
        )
    index.delete('{host="b"}')
    assert DeltaTable(folder).protocol().reader_features
    index.repair()
    assert not DeltaTable(folder).protocol().reader_features
    # An index of release 0.2.0 is in this state: it has no view, and knows nothing of its digits.
    index.restore(4)
    shutil.rmtree(view(index))
    index.append(points([1], host="a"))
    assert not DeltaTable(folder).protocol().reader_features
    assert_shows(delta_rs, index)


def test_other_types_and_names(index, delta_reader):
    columns = {
        "Mode": "a",
        "mode": "b",
        "a.b c": "c",
        "raw": [b"x"],
        "day": pa.array([1], pa.date32()),
        "naive": pa.array([1500], pa.timestamp("ms")),
        "list": [[1, 2]],
        "struct": [{"a": 1, "b": "x"}],
        "nothing": [None],
    }
    index.append(points([0], clock=pa.array([1], pa.time64("us")), **columns))
    expected = index.scan().read_all().drop_columns(["clock", "nothing"])
    found = delta_reader(index.location)
    assert "clock" not in found.column_names
    assert found["nothing"].to_pylist() == [None]
    assert found.drop_columns("nothing").cast(expected.schema) == expected


def test_rows_of_several_sources_show_no_more_than_their_columns(index, delta_reader, tmp_path):
    for name in "ab":
        lines = (f"{T0 + second},h{second % 2},{ord(name) + second}\n" for second in range(9))
        (tmp_path / f"{name}.csv").write_text("timestamp,host,value\n" + "".join(lines))
    ss.backfill(tmp_path / "*.csv", index).check()
    assert len(index.splits()) == 1
    assert_shows(delta_reader, index)


def test_a_version_is_the_index_at_that_commit(index):
    for second in range(105):
        index.append(points([second]))
    assert DeltaTable(index.location).version() == index.history()[-1].number == 106
    assert DeltaTable(index.location, version=7).to_pyarrow_table(engine="datafusion").num_rows == 6
    index.gc(0)
    assert min(path.name for path in view(index).iterdir()) == f"{100:020}.checkpoint.parquet"
    assert_shows(delta_rs, index)


def test_other_writers_refuse_the_table(index):
    index.append(points([0]))
    index.append(points([1]))
    before = {path for path in Path(index.location).rglob("*") if path.is_file()}
    table = DeltaTable(index.location)
    for write in (
        lambda: write_deltalake(
            index.location, table.to_pyarrow_table(engine="datafusion"), mode="append"
        ),
        table.delete,
        table.optimize.compact,
        lambda: table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True),
    ):
        with pytest.raises(Exception, match=r"(?i)feature"):
            write()
    assert all(path.exists() for path in before)
    assert DeltaTable(index.location).version() == 3


def test_writers_side_by_side_leave_a_whole_view(index):
    def write(number):
        with ss.Index.open(index.location) as own:
            for second in range(8):
                x = 1.5 if second > 4 else 1
                own.append(points([second], host=f"h{number}", x=[x], **{f"t{second}": "a"}))
                assert delta_rs(own.location).num_rows > second

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert_shows(delta_rs, index)
    assert index.verify().ok


@pytest.mark.parametrize("missing", [1, 3, 40])
@pytest.mark.parametrize("then", ["open", "append"])
def test_a_view_that_was_left_behind_catches_up(index, missing, then):
    for second in range(missing + 2):
        index.append(points([second]))
    for path in sorted(view(index).glob("*.json"))[-missing:]:
        path.unlink()
    assert delta_rs(index.location).num_rows == 2
    if then == "open":
        ss.Index.open(index.location).close()
    else:
        index.append(points([99]))
    assert_shows(delta_rs, index)


def test_the_zeros_of_a_power_cut_are_refused_until_the_index_is_opened(index, delta_reader):
    for second in range(4):
        index.append(points([second]))
    for path in sorted(view(index).glob("*.json"))[-2:]:
        path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(Exception, match=r"(?i)json"):
        delta_reader(index.location)
    ss.Index.open(index.location).close()
    assert_shows(delta_reader, index)


def test_an_index_of_the_first_format_gets_a_view_at_its_next_commit(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "pinned/v1/index", tmp_path / "old")
    index = ss.Index.open(tmp_path / "old")
    assert not view(index).exists()
    index.set_schema("metric_name|timestamp/V2")
    assert_shows(delta_rs, index)


@pytest.mark.parametrize("damage", ["gap", "empty", "checkpoint"])
def test_verify_finds_damage_and_repair_mends_it(index, damage):
    for second in range(3):
        index.append(points([second]))
    if damage == "gap":
        (view(index) / f"{3:020}.json").unlink()
    else:
        name = f"{3:020}.json" if damage == "empty" else f"{2:020}.checkpoint.parquet"
        (view(index) / name).write_bytes(b"")
    [problem] = index.verify().problems
    assert "Delta view" in problem
    assert index.repair().mended == [problem]
    assert index.verify().ok
    assert_shows(delta_rs, index)


def test_a_view_from_after_a_backup_is_replaced(index, tmp_path):
    index.append(points([0]))
    shutil.copytree(index.location, tmp_path / "backup")
    index.append(points([1]))
    index.append(points([2]))
    shutil.copytree(view(index), tmp_path / "backup/_delta_log", dirs_exist_ok=True)
    restored = ss.Index.open(tmp_path / "backup")
    assert not restored.verify().ok
    restored.append(points([3]))
    assert_shows(delta_rs, restored)


def test_gc_takes_deleted_values_out_of_the_statistics(index):
    def holds_secret():
        return any(b"secret" in path.read_bytes() for path in view(index).iterdir())

    index.append(points([0, 1], host=["a", "secret"]))
    index.delete('{host="secret"}')
    assert holds_secret()
    index.gc(0)
    assert not holds_secret()
    assert_shows(delta_rs, index)


def test_the_log_of_another_delta_table_is_left_alone(folder):
    write_deltalake(folder, pa.table({"a": [1]}))
    index = ss.Index.create(folder, ss.METRICS)
    for work in (
        lambda: index.append(points([0])),
        lambda: index.append(points([1])),
        index.repair,
    ):
        with pytest.warns(ss.errors.SortsplitWarning, match="another Delta table"):
            work()
    index.gc(0)
    assert delta_rs(folder).to_pylist() == [{"a": 1}]


def test_gc_deletes_what_a_killed_writer_of_the_view_left(index):
    index.append(points([0]))
    scratch = Path(index.location, "tmp")
    for name in ("_last_checkpoint", f"{2:020}.json", f"{2:020}.checkpoint.parquet"):
        (scratch / f".{name}.abc123.tmp").touch()
    index.gc("1h")
    assert len(list(scratch.iterdir())) == 3
    index.gc(0)
    assert list(scratch.iterdir()) == []
    assert_shows(delta_rs, index)


def test_the_view_of_an_index_that_was_here_before_is_replaced(index, tmp_path):
    for second in range(4):
        index.append(points([second]))
    for name in ("_delta_log", "data"):
        shutil.copytree(Path(index.location, name), tmp_path / "again" / name)
    with ss.Index.create(tmp_path / "again", ss.METRICS) as again:
        again.append(points([9]))
        assert_shows(delta_rs, again)
