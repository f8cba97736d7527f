import os
from pathlib import Path

import pytest
from click.testing import CliRunner

import sortsplit as ss
from sortsplit.cli import main

pytest_plugins = [
    "services.mock",
    "services.azure",
    "services.dask",
    "services.delta",
    "services.gcs",
    "services.postgres",
    "services.prometheus",
    "services.quickwit",
    "services.s3",
    "services.spark",
]


@pytest.fixture(scope="session", autouse=True)
def _away_from_home(tmp_path_factory):
    """Keeps the tests from the user's caches and AWS profiles, and from the metadata service."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SORTSPLIT_CACHE", str(home))
        patch.setenv("AWS_CONFIG_FILE", str(home / "config"))
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "credentials"))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("AWS_PROFILE", raising=False)
        yield


@pytest.fixture(scope="session")
def test_data():
    """The folder of public test files, which are not part of the project."""
    folder = os.environ.get("SORTSPLIT_TEST_DATA")
    if not folder:
        pytest.skip("SORTSPLIT_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session")
def quickwit_files():
    """The folder of files that Quickwit's engine wrote."""
    return Path(__file__).parent / "data" / "quickwit"


@pytest.fixture(params=["moto", "minio", "azurite", "gcs"])
def store(request):
    """An empty bucket of each object store."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def set_threads():
    """``ss.set_threads``, undone after the test."""
    before = ss._core.threads()
    yield ss.set_threads
    ss.set_threads(before)


@pytest.fixture
def cli():
    """Run the command line in this process: ``cli("verify", path).exit_code``."""
    return lambda *words: CliRunner().invoke(
        main, [str(word) for word in words], catch_exceptions=False
    )
