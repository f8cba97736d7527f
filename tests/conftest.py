import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from sortsplit.cli import main

pytest_plugins = [
    "services.dask",
    "services.mock",
    "services.postgres",
    "services.prometheus",
    "services.s3",
]


@pytest.fixture(scope="session")
def test_data():
    """The folder of public test files, which are not part of the project."""
    folder = os.environ.get("SORTSPLIT_TEST_DATA")
    if not folder:
        pytest.skip("SORTSPLIT_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture
def cli():
    """Run the command line in this process: ``cli("verify", path).exit_code``."""
    return lambda *words: CliRunner().invoke(
        main, [str(word) for word in words], catch_exceptions=False
    )
