"""Growing files whose records are not lines that stand alone: OTLP protobuf and annotated CSV."""

import os
import random

import pytest
from test_backfill_growing import add, stored
from test_source_influx import TABLES
from test_source_otlp import LAYOUTS, framed, gauge

import sortsplit as ss


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


def request(value, layout="framed"):
    return LAYOUTS[layout](gauge(as_double=value))


@pytest.mark.parametrize("layout", ["bare", "framed", "zstd frames", "zstd frames of JSON"])
def test_each_request_loads_once_wherever_the_file_ends(index, tmp_path, layout):
    chance = random.Random(1)
    path = add(tmp_path / "metrics.pb", request(0, layout))
    for value, cut in enumerate([1, 2, 4, 5, chance.randrange(6, 40), -1], start=1):
        data = request(value, layout)
        report = ss.backfill(add(path, data[:cut]), index).check()
        assert report.rows_read == 1
        assert f"{value + 1} seems half written" in report.sources[0].message
        assert stored(index) == list(range(value))
        add(path, data[cut:])
    report = ss.backfill(path, index).check()
    assert (report.rows_read, report.sources[0].message) == (1, None)
    assert ss.backfill(path, index).check().rows_read == 0
    assert stored(index) == list(range(7))


def test_old_requests_are_not_decoded_again(index, tmp_path):
    path = add(tmp_path / "metrics.pb", request(0) + framed(b"\xff") + request(1))
    assert ss.backfill(path, index, on_error="skip").check().rows_skipped == 1
    report = ss.backfill(add(path, request(2)), index, on_error="skip").check()
    assert (report.rows_read, report.rows_skipped) == (1, 0)
    [failure] = ss.backfill(add(path, framed(b"\xff")), index).failures
    assert "request 5" in failure.message


def test_a_finished_file_that_is_cut_fails_unless_the_request_is_skipped(index, tmp_path):
    path = add(tmp_path / "metrics.pb", request(0) + request(1)[:-3])
    os.utime(path, (0, 0))
    [failure] = ss.backfill(path, index).failures
    assert "request 2 is not there in full" in failure.message
    report = ss.backfill(path, index, on_error="skip").check()
    assert (report.rows_stored, report.rows_skipped) == (1, 1)
    ss.backfill(add(path, request(1)[-3:]), index, on_error="skip").check()
    assert stored(index) == [0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_annotated_csv_that_grows_has_each_row_once(index, tmp_path, seed):
    tables = [TABLES.replace("0.5", f"{n}.5").replace(",7,", f",{n + 4},") for n in range(4)]
    data, path = "".join(tables).encode(), tmp_path / "export.csv"
    line_ends = [at + 1 for at, byte in enumerate(data) if byte == ord("\n") and at > len(TABLES)]
    chance = random.Random(seed)
    cuts = {chance.choice(line_ends) - back for back in [0, 0, 0, 1, 1, 2, 3, 9, 20, 40]}
    cuts = sorted({len(TABLES), *cuts, len(data)})
    for start, end in zip([0, *cuts], cuts, strict=False):
        report = ss.backfill(add(path, data[start:end]), index)
        assert len(set(stored(index))) == len(stored(index))
        if not report.failures:
            assert stored(index) == sorted(ss.read_source(path).read_all()["value"].to_pylist())
    assert stored(index) == [0.5, 1.5, 2.5, 3.5, 4, 5, 6, 7]
