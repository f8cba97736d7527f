import json
import re
import subprocess
import time
import urllib.request

import numpy as np
import pytest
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
