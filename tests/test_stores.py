"""What must hold on every kind of object store."""

import gzip
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from services.mock import DROP

import sortsplit as ss

real_stores = pytest.mark.parametrize("store", ["minio", "azurite", "gcs"], indirect=True)


def csv(*values):
    rows = "".join(f"{1706702400 + value},cpu,{value}\n" for value in values)
    return f"timestamp,metric_name,value\n{rows}".encode()


def values(index):
    return sorted(index.scan().read_all()["value"].to_pylist())


@pytest.fixture
def index(tmp_path):
    return ss.Index.create(tmp_path / "index", ss.METRICS)


@pytest.fixture
def proxy(store, start_mock):
    proxy = start_mock(store.endpoint)
    proxy.options = store.options_at(proxy.url)
    return proxy


def test_a_folder_loads_once_however_it_is_named(store, proxy, index):
    store.put("in/a.csv", csv(1, 2))
    store.put("in/day/b.csv.gz", gzip.compress(csv(3)))
    assert ss.backfill(f"{store.url}/in/", index, storage_options=proxy.options).check()
    assert values(index) == [1, 2, 3]
    proxy.requests.clear()
    for source in ("in", "in/*.csv", "in/a.csv"):
        report = ss.backfill(f"{store.url}/{source}", index, storage_options=proxy.options)
        assert report.check().rows_stored == 0
    assert not [
        request
        for request in proxy.requests
        if "a.csv" in unquote(request.path) and request.method == "GET"
    ]


def test_an_object_that_is_replaced_during_a_load_is_not_stored(store, proxy, index):
    store.put("in/a.csv", csv(1))
    replacements = itertools.count(2)

    def replace(request):
        if request.method == "HEAD" and "a.csv" in unquote(request.path):
            store.put("in/a.csv", csv(next(replacements)))

    # A load tries again by itself, so the object has to keep changing.
    proxy.fault = replace
    [failure] = ss.backfill(f"{store.url}/in/", index, storage_options=proxy.options).failures
    assert "changed while it was being read" in failure.message
    proxy.fault = lambda _: None
    ss.backfill(f"{store.url}/in/", index, storage_options=proxy.options).check()
    assert values(index) == [next(replacements) - 1]


@pytest.mark.parametrize(
    ("pattern", "prefix", "found"),
    [
        ("export-2024-*.csv", "export-2024-", [1, 2]),
        ("export-202[3]-01.csv", "export-202", [3]),
        ("in/day-?/*.csv", "in/day-", [4]),
    ],
)
def test_a_pattern_lists_only_its_prefix(store, proxy, pattern, prefix, found):
    names = ["export-2024-01.csv", "export-2024-02.csv", "export-2023-01.csv", "in/day-1/a.csv"]
    for value, name in enumerate(names, 1):
        store.put(name, csv(value))
    table = ss.read_source(f"{store.url}/{pattern}", storage_options=proxy.options).read_all()
    assert table["value"].to_pylist() == found
    queries = [parse_qs(urlsplit(request.path).query) for request in proxy.requests]
    assert [q.get("prefix") for q in queries if {"list-type", "comp"} & q.keys()] == [[prefix]]


def test_an_object_with_a_content_encoding_loads(store, index):
    store.put("in/a.csv", gzip.compress(csv(*range(500))), "gzip")
    ss.backfill(f"{store.url}/in/", index, storage_options=store.options).check()
    assert values(index) == list(range(500))


def test_an_index_lives_in_the_store(store, tmp_path, cli):
    for value in range(3):
        store.put(f"in/{value}.csv", csv(value))
    place = {"metastore": tmp_path / "metastore", "storage_options": store.options}
    flags = [f"--storage-option={name}={value}" for name, value in store.options.items()]
    flags += ["--to", f"{store.url}/index", "--metastore", place["metastore"], "--json"]
    for source, rows in (("in/0.csv", 1), ("in/", 2), ("in/", 0)):
        done = cli("backfill", f"{store.url}/{source}", *flags)
        assert (done.exit_code, json.loads(done.stdout)["rows_stored"]) == (0, rows)
    index = ss.Index.open(f"{store.url}/index", **place)
    index.compact()
    index.gc(grace=0)
    assert len([key for key in store.keys() if key.startswith("index/data/")]) == 1  # noqa: SIM118
    place["metastore"] = tmp_path / "rebuilt"
    assert values(ss.Index.rebuild(f"{store.url}/index", **place)) == [0, 1, 2]


def noise(seed):
    """Two parts' worth of bytes that do not compress."""
    return pa.table(
        {
            "key": np.zeros(1_100_000, "i1"),
            "noise": np.random.default_rng(seed).integers(0, 2**63, 1_100_000),
        }
    )


def write(table, store, options):
    return ss.write_split(table, f"{store.url}/a.parquet", "key/V2", storage_options=options)


def stored(store):
    assert store.keys() == ["a.parquet"]
    return pq.read_table(pa.BufferReader(store.get("a.parquet")))


def completes(request):
    is_multipart = request.method == "POST" and "uploadId" in request.path
    return is_multipart or "comp=blocklist" in request.path


@real_stores
@pytest.mark.parametrize("first_answer", [None, DROP])
def test_of_two_large_uploads_to_one_key_one_fails(store, start_mock, first_answer):
    """Both have found the key free before either completes."""
    both = threading.Barrier(2, timeout=60)

    def race(seed):
        proxy, faults = start_mock(store.endpoint), [first_answer]

        def meet(request):
            if completes(request) and faults:
                both.wait()
                return faults.pop()

        proxy.fault = meet
        try:
            return write(noise(seed), store, store.options_at(proxy.url))
        except ss.AlreadyExistsError:
            return None

    with ThreadPoolExecutor(2) as pool:
        [winner] = [seed for seed, written in enumerate(pool.map(race, range(2))) if written]
    assert stored(store) == noise(winner)


def test_a_large_upload_survives_the_loss_of_its_last_answers(store, proxy):
    seen = set()

    def lose_once(request):
        is_last = completes(request) or "x-goog-copy-source" in request.headers
        if is_last and request.path not in seen:
            seen.add(request.path)
            return DROP

    proxy.fault = lose_once
    write(noise(0), store, proxy.options)
    assert seen
    assert stored(store) == noise(0)


def test_an_option_of_another_provider_is_refused(store, proxy):
    foreign = {"s3": "account_key", "az": "aws_region", "gs": "endpoint"}[store.url[:2]]
    with pytest.raises(ss.ArgumentError, match=f'"{foreign}", which'):
        write(noise(0)[:1], store, proxy.options | {foreign: proxy.url})
    assert not proxy.requests


def test_prefixes_let_one_call_reach_two_providers(minio, gcs):
    minio.put("a.csv", csv(1))
    gcs.put("b.csv", csv(2))
    options = {f"aws_{name}": value for name, value in minio.options.items()}
    options |= {f"google_{name}": value for name, value in gcs.options.items()}
    table = ss.read_source([minio.url, gcs.url], storage_options=options).read_all()
    assert table["value"].to_pylist() == [1, 2]
