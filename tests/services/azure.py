"""Azurite, Microsoft's emulator of Azure Blob Storage, on loopback."""

import base64
import socket
import uuid

import pytest

from services import free_port, program, running, unavailable

ACCOUNT = "account"
KEY = base64.b64encode(b"test-account-key").decode()


class Container:
    """An empty container, with the interface of ``services.s3.Bucket``."""

    def __init__(self, endpoint):
        from azure.storage.blob import ContainerClient

        name = f"test-{uuid.uuid4().hex[:12]}"
        self.url, self.endpoint = f"az://{name}", endpoint
        self.options = self.options_at(endpoint)
        credential = {"account_name": ACCOUNT, "account_key": KEY}
        self.client = ContainerClient(self.options["endpoint"], name, credential)
        self.client.create_container()

    def options_at(self, endpoint):
        return {"endpoint": f"{endpoint}/{ACCOUNT}", "account_name": ACCOUNT, "account_key": KEY}

    def put(self, key, body, encoding=None):
        from azure.storage.blob import ContentSettings

        settings = ContentSettings(content_encoding=encoding)
        self.client.upload_blob(key, body, overwrite=True, content_settings=settings)

    def get(self, key):
        return self.client.download_blob(key).readall()

    def keys(self):
        return list(self.client.list_blob_names())


@pytest.fixture(scope="session")
def azurite_server(tmp_path_factory):
    try:
        import azure.storage.blob  # noqa: F401
    except ImportError:
        unavailable("azure-storage-blob is not installed")
    address = ("127.0.0.1", free_port())
    command = [
        *(program("azurite-blob"), "--blobHost", address[0], "--blobPort", str(address[1])),
        *("--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"),
    ]
    folder, env = tmp_path_factory.mktemp("azurite"), {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with running(command, folder, lambda: socket.create_connection(address), env):
        yield f"http://{address[0]}:{address[1]}"


@pytest.fixture
def azurite(azurite_server):
    return Container(azurite_server)
