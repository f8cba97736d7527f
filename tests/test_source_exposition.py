import json
import math
import random
from datetime import UTC, datetime

import pytest

import sortsplit as ss

SECONDS = 1706702400
LONG_AGO = datetime(1999, 1, 1, tzinfo=UTC)


@pytest.fixture
def read(tmp_path):
    def rows(text, name="metrics.txt", **options):
        (tmp_path / name).write_bytes(text.encode())
        options.setdefault("default_time", LONG_AGO)
        table = ss.read_source(tmp_path / name, **options).read_all()
        # A sample that has no time of its own is shown without one.
        absent = (None, LONG_AGO)
        return [{k: v for k, v in row.items() if v not in absent} for row in table.to_pylist()]

    return rows


@pytest.mark.parametrize(
    "text",
    [
        f'up{{job="a"}} 1 {SECONDS}.5\n# EOF\n',
        f'up{{job="a"}} 1 {SECONDS}500\n',
        f'{{__name__="up", job="a"}} 1 {SECONDS}500\n',
        f'{{"up", "job"="a"}} 1 {SECONDS}500\n',
        f'\ufeff# remark\r\n\r\n  up {{ job = "a", }}\t1  {SECONDS}500 \r\n',
    ],
)
def test_each_format_has_its_own_time_unit(read, text):
    [row] = read(text)
    assert row.pop("timestamp").timestamp() == SECONDS + 0.5
    assert row == {"metric_name": "up", "job": "a", "value": 1}


@pytest.mark.parametrize("samples", [1, 100_000])
def test_openmetrics_that_is_cut_short_is_never_taken_for_milliseconds(read, samples):
    with pytest.raises(ss.SourceError, match="# EOF"):
        read(f"up 1 {SECONDS}\n" * samples)
    assert read(f"up 1 {SECONDS}\n", time_unit="s")[0]["timestamp"].year == 2024


def test_milliseconds_in_openmetrics_are_refused(read):
    with pytest.raises(ss.SourceError, match=r"line 1.*time_unit"):
        read(f"up 1 {SECONDS}000\n# EOF\n")


def test_type_unit_and_exemplars_are_kept(read):
    bucket, other = read(
        "# TYPE wait_seconds histogram\n# UNIT wait_seconds seconds\n"
        f'wait_seconds_bucket{{le="+Inf"}} 3 {SECONDS} # {{trace_id="a # }}"}} 0.5 {SECONDS}.25\n'
        "wait_seconds_total NaN\n# EOF\n"
    )
    assert (bucket["metric_type"], bucket["metric_unit"]) == ("histogram", "seconds")
    assert (bucket["exemplar_labels"], bucket["exemplar_value"]) == ([("trace_id", "a # }")], 0.5)
    assert bucket["exemplar_timestamp"].timestamp() == SECONDS + 0.25
    assert math.isnan(other.pop("value"))
    assert other == {"metric_name": "wait_seconds_total"}


def test_default_time(read):
    assert read("up 1\n", default_time="2024-01-31T12:00Z")[0]["timestamp"].timestamp() == SECONDS


def test_labels_that_clash_with_reserved_columns_get_their_own(read):
    [row] = read('up{value="a",timestamp="b",metric_name="c"} 1\n')
    assert row == {
        "metric_name": "up",
        "label.value": "a",
        "label.timestamp": "b",
        "label.metric_name": "c",
        "value": 1,
    }


def test_escapes_differ_between_exposition_and_dumps(read):
    assert read(r'up{a="\"\\\n\t"} 1')[0]["a"] == '"\\\n\\t'
    assert read(r'{__name__="up", a="\t\x00\u200b\U0001f600"} 1 5' + "\n")[0]["a"] == "\t\0\u200b😀"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('up{a="1" b="2"} 1', 'expected ","'),
        ('up{a="1",a="2"} 1', "appears twice"),
        ("up{a=1} 1", "double quotes"),
        ('up{a="1} 1', "never closed"),
        ("up", "expected a value"),
        ("up one", "not a number"),
        ("up 1 2 3", "end of the line"),
        ("up 1 # 2", "exemplar"),
        ("0up 1", "metric name"),
        ("up {count:2, sum:3} 1", "expected"),
        ('up{a="1"} {count:2, sum:3} 1', "native histograms"),
        ("# TYPE up dial", "metric type"),
        ("# TYPE up counter", "another TYPE"),
    ],
)
def test_a_syntax_error_gives_its_line(read, line, cause):
    with pytest.raises(ss.SourceError, match=f"line 3: .*{cause}"):
        read(f"# TYPE up gauge\nup 1\n{line}\n# EOF\n")


def test_many_blocks_agree_with_what_was_written(read):
    rng = random.Random(3)
    series = [
        {"metric_name": name, **{key: rng.choice(["a", "a} 1", "é" * 40]) for key in keys}}
        for name in ("m", "m_1", "m:2")
        for keys in ("", "x", "xy", "yx", "zxy")
    ]
    chosen = [labels for labels in rng.choices(series, k=30_000) for _ in range(rng.randint(1, 3))]

    def line(number, labels):
        tags = ",".join(f'{k}="{v}"' for k, v in labels.items() if k != "metric_name")
        return f"{labels['metric_name']}{tags and f' {{{tags}}}'} {number}\n"

    rows = read("".join(line(*pair) for pair in enumerate(chosen)))
    assert rows == [{**labels, "value": number} for number, labels in enumerate(chosen)]


def test_rare_labels_share_a_map(read):
    rows = read("".join(f'up{{l{number}="x"}} 1\n' for number in range(300)) + 'up{host="h"} 1\n')
    assert rows[255]["l255"] == "x"
    assert rows[299]["attributes"] == [("l299", "x")]
    assert rows[300]["host"] == "h"


def test_every_valid_case_of_the_openmetrics_suite(test_data):
    cases = sorted((test_data / "openmetrics").glob("*/test.json"))
    valid = [
        case.with_name("metrics") for case in cases if json.loads(case.read_text())["shouldParse"]
    ]
    assert len(valid) > 40
    for path in valid:
        if path.parent.name == "timestamps":
            with pytest.raises(ss.SourceError, match=r"line 6.*outside the years"):
                ss.read_source(path, default_time=LONG_AGO)
            continue
        samples = [line for line in path.read_bytes().splitlines() if not line.startswith(b"#")]
        assert ss.read_source(path, default_time=LONG_AGO).read_all().num_rows == len(samples), path


def test_a_type_line_may_have_no_break_spaces(read):
    [row] = read("#\u00a0TYPE\u00a0up\u00a0gauge\nup 1\n")
    assert row["metric_type"] == "gauge"
