"""Input at a limit works, and input past it is refused."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss


def nested(levels):
    column = pa.array(["x"])
    for _ in range(levels):
        column = pa.StructArray.from_arrays([column], ["a"])
    return pa.table({"host": ["a"], "deep": column})


def test_the_deepest_column_that_is_written_can_be_read(tmp_path):
    split = ss.write_split(nested(60), tmp_path / "s.parquet", "host/V2")
    assert ss.read_split(split.path) == nested(60)


@pytest.mark.parametrize("levels", [61, 3000])
def test_a_deeper_column_is_not_written(tmp_path, levels):
    with pytest.raises(ss.LimitError, match='"deep" nests deeper than the limit of 60'):
        ss.write_split(nested(levels), tmp_path / "s.parquet", "host/V2")


def test_a_deeper_column_of_another_writer_can_be_left_out(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(nested(70), path, store_schema=False)
    with pytest.raises(ss.LimitError, match='"deep" nests deeper than the limit of 60'):
        ss.read_split(path)
    assert ss.read_split(path, columns=["host"]).num_rows == 1
