"""Quickwit as a destination, against a stand-in for its metastore."""

import http.server
import json
import pickle
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from grpc import StatusCode
from services import free_port
from services.quickwit import ULID, Metastore

import sortsplit as ss

T0 = 1_700_000_100
LAYOUTS = pytest.mark.parametrize("layout", ["default", "quickwit"])
QUICK = ss.Retry(base_secs=0)
ONCE = ss.Retry(attempts=1)


def points(secs, host="a", **columns):
    secs = list(secs)
    return pa.table(
        {
            "metric_name": ["cpu"] * len(secs),
            "host": [host] * len(secs),
            "timestamp": pa.array([round((T0 + s) * 1000) for s in secs], pa.timestamp("ms")),
            "value": [float(s) for s in secs],
        }
        | columns
    )


def index_at(folder, layout="default", schema=ss.METRICS, **options):
    options = ss.WriteOptions(layout=layout, **options)
    return ss.Index.create(folder / "primary", schema, options=options)


def samples(table):
    return sorted(zip(table["host"].to_pylist(), table["value"].to_pylist(), strict=True))


def held(server, index_id="metrics-fleet"):
    splits = server.published(index_id)
    return samples(server.read(splits)) if splits else []


def stored(index):
    return samples(index.scan().read_all())


def lose(context):
    context.abort(StatusCode.UNAVAILABLE, "the connection broke")


def joined(primary, *destinations, retry=QUICK):
    return ss.Fanout(primary, destinations, delivery="joined", retry=retry)


def assert_settled(fanout, server):
    assert held(server) == stored(fanout.primary)
    (account,) = report = fanout.reconcile()
    assert report.ok, report
    assert account.rows_admitted == account.rows_delivered == account.rows_stored


def test_splits_in_quickwits_layout_go_as_they_are(tmp_path, quickwit):
    primary = index_at(tmp_path, "quickwit")
    with ss.Fanout(primary, [quickwit.create()]) as fanout:
        fanout.append(points(range(0, 2000, 10)))
    ours = {split.split_id: Path(split.path).read_bytes() for split in primary.splits()}
    assert {s["split_id"]: quickwit.path(s).read_bytes() for s in quickwit.published()} == ours
    assert_settled(ss.Fanout(primary, [quickwit.create()]), quickwit)


def test_an_ordinary_index_is_cut_and_sorted_as_the_server_asks(tmp_path, quickwit):
    sort_fields = "fleet=-host|metric_name|port|timeseries_id|timestamp_secs/V2"
    destination = quickwit.create(sort_fields=sort_fields, window_duration_secs=300)
    fanout = joined(index_at(tmp_path), destination)
    labels = pa.array([{"pod": "p"}] * 100, pa.map_(pa.string(), pa.string()))
    tables = [points(range(0, 1000, 10), h, port=[80] * 100, attributes=labels) for h in "ab"]
    fanout.append(pa.concat_tables(tables))
    assert_settled(fanout, quickwit)
    splits = quickwit.published()
    assert [(s["sort_fields"], s["window_duration_secs"]) for s in splits] == [
        (sort_fields, 300)
    ] * 4
    assert all(ss.verify(quickwit.path(split)).ok for split in splits)
    first = quickwit.read(splits).to_pylist()[0]
    assert (first["host"], first["port"], first["pod"]) == ("b", "80", "p")
    assert first["timeseries_id"] == ss.timeseries_id(tables[1])[0].as_py()


def test_sketches_go_only_to_an_index_of_sketches(tmp_path, quickwit, quickwit_files):
    table = pq.read_table(quickwit_files / "sketches/input.parquet")
    for layout in ("default", "quickwit"):
        primary = index_at(tmp_path / layout, layout)
        primary.append(table)
        assert primary.send(quickwit.create(f"sketches-{layout}"))[0].rows_delivered == len(table)
        (golden,) = (quickwit_files / "sketches").glob("sketches_*")
        got = quickwit.read(quickwit.published(f"sketches-{layout}"))
        assert got.to_pylist() == pq.read_table(golden).to_pylist()
        with pytest.warns(ss.SortsplitWarning, match="holds sketches"):
            primary.send(quickwit.create())
        assert quickwit.published() == []


def test_what_is_no_sample_is_left_out_with_a_warning(tmp_path, quickwit):
    fanout = joined(index_at(tmp_path), quickwit.create())
    with pytest.warns(ss.SortsplitWarning, match="Quickwit has no place") as caught:
        fanout.append(points([0, 1], value=[1.0, None], exemplar_value=[2.0, 3.0], list=[[1], []]))
    assert len(caught) == 3
    (account,) = fanout.reconcile()
    assert (account.rows_delivered, account.rows_skipped, account.problems) == (1, 1, [])


def test_fractions_of_a_second_are_cut_only_on_request(tmp_path, quickwit):
    fanout = joined(index_at(tmp_path), quickwit.create())
    with pytest.raises(ss.DeliveryError, match="truncate_times=True"):
        fanout.append(points([0.5, 1]))
    assert (fanout.status()[0].rows_rejected, quickwit.splits) == (2, {})
    cutting = ss.Quickwit(quickwit.url, "metrics-fleet", truncate_times=True)
    fanout = joined(fanout.primary, pickle.loads(pickle.dumps(cutting)))
    fanout.sync(resend=True).check()
    assert_settled(fanout, quickwit)


@pytest.mark.parametrize(
    "settings",
    [{"window_duration_secs": 3600}, {"sort_fields": "host|timeseries_id|timestamp_secs/V2"}],
)
def test_a_split_made_for_other_settings_is_rejected(tmp_path, quickwit, settings):
    fanout = joined(index_at(tmp_path, "quickwit"), quickwit.create(**settings))
    with pytest.raises(ss.DeliveryError, match="parquet_indexing"):
        fanout.append(points([0]))
    assert (quickwit.splits, list(quickwit.folder.rglob("*.parquet"))) == ({}, [])
    quickwit.create()
    fanout.sync(resend=True).check()
    assert_settled(fanout, quickwit)


@pytest.mark.parametrize(
    "sort_fields", ["host|timestamp_secs/V2", "host|timeseries_id|timestamp/V2"]
)
def test_an_index_that_would_merge_into_disorder_gets_nothing(tmp_path, quickwit, sort_fields):
    primary = index_at(tmp_path)
    primary.append(points([0]))
    with pytest.warns(ss.SortsplitWarning, match="timeseries_id"):
        assert primary.send(quickwit.create(sort_fields=sort_fields))[0].rows_rejected == 1


@LAYOUTS
def test_what_the_retention_would_delete_is_rejected(tmp_path, quickwit, layout):
    period = int(time.time()) - T0 - 1000
    fanout = joined(index_at(tmp_path, layout), quickwit.create(retention=f"{period} seconds"))
    with pytest.raises(ss.DeliveryError, match="retention"):
        fanout.append(points([0, 1, 2000]))
    (account,) = fanout.reconcile()
    assert (account.rows_rejected, account.rows_delivered, account.problems) == (2, 1, [])
    assert held(quickwit) == [("a", 2000)]
    quickwit.create(retention="100 years 1 month")
    fanout.sync(resend=True).check()
    assert_settled(fanout, quickwit)

    quickwit.create(retention="1 week")
    quickwit.splits.clear()
    assert fanout.reconcile().ok


@LAYOUTS
@pytest.mark.parametrize("backend", ["postgres", "file"])
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("verb", ["IndexMetadata", "List", "Stage", "Publish"])
def test_a_lost_request_or_answer_is_made_up_for(tmp_path, quickwit, layout, backend, moment, verb):
    quickwit.backend = backend
    getattr(quickwit, moment)[verb] += [lose]
    fanout = joined(index_at(tmp_path, layout), quickwit.create())
    fanout.append(points([0, 1000]))
    assert_settled(fanout, quickwit)
    assert fanout.status()[0].retries == 1


@pytest.mark.parametrize("backend", ["postgres", "file"])
def test_a_publish_that_arrives_after_its_timeout_counts_once(tmp_path, quickwit, backend):
    quickwit.backend, released, done = backend, threading.Event(), threading.Event()
    quickwit.before["Publish"] += [
        lambda _: released.wait(30),
        lambda _: (released.set(), done.wait(30)),
    ]
    quickwit.after["Publish"] += [lambda _: done.set()]
    quickwit.create()
    fanout = joined(index_at(tmp_path), ss.Quickwit(quickwit.url, "metrics-fleet", timeout=1))
    fanout.append(points([0]))
    assert quickwit.calls.count("Publish") == 2
    assert_settled(fanout, quickwit)


@LAYOUTS
@pytest.mark.parametrize(
    ("moment", "verb"), [("after", "Stage"), ("before", "Publish"), ("after", "Publish")]
)
@pytest.mark.parametrize("meanwhile", ["nothing", "merges"])
def test_a_killed_sender_neither_loses_nor_doubles(
    tmp_path, quickwit, layout, moment, verb, meanwhile
):
    fanout = joined(index_at(tmp_path, layout), quickwit.create(), retry=ONCE)
    fanout.append(points([0, 1000]))
    quickwit.before["IndexMetadata"] += [lose]
    with pytest.raises(ss.DeliveryError):
        fanout.append(points([0, 1000], "b"))
    getattr(quickwit, moment)[verb] += [lambda context: (child.kill(), child.wait(), lose(context))]
    child = subprocess.Popen([sys.executable, "-m", "sortsplit", "sync", tmp_path / "primary"])
    assert child.wait() == -9
    if meanwhile == "merges":
        fanout.compact()
        quickwit.merge()
        quickwit.sweep()
    fanout.sync().check()
    assert_settled(fanout, quickwit)


@LAYOUTS
@pytest.mark.parametrize("seed", range(4))
def test_each_sample_arrives_once_whatever_happens_on_either_side(tmp_path, quickwit, layout, seed):
    rng, destination = random.Random(seed), quickwit.create()
    fanout = joined(index_at(tmp_path, layout), destination, retry=ONCE)
    for step in range(25):
        if rng.random() < 0.5:
            moment = rng.choice([quickwit.before, quickwit.after])
            moment[rng.choice(["Stage", "Publish"])] += [lose]
        try:
            match rng.choice(["append", "append", "direct", "send", "part", "upkeep"]):
                case "append":
                    fanout.append(points(rng.sample(range(2000), 6), f"h{step}"))
                case "direct":
                    fanout.primary.append(points(rng.sample(range(2000), 6), f"h{step}"))
                case "send":
                    fanout.primary.send(destination, retry=ONCE)
                case "part":
                    fanout.primary.send(destination, end=T0 + rng.randrange(2000), retry=ONCE)
                case "upkeep":
                    fanout.compact()
                    quickwit.merge()
                    if rng.random() < 0.5:
                        quickwit.sweep()
        except ss.SortsplitError as error:
            if "the connection broke" not in str(error):
                raise
        assert len(set(held(quickwit))) == len(held(quickwit))
        assert fanout.reconcile()[0].problems == []
    fanout.primary.send(destination, retry=QUICK).check()
    assert held(quickwit) == stored(fanout.primary)
    assert fanout.reconcile().ok


@LAYOUTS
def test_a_send_gives_only_what_quickwit_lacks(tmp_path, quickwit, layout):
    primary, destination = index_at(tmp_path, layout), quickwit.create()
    primary.append(points([0, 0, 1000]))
    primary.append(points([0, 1000], "b"))

    def counts(*selector, **times):
        (account,) = primary.send(destination, *selector, **times)
        return account.rows_delivered, account.rows_skipped

    assert counts('{host="a"}', end=T0 + 900) == (2, 0)
    assert held(quickwit) == [("a", 0), ("a", 0)]
    assert counts() == (3, 2)
    assert counts() == (0, 5)
    primary.append(points([1], "c"))
    primary.compact()
    quickwit.merge()
    quickwit.sweep()
    assert counts() == (1, 5)
    assert held(quickwit) == stored(primary)


@LAYOUTS
def test_two_senders_at_once_publish_once(tmp_path, quickwit, layout):
    primary, destination = index_at(tmp_path, layout), quickwit.create()
    primary.append(points([0, 1]))
    both = threading.Barrier(2)
    quickwit.after["List"] += [lambda _: both.wait(30)] * 2
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: primary.send(destination, retry=QUICK), range(2)))
    assert all(report.ok for report in reports)
    assert held(quickwit) == stored(primary)


@LAYOUTS
def test_two_indexes_of_one_server_both_get_the_rows(tmp_path, quickwit, layout):
    primary = index_at(tmp_path, layout)
    primary.append(points([0, 1]))
    for index_id in ("metrics-a", "metrics-b") * 2:
        primary.send(quickwit.create(index_id)).check()
        assert held(quickwit, index_id) == stored(primary)


def test_a_replaced_file_does_not_double_the_rows_that_stayed(tmp_path, quickwit):
    fanout = joined(index_at(tmp_path), quickwit.create())
    pq.write_table(points([0, 1]), tmp_path / "a.parquet")
    ss.backfill(tmp_path / "a.parquet", fanout).check()
    pq.write_table(points([0, 1, 2]), tmp_path / "a.parquet")
    with pytest.warns(ss.SortsplitWarning, match="can only be added"):
        ss.backfill(tmp_path / "a.parquet", fanout, changed="replace").check()
    assert held(quickwit) == stored(fanout.primary)


@LAYOUTS
@pytest.mark.parametrize("undo", ["restore", "delete"])
@pytest.mark.filterwarnings("ignore::sortsplit.errors.SortsplitWarning")
def test_rows_that_the_primary_lost_and_got_again_arrive_once(tmp_path, quickwit, layout, undo):
    fanout = joined(index_at(tmp_path, layout), quickwit.create())
    fanout.append(points([0, 1]))
    fanout.restore(1) if undo == "restore" else fanout.delete("cpu")
    fanout.append(points([0, 1, 2]))
    assert held(quickwit) == stored(fanout.primary)
    assert fanout.reconcile().ok


@LAYOUTS
@pytest.mark.parametrize("loss", ["record", "file", "index"])
def test_reconcile_finds_a_loss_and_a_send_makes_up_for_it(tmp_path, quickwit, layout, loss):
    fanout = joined(index_at(tmp_path, layout), quickwit.create())
    fanout.append(points([0, 1]))
    fanout.append(points([2], "b"))
    (lost,) = (split for split in quickwit.published() if split["num_rows"] == 2)
    if loss == "file":
        quickwit.path(lost).unlink()
        assert "2 rows are in files that are missing" in str(fanout.reconcile())
    if loss == "index":
        quickwit.indexes["metrics-fleet"]["index_uid"] = f"metrics-fleet:{ULID[:-1]}F"
        quickwit.splits.clear()
    else:
        quickwit.splits[lost["split_id"]]["state"] = "MarkedForDeletion"
    (problem,) = fanout.reconcile()[0].problems
    assert problem.startswith(f"{3 if loss == 'index' else 2} rows that it acknowledged")
    fanout.compact()
    fanout.send(ss.Quickwit(quickwit.url, "metrics-fleet")).check()
    assert_settled(fanout, quickwit)


@pytest.mark.parametrize("backend", ["postgres", "file"])
def test_a_long_list_is_read_whole(tmp_path, quickwit, backend):
    fanout = joined(index_at(tmp_path), quickwit.create())
    fanout.append(points([0]))
    (ours,) = quickwit.published()
    for number in range(499):
        other = ours | {"split_id": f"metrics_{number:026}"}
        quickwit.splits[other["split_id"]] = {"state": "Published", "metadata": other}
    quickwit.backend, quickwit.max_bytes = backend, 100_000 if backend == "postgres" else 1 << 24
    (account,) = fanout.reconcile()
    assert (account.rows_stored, account.problems) == (500, [])


def test_the_files_may_be_in_a_bucket(tmp_path, quickwit, moto):
    primary = index_at(tmp_path)
    quickwit.create(uri=f"{moto.url}/fleet")
    name = f"quickwit+{quickwit.url}/metrics-fleet"
    fanout = ss.Fanout(primary, [name], delivery="joined", storage_options=moto.options)
    fanout.append(points([0, 1]))
    (split,) = quickwit.published()
    path = f"{moto.url}/fleet/{split['split_id']}.parquet"
    assert ss.read_metadata(path, storage_options=moto.options).size_bytes == split["size_bytes"]
    assert fanout.reconcile().ok


def test_a_folder_of_another_machine_is_not_made_here(tmp_path, quickwit):
    primary = index_at(tmp_path)
    primary.append(points([0]))
    with pytest.raises(ss.NotFoundError, match="index_uri"):
        primary.send(quickwit.create(uri=(tmp_path / "qwdata/indexes/fleet").as_uri()))
    mounted = quickwit.folder / "metrics-fleet"
    primary.send(ss.Quickwit(quickwit.url, "metrics-fleet", index_uri=mounted)).check()
    assert held(quickwit) == stored(primary)


def test_the_rest_port_leads_to_the_grpc_port(tmp_path):
    class Rest(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/api/v1/indexes/metrics-fleet" else 404)
            self.end_headers()

    while True:
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Rest) as rest:
            try:
                server = Metastore(tmp_path / "quickwit", rest.server_port + 1)
            except RuntimeError:
                continue
            threading.Thread(target=rest.serve_forever).start()
            try:
                server.create()
                primary, url = index_at(tmp_path), f"http://127.0.0.1:{rest.server_port}"
                primary.append(points([0]))
                primary.send(ss.Quickwit(url, "metrics-fleet"), retry=ONCE).check()
                assert held(server) == stored(primary)
                with pytest.raises(ss.SortsplitError, match="gRPC port"):
                    primary.send(ss.Quickwit(url, "metrics-other"), retry=ONCE)
                return
            finally:
                rest.shutdown()
                server.stop()


def test_tls_needs_a_trusted_certificate(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=qw"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    words = [*make.split(), *extensions.split(), "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    credentials = grpc.ssl_server_credentials([(key.read_bytes(), certificate.read_bytes())])
    server, primary = Metastore(tmp_path / "quickwit", 0, credentials), index_at(tmp_path)
    try:
        server.create()
        primary.append(points([0]))
        url = server.url.replace("http", "https")
        with pytest.raises(ss.RemoteError, match="ca_file"):
            primary.send(ss.Quickwit(url, "metrics-fleet"))
        primary.send(ss.Quickwit(url, "metrics-fleet", ca_file=certificate)).check()
        assert held(server) == stored(primary)
    finally:
        server.stop()


def test_a_missing_index_or_server_is_named_without_credentials(tmp_path, quickwit):
    primary = index_at(tmp_path)
    primary.append(points([0]))
    with pytest.raises(ss.NotFoundError, match="has no index metrics-none"):
        primary.send(ss.Quickwit(quickwit.url, "metrics-none"))
    with pytest.raises(ss.SortsplitError, match="cannot reach"):
        primary.send(ss.Quickwit(f"http://127.0.0.1:{free_port()}", "metrics-a"), retry=ONCE)

    def echo(context):
        token = dict(context.invocation_metadata())["authorization"]
        context.abort(StatusCode.UNAUTHENTICATED, f"bad {token}")

    quickwit.before["IndexMetadata"] += [echo]
    with pytest.raises(ss.RemoteError, match=r"bad Bearer \*\*\*"):
        primary.send(ss.Quickwit(quickwit.url, "metrics-a", bearer_token="hunter2"))


@pytest.mark.parametrize(
    ("url", "index_id"),
    [
        ("localhost:7281", "metrics-a"),
        ("http://localhost:7280/api/v1", "metrics-a"),
        ("http://localhost:7281", "fleet"),
        ("http://localhost:7281", "metrics-a/../b"),
    ],
)
def test_a_bad_address_is_refused_at_once(url, index_id):
    with pytest.raises(ss.ArgumentError):
        ss.Quickwit(url, index_id)


def test_the_commands_take_it_as_a_url(tmp_path, quickwit, cli):
    first, second = quickwit.create().name, quickwit.create("metrics-copy").name
    pq.write_table(points([0.5, 1000]), tmp_path / "a.parquet")
    primary, cutting = tmp_path / "primary", "#truncate_times"
    assert (
        cli(
            "backfill", tmp_path / "a.parquet", "--to", primary, "--also", first + cutting
        ).exit_code
        == 0
    )
    assert cli("send", primary, second).exit_code == 1
    assert cli("send", primary, second + cutting).exit_code == 0
    assert held(quickwit) == held(quickwit, "metrics-copy") == [("a", 0.5), ("a", 1000)]
    assert '"rows_stored": 2' in json.dumps(json.loads(cli("reconcile", primary, "--json").stdout))
    quickwit.splits.clear()
    assert cli("reconcile", primary).exit_code == 1
    assert cli("send", primary, f"quickwit+{quickwit.url}").exit_code == 2
