import gzip
import zipfile
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

TABLE = pa.table({"host": ["a", None, "b"], "timestamp": [1, 2, 3], "value": [0.5, None, 2.0]})


def read(source, **options):
    return ss.read_source(source, **options).read_all()


def save(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path)
    return path


def ipc(open_writer):
    def write(table, path):
        with open_writer(str(path), table.schema) as writer:
            writer.write_table(table, max_chunksize=2)

    return write


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        pq.write_table,
        ipc(pa.ipc.new_file),
        ipc(pa.ipc.new_stream),
        lambda table, path: pl.from_arrow(table).write_ipc(path, compression="zstd"),
    ],
)
def test_typed_files_come_through_unchanged(tmp_path, write, compressed):
    path = tmp_path / "data"
    write(TABLE, path)
    if compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert read(path) == TABLE


def test_dictionaries_on_request(tmp_path):
    table = read(save(tmp_path / "a.parquet", TABLE), dictionaries=True)
    assert table["host"].type == pa.dictionary(pa.int32(), pa.string())
    assert table.to_pylist() == TABLE.to_pylist()


def test_hive_folders_become_columns_and_differing_columns_are_joined(tmp_path):
    save(tmp_path / "dc=007" / "env=a%2Fb" / "0.parquet", {"port": [80], "value": [1]})
    save(tmp_path / "dc=__HIVE_DEFAULT_PARTITION__" / "0.parquet", {"port": ["x"], "value": [0.5]})
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".0.parquet.crc").write_bytes(b"\xff")
    assert read(tmp_path).to_pylist() == [
        {"port": "80", "value": 1, "dc": "007", "env": "a/b"},
        {"port": "x", "value": 0.5, "dc": None, "env": None},
    ]


def test_times_in_different_units_are_joined_as_instants(tmp_path):
    noon = datetime(2024, 1, 31, 12, tzinfo=UTC)
    save(tmp_path / "a.parquet", {"timestamp": pa.array([noon], pa.timestamp("ms"))})
    save(tmp_path / "b.parquet", {"timestamp": ["2024-01-31T13:00+01:00"]})
    (tmp_path / "c.csv").write_text("timestamp\n1706702400\n")
    assert read(tmp_path)["timestamp"].to_pylist() == [noon] * 3
    save(tmp_path / "d.parquet", {"timestamp": [1706702400]})
    save(tmp_path / "e.parquet", {"timestamp": [1706702400000]})
    with pytest.raises(ss.SourceError, match="types="):
        read(tmp_path)
    assert read(tmp_path, types={"timestamp": "timestamp"})["timestamp"].to_pylist() == [noon] * 5


def test_a_real_conflict_names_both_files(tmp_path):
    save(tmp_path / "a.parquet", {"x": [1.5]})
    save(tmp_path / "b.parquet", {"x": [[1]]})
    with pytest.raises(ss.SourceError, match=r'"x".*a\.parquet.*b\.parquet.*types='):
        read(tmp_path)


def test_joining_never_rounds_an_integer(tmp_path):
    save(tmp_path / "a.parquet", {"value": [1.5]})
    save(tmp_path / "b.parquet", {"value": [2**53 + 1]})
    with pytest.raises(ss.SourceError, match=r"b\.parquet.*exactly"):
        read(tmp_path)


def test_rename_and_unpivot_a_typed_file(tmp_path):
    path = save(
        tmp_path / "a.parquet", {"machine": ["a"], "timestamp": [5], "cpu": [1], "mem": [2.5]}
    )
    assert read(path, rename={"machine": "host"}, unpivot="*").to_pylist() == [
        {"metric_name": "cpu", "host": "a", "timestamp": 5, "value": 1},
        {"metric_name": "mem", "host": "a", "timestamp": 5, "value": 2.5},
    ]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["*.parquet"], ["a"]),
        (["*/*.parquet"], ["x/b", "y[1]/d"]),
        (["**/*.parquet"], ["a", "x/b", "x/z/c", "y[1]/d"]),
        (["x*"], ["x/b", "x/z/c"]),
        (["y[1]/*.parquet"], ["y[1]/d"]),
        (["x/z", "x", "x/../x/b.parquet"], ["x/z/c", "x/b"]),
    ],
)
def test_globs_and_folders_give_each_file_once(tmp_path, patterns, expected):
    for name in ("a", "x/b", "x/z/c", "y[1]/d"):
        save(tmp_path / f"{name}.parquet", {"name": [name]})
    assert read([tmp_path / pattern for pattern in patterns])["name"].to_pylist() == expected


def test_object_store_folders_and_globs(s3):
    bucket = s3.url.removeprefix("s3://").strip("/")
    for day in ("1", "2"):
        body = gzip.compress(b"host,value\na,1\n")
        s3.client.put_object(Bucket=bucket, Key=f"in/day={day}/a.csv.gz", Body=body)
    for source, days in [("in", ["1", "2"]), ("in/*2/*.gz", ["2"])]:
        assert (
            read(f"s3://{bucket}/{source}", storage_options=s3.options)["day"].to_pylist() == days
        )


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ss.NotFoundError, match="nothing"):
        read(tmp_path / "nothing*.csv")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("sheet", "")
    with pytest.raises(ss.SourceError, match=r"a\.xlsx.*Excel"):
        read(tmp_path / "a.xlsx")
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"host,value\n" + b"a,1\n" * 999)[:-9])
    with pytest.raises(ss.SourceError, match=r"cut\.csv\.gz.*cut short"):
        read(tmp_path / "cut.csv.gz")
    path = save(tmp_path / "cut.parquet", TABLE)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ss.CorruptFileError, match=r"cut\.parquet"):
        read(path)


def test_quickwits_series_key_is_not_data(quickwit_files):
    [split] = (quickwit_files / "default").glob("metrics_*.parquet")
    assert read(split).to_pylist() == pq.read_table(split).drop_columns("sorted_series").to_pylist()


def test_the_parquet_projects_files_agree_with_pyarrow(test_data):
    def values(column):
        if pa.types.is_struct(column.type):
            return [values(member) for member in column.flatten()]
        plain = column.cast("int64") if pa.types.is_timestamp(column.type) else column
        return repr(plain.to_pylist())

    refused = {"int96_from_spark": "INT96", "dict-page-offset-zero": "list element type.*footer"}
    compared = 0
    for path in sorted((test_data / "parquet-testing").glob("*.parquet")):
        if path.stem in refused:
            with pytest.raises(ss.SortsplitError, match=refused[path.stem]):
                read(path)
            continue
        try:
            expected = pq.ParquetFile(path).read()
        except (pa.ArrowException, OSError):
            continue
        table = read(path)
        assert table.column_names == expected.column_names, path
        assert list(map(values, table.columns)) == list(map(values, expected.columns)), path
        compared += 1
    assert compared > 55
