"""What the command line prints and saves, against pyarrow and Python's own parsers."""

import csv
import io
import json
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sortsplit as ss
from sortsplit.cli import main

ROWS = 9000


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    rng = np.random.default_rng(0)

    def pick(values, kind=None):
        return pa.array([*values, None], kind).take(rng.integers(len(values) + 1, size=ROWS))

    ticks, texts = [0, -1, 1500, 1_767_225_600_009], ["", "a,b", 'q"\\', "é\n\t", "null"]
    table = pa.table(
        {
            "text": pick(texts),
            "coded": pick(texts).dictionary_encode(),
            "float": pick([1.0, -0.0, 0.1, 123456.75, float("nan"), float("-inf")]),
            "int": pick([0, -(2**63), 2**63 - 1]),
            "flag": pick([True, False]),
            "naive": pick(ticks, pa.timestamp("us")),
            "utc": pick(ticks, pa.timestamp("ms", "UTC")),
            "zoned": pick(ticks, pa.timestamp("us", "Europe/Paris")),
            "day": pick([date(2024, 2, 29)]),
            "clock": pick([time(0, 0, 1), time(1, 2, 3, 4000)], pa.time32("ms")),
            "span": pick([timedelta(days=1)]),
            "price": pick([Decimal("-1.50")]),
            "unset": pa.nulls(ROWS),
        }
    )
    pq.write_table(table, path := tmp_path_factory.mktemp("printing") / "t.parquet")
    return table, path


def test_csv_is_what_pyarrow_writes(cli, flat):
    table, path = flat
    pyarrow.csv.write_csv(table, expected := io.BytesIO())
    assert cli("read", path).stdout_bytes == expected.getvalue()


def test_json_lines_parse_back_to_the_values(cli, flat):
    table, path = flat
    found = [json.loads(line) for line in cli("read", path, "--json").stdout_bytes.splitlines()]
    parsers = dict.fromkeys(["text", "coded", "int", "flag", "unset"], lambda value: value)
    parsers |= dict.fromkeys(["naive", "utc"], datetime.fromisoformat)
    parsers |= {"float": float, "day": date.fromisoformat, "price": Decimal}
    for name, parse in parsers.items():
        parsed = [None if row[name] is None else parse(row[name]) for row in found]
        assert list(map(str, parsed)) == list(map(str, table[name].to_pylist())), name


def test_nested_values_are_the_same_json_in_csv(cli, tmp_path):
    columns = {
        "pairs": pa.array([[1, None], None, [3, 4]], pa.list_(pa.int8(), 2)),
        "codes": pa.array([{7: ['"a"']}, {}, None], pa.map_(pa.int8(), pa.large_list(pa.string()))),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    expected = [[[1, None], {"7": ['"a"']}], [None, {}], [[3, 4], None]]
    lines = cli("read", path, "--json").stdout.splitlines()
    assert [list(json.loads(line).values()) for line in lines] == expected
    records = list(csv.reader(io.StringIO(cli("read", path).stdout)))[1:]
    assert [[json.loads(cell or "null") for cell in record] for record in records] == expected


def test_a_time_beyond_the_calendar_is_printed_as_its_ticks(cli, tmp_path):
    times = pa.array([2**62, 253_402_300_799_000], pa.timestamp("ms", "UTC"))
    pq.write_table(pa.table({"at": times}), tmp_path / "t.parquet")
    lines = cli("read", tmp_path / "t.parquet").stdout.splitlines()
    assert lines == ['"at"', str(2**62), "9999-12-31 23:59:59.000Z"]


def test_columns_of_one_name_keep_their_own_values(cli, tmp_path):
    pq.write_table(pa.table([[1], ["x"]], names=["a", "a"]), path := tmp_path / "t.parquet")
    assert cli("read", path).stdout == '"a","a"\n1,"x"\n'
    assert cli("read", path, "--format", "table").stdout.split() == ["a", "a", "1", "x"]


def test_a_lone_null_is_still_a_row(cli, tmp_path):
    pq.write_table(pa.table({"n": [None, 1]}), path := tmp_path / "t.parquet")
    assert pyarrow.csv.read_csv(io.BytesIO(cli("read", path).stdout_bytes))["n"].to_pylist() == [
        None,
        1,
    ]


@pytest.mark.parametrize("format", ["csv", "jsonl", "table", "parquet", "arrow"])
def test_an_output_that_takes_a_part_at_a_time_gets_everything(cli, flat, monkeypatch, format):
    class Slow(io.BytesIO):
        def write(self, data):
            return super().write(data[:1000])

    expected = cli("read", flat[1], "--format", format).stdout_bytes
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(Slow()))
    main(["read", str(flat[1]), "--format", format], standalone_mode=False)
    assert stdout.buffer.getvalue() == expected


@pytest.mark.parametrize("limit", [0, ROWS])
def test_saved_parquet_has_the_rows_and_is_no_split(cli, flat, tmp_path, limit):
    table, path = flat[0].drop_columns("float")[:limit], tmp_path / "out.parquet"
    assert cli("read", flat[1], "-o", path, "--limit", limit).exit_code == 0
    assert pq.read_table(path).drop_columns("float").to_pylist() == table.to_pylist()
    assert list(pq.read_metadata(path).metadata) == [b"ARROW:schema"]
    with pytest.raises(ss.DataError, match="not a split"):
        ss.read_metadata(path)
