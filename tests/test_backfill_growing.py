"""Each record once, however its file grows and travels."""

import gzip
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import sortsplit as ss

START = 1706702400
HEADER = "timestamp,metric_name,host,value\n"


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def lines(values):
    records = ({"time": START + v, "metric_name": "cpu", "host": "é", "value": v} for v in values)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def rows(values):
    return "".join(f"{START + value},cpu,é,{value}\n" for value in values)


def add(path, data):
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
    return path


def compress(path):
    Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def stored(index):
    table = index.scan().read_all()
    return sorted(table["value"].to_pylist()) if table.num_rows else []


def statuses(report):
    return {os.path.basename(source.source): source.status for source in report.sources}


@pytest.mark.parametrize("seed", range(6))
def test_random_histories_of_a_log_store_each_line_once(index, folder, seed):
    rng, log, written = random.Random(seed), add(folder / "app.log", b""), []
    for _ in range(30):
        step = rng.choice(["write", "write", "rotate", "compress", "load", "load"])
        if step == "write":
            # A line that is written twice stays twice.
            values = [len(written) + n for n in range(rng.choice([1, 2, 7, 90]))]
            values += values[-1:] * rng.randrange(2)
            written += values
            add(log, lines(values))
        elif step == "rotate":
            for old in sorted(folder.glob("app.log.*"), key=lambda p: -int(p.name.split(".")[2])):
                _, _, number, *ending = old.name.split(".")
                old.rename(folder / ".".join(["app.log", str(int(number) + 1), *ending]))
            rng.choice([shutil.copy, os.rename])(log, folder / "app.log.1")
            log.write_bytes(b"")
        elif step == "compress":
            for old in folder.glob("app.log.*[0-9]"):
                compress(old)
        else:
            ss.backfill(folder, index).check()
            assert stored(index) == written
    ss.backfill(folder, index).check()
    assert stored(index) == written


TEXTS = {
    "a.jsonl": lines([1, 2, 12345]),
    "a.csv": (HEADER + rows([1, 2, 12345])).replace("\n", "\r\n").encode(),
    "quoted.csv": (HEADER + rows([1, 2]) + f'{START},cpu,"a\nb",12345\n').encode(),
    "utf16.csv": (HEADER + rows([1, 2, 12345])).encode("utf-16"),
    "a.prom": b"".join(
        b"# TYPE m%d gauge\nm%d %d %d000\n" % (v, v, v, START) for v in (1, 2, 12345)
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TEXTS)
def test_a_half_written_line_is_right_once_it_is_whole(index, folder, name):
    text, path = TEXTS[name], folder / name
    for end in range(len(text) * 3 // 4, len(text) + 1, 2):
        ss.backfill(add(path, text[path.exists() and path.stat().st_size : end]), index).check()
        assert index.scan().read_all().num_rows <= 3
    ss.backfill(add(path, text[path.stat().st_size :]), index).check()
    assert stored(index) == [1, 2, 12345]
    assert index.scan().read_all()["timestamp"].cast(pa.timestamp("s", "UTC"))[0].value >= START


def test_a_finished_file_needs_no_last_line_break(index, folder):
    path = add(folder / "a.csv", (HEADER + rows([1, 12])).encode()[:-1])
    assert ss.backfill(path, index).check().rows_stored == 2
    report = ss.backfill(add(path, b"345\n"), index).check()
    assert (report.rows_stored, report.rows_replaced, stored(index)) == (1, 1, [1, 12345])


def test_a_cut_line_is_reported_and_fails_a_file_that_is_finished(index, folder):
    path = add(folder / "a.jsonl", lines([1, 2, 3])[:-9])
    os.utime(path, (1, 1))
    assert "line 3" in ss.backfill(path, index).failures[0].message
    path.touch()
    for _ in range(2):
        assert "line 3 seems half written" in str(ss.backfill(path, index).check())
    assert ss.backfill(path, index, on_error="skip").check().rows_skipped == 1
    assert stored(index) == [1, 2]


def test_a_grown_file_keeps_its_declarations_and_line_numbers(index, folder):
    """The old text spans several blocks, and its bad line is not met again."""
    old = "".join(f"up_total {n} {START + n}000\n" for n in range(50_000))
    path = add(folder / "a.prom", f"# TYPE up counter\nup_total x\n{old}".encode())
    assert ss.backfill(path, index, on_error="skip").rows_skipped == 1
    report = ss.backfill(add(path, f"up_total -1 {START}000\n".encode()), index).check()
    assert report.rows_read == 1
    assert set(index.scan().read_all()["metric_type"].to_pylist()) == {"counter"}
    [failure] = ss.backfill(add(path, b"up_total y\n"), index).failures
    assert "line 50004" in failure.message


def test_a_stream_of_batches_that_grows_loads_its_new_rows(index, folder):
    table = pa.table({"timestamp": [START], "metric_name": ["cpu"], "value": [1.0]})
    with (folder / "a.arrows").open("wb", 0) as file, pa.ipc.new_stream(file, table.schema) as out:
        for _ in range(3):
            out.write_table(table)
            assert ss.backfill(folder, index).check().rows_stored == 1


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("together", [False, True])
def test_compressed_and_earlier_copies_are_not_doubled(index, folder, count, together):
    add(folder / "a.jsonl", lines(range(count)))
    if not together:
        ss.backfill(folder, index)
    add(folder / "a.jsonl.gz", gzip.compress(lines(range(count))))
    add(folder / "backup.jsonl", lines(range(count - 1)))
    for _ in range(2):
        found = statuses(ss.backfill(folder, index).check())
        assert (found["a.jsonl.gz"], found["backup.jsonl"]) == ("copy", "copy")
    assert stored(index) == list(range(count))


def test_a_file_that_may_be_an_earlier_copy_of_a_lost_one_is_asked_about(index, folder):
    ss.backfill(add(folder / "a.jsonl", lines(range(30))), index)
    (folder / "a.jsonl").unlink()
    [failure] = ss.backfill(add(folder / "b.jsonl", lines(range(20))), index).failures
    assert "earlier copy" in failure.message


@pytest.mark.parametrize("first", [[], [1], [1, 2]])
@pytest.mark.parametrize("together", [False, True])
def test_files_that_begin_alike_are_two_files(index, folder, first, together):
    """Each has one header and one banner, and the first may have nothing else."""
    add(folder / "a.csv", (HEADER + rows([0, *first])).encode())
    if not together:
        ss.backfill(folder, index)
    add(folder / "b.csv", (HEADER + rows([0, 5, 6])).encode())
    ss.backfill(folder, index).check()
    add(folder / "a.csv", rows([3]).encode())
    ss.backfill(folder, index).check()
    assert stored(index) == [0, 0, *first, 3, 5, 6]


def test_a_copy_that_goes_on_in_another_way_is_asked_about(index, folder):
    ss.backfill(add(folder / "a.jsonl", lines([1, 2, 3])), index)
    add(folder / "a.jsonl", lines([4]))
    add(folder / "b.jsonl", lines([1, 2, 3, 5, 6]))
    for _ in range(2):
        assert statuses(ss.backfill(folder, index))["b.jsonl"] == "changed"
    assert stored(index) == [1, 2, 3, 4]


def test_a_file_that_moves_under_other_path_values_is_asked_about(index, folder):
    ss.backfill(add(folder / "a.jsonl", lines([1, 2])), index)
    (folder / "dc=x").mkdir()
    (folder / "a.jsonl").rename(folder / "dc=x" / "a.jsonl")
    assert "other columns" in ss.backfill(folder, index).failures[0].message
    ss.backfill(folder, index, changed="replace").check()
    assert index.scan().read_all()["dc"].to_pylist() == ["x", "x"]


def test_a_log_that_is_named_alone_goes_on_after_its_rotation(index, folder):
    log = add(folder / "app.jsonl", lines([1, 2]))
    ss.backfill(log, index)
    add(log, lines([3])).rename(folder / "app.jsonl.1")
    with pytest.warns(UserWarning, match=r"app\.jsonl\.1 has lines"):
        ss.backfill(add(log, lines([4, 5])), index, changed="replace").check()
    ss.backfill(folder, index).check()
    assert stored(index) == [1, 2, 3, 4, 5]


def test_runs_at_once_beside_a_writer_double_nothing(tmp_path, index, folder):
    log = add(folder / "app.log", lines([0, 1]))

    def load(_):
        return [ss.backfill(folder, tmp_path / "index").check() for _ in range(6)]

    with ThreadPoolExecutor(3) as pool:
        runs, count = [pool.submit(load, n) for n in range(3)], 2
        while not all(run.done() for run in runs):
            add(log, lines([count]))
            count += 1
            os.sched_yield()
        reports = [report for run in runs for report in run.result()]
    reports.append(ss.backfill(folder, index).check())
    assert stored(index) == list(range(count))
    assert sum(report.rows_stored - report.rows_replaced for report in reports) == count


@pytest.fixture
def older(tmp_path, folder):
    """An index into which release 0.2.0 loaded three files, and the files."""
    data = Path(__file__).parent / "data" / "files-0.2.0"
    shutil.copytree(data / "index", tmp_path / "older")
    shutil.copytree(data / "in", folder, dirs_exist_ok=True)
    for record in (tmp_path / "older" / "log").iterdir():
        record.write_text(record.read_text().replace("/FOLDER", str(folder.resolve())))
    return ss.Index.rebuild(tmp_path / "older")


OLDER_VALUES = [*range(20), 100, 101, 200, 201]


def test_files_that_release_0_2_0_loaded_may_grow_move_and_be_compressed(older, folder):
    add(folder / "app.log", lines([20])).rename(folder / "app.log.1")
    compress(folder / "app.log.1")
    add(folder / "app.log", lines([21, 22]))
    add(folder / "b.jsonl", gzip.decompress((folder / "b.jsonl.gz").read_bytes()))
    add(folder / "open.csv", b"\n" + rows([202]).encode())
    for count in (4, 0):
        assert ss.backfill(folder, older).check().rows_stored == count
    assert stored(older) == sorted([*OLDER_VALUES, 20, 21, 22, 202])


def test_rows_that_release_0_2_0_loaded_have_no_recorded_source(older, folder):
    add(folder / "open.csv", b"5\n" + rows([202]).encode())
    (folder / "app.log").write_bytes(lines([0, 1, 3]))
    with pytest.warns(UserWarning, match="line 3 while it was half written"):
        [failure] = ss.backfill(folder, older, changed="replace").failures
    assert "no recorded source" in failure.message
    with pytest.raises(ss.ArgumentError, match="delete"):
        older.unload(folder / "b.jsonl.gz")
    assert [source.rows for source in older.sources()] == [None] * 3
    assert stored(older) == [*OLDER_VALUES, 202]
    older.delete("cpu")
    older.unload(folder / "b.jsonl.gz")
    assert ss.backfill(folder / "b.jsonl.gz", older).check().rows_stored == 2
