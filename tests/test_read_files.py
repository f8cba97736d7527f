"""Other writers' files, damaged files, and the command line."""

import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sortsplit as ss


def test_the_parquet_test_files_read_as_in_pyarrow(test_data):
    differing, compared = {}, 0
    for path in sorted((test_data / "parquet-testing").glob("*.parquet")):
        try:
            expected = pq.ParquetFile(path).read()
        except (pa.ArrowException, OSError):
            continue
        compared += 1
        try:
            found = ss.read_split(path)
            for ours, theirs in zip(found.columns, expected.columns, strict=True):
                # As text, because NaN does not equal itself.
                if not ours.equals(theirs) and repr(ours.to_pylist()) != repr(theirs.to_pylist()):
                    differing[path.stem] = f"{ours.type} against {theirs.type}"
        except ss.SortsplitError as error:
            differing[path.stem] = str(error)
    assert compared > 50
    assert "INT96 times outside" in differing.pop("int96_from_spark")
    # Its footer has a field of the wrong Thrift type.
    assert differing.keys() == {"dict-page-offset-zero"}, differing


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("binary_truncated_min_max", "utf8_full_truncation"),
        ("binary_truncated_min_max", "utf8_partial_truncation"),
        ("datapage_v1-uncompressed-checksum", "a"),
        ("int32_with_null_pages", "int32_field"),
        ("alltypes_tiny_pages", "date_string_col"),
        ("data_index_bloom_encoding_with_length", "String"),
        ("datapage_v2.snappy", "a"),
    ],
)
def test_odd_statistics_lose_no_rows(test_data, name, column):
    path = test_data / "parquet-testing" / f"{name}.parquet"
    texts = pq.read_table(path)[column].cast(pa.string()).fill_null("").to_pylist()
    for text in ["", min(texts), max(texts), *texts[:: len(texts) // 5]]:
        assert ss.read_split(path, f"{{{column}=`{text}`}}").num_rows == texts.count(text)


@pytest.fixture
def small(tmp_path):
    table = pa.table(
        {
            "host": [f"h{n // 30}" for n in range(300)],
            "list": [[n] * (n % 3) for n in range(300)],
            "value": [n / 7 for n in range(300)],
        }
    )
    layout = {"max_rows_per_page": 20, "write_page_index": True, "write_page_checksum": True}
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=200, store_schema=False, **layout)
    return tmp_path / "t.parquet"


def test_damage_anywhere_gives_rows_or_a_typed_error(small, capfd, monkeypatch):
    monkeypatch.delenv("RUST_BACKTRACE", raising=False)
    rng, sound, refused = random.Random(0), small.read_bytes(), []
    for _ in range(500):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
        small.write_bytes(damaged)
        for read in [ss.read_split, lambda path: ss.scan_split(path, '{host="h3"}').read_all()]:
            try:
                read(small).validate(full=True)
            except ss.CorruptFileError as error:
                refused.append(str(error))
    assert len(refused) > 200
    assert all(str(small) in message for message in refused)
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.parametrize("keep", [0, 3, 12, -1, -9])
def test_a_file_cut_short_is_refused(small, keep):
    small.write_bytes(small.read_bytes()[:keep])
    with pytest.raises(ss.CorruptFileError, match=r"t\.parquet"):
        ss.read_split(small)


@pytest.mark.parametrize("claimed", [b"\x8e\x03", b"\x92\x03"], ids=["199", "201"])
def test_a_footer_that_miscounts_rows_is_refused(small, claimed):
    sound = small.read_bytes()
    start = len(sound) - 8 - pq.read_metadata(small).serialized_size
    # A Thrift i64 field that follows its predecessor, with the value 200.
    small.write_bytes(sound[:start] + sound[start:].replace(b"\x16\x90\x03", b"\x16" + claimed))
    with pytest.raises(ss.CorruptFileError, match="number of rows"):
        ss.read_split(small)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.parquet"):
        ss.read_split(tmp_path / "absent.parquet")


def test_the_command_prints_csv_in_a_pipe(cli, small):
    done = cli("read", small, '{host="h1"}', "-c", "list", "-c", "host", "--limit", 3)
    found = pyarrow.csv.read_csv(io.BytesIO(done.stdout_bytes)).to_pydict()
    assert found == {"list": ["[]", "[31]", "[32,32]"], "host": ["h1"] * 3}


def test_the_command_prints_strict_json_lines(cli, tmp_path):
    table = pa.table(
        {
            "text": ['a"\n', None],
            "value": [float("-inf"), 0.1],
            "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
            "raw": [b"\x00\xff", None],
            "tags": pa.array([{"k": "v"}, None], pa.map_(pa.string(), pa.string())),
            "span": [{"ids": [2**63 - 1]}, {"ids": None}],
        }
    )
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert [json.loads(line) for line in cli("read", path, "--json").stdout.splitlines()] == [
        {
            "text": 'a"\n',
            "value": "-Infinity",
            "at": "1970-01-01T00:00:00.000000001Z",
            "raw": "00ff",
            "tags": {"k": "v"},
            "span": {"ids": [2**63 - 1]},
        },
        {"text": None, "value": 0.1, "at": None, "raw": None, "tags": None, "span": {"ids": None}},
    ]


def test_the_command_shortens_a_table_and_says_so(cli, small):
    done = cli("read", small, "--format", "table")
    assert len(done.stdout.splitlines()) == 41
    assert "More rows follow" in done.stderr
    assert cli("read", small, '{host="x"}', "--format", "table").stdout == "host  list  value\n"


def test_the_command_saves_whole_files_and_replaces_none_unasked(cli, small, tmp_path):
    output = tmp_path / "out.parquet"
    assert cli("read", small, '{host="h9"}', "-o", output).exit_code == 0
    assert "--overwrite" in cli("read", small, "-o", output).stderr
    small.write_bytes(b"PAR1" + bytes(50) + small.read_bytes()[54:])
    assert cli("read", small, "-o", output, "--overwrite").exit_code == 1
    assert pq.read_table(output)["host"].to_pylist() == ["h9"] * 30
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.parquet", "t.parquet"]


def test_the_command_explains(cli, small):
    stats = json.loads(cli("read", small, '{host="h1"}', "--explain", "--json").stdout)
    assert (stats["row_groups_skipped"], stats["rows_returned"]) == (1, 30)
    assert "row groups read  1 of 2" in cli("read", small, '{host="h1"}', "--explain").stdout
    assert cli("read", small, "{host=h1}").exit_code == 2


def test_threads_can_share_a_stream_to_its_end(tmp_path):
    options = ss.WriteOptions(row_group_rows=500)
    path = ss.write_split(ss.sample_metrics(5000), tmp_path, ss.METRICS, options=options).path
    with ThreadPoolExecutor(8) as pool:
        for _ in range(100):
            shares = pool.map(lambda stream: sum(map(len, stream)), [ss.scan_split(path)] * 8)
            assert sum(shares) == 5000
