import pytest

import sortsplit as ss


@pytest.fixture(params=["sqlite", "postgres"])
def new_metastore(request, tmp_path_factory):
    """Makes empty metastores. Tests that use it run on both databases."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_metastore
    return lambda: str(tmp_path_factory.mktemp("metastore") / "metastore.sqlite")


@pytest.fixture
def metastore(new_metastore):
    return new_metastore()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "index"


@pytest.fixture
def create(folder, metastore):
    made = []

    def create(schema=ss.METRICS, **settings):
        made.append(ss.Index.create(folder, schema, metastore=metastore, **settings))
        return made[-1]

    yield create
    for index in made:
        index.close()


@pytest.fixture
def index(create):
    return create()
