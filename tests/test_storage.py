import json
import multiprocessing
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from services.mock import CUT, DROP, Reply
from services.s3 import ACCESS_KEY, SECRET_KEY

import sortsplit as ss

SMALL = pa.table({"key": [1, 2, 3], "text": ["a", "b", "c"]})


def large():
    """Three parts' worth of bytes that do not compress."""
    noise = np.random.default_rng(1).integers(0, 2**63, 2_200_000)
    return pa.table({"key": np.arange(len(noise)), "noise": noise})


def write(table, url, options, **more):
    return ss.write_split(table, url, "key/V2", storage_options=options, **more)


def stored(s3, key):
    return pq.read_table(pa.BufferReader(s3.get(key)))


@pytest.fixture
def proxy(s3, start_mock):
    proxy = start_mock(s3.endpoint)
    proxy.options = s3.options_at(proxy.url)
    return proxy


def once(fault, wanted):
    """Give ``fault`` to the first request that is ``wanted``."""
    left = [fault]
    return lambda request: left.pop() if left and wanted(request) else None


@pytest.mark.parametrize("key", ["a.parquet", "x y/é+%20#?*.parquet"])
def test_keys_are_taken_literally(s3, key):
    assert write(SMALL, f"{s3.url}/{key}", s3.options).path == f"{s3.url}/{key}"
    assert stored(s3, key) == SMALL
    assert ss.read_split(f"{s3.url}/{key}", storage_options=s3.options) == SMALL


def test_the_environment_is_used_and_options_outrank_it(s3, proxy, monkeypatch):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.endpoint)
    write(SMALL, f"{s3.url}/a.parquet", None)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "of-another-key")
    assert not proxy.requests
    assert ss.read_split(f"{s3.url}/a.parquet", storage_options=proxy.options) == SMALL
    assert {request.headers["x-amz-security-token"] for request in proxy.requests} == {None}


def test_an_object_is_not_replaced_even_in_a_race(s3, proxy):
    url = f"{s3.url}/a.parquet"
    write(SMALL, url, s3.options)
    for script in ([], [404], [404, 503]):
        proxy.script = script
        with pytest.raises(ss.AlreadyExistsError):
            write(SMALL[:1], url, proxy.options)
    assert stored(s3, "a.parquet") == SMALL
    write(SMALL[:1], url, s3.options, overwrite=True)
    assert stored(s3, "a.parquet") == SMALL[:1]


@pytest.mark.parametrize("fault", [DROP, 409, 429, 500, 503])
def test_a_put_survives_a_transient_failure(s3, proxy, fault):
    proxy.fault = once(fault, lambda request: request.method == "PUT")
    write(SMALL, f"{s3.url}/a.parquet", proxy.options)
    assert stored(s3, "a.parquet") == SMALL
    assert [request.method for request in proxy.requests].count("PUT") == 2


def test_a_large_upload_survives_a_failed_part_and_a_lost_completion(s3, proxy):
    part = once(503, lambda request: "partNumber=2" in request.path)
    completion = once(DROP, lambda r: r.method == "POST" and "uploadId" in r.path)
    proxy.fault = lambda request: part(request) or completion(request)
    table = large()
    write(table, f"{s3.url}/a.parquet", proxy.options)
    assert stored(s3, "a.parquet") == table
    assert sum("partNumber" in request.path for request in proxy.requests) == 4


def test_a_failed_upload_leaves_no_object_and_no_parts(s3, proxy):
    proxy.fault = lambda request: 403 if "partNumber=2" in request.path else None
    with pytest.raises(ss.StorageError, match="denied"):
        write(large(), f"{s3.url}/a.parquet", proxy.options)
    assert s3.keys() == []
    assert not s3.client.list_multipart_uploads(Bucket=s3.name).get("Uploads")


def test_reads_are_retried_and_wait_as_long_as_asked(s3, proxy):
    write(SMALL, f"{s3.url}/a.parquet", s3.options)
    proxy.script = [Reply(503, headers={"Retry-After": "1"}), None, CUT]
    assert ss.read_split(f"{s3.url}/a.parquet", storage_options=proxy.options) == SMALL
    assert proxy.requests[1].time - proxy.requests[0].time >= 1


def test_reads_before_across_and_inside_the_kept_end_of_an_object(s3):
    table = large()[:100_000]
    how = {"options": ss.WriteOptions(page_rows=5000), "storage_options": s3.options}
    ss.write_split(table, f"{s3.url}/a.parquet", "key/V2", **how)
    for key in (0, 65_000, 99_999):
        found = ss.read_split(f"{s3.url}/a.parquet", f'{{key="{key}"}}', storage_options=s3.options)
        assert found == table[key : key + 1]
    assert ss.read_split(f"{s3.url}/a.parquet", storage_options=s3.options) == table


def test_a_refusal_is_not_retried_and_shows_no_key(s3, proxy):
    proxy.script = [404]
    proxy.fault = lambda request: Reply(400, f"bad {request.headers} {SECRET_KEY}".encode())
    with pytest.raises(ss.StorageError, match="400") as failure:
        write(SMALL, f"{s3.url}/a.parquet", proxy.options)
    assert len(proxy.requests) == 2
    assert ACCESS_KEY not in str(failure.value)
    assert SECRET_KEY not in str(failure.value)


def refusal(status, code, more=""):
    return Reply(status, f"<Error><Code>{code}</Code><Message>No.</Message>{more}</Error>".encode())


@pytest.mark.parametrize(
    "reply", [refusal(200, "ServiceUnavailable"), Reply(200, b"<Error><Co")], ids=["whole", "cut"]
)
def test_a_completion_that_fails_under_status_200_is_retried(s3, proxy, reply):
    proxy.fault = once(reply, lambda r: r.method == "POST" and "uploadId" in r.path)
    written = write(large(), f"{s3.url}/a.parquet", proxy.options)
    assert stored(s3, "a.parquet").num_rows == written.num_rows


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (refusal(400, "ExpiredToken", "<Token-0>hunter2</Token-0>"), ss.StorageError, "Expired"),
        (refusal(403, "RequestTimeTooSkewed"), ss.StorageError, "RequestTimeTooSkewed"),
        (refusal(409, "BlobArchived"), ss.StorageError, "BlobArchived"),
        (refusal(416, "InvalidRange"), ss.CorruptFileError, "cut short"),
    ],
)
def test_a_refused_read_names_the_cause_and_repeats_no_token(s3, proxy, reply, error, message):
    write(SMALL, f"{s3.url}/a.parquet", s3.options)
    proxy.script = [None, reply]
    with pytest.raises(error, match=message) as failure:
        ss.read_split(f"{s3.url}/a.parquet", storage_options=proxy.options)
    assert "hunter2" not in str(failure.value)


def test_a_key_given_in_place_of_its_file_is_not_shown(mock):
    options = {"base_url": mock.url, "service_account": json.dumps({"private_key": "hunter2"})}
    with pytest.raises(ss.ArgumentError) as failure:
        write(SMALL, "gs://bucket/a.parquet", options)
    assert "hunter2" not in str(failure.value)


def test_a_given_credential_outranks_another_kind_in_the_environment(mock, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "a2V5")
    mock.script = [404, Reply(201, headers={"ETag": "1"})]
    options = {"endpoint": mock.url, "account_name": "account", "sas_token": "sv=1&sig=given"}
    write(SMALL, "az://bucket/a.parquet", options)
    assert "sig=given" in mock.requests[1].path
    assert "Authorization" not in mock.requests[1].headers


def test_an_empty_variable_counts_as_unset(s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "")
    options = {name: value for name, value in proxy.options.items() if name != "region"}
    write(SMALL, f"{s3.url}/a.parquet", options)
    assert "/us-east-1/" in proxy.requests[0].headers["Authorization"]


def test_the_markers_of_folders_are_not_files(s3, tmp_path):
    for marker in ("in/", "in/day/", "in/empty/"):
        s3.client.put_object(Bucket=s3.name, Key=marker, Body=b"")
    url = f"{s3.url}/in/day/a.parquet"
    ss.write_split(ss.sample_metrics(100), url, ss.METRICS, storage_options=s3.options)
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    result = ss.backfill(f"{s3.url}/in", index, storage_options=s3.options)
    assert (result.rows_stored, result.ok) == (100, True)


def test_what_is_missing_is_named(s3):
    with pytest.raises(ss.NotFoundError, match=f"{s3.url}/a.parquet"):
        ss.read_split(f"{s3.url}/a.parquet", storage_options=s3.options)
    with pytest.raises(ss.NotFoundError, match="bucket s3://absent"):
        write(SMALL, "s3://absent/a.parquet", s3.options)


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("s3://key:hunter2@bucket/a", {}, "storage_options"),
        ("s3://bucket/a?X-Amz-Signature=hunter2", {}, "storage_options"),
        ("s3:/bucket/a", {}, "pathlib"),
        ("s3:///a", {}, "s3://bucket/key"),
        ("s3://bucket/../a", {}, "not a valid key"),
        ("ftp://me:hunter2@127.0.0.1/a", {}, "ftp://"),
        ("s3://bucket/a", {"secret_key_id": "hunter2"}, "secret_key_id"),
    ],
)
def test_bad_locations_are_refused_before_any_request(proxy, url, options, message):
    with pytest.raises(ss.ArgumentError, match=message) as failure:
        ss.read_split(url, storage_options=proxy.options | options)
    assert "hunter2" not in str(failure.value)
    assert not proxy.requests


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_other_clouds_go_through_the_same_retry_layer(mock, scheme):
    options = {
        "gs": {"google_base_url": mock.url, "google_bearer_token": "token"},
        "az": {"endpoint": mock.url, "account_name": "account", "account_key": "a2V5"},
    }[scheme]
    mock.script = [404, 503, Reply(200, headers={"ETag": "1"})]
    written = write(SMALL, f"{scheme}://bucket/a.parquet", options)
    assert [request.method for request in mock.requests] == ["HEAD", "PUT", "PUT"]
    assert len(mock.requests[2].body) == written.size_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_reaches_the_store(s3):
    write(SMALL, f"{s3.url}/parent.parquet", s3.options)
    arguments = (SMALL, f"{s3.url}/child.parquet", s3.options)
    child = multiprocessing.get_context("fork").Process(target=write, args=arguments, daemon=True)
    child.start()
    child.join(60)
    assert s3.keys() == ["child.parquet", "parent.parquet"]


def test_local_files_follow_the_umask_and_file_urls_work(tmp_path):
    path = tmp_path / "new folder" / "a.parquet"
    write(SMALL, path.as_uri(), None)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert list(path.parent.iterdir()) == [path]
