"""Two S3 services on loopback: the emulator moto, and MinIO."""

import logging
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from services import free_port, get, program, running, unavailable

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"


@dataclass
class Bucket:
    name: str
    endpoint: str
    client: object

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        """For ``storage_options=``."""
        return self.options_at(self.endpoint)

    def options_at(self, endpoint):
        """The options for reaching the bucket through a proxy."""
        return {
            "endpoint": endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "region": REGION,
        }

    @property
    def env(self):
        """The same settings as environment variables."""
        return {f"AWS_{name.upper()}": value for name, value in self.options.items()}

    def put(self, key, body, encoding=None):
        more = {"ContentEncoding": encoding} if encoding else {}
        self.client.put_object(Bucket=self.name, Key=key, Body=body, **more)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def _client(endpoint):
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name=REGION,
    )


@contextmanager
def running_s3():
    try:
        from moto.server import ThreadedMotoServer
    except ImportError:
        unavailable("moto[server] is not installed")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    try:
        yield endpoint, _client(endpoint)
    finally:
        server.stop()


def new_bucket(server):
    bucket = Bucket(f"test-{uuid.uuid4().hex[:12]}", *server)
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


@pytest.fixture(scope="session")
def moto_server():
    with running_s3() as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    address, folder = f"127.0.0.1:{free_port()}", tmp_path_factory.mktemp("minio")
    command = [program("minio"), "server", "--address", address, "--certs-dir", "certs", "data"]
    env = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    endpoint = f"http://{address}"
    with running(command, folder, lambda: get(f"{endpoint}/minio/health/cluster"), env):
        yield endpoint, _client(endpoint)


@pytest.fixture
def moto(moto_server):
    return new_bucket(moto_server)


@pytest.fixture
def minio(minio_server):
    return new_bucket(minio_server)


@pytest.fixture(params=["moto", "minio"])
def s3(request):
    """An empty bucket of each S3 service."""
    return request.getfixturevalue(request.param)
