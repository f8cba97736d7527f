"""InfluxDB's line protocol and annotated CSV."""

import random

import pyarrow as pa
import pytest
from influxdb_client import Point

import sortsplit as ss

SECONDS = 1_706_702_400
NANOS = SECONDS * 10**9

TABLES = """\
#group,false,false,true,true,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string
#default,_result,,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement,site
,,0,2024-01-01T00:00:00Z,2024-02-01T00:00:00Z,2024-01-31T12:00:00Z,0.5,usage,cpu,x
,,1,2024-01-01T00:00:00Z,2024-02-01T00:00:00Z,2024-01-31T12:00:00Z,,usage,cpu,y

#group,false,false,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,long,string,string,string
#default,_result,,,,,mem,
,result,table,_time,_value,_field,_measurement,rack
,,2,2024-01-31T12:00:00Z,7,used,,"a,""b"
"""
ROWS = [
    {"metric_name": "cpu_usage", "site": "x", "timestamp": NANOS, "value": 0.5},
    {"metric_name": "mem_used", "rack": 'a,"b', "timestamp": NANOS, "value": 7},
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "export.txt").write_bytes(text.encode(encoding))
        table = ss.read_source(tmp_path / "export.txt", **options).read_all()
        at = table.column_names.index("timestamp")
        rows = table.set_column(
            at, "timestamp", table[at].cast("timestamp[ns]").cast(pa.int64())
        ).to_pylist()
        return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]

    return read


def test_the_points_of_influxdbs_client_come_back(read):
    chance = random.Random(1)

    def word():
        return "a" + "".join(chance.choices('b ,="é\\#', k=chance.randrange(4))) + "z"

    lines, expected = [], []
    for number in range(500):
        measurement = word().replace("=", "").replace('"', "")
        tags = {name: word() for name in chance.sample(["h st", "a,b", "c=d"], number % 3)}
        fields = {word(): chance.choice([chance.random(), -number, True, False]) for _ in range(3)}
        point = {"measurement": measurement, "tags": tags, "time": NANOS + number}
        text = {"note": f'{word()}\n"{word()}\\'}
        lines.append(Point.from_dict({**point, "fields": fields | text}).to_line_protocol())
        expected += [
            {"metric_name": f"{measurement}_{name}", **tags}
            | {"timestamp": NANOS + number, "value": float(fields[name])}
            for name in sorted(fields)
        ]
        expected.append(
            {"metric_name": f"{measurement}_note", **tags}
            | {"timestamp": NANOS + number, "influx_text": text["note"]}
        )
    assert read("\n".join(lines), format="influx") == expected


@pytest.mark.parametrize("digits", [0, 3, 6, 9])
def test_the_size_of_a_time_tells_its_precision(read, digits):
    [row] = read(f"# a remark\r\n\r\ncpu,value=v busy=1u {SECONDS * 10**digits}\r\n")
    assert row == {"metric_name": "cpu_busy", "label.value": "v", "timestamp": NANOS, "value": 1}


def test_a_point_without_a_likely_time_asks_for_one(read):
    with pytest.raises(ss.SourceError, match=r"line 1.*default_time"):
        read("cpu busy=1\n")
    assert read("cpu busy=1\n", default_time=SECONDS)[0]["timestamp"] == NANOS
    with pytest.raises(ss.SourceError, match=r"line 1.*time_unit"):
        read("cpu busy=1 17067")
    assert read("cpu busy=1 17067", time_unit="us")[0]["timestamp"] == 17_067_000


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"cpu,a=1,a=2 x=1 {NANOS}", "appears twice"),
        (f"cpu,a x=1 {NANOS}", "expected a tag"),
        (f"cpu x=1,y=oops {NANOS}", "no number"),
        (f"cpu {NANOS}", "expected a field"),
        ("cpu x=1 noon", "a time in digits"),
        (f'cpu x=1,y="open {NANOS}', "never closed"),
        ("cpu" + "".join(f",t{n}=1" for n in range(1001)) + f" x=1 {NANOS}", "limit of 1000"),
        ("cpu " + "x=1," * 10_000 + f"y=1 {NANOS}", "limit of 10000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_point_fails_or_is_skipped_whole(read, tmp_path, line, cause):
    text = f"cpu x=5 {NANOS}\n{line}\ncpu x=6 {NANOS}\n"
    with pytest.raises(ss.SourceError, match=f"line 2.*{cause}"):
        read(text)
    with pytest.warns(UserWarning, match="skipped 1"):
        rows = read(text, on_error="skip", rejects=tmp_path / "bad")
    assert [row["value"] for row in rows] == [5, 6]


def test_a_string_may_hold_lines_across_blocks(read):
    inner = f"\ncpu fake=1 {NANOS}" * 60_000
    rows = read(f'cpu a=1 {NANOS}\ncpu b=2,s="{inner}" {NANOS}\ncpu c=3 {NANOS}\n')
    assert [row["metric_name"] for row in rows] == ["cpu_a", "cpu_b", "cpu_s", "cpu_c"]
    assert rows[2]["influx_text"] == inner


def test_text_alone_loads(read):
    [row] = read(f'syslog,influx_text=tag message="up" {NANOS}\n')
    assert (row["influx_text"], row["label.influx_text"]) == ("up", "tag")


UPTIMES = {
    "lines": ("", 'system,host=a load1=0.5,uptime_format="{text}" {time}\n'),
    "tables": (
        "",
        "#datatype,string,long,dateTime,double,string,string,string\n"
        ",result,table,_time,_value,_field,_measurement,host\n,,0,{time},0.5,load1,system,a\n"
        "#datatype,string,long,dateTime,string,string,string,string\n"
        ",result,table,_time,_value,_field,_measurement,host\n"
        ',,1,{time},"{text}",uptime_format,system,a\n',
    ),
    "pivoted": (
        "#group,false,false,false,true,true,false,false\n"
        "#datatype,string,long,dateTime,string,string,double,string\n"
        ",result,table,_time,_measurement,host,load1,uptime_format\n",
        ',,0,{time},system,a,0.5,"{text}"\n',
    ),
}


@pytest.mark.parametrize("layout", UPTIMES)
def test_text_is_stored_without_a_series_per_row(tmp_path, layout):
    header, point = UPTIMES[layout]
    texts = [f"3 days,  0:0{minute}" for minute in range(5)]
    points = (point.format(text=text, time=NANOS + at) for at, text in enumerate(texts))
    (tmp_path / "export").write_text(header + "".join(points))
    assert ss.summarize(tmp_path / "export").num_series == 2
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    assert ss.backfill(tmp_path / "export", index).check().rows_stored == 10
    stored = index.scan("system_uptime_format").read_all().sort_by("timestamp")
    assert stored["influx_text"].to_pylist() == texts
    assert stored["value"].null_count == 5
    [series] = index.select('{host="a"}')
    assert series.labels == {"__name__": "system_load1", "host": "a"}


@pytest.mark.parametrize("layout", UPTIMES)
def test_the_quickwit_layout_asks_for_text_to_be_dropped(tmp_path, cli, layout):
    (tmp_path / "export").write_text("".join(UPTIMES[layout]).format(text="up", time=NANOS))
    command = ["backfill", tmp_path / "export", "--to", tmp_path / "index", "--layout", "quickwit"]
    refused = cli(*command)
    assert refused.exit_code == 1
    assert "influx_text" in refused.output.split("allows no null")[1]
    assert cli(*command, "--drop", "influx_text").exit_code == 0
    assert ss.Index.open(tmp_path / "index").scan().read_all()["value"].to_pylist() == [0.5]


def test_the_tags_of_a_regrouped_table_stay_tags(read):
    header, point = UPTIMES["pivoted"]
    [row] = read(header.replace("true", "false") + point.format(text="x", time=NANOS))
    assert (row["host"], row["uptime_format"]) == ("a", "x")


def test_a_querys_results_stay_apart(read):
    rows = read(TABLES.replace("_result", "mean") + TABLES.replace("_result", "max"))
    assert rows == [{**row, "result": result} for result in ["mean", "max"] for row in ROWS]


def test_the_numbers_of_influx_write(read):
    text = f"#datatype measurement,field,dateTime:number\nm,x,time\ncpu,12i,{NANOS}\n"
    assert read(text)[0]["value"] == 12
    with pytest.raises(ss.SourceError, match=r"double:,\..*not supported"):
        read(text.replace("field", '"double:,."').replace("12i", "1.200"))


def test_an_export_of_influxdb_1_holds_one_database(read):
    export = "# DDL\nCREATE DATABASE a WITH NAME autogen\n# DML\n# CONTEXT-DATABASE:a\n"
    export += f"cpu x=1 {NANOS}\n"
    assert len(read(export)) == 1
    with pytest.raises(ss.SourceError, match='databases "a" and "b"'):
        read(export + f"# CONTEXT-DATABASE:b\ncpu x=2 {NANOS}\n")
    policies = (f"# CONTEXT-RETENTION-POLICY:{name}\ncpu x=2 {NANOS}\n" for name in ["raw", "1h"])
    with pytest.raises(ss.SourceError, match='policies "raw" and "1h"'):
        read(export + "".join(policies))


def test_each_table_of_annotated_csv_has_its_own_columns(read):
    assert read(TABLES) == ROWS
    assert read(TABLES.replace("\n", "\r\n"), encoding="utf-16") == ROWS
    assert read("sep=,\nLab report\n\n" + TABLES) == ROWS
    with pytest.raises(ss.SourceError, match='"dubbel" is unknown'):
        read(TABLES.replace("double", "dubbel"))
    bare = "".join(line for line in TABLES.splitlines(True) if not line.startswith("#"))
    assert read(bare.replace("used,,", "used,mem,")) == ROWS


def test_tables_go_on_across_blocks(read):
    assert read(TABLES * 3000) == ROWS * 3000


@pytest.mark.parametrize(
    "text",
    [
        "#datatype,string,long,dateTime:RFC3339,string,string,double,boolean\n"
        ",result,table,_time,_measurement,host,busy,up\n,,0,2024-01-31T12:00:00Z,cpu,007,2,true\n",
        "#datatype measurement,tag,double,boolean,ignored,dateTime:number\n"
        f"m,host,busy,up,note,time\ncpu,007,2,true,x,{NANOS}\n",
    ],
)
def test_a_table_with_a_column_per_field(read, text):
    point = {"host": "007", "timestamp": NANOS}
    assert read(text) == [
        {"metric_name": "cpu_busy", **point, "value": 2},
        {"metric_name": "cpu_up", **point, "value": 1},
    ]


def test_a_query_that_failed_midway_fails_the_file(read, tmp_path):
    error = "\n#datatype,string,string\n,error,reference\n,out of memory,576\n"
    with pytest.raises(ss.SourceError, match=r"line 16.*out of memory"):
        read(TABLES + error, on_error="skip", rejects=tmp_path / "bad")


@pytest.mark.parametrize(
    "text", [f"m x={2**63 + 1}u {NANOS}", TABLES.replace(",7,", f",{2**53 + 1},")]
)
def test_large_integers_are_rounded_and_counted(tmp_path, text):
    (tmp_path / "export").write_text(text)
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    assert ss.backfill(tmp_path / "export", index).check().values_rounded == 1
