"""An S3 service on loopback."""

import logging
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from services import unavailable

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
        return {
            "endpoint": self.endpoint,
            "access_key_id": ACCESS_KEY,
            "secret_access_key": SECRET_KEY,
            "region": REGION,
        }

    @property
    def env(self):
        """The same settings as environment variables."""
        return {f"AWS_{name.upper()}": value for name, value in self.options.items()}

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


@contextmanager
def running_s3():
    try:
        import boto3
        from moto.server import ThreadedMotoServer
    except ImportError:
        unavailable("moto[server] is not installed")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=ACCESS_KEY,
        aws_secret_access_key=SECRET_KEY,
        region_name=REGION,
    )
    try:
        yield endpoint, client
    finally:
        server.stop()


def new_bucket(server):
    bucket = Bucket(f"test-{uuid.uuid4().hex[:12]}", *server)
    bucket.client.create_bucket(Bucket=bucket.name)
    return bucket


@pytest.fixture(scope="session")
def s3_server():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3(s3_server):
    """An empty bucket."""
    return new_bucket(s3_server)
