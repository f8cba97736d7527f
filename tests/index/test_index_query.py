import os
import random
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from points import DAY, MAP, T0, points, rows, stored

import sortsplit as ss


def test_an_empty_index_answers_every_query(index):
    assert index.splits("cpu", start=T0) == []
    assert index.scan("cpu", columns=["value"]).read_all().num_rows == 0
    assert list(index.select("cpu")) == index.label_names() == index.exemplars("cpu") == []
    assert index.start_time() is None
    assert index.explain().splits == index.to_pyarrow_dataset().count_rows() == 0


def test_splits_are_pruned_without_their_files(index):
    hosts = [["a", "z"], ["m", "m"], ["x", "y"]]
    made = [index.append(points([1, 2], host=h))[0] for h in hosts]
    made += index.append(points([DAY], host="m"))
    explained = index.explain('cpu{host="m"}', end=T0 + DAY)
    assert (explained.skipped_by_time, explained.skipped_by_bounds) == (1, 1)
    assert (explained.skipped_by_regex, explained.splits, explained.rows_returned) == (1, 4, 2)
    assert "splits skipped by regex    1" in str(explained)

    shutil.rmtree(Path(index.location, "data"))
    assert index.splits('cpu{host="m"}') == [made[1], made[3]]
    assert index.splits(start=datetime.fromtimestamp(T0 + 3, UTC)) == [made[3]]
    assert index.splits(start=T0 + 2, end=T0 + DAY) == made[:3]
    with pytest.raises(ss.NotFoundError, match="is gone"):
        stored(index)


def test_a_scan_of_many_small_and_large_splits_keeps_their_order(tmp_path):
    index = ss.Index.create(tmp_path / "index", "timestamp+/V2", window="1m")
    counts = np.full(120, 3)
    counts[[5, 6, 70]], counts[40] = 1000, 600_000
    times = np.concatenate([np.sort(np.arange(n) % 60) + 60 * at for at, n in enumerate(counts)])
    times = pa.array((times + T0 // 60 * 60) * 1000, pa.timestamp("ms", "UTC"))
    table = pa.table({"timestamp": times, "value": np.arange(len(times), dtype=float)})
    assert len(index.append(table)) == len(counts)
    assert index.scan().read_all().equals(table)
    assert index.scan(columns=[]).read_all().num_rows == len(table)


def test_a_scan_keeps_its_snapshot(index):
    for sec in range(3):
        index.append(points([sec]))
    reader = index.scan()
    index.append(points([9]))
    index.compact()
    index.expire(T0 + DAY)
    assert index.gc().files_deleted == 0
    assert rows(reader.read_all()) == rows(points(range(3)))


def test_columns_are_checked_and_ordered(index):
    index.append(points([1]))
    index.append(points([2], host="a"))
    table = index.scan('{host!="a"}', columns=["value", "host"]).read_all()
    assert table.to_pydict() == {"value": [1], "host": [None]}
    assert sum(batch.num_rows for batch in index.scan(columns=[])) == 2
    with pytest.raises(ss.ArgumentError, match='did you mean "host"'):
        index.scan(columns=["hots"])
    with pytest.warns(ss.SortsplitWarning, match='did you mean "host"'):
        index.splits('{hots="a"}')
    with pytest.raises(ss.SelectorError):
        index.select("cpu{")


def test_a_split_too_large_to_read_at_once_is_streamed(tmp_path):
    wide = {f"c{n}": np.zeros(450_000, np.int8) for n in range(80)}
    table = pa.table({"timestamp": np.full(450_000, T0), "n": np.arange(450_000), **wide})
    for group_rows in (100_000, 450_000):
        options = ss.WriteOptions(row_group_rows=group_rows)
        index = ss.Index.create(tmp_path / str(group_rows), "n/V2", options=options)
        index.append(table)
        assert np.array_equal(np.concatenate([b["n"] for b in index.scan()]), table["n"])


@pytest.mark.filterwarnings("ignore:the selector names .* no such label")
@pytest.mark.parametrize("seed", range(4))
def test_queries_equal_a_naive_filter_across_schemas_and_compaction(create, seed):
    rng = random.Random(seed)
    index = create(window="6h")
    schemas = [ss.METRICS, "host-|timestamp+&env/V2", "timestamp|env/V2"]
    choices = {"host": ["a", "ab", "b", "", None], "env": ["prod", "dev", None]}
    everything = []
    for commit in range(10):
        secs = [rng.randrange(24) * 3600 for _ in range(rng.randint(1, 30))]
        tags = {k: rng.choices(v[rng.randrange(3) :], k=len(secs)) for k, v in choices.items()}
        tags = {k: pa.array(v, pa.string()) for k, v in tags.items() if rng.random() < 0.8}
        table = points(secs, name=rng.choice(["cpu", "mem"]), **tags)
        index.append(table, batch_id=commit)
        everything += table.to_pylist()
        rng.choice([index.compact, lambda: index.set_schema(rng.choice(schemas)), index.splits])()

        label, op = rng.choice(list(choices)), rng.choice(["=", "!=", "=~", "!~"])
        text = rng.choice(["a.*", "b|dev", ".+"] if "~" in op else ["a", "prod", ""])
        start, end = sorted(T0 + rng.randrange(25) * 3600 for _ in range(2))
        expected = [
            row
            for row in everything
            if bool(re.fullmatch(text, row.get(label) or "")) != ("!" in op)
            and start <= row["timestamp"].timestamp() < end
        ]
        query = {"selector": f'{{{label}{op}"{text}"}}', "start": start, "end": end}
        filled = [dict.fromkeys(choices) | row for row in expected]
        assert stored(index, **query) == rows(pa.Table.from_pylist(filled))

        series = {}
        for row in expected:
            labels = {"__name__": row["metric_name"]} | {k: row[k] for k in choices if row.get(k)}
            series.setdefault(tuple(sorted(labels.items())), set()).add(row["value"])
        found = index.select(**query)
        assert [(tuple(s.labels.items()), s.values.tolist()) for s in found] == [
            (labels, sorted(values)) for labels, values in sorted(series.items())
        ]
        assert found.warnings == []
        assert index.label_names(**query) == sorted({k for labels in series for k, _ in labels})
        hosts = {dict(labels).get("host") for labels in series} - {None}
        assert index.label_values("host", **query) == sorted(hosts)


def test_select_gives_numpy_arrays_and_keeps_stale_markers(index):
    stale = np.array([0x7FF0000000000002], np.uint64).view(np.float64)[0]
    index.append(points([2, 1, None, 3], values=pa.array([stale, 1.0, 7.0, None], pa.float64())))
    [series] = index.select("cpu")
    assert series.timestamps.tolist() == [np.datetime64(T0 + s, "s").item() for s in (1, 2)]
    assert series.values.view(np.uint64)[1] == 0x7FF0000000000002
    assert "cpu{}" in repr(series)


def test_conflicting_values_give_one_sample_and_a_warning(index):
    index.append(points([1, 2], values=[5.0, 2.0], host="a"))
    index.append(points([1, 2], values=[4.0, 2.0], host="a"))
    for _ in range(2):
        found = index.select("cpu")
        assert found[0].values.tolist() == [5, 2]
        [warning] = found.warnings
        assert 'host="a"} has conflicting values at 1 of' in warning
        index.compact()


def test_series_that_differ_in_a_column_that_is_no_tag_are_not_merged(index):
    index.append(points([1, 1], values=[1.0, 2.0], quantile=[0.5, 0.5], name="same"))
    index.append(points([1], values=[1.0], quantile=[0.5]))
    index.append(points([1], values=[2.0], quantile=[0.9]))
    assert len(index.select("same").warnings) == 1
    with pytest.raises(ss.DataError, match=r'"quantile".*tags='):
        index.select("cpu")


def test_identity_is_the_labels_and_not_the_id(index):
    index.append(points([1, 1], host=["a", "b"], timeseries_id=7))
    assert [series.labels["host"] for series in index.select("cpu")] == ["a", "b"]
    assert index.label_values("__name__") == index.label_values("metric_name") == ["cpu"]


def test_select_needs_values(index):
    index.append(points([1]).drop_columns("value"))
    with pytest.raises(ss.ArgumentError, match=r"scan\(\)"):
        index.select("cpu")


def test_exemplars_come_by_series_and_once(index):
    own = pa.array([T0 * 1000 + 5, T0 * 1000 + 5, None, None], pa.timestamp("ms", "UTC"))
    labels = pa.array([[("trace_id", "x")], [("trace_id", "x")], None, []], MAP)
    exemplars = {"exemplar_labels": labels, "exemplar_value": [0.5, 0.5, None, 2.0]}
    index.append(points([1, 2, 3, 4], host="a", exemplar_timestamp=own, **exemplars))
    [series] = index.exemplars("cpu")
    assert series.labels == index.select("cpu")[0].labels == {"__name__": "cpu", "host": "a"}
    assert series.exemplars == [
        ss.Exemplar({"trace_id": "x"}, 0.5, np.datetime64(T0 * 1000 + 5, "ms")),
        ss.Exemplar({}, 2.0, np.datetime64(T0 + 4, "s")),
    ]
    assert index.exemplars("cpu", start=T0 + 5) == []


def test_other_engines_see_the_live_files_under_one_schema(index):
    index.append(points([1]))
    index.append(points([2], host="a"))
    index.compact()
    index.append(points([3], env="e"))
    dataset = index.to_pyarrow_dataset()
    assert rows(dataset.to_table()) == stored(index)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    totals = connection.sql("SELECT count(*), count(host), count(env) FROM dataset").fetchall()
    assert totals == [(3, 1, 1)]
    picked = pl.scan_pyarrow_dataset(dataset).filter(pl.col("env") == "e").collect()
    assert picked["value"].to_list() == [3]


def test_export_holds_exactly_the_live_splits(index, tmp_path):
    out = tmp_path / "out"
    index.append(points([1]))
    index.append(points([2]))
    assert index.export(out) == index.export(out)
    index.compact()
    with pytest.raises(ss.AlreadyExistsError, match="overwrite=True"):
        index.export(out)
    [split] = index.export(out, overwrite=True)
    assert list(out.iterdir()) == [Path(split.path)]

    index.expire(T0 + DAY)
    index.gc(0)
    assert pl.read_parquet(out / "*.parquet")["value"].sort().to_list() == [1, 2]
    (out / "mine.parquet").touch()
    with pytest.raises(ss.AlreadyExistsError, match=r"mine\.parquet"):
        index.export(out, overwrite=True)
    assert len(list(out.iterdir())) == 2
    with pytest.raises(ss.ArgumentError, match="inside the index"):
        index.export(Path(index.location, "data"), overwrite=True)


def test_users_text_stays_text_in_a_notebook(index):
    index.append(points([1], **{"<b>": "<i>"}))
    for html in (index._repr_html_(), index.select("cpu")._repr_html_()):
        assert "&lt;b&gt;" in html
        assert "<b>" not in html


def test_mistaken_arguments_are_named(index, tmp_path):
    (tmp_path / "a.parquet").touch()
    with pytest.raises(ss.NotFoundError, match="which is a file"):
        ss.Index.open(tmp_path / "a.parquet")
    with pytest.raises(ss.ArgumentError, match=r"use Index\.create"):
        ss.Index("folder")
    with pytest.raises(ss.ArgumentError, match="name=3"):
        index.label_values(3)


def test_a_kept_footer_hides_neither_a_cut_file_nor_a_lost_one(index):
    [split] = index.append(points([1, 2]))
    assert len(index.select()) == 1
    with open(split.path, "r+b") as file:
        file.truncate(split.size_bytes - 1)
    with pytest.raises(ss.CorruptFileError, match=split.split_id):
        index.select()
    os.remove(split.path)
    with pytest.raises(ss.NotFoundError, match="is gone"):
        index.select()
