"""Exports as people have them load rightly with no options, or a message names the one to give."""

import json
import random
import re
from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import sortsplit as ss
from sortsplit.cli import main
from sortsplit.cli.backfill import backfill
from sortsplit.cli.spelling import with_flags

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
T = int(NOON.timestamp())


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    if not isinstance(content, str):
        content = "".join(json.dumps(record) + "\n" for record in content)
    with open(name, "w", encoding="utf-8") as file:
        file.write(content)
    return name


def read(content, **options):
    return ss.read_source(save("data", content), **options).read_all().to_pydict()


def run(*words, code=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def stored(column):
    return ss.Index.open("index").scan().read_all()[column].to_pylist()


def column(name, cells):
    return f"timestamp,{name}\n" + "".join(f'{T},"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["9999", "10000", "-3"], [9999, 10000, -3]),
        (["1", "2.50", "1e3", "0.05"], [1.0, 2.5, 1000.0, 0.05]),
        (["NA", "", "undefined", "7"], [None, None, None, 7]),
        (["1,234.5", "2"], [1234.5, 2.0]),
        (["0,5", "12,25"], [0.5, 12.25]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
    ],
)
def test_a_column_of_numbers_is_numbers(cells, numbers):
    found = read(column("Duration", cells))["Duration"]
    assert [(type(n), n) for n in found] == [(type(n), n) for n in numbers]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("agent", ["12", "007"]),
        ("app", ["1.9", "1.10"]),
        ("version", ["1.10"]),
        ("userId", ["12"]),
        ("span_id", ["1e5"]),
        ("host", ["12"]),
        ("peer", ["192.168.100.200"]),
        ("caller", ["+4412345"]),
        ("zone", ["NA", "none"]),
        ("total", ["9007199254740993", "0.5"]),
        ("total", ["123456789012345678901234"]),
    ],
)
def test_digits_that_measure_nothing_stay_text(name, cells):
    assert read(column(name, cells))[name] == cells


def test_json_ids_that_repeat_sort_and_select_as_one_value():
    records = [{"time": T + n, "user_id": 1000 + n % 3, "msg": "a"} for n in range(9)]
    index = ss.Index.create("index", "user_id|timestamp+/V2")
    ss.backfill(save("a", records), index).check()
    assert stored("user_id") == sorted(str(record["user_id"]) for record in records)
    assert [time.second for time in stored("timestamp")] == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    assert index.scan('{user_id="1001"}').read_all().num_rows == 3


def test_the_tags_of_a_long_table_stay_text():
    assert read(f"timestamp,cpu,value\n{T},1,2\n")["cpu"] == ["1"]
    assert read([{"time": T, "cpu": 1, "value": 2}])["cpu"] == ["1"]


def test_json_numbers_are_numbers_and_its_strings_are_not():
    record = {"time": T, "ms": 1.5, "http": {"bytes": 7}, "code": "200", "labels": {"cpu": 1}}
    found = read([record])
    assert [found[key] for key in ("ms", "http.bytes", "code", "cpu")] == [
        [1.5],
        [7],
        ["200"],
        ["1"],
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("as_json", [False, True])
def test_one_cell_anywhere_makes_a_column_text_as_it_was_written(seed, as_json):
    rng = random.Random(seed)
    cells = [f"{rng.randrange(100)}.50" for _ in range(3000)]
    cells[rng.choice([0, 1400, 1499, 2999])] = '"007"'
    line = '{{"time":{},"n":{},"pad":"{}"}}\n' if as_json else "{},{},{}\n"
    lines = [line.format(T + row, cell, "x" * 800) for row, cell in enumerate(cells)]
    head = "" if as_json else "time,n,pad\n"
    files = [save("a", head + "".join(lines[:1500])), save("b", head + "".join(lines[1500:]))]
    expected = [cell.strip('"') for cell in cells]
    assert ss.read_source(files).read_all()["n"].to_pylist() == expected
    ss.backfill(files, ss.Index.create("index", "timestamp+/V2")).check()
    assert stored("n") == expected


@pytest.mark.parametrize("odd", ["#DIV/0!", "(7.5)", "about 3"])
def test_a_stray_cell_among_numbers_is_named(odd):
    with pytest.warns(ss.SortsplitWarning, match=rf"{re.escape(odd)}.*types="):
        assert read(column("ms", ["1.50", odd, "2"]))["ms"] == ["1.50", odd, "2"]


@pytest.mark.parametrize("line", ["Total,,3,4", ",Sum,3,4"])
def test_a_row_of_totals_gets_no_default_time(line):
    with pytest.raises(ss.SourceError, match=r"line 3.*totals"):
        read(f"time,host,a,b\n{T},x,3,4\n{line}\n", default_time=NOON)


def test_a_column_that_starts_empty_takes_a_type_later():
    index = ss.Index.create("index", "timestamp+/V2")
    ss.backfill(save("a.csv", f"timestamp,a,b\n{T},,\n"), index).check()
    assert stored("a") == [None]
    ss.backfill(save("b.csv", f"timestamp,a,b\n{T + 1},5,x\n"), index).check()
    assert (stored("a"), stored("b")) == ([None, 5], [None, "x"])


def test_empty_cells_and_files_decide_nothing():
    files = [
        save(f"{n}.csv", column("ms", cells)) for n, cells in enumerate([[], [""], ["NA"], [5]])
    ]
    assert ss.read_source(files).read_all()["ms"].to_pylist() == [None, None, 5]
    assert ss.read_source(files[1]).schema.field("ms").type == pa.string()


def test_an_index_keeps_the_types_that_it_has():
    index = ss.Index.create("index", "timestamp+/V2")
    index.append(pa.table({"timestamp": [NOON], "ms": ["a"], "user_id": [1], "ok": [True]}))
    ss.backfill(save("a.csv", f"timestamp,ms,user_id,ok\n{T + 1},1.50,2,false\n"), index).check()
    assert [stored(name) for name in ("ms", "user_id", "ok")] == [
        ["a", "1.50"],
        [1, 2],
        [True, False],
    ]


@pytest.mark.parametrize(
    "content",
    [
        "Date,Time,value\n2024-01-31,12:00:00,1\n",
        "Date,Time (UTC),value\n31/01/2024,12:00,1\n",
        "Time,value,Day\n12:00 PM,1,31 Jan 2024\n",
        "Datum;Uhrzeit;value\n31.01.2024;12:00;1\n",
        [{"date": "2024-01-31", "time": "12:00:00", "value": 1}],
    ],
)
def test_a_date_and_a_time_of_day_are_joined(content):
    assert read(content) == {"timestamp": [NOON], "value": [1]}


def test_several_time_columns_and_a_format():
    text = "Date,Time,value\n240131,120000,1\n"
    with pytest.raises(ss.SourceError, match="time_format=") as refusal:
        read(text)
    assert "time_unit" not in str(refusal.value)
    assert read(text, time_format="%y%m%d %H%M%S")["timestamp"] == [NOON]
    found = read(
        "at,value\n20240131-12:00:00:606,1\n", time_column="at", time_format="%Y%m%d-%H:%M:%S:%f"
    )
    assert found["at"] == [NOON + timedelta(milliseconds=606)]
    with pytest.raises(ss.SourceError, match=r"line 2.*does not fit"):
        read(text, time_format="%Y-%m-%d")
    pq.write_table(pa.table({"d": [date(2024, 1, 31)], "t": [time(13)]}), "a.parquet")
    rows = ss.read_source("a.parquet", time_column=["d", "t"], time_zone="+01:00").read_all()
    assert rows.to_pydict() == {"timestamp": [NOON]}


@pytest.mark.parametrize("options", [{}, {"time_column": "time"}])
def test_a_rare_key_is_not_the_time(options):
    records = [{"time": T + n, "msg": "a"} for n in range(100)]
    records[3]["timestamp"] = "yesterday"
    ss.backfill(save("a", records), ss.Index.create("index", "timestamp+/V2"), **options).check()
    assert stored("timestamp") == [NOON + timedelta(seconds=n) for n in range(100)]
    assert stored("label.timestamp")[3] == "yesterday"


def test_lines_and_files_may_name_their_time_differently():
    assert read([{"time": T}, {"time": T}, {"ts": T}])["time"] == [NOON] * 3
    files = [save(f"{name}.csv", f"{name},value\n{T},1\n") for name in ("ts", "time")]
    assert ss.read_source(files).read_all()["timestamp"].to_pylist() == [NOON] * 2


@pytest.mark.parametrize(
    "content",
    [
        "# TYPE up gauge\nup 1\n",
        f"timestamp,host,value\n{T},a,1\n,b,2\n",
        [{"timestamp": T, "value": 1}, {"value": 2}],
    ],
)
def test_a_row_without_a_time_needs_a_default(content):
    with pytest.raises(ss.SourceError, match=r"line \d.*default_time="):
        read(content)
    assert set(read(content, default_time=NOON)["timestamp"]) == {NOON}
    assert "--default-time" in run("backfill", "data", "--to", "index", code=1)


def test_a_default_time_serves_any_format():
    pq.write_table(pa.table({"timestamp": pa.array([None], pa.timestamp("ms", "UTC"))}), "a")
    for name in ("a", save("b.csv", "host,value\na,1\n")):
        rows = ss.read_source(name, default_time=NOON).read_all()
        assert rows["timestamp"].to_pylist() == [NOON]


@pytest.mark.parametrize("before", [0, 1])
@pytest.mark.parametrize("digits", range(13))
def test_a_dump_that_is_cut_inside_its_last_time_is_refused(before, digits):
    line = f'{{__name__="up"}} 1 {T}000\n'
    with pytest.raises(ss.SourceError, match="cut short"):
        read(line * before + line[: len(line) - 14 + digits])


@pytest.mark.parametrize("cell", ["2024-01-31 12:00:0{}", "12:00:0{}"])
def test_a_second_time_column_is_no_tag(cell):
    rows = "".join(f"{T + n},{cell.format(n)},a,{n}\n" for n in range(5))
    save("a.csv", "timestamp,local_time,host,cpu\n" + rows)
    run("backfill", "a.csv", "--to", "index", "--unpivot", "*")
    assert len(list(ss.Index.open("index").select("cpu"))) == 1


def test_a_second_time_column_that_cannot_be_read_does_not_pass_unremarked():
    text = f"timestamp,local,value\n{T},01/02/2024 12:00,1\n"
    with pytest.raises(ss.SourceError, match=r"local.*date_order="):
        read(text)
    assert read(text, time_format="%s", date_order="dmy")["local"] == [NOON + timedelta(days=1)]
    rows = "".join(f"{T + n},12h00m{n},1\n" for n in range(5))
    assert 'drop=["Uptime"]' in str(ss.summarize(save("a", "timestamp,Uptime,value\n" + rows)))


@pytest.mark.parametrize("zone", ["CET", "UTC+1", "Europe/Paris", "local"])
def test_a_header_that_names_a_zone_is_not_read_as_utc(zone):
    text = f"Date,Time ({zone}),value\n2024-01-31,13:00,1\n"
    with pytest.raises(ss.SourceError, match="time_zone="):
        read(text)
    assert read(text, time_zone="Europe/Paris")["timestamp"] == [NOON]
    assert read(text.replace("13:00", "13:00+01:00"))["timestamp"] == [NOON]


def test_a_short_date_is_never_a_count_of_seconds():
    with pytest.raises(ss.SourceError, match="time_format="):
        read("Date,value\n081109,1\n", time_unit="s")


def test_keys_that_differ_in_case_or_underscores_are_both_kept():
    both = {"time": T, "Host": "a", "host": "b", "traceId": "c", "trace_id": "d"}
    late = [{"time": T, "msg": "x" * 70_000}, both]
    for content in ([both], late, ",".join(both) + "\n" + ",".join(map(str, both.values()))):
        found = read(content)
        assert [found[key][-1] for key in list(both)[1:]] == list("abcd")
    assert read([both], rename={"Host": "machine"})["machine"] == ["a"]
    with pytest.raises(ss.SourceError, match="appears twice"):
        read(f'{{"time":{T},"Host":"a","host":"b","host":"c"}}')


@pytest.mark.parametrize("between", [";\t", ",\t", "; "])
def test_a_tab_after_the_separator_is_padding(between):
    text = 'When|Machine|Busy\n2024-01-31 12:00|"a b"|1\n'.replace("|", between)
    assert read(text) == {"When": [NOON], "Machine": ["a b"], "Busy": [1]}


def test_grafana_exports():
    assert read(f"Time,a,b\n{T},undefined,2\n", unpivot="*")["metric_name"] == ["b"]
    units = f"Time,a,b\n{T},1.27 GiB,2\n"
    with pytest.raises(ss.SourceError, match="without units"):
        read(units, unpivot="*")
    with pytest.warns(ss.SortsplitWarning, match="without units"):
        read(units)


@pytest.mark.parametrize(
    ("record", "preset"),
    [
        ({"log": "hello\n", "stream": "stdout", "time": NOON.isoformat()}, ss.LOGS),
        ({"traceId": "a", "id": "b", "name": "get", "timestamp": T, "duration": 5}, ss.TRACES),
        ({"time": T, "trace_id": "a", "span_id": "b", "duration": 5, "msg": "done"}, ss.LOGS),
        ({"time": T, "busy": 0.5}, ss.METRICS),
    ],
)
def test_a_new_index_and_a_split_get_the_preset_that_fits(record, preset):
    run("backfill", save("a", [record]), "--to", "index")
    assert ss.Index.open("index").schema == preset
    run("write", "a", "a.parquet")
    assert ss.read_metadata("a.parquet").sort_schema == preset


@pytest.mark.parametrize("end", ["", ",EndTime"])
def test_a_schema_may_name_the_time_as_the_file_does(end):
    cells = [f"a,2024-01-31 12:00:0{n}{end and ',2024-02-01 00:00'}\n" for n in (2, 0, 1)]
    save("a.csv", f"host,StartTime{end}\n" + "".join(cells))
    run("backfill", "a.csv", "--to", "index", "--schema", "host|starttime/V2")
    assert [time.second for time in stored("starttime")] == [0, 1, 2]


def test_an_unclear_time_column_is_asked_for():
    save("a.csv", "opened,closed\n2024-01-31 12:00,2024-02-01 12:00\n")
    output = run("backfill", "a.csv", "--to", "index", code=1)
    assert "--time-column opened or --time-column closed" in output
    run("backfill", "a.csv", "--to", "index", "--time-column", "opened")
    assert stored("timestamp") == [NOON]


def test_a_run_that_stores_nothing_settles_nothing():
    run("backfill", save("a.csv", "host,level\na,b,c\n"), "--to", "index", code=1)
    assert "--window none" in run(
        "backfill", save("a.csv", "host,level\na,b\n"), "--to", "index", code=1
    )
    run("backfill", "a.csv", "--to", "index", "--window", "none")
    index = ss.Index.open("index")
    assert (index.schema, index.window) == (ss.LOGS, None)
    run("backfill", "a.csv", "--to", "index", "--window", "1h", code=2)


def test_a_file_of_bad_records_alone_is_a_failure():
    with pytest.raises(ss.SourceError, match="2 bad records and no good one"):
        read(f"timestamp,value\n{T},a\n{T},b\n", on_error="skip")
    run("backfill", "data", "--to", "index", "--on-error", "skip", code=1)


@pytest.mark.parametrize("as_json", [False, True])
def test_the_new_lines_of_a_file_are_read_as_its_first_ones_were(as_json):
    line = '{{"date":"{}","time":"12:00","ms":{}}}\n' if as_json else "{},12:00,{}\n"
    text = ("" if as_json else "Date,Time,ms\n") + line.format("31/01/2024", 1)
    index = ss.Index.create("index", "timestamp+/V2")
    ss.backfill(save("a", text), index).check()
    ss.backfill(save("a", text + line.format("01/02/2024", 2.5)), index).check()
    assert (stored("timestamp"), stored("ms")) == ([NOON, NOON + timedelta(days=1)], [1, 2.5])


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
def test_sparse_rows_are_advised_a_longer_window(dry_run):
    save("a", [{"time": T + day * 86_400, "msg": "a"} for day in range(40)])
    assert "--window 7d" in run("backfill", "a", "--to", "daily", *dry_run)
    assert "advice" not in run("backfill", "a", "--to", "index", "--window", "7d", *dry_run)
    if not dry_run:
        assert len(ss.Index.open("index").splits()) == 7
        assert len(stored("msg")) == 40


def test_a_tag_that_may_be_the_metrics_name_is_pointed_out_and_can_be_mended():
    save("a", "Time,Metric,Value\n2024-01-31 12:00,cpu,1\n")
    assert "--rename Metric=metric_name" in run("study", "a")
    loaded = run("backfill", "a", "--to", "index")
    assert "--rename Metric=metric_name" in loaded
    assert "1 row, 1 series" in loaded
    with pytest.raises(ss.ArgumentError, match=r'backfill again .* changed="replace"'):
        ss.Index.open("index").rewrite(rename={"Metric": "metric_name"})
    run("backfill", "a", "--to", "index", "--rename", "Metric=metric_name", "--changed", "replace")
    assert stored("metric_name") == ["cpu"]
    assert not ss.summarize("a", rename={"Metric": "metric_name"}).advice


def test_nanoseconds_that_engines_refuse_are_pointed_out_and_can_be_mended():
    save("a", [{"time": "2024-01-31T12:00:00.000000123Z", "msg": "a"}])
    assert "--time-resolution us" in run("backfill", "a", "--to", "index")
    run("backfill", "a", "--to", "index", "--time-resolution", "us", "--changed", "replace")
    assert pl.read_delta("index")["timestamp"].to_list() == [NOON]
    assert "advice" not in run("backfill", "a", "--to", "new", "--time-resolution", "us")


def test_columns_from_the_path_and_constants():
    names = ("eu-web.1.csv", "us-db.csv")
    files = [save(name, f"timestamp,value\n{T},1\n") for name in names]
    flags = ["--path-columns", "{region}-{host}.csv", "--constant", "env=prod"]
    run("backfill", *files, "--to", "index", *flags)
    assert [stored(name) for name in ("region", "host", "env")] == [
        ["eu", "us"],
        ["web.1", "db"],
        ["prod", "prod"],
    ]
    with pytest.raises(ss.SourceError, match="does not end as"):
        ss.read_source(files, path_columns="{host}.tsv")
    with pytest.raises(ss.ArgumentError, match="braces"):
        ss.read_source(files, path_columns="host.csv")
    with pytest.raises(ss.SourceError, match="drop="):
        read(column("env", ["dev"]), constants={"env": "prod"})
    assert read(column("env", ["dev"]), constants={"env": "prod"}, drop="env")["env"] == ["prod"]


def test_an_option_that_serves_no_file_is_refused():
    files = [save("a.jsonl", [{"time": T}]), save("b.csv", f"time;host\n{T};a\n")]
    assert ss.read_source(files, delimiter=";").read_all().num_rows == 2
    with pytest.raises(ss.ArgumentError, match="delimiter= has no effect"):
        ss.read_source(files[0], delimiter=";")
    assert "--delimiter has no" in run(
        "backfill", files[0], "--to", "x", "--delimiter", ";", code=2
    )


@pytest.mark.parametrize("options", [{"time_column": "when"}, {"time_format": "%s"}])
def test_exposition_text_refuses_options_for_other_times(options):
    with pytest.raises(ss.SortsplitError, match=f"{min(options)}="):
        read(f"up 1 {T}000\n", **options)


def test_a_first_load_and_a_dry_run_say_what_was_understood():
    save("a.csv", f"Time,host,Busy\n{T},a,0.5\n{T + 86_400},b,1\n")
    summary = ss.summarize("a.csv")
    assert (summary.signal, summary.num_series, summary.num_windows) == ("metrics", 2, 2)
    assert (summary.time.column, summary.time.first) == ("Time", "2024-01-31T12:00:00Z")
    assert ss.summarize(ss.read_source("a.csv").read_all()).columns == summary.columns
    load = ["backfill", "a.csv", "--to", "index"]
    for words in (["write", "a.csv", "a.parquet", "--dry-run"], [*load, "--dry-run"], load):
        output = run(*words)
        assert all(part in output for part in ("metrics in csv", "Busy (float64)", "--unpivot '*'"))
    assert "read as" not in run(*load)


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        ("give time_unit= as s, or types=.", "give --time-unit as s, or --type."),
        ('give on_error="skip" or window=None', "give --on-error skip or --window none"),
        ('as in time_column=["Date", "A B"]', "as in --time-column Date --time-column 'A B'"),
        ('"a format= b" in /x/window=5/a {a="b", format="c"} exist_ok=True', None),
    ],
)
def test_the_command_line_spells_options_as_flags(message, typed):
    assert with_flags(message, backfill) == (typed or message)
