"""An index with a record of each job that must not be done twice, as format version 2 stores it.

Never change tests/pinned/records-v2. When a format gets a new version, add a folder for it:
``python tests/test_pinned_records.py tests/pinned/records-v3``.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pytest
from services import program, prompb
from services.mock import Reply, running_mock

import sortsplit as ss

# In the year 2100, so that a remote read counts as recent, and is looked at again.
T0 = 4_102_444_800_000
HOUR = 3_600_000
# The records name their server, so it keeps one port, below those that systems deal out.
PORT = 19_201
FILE = f"timestamp,metric_name,host,value\n{T0},disk,a,1\n"
REQUEST = prompb.time_series({"__name__": "pushed"}, [(T0, prompb.bits(3.0))], histograms=[T0 + 1])
ONCE = ss.Retry(attempts=1)


def points(name, *samples):
    """A row for each host, time and value."""
    hosts, times, values = zip(*samples, strict=True)
    times = pa.array(times, pa.timestamp("ms", "UTC"))
    return pa.table(
        {"metric_name": [name] * len(hosts), "host": hosts, "timestamp": times, "value": values}
    )


@contextmanager
def running_server(folder):
    """Answers remote reads of ``up``. Its ``received`` lists the values that it is sent."""
    index = ss.Index.create(folder / "server", ss.METRICS)
    index.append(points("up", ("a", T0, 4.0), ("a", T0 + HOUR, 5.0), ("gone", T0, 2.0)))

    def receive(request):
        if request.path.endswith("/write"):
            series = prompb.written(request.body)
            mock.received += [bits for _, samples, _ in series for _, bits in samples]
            return Reply(204)
        return None

    with (
        index,
        index.serve(listen="127.0.0.1:0") as server,
        running_mock(server.url, port=PORT) as mock,
    ):
        mock.fault, mock.received = receive, []
        yield mock


def push(index):
    with index.serve(listen="127.0.0.1:0", receive=True) as server:
        prompb.write(f"{server.url}/api/v1/write", REQUEST)


def send(index, server):
    return index.send(ss.RemoteWrite(server.url, max_samples=1), "owed", retry=ONCE)


def write_summed(folder, server):
    """An index whose server has replaced the records of 32 deliveries by their sum."""
    with ss.Index.create(folder, ss.METRICS, window="1h") as index:
        fanout = ss.Fanout(index, [ss.RemoteWrite(server.url)])
        fanout.append(points("old", *(("a", T0 + hour * HOUR, 0.0) for hour in range(32))))
        fanout.sync().check()
        index.expire(T0 + 32 * HOUR)
        with fanout.serve(listen="127.0.0.1:0", receive=True, gc_grace=0):
            while not any(
                "removed_deliveries" in path.read_text() for path in folder.glob("log/*")
            ):
                time.sleep(0.1)


def write(pinned, folder):
    (folder / "in").mkdir()
    (folder / "in/a.csv").write_text(FILE)
    (folder / "block.txt").write_text(f"blocked 6 {T0 // 1000}\n# EOF\n")
    make = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "block.txt", "blocks"]
    subprocess.run(make, cwd=folder, check=True)
    with running_server(folder) as server, ss.Index.create(folder / "index", ss.METRICS) as index:
        push(index)
        ss.backfill([folder / "in", folder / "blocks"], index).check()
        ss.backfill(ss.RemoteRead(server.url, "up", start=T0, end=T0 + HOUR), index).check()
        index.delete('{host="gone"}')
        index.rewrite(options=ss.WriteOptions(effort="smallest"))

        # A delivery stays owed, and a send stops after its first sample.
        receive, server.fault = server.fault, lambda request: 401
        fanout = ss.Fanout(index, [ss.RemoteWrite(server.url)], retry=ONCE, delivery="joined")
        with suppress(ss.DeliveryError):
            fanout.append(points("owed", ("a", T0, 7.0), ("a", T0 + 1, 8.0)))
        server.fault = lambda request: 401 if server.received else receive(request)
        with suppress(ss.RemoteError):
            send(index, server)
        index.send(folder / "copy")
        index.gc(0)
        server.fault = receive
        write_summed(folder / "summed", server)
    for part in ("index/data", "index/log", "copy/data", "copy/log", "summed/log", "blocks"):
        shutil.copytree(folder / part, pinned / part)
    for record in pinned.glob("*/log/*"):
        record.write_text(record.read_text().replace(str(folder), "/FOLDER"))


@pytest.fixture(params=sorted(Path(__file__).parent.glob("pinned/records-*")), ids=lambda p: p.name)
def index(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    for record in tmp_path.glob("*/log/*"):
        record.write_text(record.read_text().replace("/FOLDER", tmp_path.resolve().as_posix()))
    with ss.Index.rebuild(tmp_path / "index") as index:
        yield index


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One for all tests, as a connection that is kept alive would still reach an earlier one."""
    with running_server(tmp_path_factory.mktemp("server")) as server:
        yield server


def values(index):
    return sorted(index.scan().read_all()["value"].drop_null().to_pylist())


def test_it_opens_whole(index):
    assert (values(index), index.verify().problems) == ([1, 3, 4, 6, 7, 8], [])
    [histogram] = index.select("pushed")[0].histograms
    assert (histogram.count, histogram.zero_count) == (1, 1)
    assert [source.rows for source in index.sources()] == [1, 1, 1]


def test_a_file_a_block_and_a_request_are_known_again(index, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(FILE + f"{T0 + 1},disk,a,9\n")
    report = ss.backfill([tmp_path / "in", tmp_path / "blocks"], index).check()
    assert report.rows_read == 1
    push(index)
    assert values(index) == [1, 3, 4, 6, 7, 8, 9]


def test_a_remote_read_goes_on_and_leaves_deleted_rows_out(index, server):
    source = ss.RemoteRead(server.url, "up", start=T0, end=T0 + 2 * HOUR)
    ss.backfill(source, index).check()
    assert values(index) == [1, 3, 4, 5, 6, 7, 8]


def test_a_send_and_a_delivery_go_on(index, server, tmp_path):
    server.received.clear()
    with pytest.warns(ss.SortsplitWarning, match="a send that was stopped"):
        send(index, server).check()
    assert server.received == [prompb.bits(8.0)]
    ss.Fanout(index, [ss.RemoteWrite(server.url)]).sync().check()
    assert server.received[1:] == [prompb.bits(7.0), prompb.bits(8.0)]
    with ss.Index.rebuild(tmp_path / "copy") as copy:
        assert index.send(copy)[0].rows_delivered == 0
        assert values(copy) == values(index)


@pytest.mark.usefixtures("index")
def test_summed_deliveries_still_count(tmp_path):
    with ss.Index.rebuild(tmp_path / "summed") as summed:
        [account] = ss.Fanout(summed, []).status()
    assert (account.rows_admitted, account.rows_delivered) == (32, 32)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(sys.argv[1]), Path(scratch).resolve())
