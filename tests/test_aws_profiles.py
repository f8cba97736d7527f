"""Signing in to MinIO with AWS profiles. Single sign-on is a mock on loopback."""

import hashlib
import json
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from services.mock import Reply
from services.s3 import ACCESS_KEY, SECRET_KEY

import sortsplit as ss
from sortsplit.errors import ArgumentError, StorageError

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
WRONG_KEYS = "aws_access_key_id = nobody\naws_secret_access_key = wrong-secret\n"
ROWS = ss.sample_metrics().slice(0, 100)


@pytest.fixture
def aws(tmp_path, monkeypatch, minio):
    """An empty ``~/.aws``, in an environment that names MinIO and has no keys."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint)
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


def write(bucket, **options):
    url = f"{bucket.url}/a.parquet"
    return ss.write_split(ROWS, url, ss.METRICS, overwrite=True, storage_options=options)


def test_options_outrank_variables_and_keys_outrank_profiles(aws, minio, monkeypatch):
    (aws / "credentials").write_text(f"[default]\n{KEYS}[good]\n{KEYS}[bad]\n{WRONG_KEYS}")
    write(minio)
    assert minio.keys() == ["a.parquet"]
    monkeypatch.setenv("AWS_PROFILE", "bad")
    with pytest.raises(StorageError, match="denied"):
        write(minio)
    write(minio, profile="good")
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    write(minio)
    with pytest.raises(StorageError, match="denied"):
        write(minio, aws_profile="bad")
    write(minio, profile="bad", **minio.options)


def test_a_profile_gives_its_region_and_endpoint(aws, minio, mock, monkeypatch):
    mock.fault = lambda request: Reply(200, headers={"ETag": '"1"'})
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    (aws / "config").write_text(
        f"[profile far]\nregion = eu-north-1\nendpoint_url = {mock.url}\n{KEYS}"
    )
    # The mock is the proxy too, so no request can go further, should the endpoint be ignored.
    write(minio, profile="far", proxy_url=mock.url)
    assert mock.requests[-1].path.startswith(mock.url)
    assert "/eu-north-1/s3/" in mock.requests[-1].headers["Authorization"]


def test_what_is_missing_is_named(aws, minio, mock, tmp_path):
    with pytest.raises(StorageError, match="no credentials were found"):
        write(minio, proxy_url=mock.url)
    assert mock.requests == []
    with pytest.raises(ArgumentError, match=r'profile "typo".*could not be found'):
        write(minio, profile="typo")
    (tmp_path / "botocore.py").write_text("raise ImportError")
    code = f"import sortsplit as s; s.Index.open('{minio.url}', storage_options=dict(profile='a'))"
    without = f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {code}"
    ran = subprocess.run([sys.executable, "-c", without], capture_output=True, text=True)
    assert "profiles need botocore" in ran.stderr


def test_no_message_quotes_a_secret(aws, minio, mock):
    (aws / "config").write_text(
        f"[profile fails]\ncredential_process = sh -c 'echo {SECRET_KEY} >&2; exit 1'\n"
        f"[profile echoed]\n{KEYS}aws_session_token = the-session-token\n"
    )
    mock.fault = lambda request: Reply(400, f"bad: the-session-token {SECRET_KEY}".encode())
    for profile, cause in [("fails", "CredentialRetrievalError"), ("echoed", r"bad: \*\*\*")]:
        with pytest.raises(StorageError, match=cause) as raised:
            write(minio, profile=profile, endpoint=mock.url)
        assert SECRET_KEY not in str(raised.value)
        assert "the-session-token" not in str(raised.value)


def test_single_sign_on_is_renewed_and_its_end_is_explained(aws, minio, mock, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO", mock.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_SSO_OIDC", mock.url)
    (aws / "config").write_text(
        "[profile work]\nsso_session = firm\nsso_account_id = 123456789012\nsso_role_name = Load\n"
        f"[sso-session firm]\nsso_region = us-east-1\nsso_start_url = {mock.url}/start\n"
    )
    with pytest.raises(StorageError, match="aws sso login --profile work"):
        write(minio, profile="work")
    (aws / "sso" / "cache").mkdir(parents=True)
    token = {"accessToken": "the-sso-token", "expiresAt": "2999-01-01T00:00:00Z"}
    (aws / "sso" / "cache" / f"{hashlib.sha1(b'firm').hexdigest()}.json").write_text(
        json.dumps(token)
    )
    expiries = []

    def sign_in(request):
        assert request.headers["x-amz-sso_bearer_token"] == "the-sso-token"
        expiries.append(time.time() + (3600 if expiries else 4))
        keys = {"accessKeyId": ACCESS_KEY, "secretAccessKey": SECRET_KEY, "sessionToken": ""}
        keys["expiration"] = int(expiries[-1] * 1000)
        return Reply(200, json.dumps({"roleCredentials": keys}).encode())

    mock.fault = sign_in
    write(minio, profile="work")
    time.sleep(max(0, expiries[0] - time.time()))
    for _ in range(3):
        write(minio, profile="work")
    assert len(expiries) == 2
    assert SECRET_KEY not in caplog.text


def count_rows(index):
    return index.scan().read_all().num_rows


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_sign_in_by_themselves(aws, minio, tmp_path, method):
    (aws / "credentials").write_text(f"[work]\n{KEYS}")
    place = {"metastore": tmp_path / "m.sqlite", "storage_options": {"profile": "work"}}
    index = ss.Index.create(minio.url, ss.METRICS, **place)
    index.append(ROWS)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(count_rows, index).result() == 100
    stored = [pickle.dumps(index), *map(minio.get, minio.keys())]
    stored += [file.read_bytes() for file in tmp_path.glob("m.sqlite*") if file.is_file()]
    assert not any(SECRET_KEY.encode() in content for content in stored)


def test_an_open_index_follows_rotated_keys(aws, minio, tmp_path):
    (aws / "credentials").write_text(f"[default]\n{KEYS}")
    index = ss.Index.create(minio.url, ss.METRICS, metastore=tmp_path / "m.sqlite")
    (aws / "credentials").write_text(f"[default]\n{WRONG_KEYS}")
    with pytest.raises(StorageError, match="denied"):
        index.append(ROWS)


def test_one_url_under_two_profiles_is_two_sources(aws, minio, tmp_path):
    (aws / "credentials").write_text(f"[one]\n{KEYS}[two]\n{KEYS}")
    index = ss.Index.create(tmp_path / "index", ss.METRICS)
    for value, profile in enumerate(["one", "two"]):
        minio.put("a.csv", f"metric_name,timestamp,value\ncpu,2024-01-01T00:00:00Z,{value}\n")
        ss.backfill(f"{minio.url}/a.csv", index, storage_options={"profile": profile})
    assert sorted(index.scan().read_all()["value"].to_pylist()) == [0, 1]
