import json
from pathlib import Path

import pyarrow as pa
import pytest

import sortsplit as ss

from .reference import random_table, rechunked, series_id

VECTORS = Path(__file__).parents[1] / "data/quickwit/timeseries_id.jsonl"
MAP = pa.map_(pa.string(), pa.string())


def one(tags=None, **columns):
    return ss.timeseries_id(pa.table(columns), tags=tags)[0].as_py()


def test_quickwit_vectors_pass_as_columns_and_as_maps():
    vectors = [json.loads(line) for line in VECTORS.read_text("utf-8").splitlines()]
    # The vectors call the bare hash; Quickwit's ingest drops tags of these names first.
    dropped = {"metric_name", "metric_type", "timeseries_id"}
    vectors = [vector for vector in vectors if not dropped & set(vector["tags"])]
    assert len(vectors) > 60
    for vector in vectors:
        fixed = {"metric_name": [vector["metric_name"]], "metric_type": [vector["metric_type"]]}
        tags = vector["tags"]
        forms = [{"attributes": pa.array([tags], MAP)}, {key: [text] for key, text in tags.items()}]
        if "\0" in "".join(tags):
            del forms[1]
        # A column of such a name is no tag, but a map's key always is a label.
        if {"value", "sum", "timestamp", "timestamp_secs", "start_timestamp_secs"} & set(tags):
            escaped = ss.timeseries_id(fixed | forms.pop(0)).to_pylist()
            assert escaped != [vector["timeseries_id"]]
        for columns in forms:
            assert ss.timeseries_id(fixed | columns).to_pylist() == [vector["timeseries_id"]]


@pytest.mark.parametrize("seed", range(4))
def test_random_rows_hash_as_the_naive_hash_does(seed):
    table = random_table(seed, 200).select(["text", "many", "i8", "u64", "flag", "f64"])
    table = table.rename_columns(["metric_name", "many", "i8", "u64", "flag", "value"])

    def expected(row):
        tags = {k: None if row[k] is None else json.dumps(row[k]) for k in ("i8", "u64", "flag")}
        return series_id(row["metric_name"] or "", tags | {"many": row["many"]})

    reordered = rechunked(table, seed).select(table.column_names[::-1])
    assert ss.timeseries_id(reordered).to_pylist() == [expected(row) for row in table.to_pylist()]


def test_what_counts_as_a_tag():
    base = {"metric_name": ["m"], "host": ["h"]}
    plain = series_id("m", {"host": "h"})
    assert one(**base, port=[80]) == plain
    assert one(**base, port=[80], value=[1.0]) == series_id("m", {"host": "h", "port": "80"})
    assert (
        one(**base, exemplar_trace_id=["t"], exemplar_labels=pa.array([{"a": "b"}], MAP)) == plain
    )
    assert one(**base, timestamp=[5], value=[1], unset=pa.nulls(1)) == plain
    assert one(**base, attributes=pa.array([{"host": "other", "gone": None}], MAP)) == plain
    assert one(**base, pod=["p"], tags=["host"]) == plain
    assert one(**base, port=[80], tags="port") == series_id("m", {"port": "80"})
    with pytest.raises(ss.ArgumentError, match=r'"hots".*did you mean "host"'):
        one(**base, tags=["hots"])


def test_metric_type_is_a_code_a_name_or_absent():
    assert one(metric_name=["m"], metric_type=["Gauge"]) == series_id("m", {}, 0)
    assert one(metric_name=["m"], metric_type=["counter"]) == series_id("m", {}, 1)
    assert one(metric_name=["m"], keys=[[1]], counts=[[1]], count=[1]) == series_id("m", {}, 4)
    with pytest.raises(ss.DataError, match='metric_type "gague" is unknown'):
        one(metric_name=["m"], metric_type=["gague"])


def test_an_existing_id_is_kept():
    table = pa.table({"timeseries_id": [9, 7], "host": ["a", "b"]})
    assert ss.sort(table, "timeseries_id/V2").to_pydict() == {
        "timeseries_id": [7, 9],
        "host": ["b", "a"],
    }
