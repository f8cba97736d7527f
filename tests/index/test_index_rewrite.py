"""Rewriting old splits, here and on executors."""

import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from points import DAY, MAP, T0, files, live_files, points, rows, stored

import sortsplit as ss

BY_POD = "pod|timestamp/V2"


def table(secs=(1, 2, 4000, DAY, DAY + 1, None), **more):
    count = len(secs)
    return points(secs, host=["a", "b"] * (count // 2), pod=[*"zyxwvu"[:count]], **more)


@pytest.fixture
def local(tmp_path):
    return ss.Index.create(tmp_path / "local", ss.METRICS)


def ids(index):
    return index.scan().read_all().sort_by("value")["timeseries_id"].to_pylist()


def test_a_rewrite_sorts_old_rows_anew_and_keeps_batch_ids(index, folder, new_metastore):
    index.append(table(), batch_id="first")
    index.append(table(values=[7.0] * 6))
    before = stored(index)
    done = index.rewrite(BY_POD)
    assert (done.rows_rewritten, done.splits_read, done.splits_written) == (12, 6, 3)
    assert stored(index) == before
    assert {s.sort_schema for s in index.splits()} == {index.schema} == {ss.SortSchema(BY_POD)}
    assert all(ss.verify(path).ok for path in live_files(index))
    assert index.append(table(), batch_id="first") == []
    assert index.rewrite(BY_POD).splits_read == 0
    assert stored(ss.Index.rebuild(folder, metastore=new_metastore())) == before


def test_set_schema_touches_no_split_until_a_rewrite(local):
    old = local.append(table())
    local.set_schema(BY_POD)
    assert local.splits() == old
    assert local.rewrite().splits_read == len(old)


@pytest.mark.parametrize(("window", "splits"), [("1h", 4), (None, 1)])
def test_a_rewrite_changes_the_window(local, window, splits):
    local.append(table())
    local.rewrite(window=window)
    assert len(local.splits()) == splits
    assert (local.window and local.window.total_seconds()) == (window and 3600)
    assert local.rewrite(window=window).splits_read == 0
    local.rewrite(window="1d")
    assert len(local.splits()) == 3
    assert stored(local) == rows(table())


def test_an_append_that_was_cut_for_the_old_window_is_refused(local):
    appender = local.appender()
    appender.append(table())
    appender.flush()
    local.rewrite(window="1h")
    with pytest.raises(ss.ConflictError, match="window changed"):
        appender.commit()


def test_old_windows_are_recompressed_once_and_the_settings_stay(local):
    local.append(table())
    archive = {"options": ss.WriteOptions(compression="gzip"), "end": T0 + DAY}
    assert local.rewrite(**archive).splits_read == 1
    codecs = [pq.read_metadata(s.path).row_group(0).column(0).compression for s in local.splits()]
    assert codecs.count("GZIP") == 1
    assert local.options.compression == "zstd"
    assert local.rewrite(**archive).splits_read == 0
    with pytest.warns(ss.SortsplitWarning, match="only partly"):
        assert local.rewrite(drop=["pod"], start=T0 + 1, end=T0 + DAY).splits_read == 0
    assert stored(local) == rows(table())


@pytest.mark.parametrize("schema", [None, BY_POD])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"rename": {"host": "node"}}, table().rename_columns({"host": "node"})),
        ({"drop": ["host"]}, table().drop_columns("host")),
    ],
)
def test_changed_labels_give_the_rows_and_ids_of_a_fresh_load(
    local, tmp_path, schema, change, expected
):
    # Under a schema without ids, only those that came with the rows are kept.
    given = {"timeseries_id": range(6)} if schema else {}
    local.append(table(**given))
    fresh = ss.Index.create(tmp_path / "fresh", ss.METRICS)
    fresh.append(expected)
    local.rewrite(schema, **change)
    assert stored(local) == stored(fresh)
    assert ids(local) == ids(fresh)
    names = [[n for n in i.scan().schema.names if n != "timeseries_id"] for i in (local, fresh)]
    assert names[0] == names[1]
    assert ("|node|" in str(local.schema)) == (schema is None and "rename" in change)
    assert local.rewrite(schema, **change).splits_read == 0


def test_computed_ids_go_with_the_schema_and_given_ones_stay(local):
    local.append(table())
    computed = ids(local)
    local.rewrite(BY_POD)
    assert "timeseries_id" not in local.scan().schema.names
    local.rewrite(ss.METRICS)
    assert ids(local) == computed
    local.append(points([2 * DAY], timeseries_id=5))
    local.rewrite(BY_POD)
    assert ids(local) == [None] * 6 + [5]


def test_a_rename_joins_two_spellings_of_a_tag_unless_a_row_has_both(local):
    local.append(points([1, 2], host=["a", None], hostname=["a", "b"]))
    local.append(points([DAY], hostname="c"))
    local.rewrite(rename={"hostname": "host"})
    assert stored(local) == rows(points([1, 2, DAY], host=["a", "b", "c"]))
    local.append(points([3], host="a", node="b"))
    before = stored(local)
    with pytest.raises(ss.DataError, match="two values"):
        local.rewrite(rename={"node": "host"})
    assert stored(local) == before


def test_labels_that_are_kept_in_a_map_change_too(local):
    entries = [[(f"k{n:03}", "v") for n in range(260)]]
    local.append(points([1], attributes=pa.array(entries, MAP)))
    local.rewrite(rename={"k259": "last", "k000": "first"}, drop=["k258"])
    expected = {"__name__", "first", "last", *(f"k{n:03}" for n in range(1, 258))}
    assert set(local.label_names()) == expected


def test_a_rewrite_brings_splits_to_the_widened_types(local):
    local.append(points([1, 2], host=[9, 10], code=pa.array([1, 2], pa.int8())))
    (wide,) = local.append(points([DAY], host="x", code=[1 << 40]))
    before = stored(local)
    assert local.rewrite().splits_read == 1
    assert wide in local.splits()
    assert stored(local) == before
    assert len({pq.read_schema(path).field("code").type for path in live_files(local)}) == 1
    assert all(ss.verify(path).ok for path in live_files(local))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"drop": ["hots"]}, 'did you mean "host"'),
        ({"drop": ["timestamp"]}, "says what a row is"),
        ({"rename": {"host": "value"}}, "reserved"),
        ({"rename": {"host": "pod", "pod": "host"}}, "changes too"),
        ({"rename": {"host": "POD"}}, "letter case"),
        ({"window": "1h", "end": T0}, "one window"),
        ({"options": ss.WriteOptions(layout="quickwit")}, "another layout"),
        ({"options": ss.WriteOptions(bloom_filters=["nope"])}, "no such column"),
        ({"memory_limit": 100}, "too small"),
        ({"executor": 4}, "concurrent.futures"),
    ],
)
def test_a_refused_rewrite_changes_nothing(local, asked, message):
    local.append(table())
    before = local.describe()
    with pytest.raises(ss.ArgumentError, match=message):
        local.rewrite(BY_POD, **asked)
    assert local.describe() == before


def test_dropping_a_tag_follows_the_policy_for_duplicates(tmp_path):
    pair = points([1, 1, 2, 2], values=[1.0, 1.0, 2.0, 3.0], replica=["a", "b"] * 2)
    dropping = ss.Index.create(tmp_path / "drop", ss.METRICS, duplicates="drop")
    dropping.append(pair)
    assert dropping.rewrite(drop=["replica"]).duplicates_dropped == 1
    strict = ss.Index.create(tmp_path / "error", ss.METRICS, duplicates="error")
    strict.append(pair)
    with pytest.raises(ss.DuplicateSampleError):
        strict.rewrite(drop=["replica"])
    assert stored(strict) == rows(pair)


def test_rows_beyond_the_memory_limit_go_through_the_external_sorter(local):
    rng, count = random.Random(0), 30_000
    pods = [f"{rng.random():0<600}" for _ in range(count)]
    local.append(points(range(count), pod=pods))
    assert local.rewrite(BY_POD, memory_limit="16MiB").splits_written == 1
    assert local.scan().read_all()["pod"].to_pylist() == sorted(pods)
    local.gc(0)
    assert files(local) == live_files(local)


def test_the_quickwit_layout_is_rewritten_in_that_layout(tmp_path):
    index = ss.Index.create(tmp_path, ss.METRICS, options=ss.WriteOptions(layout="quickwit"))
    index.append(table((1, 2, 1000, 1001)))
    index.rewrite(window="1h", drop=["pod"], options=ss.WriteOptions(compression="snappy"))
    (split,) = index.splits()
    assert (split.layout, split.num_rows) == ("quickwit", 4)
    assert ss.verify(split.path).ok
    assert index.label_names() == ["__name__", "host"]


@pytest.fixture(params=["threads", "dask"])
def executor(request):
    if request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
    else:
        yield request.getfixturevalue("dask").get_executor()


def test_compaction_and_rewrites_run_on_an_executor(local, executor):
    for value in range(2):
        local.append(table([day * DAY for day in range(6)], values=[value] * 6))
    before = local.scan().read_all()
    assert local.compact(executor=executor).splits_merged == 12
    done = local.rewrite(BY_POD, rename={"host": "node"}, executor=executor)
    assert (done.splits_read, done.splits_written) == (6, 6)
    assert stored(local) == rows(before.rename_columns({"host": "node"}))
    local.gc(0)
    assert files(local) == live_files(local)
