"""Repeated remote reads of a live server, as cron makes them."""

import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import Request

import pytest
from services import get, prompb

import sortsplit as ss

MINUTE, HOUR = 60_000, 3_600_000
NOW = int(time.time()) // 60 * MINUTE


def write(server, labels, times, value=1.0):
    samples = [(at, prompb.bits(value)) for at in times]
    prompb.write(server.write_url, prompb.time_series({"__name__": "up"} | labels, samples))


def stored(index, column="job"):
    table = index.scan().read_all()
    if not table.num_rows:
        return []
    times = table["timestamp"].cast("int64").to_pylist()
    return sorted(zip(table[column].to_pylist(), times, strict=True))


@pytest.fixture
def server(start_prometheus, prometheus_version):
    return start_prometheus(version=prometheus_version, out_of_order="2d")


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


def top_up(server, index, selector="up", end=NOW, **options):
    source = ss.RemoteRead(server.url, selector, start=NOW - 10 * HOUR, end=end)
    return ss.backfill(source, index, **options).check()


@pytest.mark.parametrize("seed", range(2))
def test_random_cron_histories_store_each_sample_once(server, index, seed):
    selectors = {"up": "abc", '{job="a"}': "a", '{job=~"a|b"}': "ab", '{job=~"b|c"}': "bc"}
    rng, clock = random.Random(seed), NOW - 8 * HOUR
    written, expected, deleted, unsure = set(), set(), set(), set()
    for _ in range(12):
        clock += rng.randrange(1, 35) * MINUTE
        for job in "abc":
            # Some of these are late. One that falls among deleted samples would stay out.
            times = {clock - rng.randrange(1, 120 * 60) * 1000 for _ in range(4)}
            times = {at for at in times if at > max((at for _, at in deleted), default=0)}
            for at in times:
                write(server, {"job": job}, [at])
            written |= {(job, at) for at in times}
        chosen = rng.sample(list(selectors), rng.randint(1, 2))
        top_up(server, index, chosen, clock)
        jobs = "".join(selectors[own] for own in chosen)
        expected |= {sample for sample in written if sample[0] in jobs} - deleted
        found = stored(index)
        assert len(found) == len(set(found))
        assert set(found) <= written - deleted
        assert set(found) >= expected - unsure
        if rng.random() < 0.2:
            job = rng.choice("abc")
            deleted |= {sample for sample in found if sample[0] == job}
            gone = [at for own, at in found if own == job]
            # Samples among the deleted ones that were not fetched yet may stay out.
            unsure |= {(job, at) for _, at in written if gone and min(gone) <= at <= max(gone)}
            index.delete(f'{{job="{job}"}}')
        elif rng.random() < 0.3:
            index.compact()
    top_up(server, index, "up", clock + MINUTE)
    served = ss.RemoteRead(server.url, "up", start=NOW - 10 * HOUR).read().read_all()
    assert served.num_rows == len(written)
    found = stored(index)
    assert len(found) == len(set(found))
    assert written - unsure <= set(found) <= written - deleted


def test_late_samples_come_and_deleted_ones_stay_out(server, index):
    for job in "ab":
        write(server, {"job": job}, [NOW - 9 * HOUR, NOW - HOUR])
    top_up(server, index)
    index.delete('{job="b"}')
    write(server, {"job": "a"}, [NOW - 8 * HOUR, NOW - 2 * HOUR])
    assert [top_up(server, index).rows_stored for _ in range(2)] == [1, 0]
    assert stored(index) == [("a", NOW - hours * HOUR) for hours in (9, 2, 1)]
    top_up(server, index, changed="replace")
    assert len(stored(index)) == len(set(stored(index))) == 6


def test_a_delete_keeps_no_late_sample_from_other_selectors(server, index):
    for job in "ab":
        write(server, {"job": job}, [NOW - HOUR])
    top_up(server, index)
    index.delete('{job="b"}')
    write(server, {"job": "a"}, [NOW - HOUR - 1])
    top_up(server, index, '{job=~"a|b"}')
    assert stored(index) == [("a", NOW - HOUR - 1), ("a", NOW - HOUR)]


def test_histograms_are_topped_up(server, index):
    times = [NOW - HOUR + at for at in range(4)]
    for count in (2, 3, 4):
        for at in times[count - 1 if count > 2 else 0 : count]:
            labels = {"__name__": "up", "job": "a", "native_histogram": "yes"}
            prompb.write(server.write_url, prompb.time_series(labels, histograms=[at]))
        top_up(server, index)
        assert stored(index) == [("a", at) for at in times[:count]]
    [series] = index.select('{native_histogram="yes"}')
    assert (len(series.histograms), series.labels["native_histogram"]) == (4, "yes")


def test_expired_and_relabeled_samples_are_not_fetched_back(prometheus, tmp_path):
    index = ss.Index.create(tmp_path / "index", ss.METRICS, window="1m")
    times = [NOW - minutes * MINUTE for minutes in (30, 20, 10)]
    write(prometheus, {"job": "a"}, times[:2])
    top_up(prometheus, index)
    index.expire(times[1])
    top_up(prometheus, index)
    assert stored(index) == [("a", times[1])]
    index.rewrite(rename={"job": "task"})
    write(prometheus, {"job": "a"}, times[2:])
    assert top_up(prometheus, index).rows_stored == 1
    assert index.scan().read_all().num_rows == 2


def test_a_top_up_after_a_repair_fetches_what_was_lost(start_prometheus, tmp_path):
    server = start_prometheus(flags=["--web.enable-admin-api"])
    index = ss.Index.create(tmp_path / "index", ss.METRICS, window="1m")
    first = (NOW - 6 * HOUR) // (2 * HOUR) * 2 * HOUR
    times = [first, first + MINUTE, first + 2 * MINUTE]
    for job in "ab":
        write(server, {"job": job}, times)

    def lose_the_last_split():
        index.gc(grace=0)
        Path(max(index.splits(), key=lambda own: own.time_range).path).unlink()
        index.repair()

    top_up(server, index)
    index.delete('{job="b"}')
    index.expire(times[1])
    lose_the_last_split()
    top_up(server, index)
    assert stored(index) == [("a", at) for at in times[1:]]

    # What the index still has stays, though the server has dropped it.
    lose_the_last_split()
    path = f"admin/tsdb/delete_series?match[]=up&end={times[1] // 1000}"
    get(Request(f"{server.url}/api/v1/{path}", method="POST"))
    with pytest.raises(ss.SortsplitError, match="no longer has all its samples"):
        top_up(server, index)
    assert stored(index) == [("a", times[1])]


def test_series_that_a_drop_joins_keep_all_their_values(start_prometheus, tmp_path):
    server, at = start_prometheus(out_of_order="2d"), NOW - HOUR

    def values(name):
        index = ss.Index.create(tmp_path / name, ss.METRICS, exist_ok=True)
        top_up(server, index, f'{{{name}!=""}}', drop=[name])
        return sorted(index.scan().read_all()["value"].to_pylist())

    for count in (2, 3):
        for name in ("cpu", "prometheus_replica"):
            for number in range(count):
                write(server, {name: str(number)}, [at], value=number)
        assert values("cpu") == list(range(count))
        assert len(values("prometheus_replica")) == 1


def test_a_label_that_is_read_as_a_float_still_tells_samples_apart(server, index):
    for le, value in [("1", 2), ("2", 1), ("4", 1)]:
        write(server, {"le": le}, [NOW - HOUR], value)
        assert top_up(server, index, types={"le": "float64"}).rows_stored == 1


def test_a_pair_of_replicas_is_stored_once(start_prometheus, index, tmp_path):
    servers = [start_prometheus(external_labels={"replica": name}) for name in "01"]
    times = [NOW - minutes * MINUTE for minutes in (30, 20, 10)]
    write(servers[0], {"job": "a"}, times[:2])
    write(servers[1], {"job": "a"}, times[1:])
    for replica in "23":
        write(servers[0], {"job": "b", "replica": replica}, times)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda server: top_up(server, index, drop=["replica"]), servers * 2))
    assert stored(index) == [(job, at) for job in "ab" for at in times]


def test_exemplars_come_with_their_samples(start_prometheus, prometheus_version, index):
    server = start_prometheus(version=prometheus_version, external_labels={"site": "x"})
    cut = NOW // (2 * HOUR) * 2 * HOUR - 2 * HOUR
    times = [cut - MINUTE, cut + 1000, cut + MINUTE]
    write(server, {"job": "a"}, times)
    for trace, at in [("same", times[0]), ("before the cut", cut - 1000)]:
        label = prompb.nested(1, prompb.nested(1, b"trace_id") + prompb.nested(2, trace.encode()))
        exemplar = label + struct.pack("<BdB", 17, 0.5, 24) + prompb.varint(at)
        [series] = prompb.fields(prompb.time_series({"__name__": "up", "job": "a"}))[1]
        prompb.write(server.write_url, prompb.nested(1, series + prompb.nested(3, exemplar)))
    for _ in range(2):
        top_up(server, index)
    table = index.scan().read_all().sort_by("timestamp")
    assert table["exemplar_labels"].to_pylist() == [
        [("trace_id", "same")],
        [("trace_id", "before the cut")],
        None,
    ]
    assert table["exemplar_value"].to_pylist() == [0.5, 0.5, None]


@pytest.mark.parametrize("command", ["backfill", "study"])
def test_help_lists_the_options_of_a_url(cli, command):
    text = cli(command, "--help").output
    for name in ("slice=", "timeout=", "ca_file=", "bearer_token_file=", "header.NAME="):
        assert name in text
