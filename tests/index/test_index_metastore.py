import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pytest
from points import DAY, T0, column, points, rows, stored, stream
from services.mock import Reply
from services.relay import running_relay

import sortsplit as ss


def sql(request, metastore, statement):
    if metastore.startswith("postgresql:"):
        return request.getfixturevalue("postgres").sql(statement, metastore)
    # Two copies of SQLite in one process would release each other's locks.
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    return subprocess.run([sys.executable, "-c", code, metastore, statement], check=True)


def log(folder):
    return sorted((folder / "log").iterdir())


def test_create_refuses_an_index_unless_it_may_exist(create, folder, metastore):
    create(window="1h").append(points([1]))
    with pytest.raises(ss.AlreadyExistsError, match="exist_ok=True"):
        create()
    assert len(create(exist_ok=True).splits()) == 1
    with pytest.warns(ss.SortsplitWarning, match="set_schema"):
        assert create(ss.LOGS, exist_ok=True).schema == ss.METRICS
    with pytest.raises(ss.NotFoundError, match="no index at"):
        ss.Index.open(folder / "other", metastore=metastore)


def test_creators_at_once_get_one_index(create):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: create(exist_ok=True).uid, range(4)))) == 1


def test_one_metastore_holds_many_indexes(index, tmp_path, metastore):
    other = ss.Index.create(tmp_path / "other", ss.METRICS, metastore=metastore)
    index.append(points([1]), batch_id="b")
    other.append(points([2]), batch_id="b")
    other.expire(T0 + DAY)
    assert index.gc(0).files_deleted == 0
    assert column(index, "value") == [1]


def test_an_index_with_its_own_sqlite_file_can_be_moved(tmp_path):
    with ss.Index.create(tmp_path / "a", ss.METRICS) as index:
        index.append(points([1]))
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert column(ss.Index.open(tmp_path / "b"), "value") == [1]


def test_newer_tables_and_records_are_refused(index, folder, metastore, new_metastore, request):
    sql(request, metastore, "UPDATE sortsplit_version SET version = 99")
    with pytest.raises(ss.VersionError, match=r"version 99.*upgrade"):
        ss.Index.open(folder, metastore=metastore)
    first = log(folder)[0]
    first.write_text(json.dumps({"format_version": 3}))
    with pytest.raises(ss.VersionError, match=r"version 3.*upgrade"):
        ss.Index.rebuild(folder, metastore=new_metastore())


def test_rebuild_brings_back_exactly_what_was_committed(create, folder, new_metastore):
    index = create(window="1h", duplicates="drop")
    for n in range(3):
        index.append(points([n, DAY + n, 2 * DAY + n], code=n), batch_id=n)
    index.compact()
    index.gc(0)
    index.set_schema("code|timestamp/V2")
    index.append(points([DAY + 9]))
    index.expire(T0 + DAY)
    uncommitted = index.appender()
    uncommitted.append(points([DAY + 77]))
    uncommitted.flush()

    fresh = new_metastore()
    if fresh.startswith("postgresql:"):
        with pytest.raises(ss.MetastoreError, match=r"Index\.rebuild"):
            ss.Index.open(folder, metastore=fresh)
    else:
        assert stored(ss.Index.open(folder, metastore=new_metastore())) == stored(index)
    rebuilt = ss.Index.rebuild(folder, metastore=fresh)
    assert set(rebuilt.splits()) == set(index.splits())
    assert stored(rebuilt) == stored(index)
    assert rebuilt.describe() | {"metastore": 0} == index.describe() | {"metastore": 0}
    assert rebuilt.append(points([0, DAY, 2 * DAY], code=0), batch_id=0) == []
    assert rebuilt.gc(0).files_deleted == 1


def test_a_lost_or_damaged_sqlite_file_is_rebuilt_in_place(folder):
    with ss.Index.create(folder, ss.METRICS) as index:
        index.append(points([1]))
    (folder / "metastore.sqlite").write_bytes(b"damaged" * 1000)
    with pytest.raises(ss.CorruptFileError, match="rebuild"):
        ss.Index.open(folder)
    (folder / "metastore.sqlite").unlink()
    with pytest.raises(ss.MetastoreError, match="rebuild"):
        ss.Index.create(folder, ss.METRICS, exist_ok=True)
    assert column(ss.Index.rebuild(folder), "value") == [1]


def test_a_metastore_that_lost_its_last_commits_takes_them_from_the_log(folder, tmp_path):
    with ss.Index.create(folder, ss.METRICS) as index:
        index.append(points([1]))
        index.close()
        shutil.copy(folder / "metastore.sqlite", tmp_path / "backup")
        index.append(points([2]))
        index.compact()
        index.gc(0)
    shutil.copy(tmp_path / "backup", folder / "metastore.sqlite")
    assert column(ss.Index.open(folder), "value") == [1, 2]


def test_whoever_finds_a_record_missing_writes_it(index, folder, metastore, new_metastore):
    for n in range(3):
        index.append(points([n]), batch_id=n)
    records = {path: path.read_bytes() for path in log(folder)}
    for finder in (
        lambda: ss.Index.open(folder, metastore=metastore),
        lambda: index.append(points([2]), batch_id=2),
    ):
        for path in log(folder)[-2:]:
            path.unlink()
        finder()
        assert {path: path.read_bytes() for path in log(folder)} == records

    log(folder)[1].unlink()
    with pytest.raises(ss.CorruptFileError, match=r"02\.json is missing"):
        ss.Index.rebuild(folder, metastore=new_metastore())
    index.gc()
    assert {path: path.read_bytes() for path in log(folder)} == records


def test_a_lost_log_is_written_again_from_the_metastore_beside_it(folder):
    ss.Index.create(folder, ss.METRICS).append(points([1]))
    shutil.rmtree(folder / "log")
    assert column(ss.Index.create(folder, ss.METRICS, exist_ok=True), "value") == [1]
    assert len(log(folder)) == 2


def test_rebuild_refuses_to_lose_a_live_split_silently(index, folder, new_metastore):
    [split] = index.append(points([1]))
    Path(split.path).unlink()
    with pytest.warns(ss.SortsplitWarning, match=split.split_id):
        rebuilt = ss.Index.rebuild(folder, metastore=new_metastore())
    with pytest.raises(ss.NotFoundError, match=split.split_id):
        stored(rebuilt, "cpu")


def test_tls_checks_the_server_when_it_is_required(postgres, folder):
    url = postgres.new_metastore() + "&application_name=tls_test&sslmode=verify-full"
    with pytest.raises(ss.MetastoreError, match="certificate"):
        ss.Index.create(folder, ss.METRICS, metastore=url)
    trusted = f"{url}&sslrootcert={postgres.root_certificate}"
    with ss.Index.create(folder, ss.METRICS, metastore=trusted) as index:
        index.append(points([1]))
        sessions = (
            "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tls_test'"
        )
        assert postgres.sql(f"SELECT bool_and(ssl) FROM {sessions}") == "t"


def test_the_password_reaches_no_message_and_no_file(postgres, folder):
    url = postgres.new_metastore()
    with ss.Index.create(folder, ss.METRICS, metastore=url) as index:
        index.append(points([1]))
        texts = [repr(index), index._repr_html_(), json.dumps(index.describe())]
    secret = postgres.password
    for wrong in (
        url.replace(secret, secret + "x"),
        url.replace(secret, "1/" + secret),
        url.replace("postgresql", "mysql"),
        url + "&sslmode=always",
        url.replace(secret, f"{secret}@{secret}"),
        url.replace("postgresql://", "postgresql+psycopg:/"),
        f"host=127.0.0.1 password={secret}",
    ):
        with pytest.raises((ss.MetastoreError, ss.ArgumentError)) as caught:
            ss.Index.open(folder, metastore=wrong)
        texts.append(str(caught.value))
    texts += [path.read_text("latin-1") for path in folder.rglob("*") if path.is_file()]
    assert not [text for text in texts if secret in text]


def test_urls_are_read_as_libpq_reads_them(postgres, folder):
    url = postgres.new_metastore()
    ss.Index.create(folder, ss.METRICS, metastore=url).append(points([1]))
    server, start = f"127.0.0.1:{postgres.port}", "@127.0.0.1"
    no_host = url.replace(server, "") + f"&port={postgres.port}"
    for other in (
        url.replace(server, f"{server},{server}") + "&target_session_attrs=read-write",
        f"{no_host}&host={postgres.socket_folder}&sslmode=require",
        f"{no_host}&hostaddr=127.0.0.1",
        url.replace(f"test:{postgres.password}{start}", "127.0.0.1")
        + f"&application_name=a@b&user=test&password={postgres.password}",
    ):
        with ss.Index.open(folder, metastore=other) as index:
            assert column(index, "value") == [1]


def test_a_lock_met_inside_a_transaction_is_waited_for(postgres, folder):
    url = postgres.new_metastore()
    index = ss.Index.create(folder, ss.METRICS, metastore=url)
    with ThreadPoolExecutor(1) as pool:
        # As VACUUM FULL takes it.
        held = pool.submit(postgres.sql, "LOCK sortsplit_splits; SELECT pg_sleep(2)", url)
        waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        while postgres.sql(waiting) == "0" and not held.done():
            time.sleep(0.01)
        index.append(points([1]))
        held.result()
    assert column(index, "value") == [1]


@pytest.mark.parametrize("state", ["40001", "40P01"])
def test_a_transaction_that_postgresql_rolls_back_is_repeated(postgres, folder, state):
    url = postgres.new_metastore()
    index = ss.Index.create(folder, ss.METRICS, metastore=url)
    fail_once = f"""
        CREATE SEQUENCE tries;
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') = 1 THEN RAISE SQLSTATE '{state}'; END IF; RETURN NULL; END $$;
        CREATE TRIGGER fail AFTER INSERT ON sortsplit_commits EXECUTE FUNCTION fail()"""
    postgres.sql(fail_once, url)
    index.append(points([1]))
    assert column(index, "value") == [1]
    assert postgres.sql("SELECT last_value FROM tries", url) == "2"


def test_a_lease_outlasts_the_servers_limit_on_idle_sessions(postgres, folder):
    url = postgres.new_metastore() + "%20-cidle_session_timeout%3D200"
    index = ss.Index.create(folder, ss.METRICS, metastore=url)
    with index.appender() as appender:
        appender.append(points([1]))
        appender.flush()
        time.sleep(0.6)
        assert index.gc(0).files_deleted == 0
    assert column(index, "value") == [1]


def test_nul_in_text_is_stored(index):
    index.append(points([1], host="a\0b"), batch_id="\0")
    assert index.append(points([1], host="a\0b"), batch_id="\0") == []
    assert index.label_values("host") == ["a\0b"]


@pytest.fixture
def proxied(s3, start_mock):
    """Arguments for an index on S3, and the proxy that its requests pass."""
    proxy = start_mock(s3.endpoint)
    options = s3.options | {"endpoint": proxy.url}
    return {"location": f"{s3.url}/index", "storage_options": options}, proxy


def test_calls_make_few_round_trips(postgres, proxied):
    place, proxy = proxied
    with running_relay(postgres.port) as relay:
        url = relay.url(postgres.new_metastore())
        index = ss.Index.create(schema=ss.METRICS, metastore=url, **place)

        def cost(call):
            relay.round_trips, proxy.requests = 0, []
            call()
            return relay.round_trips, [request.method for request in proxy.requests]

        for n in range(8):
            trips, methods = cost(lambda n=n: index.append(points([n])))
        assert trips <= 26
        # Each HEAD looks for a newer record. The last request is the Delta view's.
        assert methods == ["HEAD", "HEAD", "PUT", "HEAD", "GET", "PUT", "PUT"]
        index.compact()
        index.splits()
        assert cost(index.splits) == (1, ["HEAD"])
        assert cost(lambda: index.scan("cpu").read_all()) == (1, ["HEAD", "GET"])
        methods = cost(lambda: index.gc(0))[1]
        assert len(methods) <= 16
        assert methods.count("POST") == 1
        index.close()


def test_gc_follows_pages_and_repeats_what_was_throttled(s3, proxied, tmp_path):
    place, proxy = proxied
    index = ss.Index.create(schema=ss.METRICS, metastore=tmp_path / "metastore", **place)
    old = [split for n in range(2) for split in index.append(points([n]))]
    index.compact()
    [live] = index.splits()
    listed = "".join(
        f"<Contents><Key>index/data/{split.split_id}.parquet</Key><Size>{split.size_bytes}</Size>"
        "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for split in (*old, live)
    )
    page = (
        "<ListBucketResult>{}<NextContinuationToken>{}</NextContinuationToken></ListBucketResult>"
    )
    throttled = (
        f"<DeleteResult><Error><Key>index/data/{old[0].split_id}.parquet</Key>"
        "<Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error></DeleteResult>"
    )
    empty, last = (Reply(200, page.format(*parts).encode()) for parts in (("", "2"), (listed, "")))
    proxy.requests = []
    pages, deletes = [empty, 503, last], [Reply(200, throttled.encode())]

    def lists_data(request):
        return "prefix=index/data" in unquote(request.path)

    def fault(request):
        script = pages if lists_data(request) else deletes if b"data/" in request.body else []
        return script.pop(0) if script and request.method != "PUT" else None

    proxy.fault = fault
    collected = index.gc(0)
    assert (collected.files_deleted, collected.bytes_deleted) == (2, sum(s.size_bytes for s in old))
    assert ["token=2" in r.path for r in proxy.requests if lists_data(r)] == [False, True, True]
    assert not deletes
    assert [key for key in s3.keys() if "data/" in key] == [f"index/data/{live.split_id}.parquet"]  # noqa: SIM118


def test_an_index_on_s3(s3, metastore, new_metastore, tmp_path):
    place = {"location": f"{s3.url}/index", "storage_options": s3.options}
    index = ss.Index.create(schema=ss.METRICS, metastore=metastore, **place)
    index.append(points([1, DAY], host="a"))
    index.append(points([2], host="b"))
    assert index.compact().splits_merged == index.gc(0).files_deleted == 2
    expected = rows(points([1, DAY, 2], host=["a", "a", "b"]))
    assert stored(index) == rows(index.to_pyarrow_dataset().to_table()) == expected
    assert stored(ss.Index.rebuild(metastore=new_metastore(), **place)) == expected
    assert sum(ss.read_split(s.path).num_rows for s in index.export(tmp_path / "out")) == 3


def test_many_tiny_windows_on_s3_leave_no_upload_open(s3, tmp_path):
    place = {"metastore": tmp_path / "metastore", "storage_options": s3.options}
    index = ss.Index.create(f"{s3.url}/index", ss.METRICS, window="1m", **place)
    assert len(index.append(stream(points(range(0, 200 * 60, 60))), memory_limit="2GiB")) == 200
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.name)
