"""Files that earlier releases wrote, which every later one must open.

Never change what is under tests/pinned/. When a format gets a new version, add a folder for it:
``python tests/test_pinned.py tests/pinned/v3``.
"""

import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import sortsplit as ss

T0 = 1_700_006_400
SECOND_SCHEMA = "host-|timestamp+&code/V2"
pinned = pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "pinned").glob("v*")), ids=lambda path: path.name
)


def batch(number):
    """Three rows: in the first day, in the second, and without a time."""
    times = [T0 + number, T0 + 86_400 + number, None]
    return pa.table(
        {
            "metric_name": ["cpu", "cpu", "mem"],
            "attributes": pa.array(
                [[("host", "a"), ("value", "v")], [("host", "b")], None],
                pa.map_(pa.string(), pa.string()),
            ),
            "code": [200, None, 500],
            "spans": [[1, 2], [], None],
            "timestamp": pa.array(times, pa.timestamp("s", "UTC")),
            "value": [number + 0.25, number + 0.5, number + 0.75],
        }
    )


def write(folder):
    ss.write_split(batch(0), folder / "split.parquet", ss.METRICS)
    with ss.Index.create(folder / "index", ss.METRICS, duplicates="drop") as index:
        for number in (0, 1):
            index.append(batch(number), batch_id=f"batch-{number}")
        index.compact()
        index.set_schema(SECOND_SCHEMA)
        index.append(batch(2), batch_id="batch-2")
        index.gc(grace=0)
        index.expire(T0 + 86_400)
        # Since version 2: restores, enough of them for a checkpoint of the log.
        expired = index.history()[-1].number
        for _ in range(22):
            index.restore(expired - 1)
            index.restore(expired)


@pinned
def test_a_pinned_split_opens(folder):
    path = folder / "split.parquet"
    split = ss.read_metadata(path)
    assert (split.num_rows, split.sort_schema) == (3, ss.METRICS)
    assert (split.min_values[0], split.max_values[-1]) == ("cpu", (T0 + 86_400) * 1000)
    assert ss.verify(path).ok
    assert ss.read_split(path, '{host="b"}')["value"].to_pylist() == [0.5]
    ids = ss.read_split(path).sort_by("value")["timeseries_id"]
    # The first row's map has the key `value`, which release 0.2.0 left out of this split's ids.
    assert ids.to_pylist()[1:] == ss.timeseries_id(batch(0)).to_pylist()[1:]
    assert ids[0].as_py() in (8414280174550756326, ss.timeseries_id(batch(0))[0].as_py())


@pinned
@pytest.mark.parametrize("from_log", [False, True])
def test_a_pinned_index_opens_and_goes_on(folder, tmp_path, from_log):
    copy = shutil.copytree(folder / "index", tmp_path / "index")
    if from_log:
        (copy / "metastore.sqlite").unlink()
    index = (ss.Index.rebuild if from_log else ss.Index.open)(copy)

    assert [str(c.schema) for c in index.schema_history()] == [str(ss.METRICS), SECOND_SCHEMA]
    table = index.scan().read_all().sort_by("value")
    assert table["value"].to_pylist() == [0.5, 0.75, 1.5, 1.75, 2.5, 2.75]
    assert table["spans"].to_pylist() == [[], None] * 3
    assert index.gc(grace=0).files_deleted == 2

    assert index.append(batch(0), batch_id="batch-0") == []
    index.append(batch(3))
    assert index.compact().splits_merged == 4
    assert [(series.labels, series.values.tolist()) for series in index.select("cpu")] == [
        ({"__name__": "cpu", "code": "200", "host": "a", "value": "v"}, [3.25]),
        ({"__name__": "cpu", "host": "b"}, [0.5, 1.5, 2.5, 3.5]),
    ]


def test_a_label_that_was_escaped_twice_is_read_as_the_label_it_was(tmp_path):
    stored = Path(__file__).parent / "pinned/escaped-twice"
    index = ss.Index.rebuild(shutil.copytree(stored, tmp_path / "index"))
    assert {"label.value", "label.label.value"} <= set(index.scan().schema.names)
    for _ in ("appended", "compacted"):
        [series] = index.select('m{value="x"}')
        assert (series.labels, series.values.tolist()) == ({"__name__": "m", "value": "x"}, [1, 2])
        assert index.label_names() == ["__name__", "value"]
        index.compact()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
