import csv
import gzip
import json
import math
import random
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

import sortsplit as ss

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
CLEAN = "timestamp,host,value\n2024-01-31 12:00:00,web-1,1.5\n2024-01-31 12:00:10,web-2,1234.25\n"
ROWS = [
    {"timestamp": NOON, "host": "web-1", "value": 1.5},
    {"timestamp": NOON + timedelta(seconds=10), "host": "web-2", "value": 1234.25},
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def rows(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ss.read_source(path, **options).read_all().to_pylist()

    return rows


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "grouped by commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", ", "),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "header case": CLEAN.replace("timestamp,host,value", "Time Stamp, HOST ,Value"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "CPU report,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-02-01\nSource,lab\n\n" + CLEAN,
    "remarks": "# made by a script, on a Tuesday, by cron\n" + CLEAN,
    "group names": "When,What,\n" + CLEAN,
    "excel hint": "sep=;\n" + SEMICOLONS,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert read(SAVED[form]) == ROWS


def test_joined_files_may_repeat_their_header(read):
    assert read(CLEAN + CLEAN) == ROWS * 2


def test_tags_stay_text(read):
    tags = ["007", "1.10", "NA", "true", "null", "2024-01-01"]
    rows = read("timestamp,tag,value\n" + "".join(f"1706702400,{tag},NA\n" for tag in tags))
    assert [(row["tag"], row["value"]) for row in rows] == [(tag, None) for tag in tags]


def test_free_text_keeps_its_spaces(read):
    rows = read("timestamp,message,host\r\n1706702400,  at main() , a\r\n")
    assert (rows[0]["message"], rows[0]["host"]) == ("  at main() ", "a")


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31T12:00:00Z",
        "2024-01-31t12:00:00z",
        "2024-01-31 12:00",
        "2024-01-31T13:00:00+01:00",
        "2024-01-31 17:30:00.000+0530",
        "2024-01-31 12:00:00 UTC",
        "2024-01-31 13:00:00 +0100 CET",
        "2024/01/31 12:00:00",
        "31/01/2024 12:00",
        "31.01.2024 12:00:00",
        "1/31/2024 12:00:00 PM",
        "31 Jan 2024 12:00:00",
        "31-Jan-24 12:00",
        "January 31st, 2024 at 12:00 pm",
        "Jan 31, 2024 @ 12:00:00.000",
        "Wed, 31 Jan 2024 07:00:00 -0500",
        "Wed Jan 31 12:00:00 UTC 2024",
        "31/Jan/2024:12:00:00 +0000",
        "20240131120000",
        "20240131T120000Z",
        "1706702400",
        "1706702400.0",
        "1.7067024e9",
        "1706702400000",
        "1706702400000000",
        "1706702400000000000",
    ],
)
def test_spellings_of_one_instant(read, text):
    assert read(f'timestamp,value\n"{text}",1\n') == [{"timestamp": NOON, "value": 1}]


def test_epoch_fractions_are_exact(tmp_path):
    (tmp_path / "a.csv").write_text("ts,value\n1706702400.123456789,1\n")
    times = ss.read_source(tmp_path).read_all()["ts"]
    assert times.cast("int64").to_pylist() == [1706702400123456789]


def test_day_and_month_are_settled_by_the_file_or_the_user(read):
    text = "timestamp,value\n01/02/2024,1\n"
    with pytest.raises(ss.SourceError, match=r"line 2.*01/02/2024.*date_order"):
        read(text, on_error="skip")
    assert read(text, date_order="mdy")[0]["timestamp"].month == 1
    assert read(text + "01/02/2024,1\n" * 900 + "13/02/2024,1\n")[0]["timestamp"].month == 2
    with pytest.raises(ss.SourceError, match="line 4"):
        read(text + "13/02/2024,1\n02/13/2024,1\n")


def test_naive_times_take_the_given_zone(read):
    assert read(CLEAN, time_zone="-02:00")[0]["timestamp"] == NOON + timedelta(hours=2)
    assert read(CLEAN, time_zone="Europe/Paris")[0]["timestamp"] == NOON.replace(
        tzinfo=timezone(timedelta(hours=1))
    )
    with pytest.raises(ss.SourceError, match="change of clocks"):
        read("time,value\n2024-10-27 02:30,1\n", time_zone="Europe/Paris")


def test_an_ambiguous_decimal_mark_is_asked_for(read):
    text = "timestamp;value\n1706702400;1.234\n"
    with pytest.raises(ss.SourceError, match=r"line 2.*decimal="):
        read(text)
    assert [read(text, decimal=mark)[0]["value"] for mark in ".,"] == [1.234, 1234]


def test_special_values(read):
    rows = read("timestamp,value\n1706702400,NaN\n1706702400,-Inf\n1706702400,\u22122\n")
    assert math.isnan(rows[0]["value"])
    assert [row["value"] for row in rows[1:]] == [-math.inf, -2]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2024-01-31,a,12 ms", '"12 ms" is not a number'),
        ("2024-01-31,a,1,5", "4 cells"),
        ("2024-01-31,a", "2 cells"),
        ('2024-01-31,"a,1', "never closed"),
        ('2024-01-31,"a"b,1', "closing quote"),
        ("2024-02-30,a,1", "not a date"),
        ("2024-01-31 12:00 CST,a,1", "not a date"),
        ("45322.5,a,1", "time_unit"),
        ("2024-01-31,a,9007199254740993", "exactly"),
        (",Total,3", "totals"),
        ("2024-01-31,caf\xe9,1", "encoding="),
    ],
)
def test_a_bad_record_fails_or_is_saved_aside(read, tmp_path, line, cause):
    header, first, second = CLEAN.splitlines()
    content = "\n".join([header, first, line, second]).encode("latin-1")
    with pytest.raises(ss.SourceError, match=rf"data\.csv: line 3: .*{cause}"):
        read(content)
    with pytest.warns(ss.SortsplitWarning, match="skipped 1 bad"):
        assert read(content, on_error="skip", rejects=tmp_path / "aside") == ROWS
    [saved] = [json.loads(path.read_text("utf-8")) for path in (tmp_path / "aside").iterdir()]
    assert (saved["line"], saved["record"]) == (3, line.replace("\xe9", "\ufffd"))


def test_a_given_encoding(read):
    rows = read("timestamp,city\n1706702400,Orl\xe9ans\n".encode("latin-1"), encoding="latin-1")
    assert rows[0]["city"] == "Orl\xe9ans"


def test_rename_types_drop_and_the_schemas_spelling(read):
    rows = read(
        "When,Machine,Pod Name,Port,Up,junk\n1706702400,a,p,80.0,TRUE,x\n",
        schema="podName|timestamp/V2",
        rename={"when": "timestamp", "machine": "host"},
        types={"port": int, "up": pa.bool_()},
        drop=["JUNK"],
    )
    assert rows == [{"timestamp": NOON, "host": "a", "podName": "p", "Port": 80, "Up": True}]


@pytest.mark.parametrize(
    "options", [{"unpivot": ["cpu", "mem"]}, {"unpivot": "*", "keep": ["rack"]}]
)
def test_unpivot(read, options):
    rows = read("time,host,rack,cpu,mem\n1706702400,a,07,1,2\n1706702400,b,08,,4\n", **options)
    points = [(row["metric_name"], row["host"], row["rack"], row["value"]) for row in rows]
    assert points == [("cpu", "a", "07", 1), ("mem", "a", "07", 2), ("mem", "b", "08", 4)]


def test_a_data_frames_index(read):
    with pytest.warns(ss.SortsplitWarning, match="row numbers"):
        assert read(",timestamp,value\n0,1706702400,1\n") == [{"timestamp": NOON, "value": 1}]
    assert read(",value\n2024-01-31 12:00,1\n") == [{"timestamp": NOON, "value": 1}]


def test_a_file_without_a_header(read):
    text = CLEAN.split("\n", 1)[1]
    with pytest.raises(ss.SourceError, match="column_names"):
        read(text)
    assert read(text, column_names=["timestamp", "host", "value"]) == ROWS


def test_options_are_checked(read):
    with pytest.raises(ss.ArgumentError, match="did you mean delimiter"):
        read(CLEAN, delimeter=";")
    with pytest.raises(ss.ArgumentError, match=r"date_order.*dmy"):
        read(CLEAN, date_order="european")
    with pytest.raises(ss.SourceError, match=r"time_column.*host"):
        read(CLEAN, time_column="when")
    with pytest.warns(ss.SortsplitWarning, match="hots"):
        read(CLEAN, rename={"hots": "machine"})


def test_quoted_line_breaks_across_blocks_agree_with_the_csv_module(tmp_path):
    rng = random.Random(5)
    pieces = ["\n", "\n", '"', ",", "\r\n", "é", "1706702400,fake,row\n", "x" * 900]
    messages = ["".join(rng.choices(pieces, k=rng.randint(1, 30))) for _ in range(5000)]
    path = tmp_path / "logs.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("timestamp", "host", "message"), *((1706702400, "a", text) for text in messages)]
        )
    assert ss.read_source(path).read_all()["message"].to_pylist() == messages
    lines = path.read_bytes().count(b"\n")
    with path.open("a") as file:
        file.write("soon,a,b\n")
    with pytest.raises(ss.SourceError, match=f"line {lines + 1}:"):
        ss.read_source(path).read_all()


def test_limits(read):
    with pytest.raises(ss.LimitError, match="columns"):
        read(",".join(f"c{number}" for number in range(10_002)))
    with pytest.raises(ss.LimitError, match=r"line 2.*64 MiB"):
        read(pa.compress(b"timestamp,host\n" + b"x" * (80 << 20), "zstd", asbytes=True))


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_short_line_is_shown(tmp_path, separator):
    (tmp_path / "a").write_text("timestamp,value\n1706702400,1\n3 rows\n".replace(",", separator))
    with pytest.raises(ss.SourceError, match=r'line 3: .* starts with "3 rows"; complete or'):
        ss.read_source(tmp_path / "a").read_all()


def test_records_and_line_numbers_survive_the_cuts_of_a_short_file(tmp_path):
    notes = [f"note {n}" + "\nmore,of it" * (n % 40) for n in range(4000)]
    cells = (f'"{note}"' if "\n" in note else note for note in notes)
    text = "timestamp,note,value\n" + "".join(f"1700000000,{cell},1\n" for cell in cells)
    assert 800_000 < len(text) < 1 << 20
    (path := tmp_path / "notes.csv").write_text(text)
    assert ss.read_source(path).read_all()["note"].to_pylist() == notes
    path.write_text(text + "1700000000,last\n")
    with pytest.raises(ss.SourceError, match=f"line {len(text.splitlines()) + 1}:"):
        ss.read_source(path).read_all()


@pytest.mark.parametrize("count", [99, 150])
def test_a_long_run_of_broken_lines_does_not_hide_the_types(tmp_path, count):
    broken = '01/02/2024 10:00:00,"a"b,1\n' * count
    (tmp_path / "a.csv").write_text(f"when,host,cpu\n{broken}" + "13/02/2024 10:00:00,a,1.5\n" * 9)
    options = {"on_error": "skip", "rejects": tmp_path / "rejects"}
    with pytest.warns(ss.errors.SortsplitWarning, match=f"skipped {count} bad"):
        table = ss.read_source(tmp_path / "a.csv", **options).read_all()
    assert table["cpu"].to_pylist() == [1.5] * 9
    assert table["when"][0].as_py().date().isoformat() == "2024-02-13"
