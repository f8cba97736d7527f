"""What an answer promises: shared commits, repeats, a full buffer, kills, upkeep and fan-out."""

import http.client
import itertools
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from senders import T0, ask, counters, eventually, row_counts, series, serving, values, write
from services.prompb import nested, written

import sortsplit as ss

KILLS = int(os.environ.get("SORTSPLIT_TEST_KILLS", "15"))


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS, duplicates="error")


@contextmanager
def stalled(tmp_path):
    """No commit can be made meanwhile."""
    with closing(sqlite3.connect(tmp_path / "index" / "metastore.sqlite")) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


def test_a_bad_request_fails_alone_in_a_shared_commit(index, tmp_path):
    bodies = [series("m", n, host=str(n)) for n in range(8)]
    bodies += [bodies[3], series("bad", 100) + series("bad", 101)]
    with serving(tmp_path / "index") as (_, url), ThreadPoolExecutor(11) as pool:
        with stalled(tmp_path):
            answers = [pool.submit(write, url, series("first", -1))]
            eventually(lambda: counters(url)["buffer_bytes"])
            answers += [pool.submit(write, url, body) for body in bodies]
            eventually(lambda: row_counts(url)[0] == 12)
            assert not any(answer.done() for answer in answers)
        assert [answer.result().status for answer in answers] == [204] * 10 + [400]
        assert row_counts(url) == [12, 9, 2, 1]
        assert counters(url)["commits"] <= 6
    assert values(index) == list(range(-1, 8))


def test_a_full_buffer_says_when_to_come_back(index, tmp_path):
    def large(number):
        return series("m", 0, host=str(number))[2:] + nested(2, b"") * 900_000

    with serving(tmp_path / "index") as (_, url), ThreadPoolExecutor(4) as pool:
        with stalled(tmp_path):
            answers = [pool.submit(write, url, nested(1, large(number))) for number in range(4)]
            refused = eventually(lambda: [answer for answer in answers if answer.done()])[
                0
            ].result()
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert {answer.result().status for answer in answers} == {204, 503}
        assert write(url, series("m", 1)).status == 204


def test_a_failing_disk_is_worth_a_retry(index, tmp_path):
    with index.serve(listen=0, receive=True) as server:
        data = tmp_path / "index" / "data"
        data.rmdir()
        data.touch()
        assert write(server.url, series("m", 1)).status == 503
        data.unlink()
        assert write(server.url, series("m", 1)).status == 204
        assert row_counts(server.url) == [2, 1, 1, 0]
    assert values(index) == [1]


def test_sigterm_finishes_what_was_accepted(index, tmp_path):
    with serving(tmp_path / "index") as (server, url), ThreadPoolExecutor(3) as pool:
        with stalled(tmp_path):
            answers = [pool.submit(write, url, series("m", n, host=str(n))) for n in range(3)]
            eventually(lambda: row_counts(url)[0] == 3)
            server.send_signal(signal.SIGTERM)
            time.sleep(0.3)
        assert [answer.result().status for answer in answers] == [204] * 3
        assert server.wait(60) == 0
    assert values(index) == [0, 1, 2]


def test_each_acknowledged_sample_outlives_kills_once(tmp_path):
    rng, current, is_over = random.Random(3), [None], threading.Event()
    acknowledged, cut_off = [], []

    def send(sender):
        """As a real sender does, it repeats each request until that is answered."""
        for number in itertools.count(1000 * sender, 4000):
            body = [
                series("m", *range(number + n, number + n + 5), at=T0 + number, host=str(n))
                for n in (0, 5)
            ]
            while True:
                try:
                    assert write(eventually(lambda: current[0]), *body).status == 204
                    break
                except (OSError, http.client.HTTPException):
                    cut_off.append(number)
            acknowledged.extend(range(number, number + 10))
            if is_over.is_set():
                return

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send, sender) for sender in range(4)]
        for kill in range(KILLS + 1):
            with serving(tmp_path / "index") as (_, current[0]):
                before = len(acknowledged)
                eventually(lambda before=before: len(acknowledged) > before)
                # Now and then it lives long enough to be compacting.
                time.sleep(rng.uniform(0.25, 0.45) if kill % 10 == 5 else rng.uniform(0, 0.03))
                if kill == KILLS:
                    is_over.set()
                    for sender in senders:
                        sender.result()
                current[0] = None
    index = ss.Index.open(tmp_path / "index")
    assert len(cut_off) >= KILLS
    assert values(index) == sorted(acknowledged)
    assert index.verify().ok


def test_two_servers_and_a_new_metastore_know_the_same_repeats(index, tmp_path):
    bodies = [series("m", n, at=T0 + n) for n in range(20)]
    other = ss.Index.rebuild(tmp_path / "index", metastore=tmp_path / "other.sqlite")
    with (
        index.serve(listen=0, receive=True) as one,
        other.serve(listen=0, receive=True) as two,
        ThreadPoolExecutor(2) as pool,
    ):
        for body in bodies:
            assert [a.status for a in pool.map(write, [one.url, two.url], [body] * 2)] == [204] * 2
    rebuilt = ss.Index.rebuild(tmp_path / "index", metastore=tmp_path / "new.sqlite")
    with rebuilt.serve(listen=0, receive=True) as server:
        assert write(server.url, bodies[0]).status == 204
    assert values(index) == list(range(20))


@pytest.mark.parametrize("has_database", [False, True])
def test_a_bucket_keeps_repeats_across_a_restart(minio, request, has_database):
    metastore = request.getfixturevalue("postgres").new_metastore() if has_database else None
    index = ss.Index.create(
        minio.url, ss.METRICS, storage_options=minio.options, metastore=metastore
    )
    for count in (2, 3):
        with index.serve(listen=0, receive=True) as server, ThreadPoolExecutor(3) as pool:
            bodies = [series("m", n, at=T0 + n) for n in range(count)]
            assert {a.status for a in pool.map(write, [server.url] * count, bodies)} == {204}
    assert values(index) == [0, 1, 2]


def test_a_request_that_a_restore_undid_can_be_sent_again(index):
    with index.serve(listen=0, receive=True) as server:
        write(server.url, series("m", 1))
        index.restore(1)
        write(server.url, series("m", 1))
    assert values(index) == [1]


def test_it_follows_set_schema(index):
    with index.serve(listen=0, receive=True) as server:
        write(server.url, series("m", 1, pod="a"))
        index.set_schema("pod|metric_name|timestamp/V2")
        write(server.url, series("m", 2, pod="b"))
    assert [split.sort_schema for split in index.splits()] == [
        ss.METRICS,
        ss.SortSchema("pod|metric_name|timestamp/V2"),
    ]


def test_it_feeds_compacts_and_collects_every_index(tmp_path, mock):
    words = ["--also", tmp_path / "copy", "--also", mock.url, "--gc-grace", "1s"]
    with serving(tmp_path / "index", *words) as (_, url):
        for n in range(70):
            assert write(url, series("m", n, at=T0 + n)).status == 204
        for name in ("index", "copy"):
            eventually(lambda name=name: len(list((tmp_path / name / "data").iterdir())) < 40)
        eventually(lambda: ask(url, "/metrics").body.count(b'"} 0\n') == 2)
        assert counters(url)["upkeep_failures"] == 0
    for name in ("index", "copy"):
        assert values(ss.Index.open(tmp_path / name)) == list(range(70))
    assert sum(len(one[1]) for sent in mock.requests for one in written(sent.body)) == 70


def test_the_records_of_collected_splits_are_summed(tmp_path, mock):
    def count(name, rows):
        with closing(sqlite3.connect(tmp_path / name / "metastore.sqlite")) as database:
            return database.execute(f"SELECT count(*) FROM sortsplit_{rows}").fetchone()[0]

    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    fanout = ss.Fanout(index, [tmp_path / "copy", mock.url])
    with fanout.serve(listen=0, receive=True, gc_grace="1s") as server:
        for n in range(40):
            # Remote write skips the repeated sample.
            assert write(server.url, series("m", n, at=T0 + n) * 2).status == 204
        eventually(lambda: count("index", "deliveries") <= 2 * 9)
        eventually(lambda: count("copy", "marks WHERE kind = 'adopted'") <= 9)
        assert counters(server.url)["upkeep_failures"] == 0
    rebuilt = ss.Index.rebuild(tmp_path / "index", metastore=tmp_path / "new.sqlite")
    for primary in (index, rebuilt):
        again = ss.Fanout(primary, [tmp_path / "copy", mock.url])
        again.sync()
        assert [
            (own.rows_admitted, own.rows_delivered, own.rows_skipped, list(own.problems))
            for own in again.reconcile().accounts
        ] == [(80, 80, 0, []), (80, 40, 40, [])]
        assert primary.verify().ok
    index.send(tmp_path / "copy")
    assert values(ss.Index.open(tmp_path / "copy")) == values(index)


def test_a_joined_fanout_answers_only_for_all_destinations(index, mock):
    mock.script = [503]
    fanout = ss.Fanout(index, [mock.url], delivery="joined", retry=ss.Retry(attempts=1))
    with fanout.serve(listen=0, receive=True) as server:
        assert [write(server.url, series("m", 1)).status for _ in range(2)] == [503, 204]
    assert values(index) == [1]
    assert len(mock.handled) == 1


def test_what_was_owed_is_delivered_after_a_restart(tmp_path, mock):
    mock.fault = lambda _: 503
    with serving(tmp_path / "index", "--also", mock.url) as (_, url):
        assert write(url, series("m", 1)).status == 204
    mock.fault = lambda _: None
    with serving(tmp_path / "index", "--also", mock.url):
        eventually(lambda: mock.handled)


def test_options_of_receiving_need_the_flag(index, tmp_path, cli):
    assert "--receive" in cli("serve", tmp_path / "index", "--also", tmp_path / "copy").output
    assert cli("serve", tmp_path / "missing").exit_code != 0
    assert not (tmp_path / "copy").exists()
    assert not (tmp_path / "missing").exists()
    with pytest.raises(ss.ArgumentError, match="receive"):
        index.serve(listen=0, gc_grace="1s")
