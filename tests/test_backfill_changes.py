"""Sources that change: replacing, listing and unloading them."""

import json
import shutil
from pathlib import Path

import pytest
from services import prompb
from services.mock import Reply

import sortsplit as ss

START = 1706702400
T0, HOUR = 1_700_006_400_000, 3_600_000


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


def csv(path, values, shift=0):
    path.parent.mkdir(exist_ok=True)
    rows = "".join(f"{START + shift + n},cpu,a,{value}\n" for n, value in enumerate(values))
    path.write_text("timestamp,metric_name,host,value\n" + rows)
    return path


def stored(index):
    table = index.scan().read_all()
    return sorted(table["value"].to_pylist()) if table.num_rows else []


@pytest.mark.parametrize("backup", [None, "a.csv.bak"])
@pytest.mark.parametrize(
    ("mended", "shift"), [([1, 2, 4], 0), ([10, 20, 30], 0), ([1, 2], 0), ([1, 2, 3], 3600)]
)
def test_a_mended_export_is_reported_and_then_replaced(tmp_path, index, backup, mended, shift):
    folder = tmp_path / "in"
    csv(folder / "other.csv", [99])
    ss.backfill(csv(folder / "a.csv", [1, 2, 3]).parent, index)
    index.compact()
    if backup:
        shutil.copy(folder / "a.csv", folder / backup)
    csv(folder / "a.csv", mended, shift)
    for _ in range(2):
        assert 'changed="replace"' in ss.backfill(folder, index).failures[0].message
    assert ss.backfill(folder, index, changed="replace", dry_run=True).rows_read == len(mended)
    commits = len(index.history())
    report = ss.backfill(folder, index, changed="replace").check()
    assert (report.rows_replaced, len(index.history())) == (3, commits + 1)
    assert ss.backfill(folder, index).check().rows_read == 0
    assert stored(index) == [*mended, 99]


def test_a_replacement_that_fails_leaves_the_old_rows(tmp_path, index):
    ss.backfill(csv(tmp_path / "a.csv", [1, 2]), index)
    assert not ss.backfill(csv(tmp_path / "a.csv", [1, "x"]), index, changed="replace").ok
    assert stored(index) == [1, 2]


def test_other_reading_options_are_a_change(tmp_path, index):
    path = csv(tmp_path / "a.csv", [1, 2])
    ss.backfill(path, index)
    assert ss.backfill(path, index, on_error="skip").ok
    for changed in ("report", "load"):
        [failure] = ss.backfill(path, index, rename={"host": "node"}, changed=changed).failures
        assert "was loaded without rename=" in failure.message
    ss.backfill(path, index, rename={"host": "node"}, changed="replace").check()
    assert index.scan().read_all()["node"].to_pylist() == ["a", "a"]
    assert not ss.backfill(path, index).ok


def test_a_source_is_listed_unloaded_and_loaded_again(tmp_path, index, cli):
    path = csv(tmp_path / "in" / "a.csv", [1, 2])
    csv(tmp_path / "in" / "b.csv", [3])
    ss.backfill(path.parent, index, drop=["host"])
    first, second = index.sources()
    assert (first.source, first.rows, first.options) == (str(path), 2, {"drop": ["host"]})
    assert index.unload(path).rows_removed == 2
    assert (stored(index), index.sources()) == ([3], [second])
    with pytest.raises(ss.NotFoundError, match="no source"):
        index.unload(path)
    assert ss.backfill(path, index).rows_stored == 2

    assert len(json.loads(cli("index", "sources", tmp_path / "index", "--json").stdout)) == 2
    assert "b.csv" in cli("index", "sources", tmp_path / "index").output
    assert cli("index", "unload", tmp_path / "index", second.id).exit_code == 0
    csv(path, [1, 5])
    assert cli("backfill", path, "--to", tmp_path / "index", "--changed", "replace").exit_code == 0
    assert stored(index) == [1, 5]


def test_a_fanout_replaces_and_unloads_in_its_secondary(tmp_path, index):
    copy = ss.Index.create(tmp_path / "copy", ss.METRICS)
    fanout = ss.Fanout(index, [copy])
    for values in ([1, 2], [1, 3]):
        ss.backfill(csv(tmp_path / "a.csv", values), fanout, changed="replace").check()
        assert stored(copy) == values
    fanout.unload(tmp_path / "a.csv")
    assert stored(copy) == []


def test_after_a_repair_just_the_sources_that_lost_rows_load_again(tmp_path, index):
    ss.backfill(csv(tmp_path / "in" / "a.csv", [1, 2], shift=43_199), index)
    lost, _ = index.splits()
    ss.backfill(csv(tmp_path / "in" / "b.csv", [3]), index)
    Path(lost.path).unlink()
    index.repair()
    assert [source.is_complete for source in index.sources()] == [False, True]
    assert [ss.backfill(tmp_path / "in", index).check().rows_read for _ in range(2)] == [2, 0]
    assert stored(index) == [1, 2, 3]


def test_a_file_that_loads_again_after_a_repair_leaves_removed_rows_out(tmp_path):
    index = ss.Index.create(tmp_path / "index", ss.METRICS, window="1m")
    path = tmp_path / "a.csv"

    def add(*rows):
        with path.open("a") as file:
            file.writelines(f"{START + at},cpu,{host},{value}\n" for at, host, value in rows)
        ss.backfill(path, index).check()

    path.write_text("timestamp,metric_name,host,value\n")
    add((0, "a", 1), (60, "a", 2), (60, "b", 3), (120, "a", 4), (120, "a", 4), (120, "b", 5))
    index.delete('{host="b"}')
    index.expire((START + 60) * 1000)
    add((61, "b", 6))
    for _ in range(2):
        index.gc(grace=0)
        Path(max(index.splits(), key=lambda own: own.time_range).path).unlink()
        index.repair()
        ss.backfill(path, index).check()
        assert stored(index) == [2, 4, 4, 6]


@pytest.fixture
def server(mock):
    """Tokens that start with a or b get one sample, of equal series and times. Others get none."""

    def answer(request):
        value = {"a": 1.0, "b": 2.0}.get(
            request.headers["Authorization"].removeprefix("Bearer ")[0]
        )
        samples = [(T0 + 1, prompb.bits(value))] if value else []
        series = prompb.time_series({"__name__": "up", "job": "x"}, samples)
        return Reply(200, prompb.compress(prompb.nested(1, series)))

    mock.fault = answer
    return lambda token, **more: ss.RemoteRead(
        mock.url, "up", start=T0, end=T0 + HOUR, bearer_token=token, **more
    )


def test_a_new_token_is_checked_against_what_is_stored(tmp_path, index, server, mock):
    for token, rows in [("empty", 0), ("a-hunter", 1), ("a-rotated", 0)]:
        assert ss.backfill(server(token), index).check().rows_stored == rows
    asked = len(mock.requests)
    ss.backfill(server("a-rotated"), index).check()
    assert len(mock.requests) == asked
    [failure] = ss.backfill(server("b-hunter"), index, changed="replace").failures
    assert (failure.status, "X-Tenant" in failure.message) == ("changed", True)
    ss.backfill(server("b-hunter", headers={"X-Tenant": "b"}), index).check()
    assert stored(index) == [1, 2]
    assert not any(b"hunter" in path.read_bytes() for path in (tmp_path / "index/log").iterdir())


def test_a_token_is_checked_against_what_release_0_2_0_stored(tmp_path, mock):
    def answer(request):
        value = 1.0 if request.headers["Authorization"] == "Bearer a" else 2.0
        series = prompb.time_series({"__name__": "up"}, [(T0 + 1, prompb.bits(value))])
        return Reply(200, prompb.compress(prompb.nested(1, series)))

    mock.fault = answer
    shutil.copytree(Path(__file__).parent / "data" / "remote-read-0.2.0", tmp_path / "older")
    for record in (tmp_path / "older" / "log").iterdir():
        record.write_text(record.read_text().replace(":9090/", f":{mock.server_port}/"))
    index = ss.Index.rebuild(tmp_path / "older")
    for token in "ba":
        source = ss.RemoteRead(mock.url, "up", start=T0, end=T0 + HOUR, bearer_token=token)
        assert ss.backfill(source, index).ok == (token == "a")
    assert stored(index) == [1]


def test_a_remote_read_is_replaced_and_unloaded(index, server):
    source = server("a")
    ss.backfill(source, index)
    assert "without drop=" in ss.backfill(source, index, drop=["job"]).failures[0].message
    assert ss.backfill(source, index, drop=["job"], changed="replace").check().rows_replaced == 1
    assert [dict(series.labels) for series in index.select("up")] == [{"__name__": "up"}]
    assert [loaded.rows for loaded in index.sources()] == [1]
    assert index.unload(source).rows_removed == 1
    assert ss.backfill(source, index).check().rows_stored == 1
