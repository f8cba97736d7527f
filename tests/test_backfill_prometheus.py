import base64
import json
import re
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from services import prompb
from services.mock import Reply
from services.prometheus import running_prometheus

import sortsplit as ss


def samples(labels, millis, values):
    return json.dumps(labels, sort_keys=True), [
        (t, repr(v)) for t, v in zip(millis, values, strict=True)
    ]


def selected(index):
    return dict(
        samples(
            dict(s.labels),
            s.timestamps.astype("datetime64[ms]").astype(np.int64).tolist(),
            s.values.tolist(),
        )
        for s in index.select('{__name__=~".+"}')
    )


def test_a_dump_of_a_real_prometheus_comes_back_sample_for_sample(tmp_path, promtool):
    with running_prometheus(tmp_path, flags=["--web.enable-lifecycle"]) as server:
        target = {"targets": [server.url.removeprefix("http://")]}
        scrape = {"job_name": "self", "scrape_interval": "200ms", "static_configs": [target]}
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"{server.url}/-/reload", data=b"").close()
        deadline = time.monotonic() + 60
        while not server.query("count_over_time(up[1h]) > 3", time.time()):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        end = round(float(server.query("timestamp(up)", time.time())[0]["value"][1]) * 1000) - 1
        answer = server.query('{__name__=~".+"}[1h]', end / 1000)
    expected = dict(
        samples(
            s["metric"],
            [round(t * 1000) for t, _ in s["values"]],
            [float(v) for _, v in s["values"]],
        )
        for s in answer
    )
    with (tmp_path / "dump").open("wb") as dump:
        subprocess.run(
            [promtool, "tsdb", "dump", f"--max-time={end}", tmp_path / "data"],
            stdout=dump,
            check=True,
        )

    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    ss.backfill(tmp_path / "dump", index).check()

    assert len(expected) > 200
    assert selected(index) == expected


@pytest.fixture
def history(tmp_path, promtool, start_prometheus):
    """A server with one sample every ten minutes of 2024-01-31, whose value is its number."""
    lines = "".join(f'up{{job="a"}} {step} {1706659200 + step * 600}\n' for step in range(144))
    (tmp_path / "day.om").write_text(lines + "# EOF\n")
    command = [promtool, "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=48h"]
    subprocess.run(
        [*command, tmp_path / "day.om", tmp_path / "data"], check=True, capture_output=True
    )
    return start_prometheus(tmp_path)


def test_remote_read_resumes_and_overlapping_ranges_double_nothing(tmp_path, history, cli):
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    morning = ss.RemoteRead(history.read_url, "up", start="2024-01-31", end="2024-01-31T05:30Z")
    assert [ss.backfill(morning, index).check().rows_stored for _ in range(2)] == [33, 0]

    span = ["--selector", "up", "--start", "2024-01-31", "--end", "2024-02-01"]
    result = cli("backfill", f"prometheus+{history.read_url}", "--to", tmp_path / "index", *span)
    assert re.search(r"stored +111 in 1 split", result.output)
    assert sorted(index.scan().read_all()["value"].to_pylist()) == list(range(144))


@pytest.mark.parametrize("first_end", ["2024-01-31T05:30Z", "2024-02-01"])
def test_slices_that_a_restore_undid_are_not_doubled_in_a_secondary(tmp_path, history, first_end):
    primary, secondary = (ss.Index.create(tmp_path / name, ss.METRICS) for name in "ab")
    fanout = ss.Fanout(primary, secondary)
    for end in (first_end, "2024-02-01"):
        primary.restore(1)
        source = ss.RemoteRead(history.read_url, "up", start="2024-01-31", end=end)
        ss.backfill(source, fanout).check()
    assert sorted(secondary.scan().read_all()["value"].to_pylist()) == list(range(144))


T0 = 1_700_006_400_000
HOUR = 3_600_000


def test_overlapping_selectors_store_each_sample_once(tmp_path, prometheus):
    for minute in range(0, 360, 20):
        sample = [(T0 + minute * 60_000, prompb.bits(float(minute)))]
        series = (prompb.time_series({"__name__": "up", "job": job}, sample) for job in "abcd")
        prompb.write(prometheus.write_url, *series)

    def source(selector, hours):
        return ss.RemoteRead(prometheus.url, selector, start=T0, end=T0 + hours * HOUR)

    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    for sources, rows in [
        (source('{job="a"}', 3), 9),
        (source(['{job=~"a|b"}', '{job="c"}'], 5), 36),
        (source(['{job="c"}', '{job=~"a|b"}'], 5), 0),
        ([source('{job!="a"}', 6), source("up", 6)], 27),
    ]:
        assert ss.backfill(sources, index).check().rows_stored == rows
    assert [series.values.tolist() for series in index.select("up")] == [[*range(0, 360, 20)]] * 4
    assert index.scan().read_all().num_rows == 72


@pytest.fixture
def tenants(mock):
    """A server that gives alice the value 1 and bob 2, in equal series, and refuses others."""

    def answer(request):
        login = base64.b64decode(request.headers.get("Authorization", "Basic ")[6:]).decode()
        value = {"alice": 1.0, "bob": 2.0}.get(request.headers["X-Tenant"] or login.split(":")[0])
        if value is None:
            return 401
        series = prompb.time_series({"__name__": "up"}, [(T0 + int(value), prompb.bits(value))])
        return Reply(200, prompb.compress(prompb.nested(1, series)))

    mock.fault = answer
    return lambda **login: ss.RemoteRead(mock.url, "up", start=T0, end=T0 + HOUR, **login)


@pytest.mark.parametrize(
    "login",
    [
        lambda name, secret: {"basic_auth": (name, secret)},
        lambda name, secret: {"headers": {"X-Tenant": name, "X-Tenant-Key": secret}},
    ],
)
def test_each_account_is_a_source_whatever_its_password(tmp_path, tenants, login):
    index = ss.Index.create(tmp_path, ss.METRICS)
    for name, secret, rows in [("alice", "hunter2", 1), ("bob", "hunter2", 1), ("bob", "new", 0)]:
        assert ss.backfill(tenants(**login(name, secret)), index).check().rows_stored == rows
    stored = b"".join(path.read_bytes() for path in (tmp_path / "log").iterdir())
    assert not re.search(b"alice|bob|hunter", stored)


def test_sources_that_differ_only_in_their_tokens_are_refused(tmp_path, tenants, mock):
    index = ss.Index.create(tmp_path, ss.METRICS)
    with pytest.raises(ss.ArgumentError, match="X-Tenant"):
        ss.backfill([tenants(bearer_token=token) for token in ("one", "two")], index)
    assert not mock.requests


def test_slices_that_release_0_2_0_stored_go_to_the_first_account_that_reads_them(
    tmp_path, tenants, mock
):
    """The stored index has alice's sample from port 9090. Its log gets the mock's port instead."""
    shutil.copytree(Path(__file__).parent / "data" / "remote-read-0.2.0", tmp_path / "index")
    for record in (tmp_path / "index" / "log").iterdir():
        record.write_text(record.read_text().replace(":9090/", f":{mock.server_port}/"))
    index = ss.Index.rebuild(tmp_path / "index")
    for user, rows in [("mistyped", 0), ("alice", 0), ("bob", 1), ("alice", 0), ("bob", 0)]:
        assert ss.backfill(tenants(basic_auth=(user, "x")), index).check().rows_stored == rows
    assert sorted(index.scan().read_all()["value"].to_pylist()) == [1, 2]
