"""Each check fails on a file that is damaged in just that way."""

import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .thrift import without_checksums

KEYS = ["key-b", "key-d", "key-f", "key-h"]


@pytest.fixture
def path(tmp_path):
    """Uncompressed, in two pages, so that a test can find the bytes to change."""
    table = {"key": KEYS, "other": [1111, 2222, 3333, 4444], "timestamp_secs": [5, 6, 7, 8]}
    options = ss.WriteOptions(
        compression="none", page_rows=2, encodings=dict.fromkeys(table, "plain")
    )
    split = ss.write_split(table, tmp_path / "s.parquet", "key/V2", options=options)
    assert ss.verify(split.path).ok
    return Path(split.path)


def change(path, old, new, occurrence=0):
    # Without checksums, the check under test is the one to object.
    pieces = without_checksums(path.read_bytes()).split(old)
    assert len(old) == len(new)
    assert len(pieces) > occurrence + 1
    path.write_bytes(old.join(pieces[: occurrence + 1]) + new + old.join(pieces[occurrence + 1 :]))


def number(value):
    return struct.pack("<q", value)


@pytest.mark.parametrize(
    ("old", "new", "occurrence", "problem"),
    [
        (b"key-d", b"key-g", 0, "not sorted"),
        (b'["key-b"]', b'["key-c"]', 0, 'minimum of "key"'),
        (b'["key-h"]', b'["key-g"]', 0, 'maximum of "key"'),
        (b'["key-b"]', b"[7777777]", 0, 'minimum of "key"'),
        (b"(b|d|f|h)", b"(b|d|f|x)", 0, 'does not match the value "key-h"'),
        (b"(b|d|f|h)", b"(b|d|f|h(", 0, 'regex of "key" is invalid'),
        (b'"first_key":["key-b"]', b'"first_key":["key-a"]', 0, "the first key"),
        (b'"null_counts":[0]', b'"null_counts":[1]', 0, "the null counts"),
        (b'"num_rows":4', b'"num_rows":5', 0, "say 5 rows"),
        (b'"max":8', b'"max":7', 0, "the time range"),
        (b"key/V2", b"ke-/V2", 0, "sorting_columns does not agree"),
        (b'["key-h"]', b"[1,2,3,4]", 0, "slots"),
        (number(3333), number(3334), 1, "the column index of page 1"),
        (number(4444), number(4443), 2, "bounds in its statistics"),
    ],
)
def test_a_changed_byte_is_found(path, old, new, occurrence, problem):
    change(path, old, new, occurrence)
    result = ss.verify(path)
    assert not result.ok
    assert problem in "\n".join(result.problems)


def test_a_wrong_offset_index_is_found(path):
    # The second page's first row, 2, in Thrift's compact form, before the ends of two structs.
    change(path, b"\x16\x04\x00\x00", b"\x16\x06\x00\x00")
    assert any("offset index has wrong row numbers" in text for text in ss.verify(path).problems)


def test_a_rewritten_file_is_no_split(path):
    table = pq.read_table(path).replace_schema_metadata(pq.read_metadata(path).metadata)
    pq.write_table(table.take([1, 0, 2, 3]), path, write_statistics=False)
    problems = "\n".join(ss.verify(path).problems)
    for expected in (
        "rewrote",
        "not sorted",
        "no offset index",
        "missing null count",
    ):
        assert expected in problems
    with pytest.raises(ss.DataError, match="not a split"):
        ss.read_metadata(path)


def test_bounds_on_a_chunk_with_nan_are_found(tmp_path):
    options = ss.WriteOptions(compression="none", encodings={"value": "plain"})
    path = Path(
        ss.write_split(
            {"k": [1, 2, 3], "value": [1.0, 2.0, 3.0]}, tmp_path, "k/V2", options=options
        ).path
    )
    change(path, struct.pack("<d", 2), struct.pack("<d", float("nan")))
    assert "although it holds NaN" in ss.verify(path).problems[0]


def test_a_newer_format_is_refused(path):
    change(path, b'"format_version":1', b'"format_version":9')
    for call in (ss.read_metadata, ss.verify):
        with pytest.raises(ss.VersionError, match=r"version 9.*upgrade"):
            call(path)


def test_any_damage_gives_a_finding_or_a_typed_error(tmp_path):
    path = Path(ss.write_split(ss.sample_metrics(2000, hosts=5), tmp_path, ss.METRICS).path)
    sound, rows, random = path.read_bytes(), pq.read_table(path), np.random.default_rng(0)
    for at in random.integers(4, len(sound), 150):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        try:
            if ss.verify(path).ok:
                assert ss.read_split(path).columns == rows.columns
            ss.read_metadata(path)
        except (ss.CorruptFileError, ss.DataError, ss.VersionError):
            pass
    for length in (0, 3, len(sound) // 2, len(sound) - 1):
        path.write_bytes(sound[:length])
        assert not ss.verify(path).ok
        with pytest.raises(ss.CorruptFileError, match=path.name):
            ss.read_metadata(path)


def test_the_commands_write_inspect_and_verify(tmp_path, cli):
    source, split = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table({"host": ["b", "a"], "value": [1.0, 2.0]}), source)
    written = cli(
        "write", source, split, "--schema", "host/V2", "--compression", "snappy", "--json"
    )
    assert json.loads(written.stdout) == json.loads(cli("inspect", split, "--json").stdout)
    assert pq.read_table(split).to_pydict() == {"host": ["a", "b"], "value": [2.0, 1.0]}
    assert "^(a|b)$" in cli("inspect", split).stdout
    assert cli("verify", split).exit_code == 0
    checked = cli("verify", split, source, tmp_path / "absent", "--json")
    assert (checked.exit_code, [file["ok"] for file in json.loads(checked.stdout)]) == (
        1,
        [True, False, False],
    )
    assert cli("write", source, split, "--schema", "host/V2").exit_code == 1
    assert cli("write", source, split, "--schema", "host").exit_code == 2
    assert (
        'did you mean "host"'
        in cli("write", source, split, "-s", "hots|value/V2", "--overwrite").stderr
    )
    assert "the split saves" in cli("demo", tmp_path / "demo.parquet").stdout


def test_a_large_file_is_checked_piece_by_piece(tmp_path):
    rows = 1_200_000
    table = {"key": np.arange(rows), "noise": np.random.default_rng(0).random(rows)}
    options = ss.WriteOptions(compression="none", encodings=dict.fromkeys(table, "plain"))
    path = Path(ss.write_split(table, tmp_path / "s.parquet", "key/V2", options=options).path)
    assert path.stat().st_size > 16 << 20
    assert ss.verify(path).ok
    change(path, number(1_100_000) + number(1_100_001), number(1_100_001) + number(1_100_000))
    assert "out of order" in str(ss.verify(path))
