import json
import multiprocessing
import pickle
import re
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from services import prompb
from services.mock import DROP, STALL

import sortsplit as ss

T0 = 1_700_000_000_000
QUICK = ss.Retry(base_secs=0.001)
pytestmark = pytest.mark.filterwarnings("ignore:.*(falling behind|rejected rows)")


def batch(number, rows=6, **columns):
    """Rows of three series, later than those of any lower number."""
    at = np.arange(rows) + number * rows
    return pa.table(
        {
            "metric_name": ["cpu"] * rows,
            "host": [f"h{n % 3}" for n in at],
            "timestamp": pa.array(T0 + at * 1000, pa.timestamp("ms", "UTC")),
            "value": at.astype(float),
        }
        | columns
    )


def values(index):
    return sorted(index.scan().read_all()["value"].to_pylist()) if index.splits() else []


def counts(account):
    return tuple(getattr(account, f"rows_{n}") for n in ("delivered", "pending", "rejected"))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def create(tmp_path):
    return lambda name, **more: ss.Index.create(tmp_path / name, "metric_name|host/V2", **more)


@pytest.fixture
def primary(create):
    return create("primary")


@pytest.fixture
def archive(s3, start_mock, tmp_path):
    """An index on S3 behind a proxy that can fail."""
    proxy = start_mock(s3.endpoint)
    index = ss.Index.create(
        f"{s3.url}/archive",
        "metric_name|host/V2",
        metastore=f"sqlite:///{tmp_path / 'archive.sqlite'}",
        storage_options=s3.options | {"endpoint": proxy.url},
    )
    return index, proxy


@pytest.fixture
def blocked(tmp_path):
    """A place where no index can be made until the file in the way is deleted."""
    (tmp_path / "disk").touch()
    return tmp_path / "disk" / "copy"


def test_secondaries_get_the_same_bytes_under_the_same_ids(primary, create, tmp_path):
    fanout = ss.Fanout(primary, [create("a"), tmp_path / "b"])
    splits = fanout.append(batch(0))
    with fanout.appender() as appender:
        appender.append(batch(1))
    eventually(lambda: fanout.status().complete)
    for name in "ab":
        assert values(ss.Index.open(tmp_path / name)) == list(range(12))
        (ours, theirs) = (
            tmp_path / folder / "data" / f"{splits[0].split_id}.parquet"
            for folder in ("primary", name)
        )
        assert theirs.read_bytes() == ours.read_bytes()
        assert not theirs.samefile(ours)
    report = fanout.reconcile()
    assert report.ok
    assert [(a.rows_admitted, a.rows_delivered, a.rows_stored) for a in report] == [(12,) * 3] * 2


def test_only_commits_through_the_fanout_are_owed(primary, create):
    secondary = create("a")
    fanout = ss.Fanout(primary, [secondary], delivery="joined")
    primary.append(batch(1))
    with pytest.raises(ZeroDivisionError), fanout.appender() as appender:  # noqa: PT012
        appender.append(batch(2))
        raise ZeroDivisionError
    pickle.loads(pickle.dumps(fanout)).append(batch(0))
    assert values(secondary) == list(range(6))


def test_a_joined_append_records_all_acknowledgements_in_one_commit(primary, create, tmp_path):
    fanout = ss.Fanout(primary, [create(name) for name in "abc"], delivery="joined")
    fanout.append(batch(0))
    assert primary.describe()["last_commit"] == 3
    rebuilt = ss.Index.rebuild(tmp_path / "primary", metastore=tmp_path / "new.db")
    assert [counts(account) for account in ss.Fanout(rebuilt, []).status()] == [(6, 0, 0)] * 3


def test_a_file_that_is_cut_short_is_not_passed_on(primary, blocked):
    fanout = ss.Fanout(primary, [blocked], delivery="joined")
    with pytest.raises(ss.DeliveryError):
        fanout.append(batch(0))
    path = Path(primary.splits()[0].path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    blocked.parent.unlink()
    with pytest.raises(ss.CorruptFileError, match="restore it"):
        fanout.sync().check()
    path.write_bytes(whole)
    (blocked / "data" / path.name).write_bytes(b"left by an earlier attempt")
    assert fanout.sync().ok
    assert values(ss.Index.open(blocked)) == list(range(6))


def test_a_stalled_secondary_holds_up_no_one(primary, create, mock):
    mock.fault = lambda request: STALL
    healthy = create("a")
    fanout = ss.Fanout(primary, [ss.RemoteWrite(mock.url, timeout=600), healthy])
    fanout.append(batch(0))
    eventually(lambda: mock.requests)
    for number in range(1, 5):
        fanout.append(batch(number))
    eventually(lambda: fanout.status()[1].rows_delivered == 30)
    assert counts(fanout.status()[0]) == (0, 30, 0)
    assert len(mock.requests) == 1
    mock.fault = lambda request: None
    mock.released.set()
    assert fanout.sync().ok


def test_a_secondary_that_comes_back_catches_up_by_itself(primary, mock):
    mock.script = [503]
    fanout = ss.Fanout(primary, [ss.RemoteWrite(mock.url)], retry=ss.Retry(attempts=1))
    fanout.append(batch(0))
    eventually(lambda: fanout.status().complete)
    assert len(mock.requests) == 2


def test_a_permanent_failure_is_reported_once_and_not_retried(primary, mock):
    mock.fault = lambda request: 401
    fanout = ss.Fanout(primary, [ss.RemoteWrite(mock.url)])
    numbers = iter(range(10**6))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ss.SortsplitWarning)
        eventually(lambda: fanout.append(batch(next(numbers))) and caught)
        for _ in range(5):
            fanout.append(batch(next(numbers)))
    assert ["401" in str(warning.message) for warning in caught] == [True]
    assert len(mock.requests) == 1
    mock.fault = lambda request: None
    assert fanout.sync().ok


def test_upkeep_and_rebuild_keep_what_is_owed(primary, blocked, tmp_path):
    fanout = ss.Fanout(primary, [blocked])
    for number in range(12):
        fanout.append(batch(number))
    assert counts(fanout.sync()[0]) == (0, 72, 0)
    fanout.compact()
    assert len(fanout.splits()) == 1
    fanout.expire("2030-01-01")
    fanout.gc(grace=0)
    rebuilt = ss.Index.rebuild(tmp_path / "primary", metastore=f"sqlite:///{tmp_path / 'new.db'}")
    blocked.parent.unlink()
    assert ss.Fanout(rebuilt, [blocked]).sync().ok
    assert values(ss.Index.open(blocked)) == list(range(72))
    rebuilt.gc(grace=0)
    assert not list((tmp_path / "primary" / "data").iterdir())


def test_a_lost_acknowledgement_stores_nothing_twice(primary, blocked, tmp_path):
    fanout = ss.Fanout(primary, [blocked], delivery="joined")
    for number in range(12):
        with pytest.raises(ss.DeliveryError):
            fanout.append(batch(number))
    primary.close()
    shutil.copytree(tmp_path / "primary", tmp_path / "before")
    blocked.parent.unlink()
    assert fanout.sync().ok
    secondary = ss.Index.open(blocked)
    secondary.compact()
    secondary.gc(grace=0)
    forgetful = ss.Fanout(ss.Index.open(tmp_path / "before"), [secondary])
    assert counts(forgetful.status()[0]) == (0, 72, 0)
    assert forgetful.sync().ok
    assert values(secondary) == list(range(72))


def test_an_unreliable_store_loses_and_doubles_nothing(primary, archive, recwarn):
    index, proxy = archive
    rng = np.random.default_rng(3)
    faults = [DROP, 400, 429, 503, *[None] * 16]
    proxy.fault = lambda request: faults[rng.integers(len(faults))]
    retry = ss.Retry(base_secs=0.001, budget_ratio=1)
    fanout = ss.Fanout(primary, [index], delivery="joined", retry=retry)
    failures = 0
    for number in range(15):
        while True:
            try:
                fanout.append(batch(number), batch_id=str(number))
                break
            except ss.DeliveryError:
                failures += 1
    proxy.fault = lambda request: None
    assert values(index) == values(primary) == list(range(90))
    (account,) = fanout.reconcile()
    assert (counts(account), account.problems) == ((90, 0, 0), [])
    assert failures
    assert account.retries
    # No retry cures a 400, so that fault alone may leave the Delta view behind for a while.
    for warning in recwarn:
        assert re.search("Delta readers will not see it.*400 Bad Request", str(warning.message))
    assert index.verify().ok


@pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")
@pytest.mark.parametrize("batch_id", [None, "first"])
def test_a_joined_append_can_be_repeated(primary, create, blocked, batch_id):
    healthy = create("a")
    fanout = ss.Fanout(primary, [blocked, healthy], delivery="joined")
    with pytest.raises(ss.DeliveryError, match="the primary has the rows"):
        fanout.append(batch(0), batch_id=batch_id)
    blocked.parent.unlink()
    fanout.append(batch(0), batch_id=batch_id)
    for index in (primary, healthy, ss.Index.open(blocked)):
        assert values(index) == list(range(6))


@pytest.mark.parametrize("delivery", ["joined", "independent"])
def test_an_outage_is_not_amplified(primary, mock, delivery):
    mock.fault = lambda request: 503
    fanout = ss.Fanout(primary, [ss.RemoteWrite(mock.url)], delivery=delivery, retry=QUICK)
    offered = 120
    for number in range(offered):
        try:
            fanout.append(batch(number))
        except ss.DeliveryError:
            assert delivery == "joined"
    with mock.lock:
        assert len(mock.requests) <= 1.2 * offered
        mock.fault = lambda request: None
    (account,) = fanout.sync()
    assert counts(account) == (720, 0, 0)
    sent = [s for r in mock.handled for _, samples, _ in prompb.written(r.body) for s in samples]
    assert sorted(sent) == [(T0 + n * 1000, prompb.bits(n)) for n in range(720)]


CHILD = """
import sys, numpy as np, sortsplit as ss
fanout = ss.Fanout(ss.Index.open(sys.argv[1]), sys.argv[3:])
for n in range(int(sys.argv[2])):
    time = np.array([1_700_000_000_000 + n], "datetime64[ms]")
    fanout.append({"metric_name": ["m"], "host": ["h"], "timestamp": time, "value": [float(n)]})
    print(n, flush=True)
"""


def test_a_script_that_ends_delivers_first(primary, tmp_path):
    command = [sys.executable, "-c", CHILD, tmp_path / "primary", "3", tmp_path / "a"]
    subprocess.run(command, check=True, capture_output=True)
    assert values(ss.Index.open(tmp_path / "a")) == [0, 1, 2]


def test_sync_catches_up_after_a_crash(primary, tmp_path, cli):
    command = [sys.executable, "-c", CHILD, tmp_path / "primary", "1000000", tmp_path / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        for _ in range(40):
            child.stdout.readline()
        child.kill()
    assert cli("sync", tmp_path / "primary").exit_code == 0
    assert values(ss.Index.open(tmp_path / "a")) == values(primary)
    assert len(values(primary)) >= 40


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_children_forked_during_deliveries_can_append(primary, create):
    secondaries = [create(name) for name in "abc"]
    for number in range(0, 40, 2):
        fanout = ss.Fanout(primary, secondaries)
        fanout.append(batch(number))
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=fanout.append, args=(batch(number + 1),), daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
    assert fanout.sync().ok
    assert [values(index) for index in secondaries] == [list(range(240))] * 3


def test_a_commit_that_does_not_fit_is_rejected_alone(primary, create):
    secondary = create("a")
    secondary.append(batch(9, size=["large"] * 6))
    fanout = ss.Fanout(primary, [secondary])
    for table in (batch(0), batch(1, size=[0.5] * 6)):
        fanout.append(table)
    report = fanout.sync()
    assert counts(report[0]) == (6, 0, 6)
    with pytest.raises(ss.SchemaError, match="size"):
        report.check()
    assert counts(fanout.sync(resend=True)[0]) == (6, 0, 6)
    assert fanout.discard(report[0].destination) == 6
    assert (fanout.status().ok, fanout.status()[0].rows_discarded) == (True, 6)


def test_a_mistyped_destination_is_redirected(primary, blocked, tmp_path, cli):
    fanout = ss.Fanout(primary, [blocked])
    fanout.append(batch(0))
    wrong = fanout.sync()[0].destination
    command = ("sync", tmp_path / "primary", "--redirect", wrong)
    assert cli(*command, "--also", blocked).exit_code == 2
    for _ in range(2):
        assert cli(*command, "--also", tmp_path / "right").exit_code == 0
    assert values(ss.Index.open(tmp_path / "right")) == list(range(6))
    assert cli("reconcile", tmp_path / "primary").exit_code == 0
    rebuilt = ss.Index.rebuild(tmp_path / "primary", metastore=tmp_path / "new.db")
    assert [counts(a) for a in ss.Fanout(rebuilt, [blocked]).status()] == [(0, 0, 0), (6, 0, 0)]


def test_metastores_on_postgresql(create, postgres, tmp_path):
    primary, metastore = (
        create("primary", metastore=postgres.new_metastore()),
        postgres.new_metastore(),
    )
    with ss.Fanout(primary, f"{tmp_path / 'a'}#metastore={metastore}") as fanout:
        fanout.append(batch(0))
    assert values(ss.Index.open(tmp_path / "a", metastore=metastore)) == list(range(6))
    assert fanout.reconcile().ok
    assert "postgresql://" not in f"{fanout!r} {fanout.status()}"


def test_one_store_under_two_spellings_is_refused(primary, create, tmp_path, mock, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secondary = create("a")
    alias = mock.url.replace("127.0.0.1", "me:secret@LOCALHOST") + "/api/v1/write/"
    cases = [
        [primary],
        ["a/../primary/"],
        [secondary, (tmp_path / "a").as_uri()],
        ["new", "./new"],
        [ss.RemoteWrite(mock.url), alias],
    ]
    if sys.platform != "win32":
        (tmp_path / "link").symlink_to(tmp_path)
        cases += [["link/primary"], ["new", "link/new"]]
    for secondaries in cases:
        with pytest.raises(ss.ArgumentError, match="same store"):
            ss.Fanout(primary, secondaries)
    assert not (tmp_path / "new").exists()
    tenants = [ss.RemoteWrite(mock.url, headers={"X-Scope-OrgID": name}) for name in "ab"]
    assert len(ss.Fanout(primary, tenants).status()) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda index: ss.Fanout(index, [], delivery="both"), "joined"),
        (lambda index: ss.Fanout(index, [3]), "secondary"),
        (lambda index: ss.Fanout(index, "a#store=postgresql://me:pw@db"), "#metastore=URL"),
        (lambda index: ss.Fanout("folder", []), "primary"),
        (lambda index: ss.Fanout(ss.Fanout(index, []), []), "primary"),
        (lambda index: ss.Fanout(index, [], retry=3), "Retry"),
        (lambda index: ss.Fanout(index, []).discard("nowhere"), "nowhere"),
        (lambda index: ss.Retry(attempts=0), "attempts"),
        (lambda index: ss.Retry(budget_ratio=float("nan")), "budget_ratio"),
    ],
)
def test_bad_arguments(primary, make, message):
    with pytest.raises(ss.ArgumentError, match=message):
        make(primary)


@pytest.mark.parametrize("harm", ["file", "extra", "replaced", "gone"])
def test_reconcile_looks_at_what_is_really_there(primary, create, tmp_path, harm, cli):
    secondary = create("a")
    ss.Fanout(primary, [secondary], delivery="joined").append(batch(0))
    assert cli("reconcile", tmp_path / "primary").exit_code == 0
    if harm == "file":
        next((tmp_path / "a" / "data").iterdir()).unlink()
    elif harm == "extra":
        secondary.append(batch(1))
    else:
        secondary.close()
        shutil.rmtree(tmp_path / "a")
        if harm == "replaced":
            create("a")
    result = cli("reconcile", tmp_path / "primary", "--json")
    (account,) = json.loads(result.stdout)["destinations"]
    (problem,) = account["problems"]
    expected = {"file": "6 rows are in", "extra": "6 rows more", "replaced": "no record of 6"}
    assert expected.get(harm, "there is no index") in problem
    assert result.exit_code == 1


def samples(found):
    return {series.labels["host"]: series.values.tolist() for series in found}


def test_select_merges_and_scan_reads_the_primary(primary, create):
    secondary = create("a")
    secondary.append(batch(0))
    fanout = ss.Fanout(primary, [secondary], delivery="joined")
    fanout.append(batch(1))
    primary.append(batch(2))
    found = fanout.select("cpu")
    assert samples(found) == {f"h{n}": list(range(n, 18, 3)) for n in range(3)}
    assert not found.warnings
    assert values(fanout) == list(range(6, 18))


@pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")
def test_the_primary_wins_a_conflict(primary, create):
    secondary = create("a")
    secondary.append(batch(0, 2, value=[9.0, -9.0]))
    primary.append(batch(0, 2))
    found = ss.Fanout(primary, [secondary]).select("cpu")
    assert samples(found) == {"h0": [0], "h1": [1]}
    assert found.warnings


@pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")
def test_a_failing_secondary_gives_a_warning_and_no_half_answer(primary, create, tmp_path, mock):
    secondary = create("a")
    secondary.append(batch(1))
    (lost,) = secondary.append(batch(2))
    (tmp_path / "a" / "data" / f"{lost.split_id}.parquet").unlink()
    (own,) = primary.append(batch(0))
    mock.fault = lambda request: 400
    fanout = ss.Fanout(primary, [secondary, ss.RemoteRead(mock.url)])
    found = fanout.select("cpu")
    assert samples(found) == {"h0": [0, 3], "h1": [1, 4], "h2": [2, 5]}
    assert [lost.split_id in found.warnings[0], "400" in found.warnings[1]] == [True, True]
    (tmp_path / "primary" / "data" / f"{own.split_id}.parquet").unlink()
    with pytest.raises(ss.SortsplitError, match=own.split_id):
        fanout.select("cpu")


def test_receivers_differ_by_query_and_need_a_scheme(primary, mock):
    receivers = [ss.RemoteWrite(f"{mock.url}/write?db={name}") for name in "ab"]
    receivers.append(ss.RemoteWrite(mock.url, utf8_names=True))
    names = {account.destination for account in ss.Fanout(primary, receivers).status()}
    assert len(names) == 3
    assert all("#" in name for name in names)
    for bare in ("localhost:9090", "me:hunter2@localhost/api/v1/write"):
        with pytest.raises(ss.ArgumentError, match="without a scheme"):
            ss.Fanout(primary, [bare])
