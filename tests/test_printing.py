"""What the command line prints and saves, against pyarrow and Python's own parsers."""

import csv
import io
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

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


def test_a_time_beyond_the_calendar_is_an_error(cli, tmp_path):
    pq.write_table(pa.table({"at": pa.array([2**62], pa.timestamp("ms"))}), tmp_path / "t.parquet")
    assert "beyond the calendar" in cli("read", tmp_path / "t.parquet").stderr


@pytest.mark.parametrize("limit", [0, ROWS])
def test_saved_parquet_has_the_rows_and_is_no_split(cli, flat, tmp_path, limit):
    table, path = flat[0].drop_columns("float")[:limit], tmp_path / "out.parquet"
    assert cli("read", flat[1], "-o", path, "--limit", limit).exit_code == 0
    assert pq.read_table(path).drop_columns("float").to_pylist() == table.to_pylist()
    assert list(pq.read_metadata(path).metadata) == [b"ARROW:schema"]
    with pytest.raises(ss.DataError, match="not a split"):
        ss.read_metadata(path)
