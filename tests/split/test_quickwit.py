import base64
import datetime as dt
import json
import re
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

GOLDEN = Path(__file__).parents[1] / "data/quickwit"
QUICKWIT = ss.WriteOptions(layout="quickwit")
ULID = "01JGZ5K3W0Q8M4T7B2N6X9C1DE"
UID = f"metrics-fleet:{ULID}"
POINT = {"metric_name": ["m"], "host": ["h"], "timestamp_secs": [1_800_000_000], "value": [1.0]}


def golden(kind):
    (path,) = (GOLDEN / kind).glob("*_0*.parquet")
    return path


@pytest.mark.parametrize("kind", ["default", "sketches"])
def test_the_golden_input_gives_the_golden_split(tmp_path, kind):
    split = ss.write_split(
        pq.read_table(GOLDEN / kind / "input.parquet"), tmp_path, ss.METRICS, options=QUICKWIT
    )
    ours, theirs = pq.ParquetFile(split.path), pq.ParquetFile(golden(kind))
    assert re.fullmatch(
        golden(kind).name.split("_")[0] + r"_[0-9a-z]{26}\.parquet", Path(split.path).name
    )
    assert ours.schema.equals(theirs.schema)
    assert ours.schema_arrow.equals(theirs.schema_arrow)
    assert ours.read().to_pylist() == theirs.read().to_pylist()
    assert (
        ours.metadata.row_group(0).sorting_columns == theirs.metadata.row_group(0).sorting_columns
    )
    for key in ("sort_fields", "window_start", "window_duration_secs", "row_keys", "row_keys_json"):
        assert (
            ours.metadata.metadata[f"qh.{key}".encode()]
            == theirs.metadata.metadata[f"qh.{key}".encode()]
        )
    assert split.size_bytes <= golden(kind).stat().st_size
    assert ss.verify(split.path).problems == []

    uid = UID if kind == "default" else f"sketches-fleet:{ULID}"
    staged, expected = (
        ss.read_metadata(split.path).to_quickwit(uid),
        json.loads((GOLDEN / kind / "metadata.json").read_bytes()) | {"index_uid": uid},
    )
    assert staged.keys() == expected.keys()
    for key in (
        "kind",
        "index_uid",
        "num_rows",
        "time_range",
        "row_keys_proto",
        "sort_fields",
        "window_start",
    ):
        assert staged[key] == expected[key]
    assert staged["metric_names"] == sorted(expected["metric_names"])
    assert staged["low_cardinality_tags"] == {
        "service": sorted(expected["low_cardinality_tags"]["service"])
    }
    assert staged["zonemap_regexes"] == json.loads(ours.metadata.metadata[b"qh.zonemap_regexes"])
    assert staged["zonemap_regexes"].keys() == expected["zonemap_regexes"].keys()
    assert staged["maturity"] == {"type": "immature", "maturation_period_millis": 172_800_000}
    assert (staged["size_bytes"], staged["parquet_file"]) == (
        split.size_bytes,
        Path(split.path).name,
    )
    assert bytes(staged["row_keys_proto"]) == base64.b64decode(
        ours.metadata.metadata[b"qh.row_keys"]
    )


@pytest.mark.parametrize("kind", ["default", "sketches"])
def test_splits_that_quickwit_wrote_are_understood(tmp_path, kind):
    split, table = ss.read_metadata(golden(kind)), pq.read_table(golden(kind))
    assert (split.layout, split.split_id, split.num_rows) == (
        "quickwit",
        golden(kind).stem,
        table.num_rows,
    )
    assert split.sort_schema == ss.SortSchema(
        str(ss.METRICS).replace("timestamp", "timestamp_secs")
    )
    assert [time.timestamp() for time in split.time_range] == [1_800_000_000, 1_800_000_294]
    assert ss.verify(golden(kind)).problems == []
    assert ss.read_split(golden(kind), '{service="raku"}').num_rows == table[
        "service"
    ].to_pylist().count("raku")
    again = ss.write_split(table, tmp_path, ss.METRICS, options=QUICKWIT)
    assert pq.read_table(again.path).to_pylist() == table.to_pylist()


def test_the_sorted_series_vectors_pass(tmp_path):
    respelt = {
        "-metric_name": "metric_name-",
        "-env": "env-",
        ":-": "-",
        "__s": "",
        "__i": "",
        "|&": "|",
        "timeseries_id-": "timeseries_id",
    }
    vectors = [
        json.loads(line)
        for line in (GOLDEN / "sorted_series.jsonl").read_text("utf-8").splitlines()
    ]
    # The vectors call the bare encoder; a split has no row without a name.
    vectors = [v for v in vectors if "key_hex" in v and v["row"].get("metric_name") is not None]
    assert len(vectors) > 65
    for vector in vectors:
        schema = vector["schema"]
        for theirs, ours in respelt.items():
            schema = schema.replace(theirs, ours)
        row = {"metric_name": "m", "timestamp_secs": 1, "value": 1.0} | vector["row"]
        split = ss.write_split(pa.Table.from_pylist([row]), tmp_path, schema, options=QUICKWIT)
        assert pq.read_table(split.path)["sorted_series"][0].as_py().hex() == vector["key_hex"]


def test_any_metrics_table_takes_the_engines_form(tmp_path):
    table = ss.sample_metrics(30_000, hosts=60).append_column(
        "port", pa.array(np.arange(30_000) % 2)
    )
    labels = pa.array([{"Zone": "z", "host": None}, {}] * 15_000, pa.map_(pa.string(), pa.string()))
    table = table.append_column("attributes", labels).append_column(
        "metric_type", pa.array(["sum"] * 30_000)
    )
    options, schema = (
        ss.WriteOptions(layout="quickwit", truncate_times=True),
        "x=env-|metric_name|timeseries_id|timestamp&host/V2",
    )
    whole = ss.write_split(table, tmp_path / "new", schema, options=options)
    file = pq.ParquetFile(whole.path)
    assert (
        file.metadata.metadata[b"qh.sort_fields"]
        == b"env-|metric_name|timeseries_id|timestamp_secs/V2"
    )
    assert file.schema_arrow.names[4:] == [
        "sorted_series",
        "Zone",
        "datacenter",
        "host",
        "metric_type",
        "port",
        "region",
        "service",
        "value",
    ]
    stored = file.read()
    assert set(stored["timeseries_id"].to_pylist()) == set(ss.timeseries_id(table).to_pylist())
    assert stored.equals(
        stored.sort_by([("sorted_series", "ascending"), ("timestamp_secs", "descending")])
    )
    spilled = ss.write_split(
        table.to_reader(5000), tmp_path / "new", schema, options=options, memory_limit="2MB"
    )
    assert pq.read_metadata(spilled.path).num_row_groups == 1
    assert pq.read_table(spilled.path).to_pylist() == stored.to_pylist()


@pytest.mark.parametrize(
    ("columns", "schema", "mend"),
    [
        ({}, "metric_name|timestamp/V2", "timeseries_id|timestamp"),
        ({}, "timeseries_id|host|timestamp/V2", "timeseries_id|timestamp"),
        ({}, "timeseries_id|timestamp+/V2", "descending time only"),
        ({}, "timeseries_id-|timestamp/V2", "ascending timeseries_id only"),
        ({}, "k8s.io/name|timeseries_id|timestamp/V2", "rename the column"),
        ({"host": [1]}, ss.METRICS, "cast it to strings"),
        ({"timestamp_secs": pa.array([None], pa.int64())}, ss.METRICS, "allows no null"),
        ({"timestamp_secs": [-1]}, ss.METRICS, "before 1970"),
        ({"timestamp_secs": pa.array([1500], pa.timestamp("ms"))}, ss.METRICS, "truncate_times"),
        ({"value": pa.array([None], pa.float64())}, ss.METRICS, "allows no null"),
        ({"value": [2**53 + 1]}, ss.METRICS, "exactly"),
        ({"metric_name": pa.array([None], pa.string())}, ss.METRICS, "allows no null"),
        (
            {name: v * 2 for name, v in POINT.items()} | {"timestamp_secs": [899, 900]},
            ss.METRICS,
            "append to an Index",
        ),
    ],
)
def test_what_the_engine_would_mishandle_is_refused(tmp_path, columns, schema, mend):
    with pytest.raises((ss.SchemaError, ss.DataError), match=re.escape(mend)):
        ss.write_split(POINT | columns, tmp_path, schema, options=QUICKWIT)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options", [{"window": "7m"}, {"window": "2h"}, {"row_group_rows": 9}, {"compression": "gzip"}]
)
def test_options_that_the_engine_cannot_take_are_refused(options):
    with pytest.raises(ss.ArgumentError, match="Quickwit"):
        ss.WriteOptions(layout="quickwit", **options)


def test_the_commands_write_and_stage(tmp_path, cli):
    written = cli(
        "write",
        GOLDEN / "default/input.parquet",
        tmp_path,
        "--layout",
        "quickwit",
        "--window",
        "1h",
        "--json",
    )
    path = json.loads(written.stdout)["path"]
    assert (
        json.loads(cli("inspect", path, "--quickwit", UID).stdout)["window_duration_secs"] == 3600
    )
    assert cli("inspect", path, "--quickwit", "no-ulid").exit_code == 2


def test_map_keys_never_take_another_columns_place(tmp_path):
    labels = pa.array([{"lat": "x", "value": "y"}], pa.map_(pa.string(), pa.string()))
    table = pa.table(POINT | {"lat": [1.5], "attributes": labels})
    (row,) = pq.read_table(
        ss.write_split(table, tmp_path, ss.METRICS, options=QUICKWIT).path
    ).to_pylist()
    assert [row[name] for name in ("lat", "value", "label.lat", "label.value")] == [
        "1.5",
        1,
        "x",
        "y",
    ]


def test_a_given_time_unit_counts_once(tmp_path):
    table = pa.table(POINT | {"timestamp_secs": pa.array([1_800_000_000_000], pa.uint64())})
    settings = {"options": QUICKWIT, "time_unit": "ms"}
    split = ss.write_split(table.to_reader(), tmp_path, ss.METRICS, memory_limit=100, **settings)
    assert split.last_key[-1] == 1_800_000_000
    index = ss.Index.create(tmp_path / "index", ss.METRICS, **settings)
    index.append(table)
    index.append(table.set_column(3, "value", [[2.0]]))
    index.compact()
    assert [(s.num_rows, s.last_key[-1]) for s in index.splits()] == [(2, 1_800_000_000)]


OTHER_TYPES = {
    "at": (pa.array([1500], pa.timestamp("ms", "UTC")), "1970-01-01T00:00:01.500Z"),
    "day": (pa.array([dt.date(2026, 1, 2)]), "2026-01-02"),
    "clock": (pa.array([dt.time(1, 2, 3)]), "01:02:03"),
    "took": (pa.array([90], pa.duration("s")), "PT90S"),
    "price": (pa.array([Decimal("1.50")]), "1.50"),
    "half": (pa.array(np.array([0.5], np.float16)), "0.5"),
    "le": (pa.array([float("inf")]).dictionary_encode(), "+Inf"),
    "fixed": (pa.array([b"\xff\x00"], pa.binary(2)), "ff00"),
    "bytes": (pa.array([b"\xfe"]), "fe"),
    "nothing": (pa.nulls(1), None),
}


@pytest.mark.parametrize("way", ["write", "spill", "index"])
def test_every_other_column_is_text_and_no_part_of_the_series(tmp_path, way):
    table = pa.table(POINT | {name: array for name, (array, _) in OTHER_TYPES.items()})
    if way == "index":
        index = ss.Index.create(tmp_path, ss.METRICS, options=QUICKWIT)
        index.append(table)
        index.append(pa.table(POINT | {"le": ["0.5"]}))
        index.compact()
        (split,) = index.splits()
    else:
        limit = {"memory_limit": 100} if way == "spill" else {}
        split = ss.write_split(table.to_reader(), tmp_path, ss.METRICS, options=QUICKWIT, **limit)
    stored = pq.read_table(split.path)
    row = stored.to_pylist()[0]
    assert {n: row.get(n) for n in OTHER_TYPES} == {n: t for n, (_, t) in OTHER_TYPES.items()}
    assert stored["le"].type == pa.dictionary(pa.int32(), pa.string())
    assert row["timeseries_id"] == ss.timeseries_id(pa.table(POINT))[0].as_py()
    assert ss.verify(split.path).ok
    assert split.to_quickwit(UID)["num_rows"] == stored.num_rows


def test_a_start_time_is_kept_as_quickwit_keeps_it(tmp_path):
    starts = pa.array([1_700_000_000_500_000_000, 0, None], pa.timestamp("ns", "UTC"))
    table = pa.table({name: v * 3 for name, v in POINT.items()} | {"start_timestamp": starts})
    with pytest.raises(ss.DataError, match="truncate_times"):
        ss.write_split(table, tmp_path, ss.METRICS, options=QUICKWIT)
    options = ss.WriteOptions(layout="quickwit", truncate_times=True)
    stored = pq.read_table(ss.write_split(table, tmp_path, ss.METRICS, options=options).path)
    assert stored["start_timestamp_secs"].to_pylist() == ["1700000000", None, None]
    assert "start_timestamp" not in stored.schema.names
    assert len(set(stored["timeseries_id"].to_pylist())) == 1


def test_a_native_split_may_have_bounds_beside_nan(tmp_path):
    table = pq.read_table(golden("default"))
    values = table["value"].to_numpy().copy()
    values[[0, 700]] = np.nan
    table = table.set_column(table.schema.get_field_index("value"), "value", [values])
    keys = pq.read_metadata(golden("default"))
    path = tmp_path / golden("default").name
    pq.write_table(
        table.replace_schema_metadata({k: v for k, v in keys.metadata.items() if b"qh." in k}),
        path,
        write_page_index=True,
        sorting_columns=keys.row_group(0).sorting_columns,
    )
    path.write_bytes(path.read_bytes().replace(b"parquet-cpp", b"parquet-rs "))
    column = pq.read_metadata(path).row_group(0).column(table.schema.get_field_index("value"))
    assert column.statistics.has_min_max
    assert ss.verify(path).problems == []


@pytest.mark.parametrize("kinds", [("default", "sketches"), ("sketches", "default")])
def test_an_index_holds_metrics_or_sketches(tmp_path, kinds):
    first, second = (pq.read_table(GOLDEN / kind / "input.parquet") for kind in kinds)
    index = ss.Index.create(tmp_path, ss.METRICS, options=QUICKWIT)
    with index.appender() as appender:
        appender.append(first)
        with pytest.raises(ss.DataError, match="another index"):
            appender.append(second)
    with pytest.raises(ss.DataError, match="another index"):
        index.append(second)
    index.append(first.slice(1))
    assert index.compact().splits_written == 1


def test_the_days_for_merging_count_from_the_staging(tmp_path):
    split = ss.write_split(POINT, tmp_path, ss.METRICS, options=QUICKWIT)
    time.sleep(0.01)
    before = time.time_ns()
    created = split.to_quickwit(UID)["created_at"]
    assert created["secs_since_epoch"] * 10**9 + created["nanos_since_epoch"] >= before


@pytest.mark.parametrize(
    "uid",
    [
        f"fleet:{ULID}",
        f"sketches-fleet:{ULID}",
        f"metrics-fleet:{ULID.lower()}",
        f"metrics-a b:{ULID}",
        f"metrics-fleet:Z{ULID[1:]}",
    ],
)
def test_a_uid_that_quickwit_would_misfile_is_refused(tmp_path, uid):
    split = ss.write_split(POINT, tmp_path, ss.METRICS, options=QUICKWIT)
    with pytest.raises(ss.ArgumentError, match="Quickwit"):
        split.to_quickwit(uid)


def test_no_nul_reaches_the_metastore(tmp_path):
    split = ss.write_split(POINT | {"host": ["a\0"]}, tmp_path, ss.METRICS, options=QUICKWIT)
    assert "\\u0000" not in json.dumps(split.to_quickwit(UID))
    split = ss.write_split(POINT | {"service": ["a\0"]}, tmp_path, ss.METRICS, options=QUICKWIT)
    with pytest.raises(ss.DataError, match="NUL"):
        split.to_quickwit(UID)


@pytest.mark.parametrize("encoding", ["delta", "delta_length"])
@pytest.mark.parametrize("column", ["host", "metric_name"])
def test_encodings_that_pyarrow_cannot_read_are_refused(tmp_path, column, encoding):
    options = ss.WriteOptions(layout="quickwit", encodings={column: encoding})
    with pytest.raises(ss.ArgumentError, match="pyarrow"):
        ss.write_split(POINT, tmp_path, ss.METRICS, options=options)
    options = ss.WriteOptions(layout="quickwit", encodings={"sorted_series": encoding})
    split = ss.write_split(POINT, tmp_path, ss.METRICS, options=options)
    assert pq.read_table(split.path)[column].to_pylist() == POINT[column]
