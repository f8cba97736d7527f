"""A footer that lies gives a typed error, or the right rows."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

from .thrift import footer_of

# Field ids of the format's Thrift definition.
SCHEMA, ROW_GROUPS = 2, 4
REPETITION, NAME, CHILDREN = 3, 4, 5
COLUMNS, NUM_ROWS, METADATA = 1, 3, 3
NUM_VALUES, UNCOMPRESSED_SIZE, COMPRESSED_SIZE, ENCODING_STATS = 5, 6, 7, 13

READS = [ss.read_split, lambda path: ss.scan_split(path).read_all()]


@pytest.fixture
def path(tmp_path):
    labels = pa.array([[("a", "b")]] * 30, pa.map_(pa.string(), pa.string()))
    table = pa.table({"host": ["a", "b", "c"] * 10, "labels": labels})
    ss.write_split(table, tmp_path / "s.parquet", "host/V2")
    return tmp_path / "s.parquet"


def first_chunk(footer):
    return footer[ROW_GROUPS][1][0][COLUMNS][1][0][METADATA][1]


def assert_refused(path, error, words):
    for read in READS:
        with pytest.raises(error, match=words):
            read(path)
    with pytest.raises(ss.SortsplitError, match=words):
        ss.read_source(path).read_all()
    assert words in str(ss.verify(path))


def test_a_map_with_null_keys_is_refused(path):
    with footer_of(path) as footer:
        key = next(element for element in footer[SCHEMA][1] if element[NAME][1] == b"key")
        key[REPETITION][1] = 1
    assert_refused(path, ss.CorruptFileError, "a map has a null key")


def test_a_schema_too_deep_for_the_stack_is_refused(path):
    with footer_of(path) as footer:
        group = {REPETITION: [5, 1], NAME: [8, b"g"], CHILDREN: [5, 1]}
        footer[SCHEMA][1][1:1] = [group] * 50_000
    assert_refused(path, ss.LimitError, "nests deeper than the limit")


def test_no_room_is_reserved_for_absurd_counts(path):
    with footer_of(path) as footer:
        footer[ROW_GROUPS][1].claimed = 2**31 - 1
    assert_refused(path, ss.CorruptFileError, "claims 2147483647 row groups")


def test_no_room_is_reserved_for_absurd_groups(path):
    with footer_of(path) as footer:
        footer[SCHEMA][1][0][CHILDREN][1] = 2**31 - 1
    assert_refused(path, ss.CorruptFileError, "a group of 2147483647 columns")


@pytest.mark.parametrize("rows", [29, 31, 2**46])
@pytest.mark.parametrize("selector", [None, '{absent=""}', '{host=~".+"}'])
@pytest.mark.filterwarnings("ignore::sortsplit.SortsplitWarning")
def test_counts_that_agree_on_a_false_number_are_noticed_without_columns(path, rows, selector):
    with footer_of(path) as footer:
        [group] = footer[ROW_GROUPS][1]
        footer[NUM_ROWS][1] = group[NUM_ROWS][1] = rows
        for chunk in group[COLUMNS][1]:
            chunk[METADATA][1][NUM_VALUES][1] = rows
    for read in (
        ss.read_split,
        ss.explain_split,
        lambda *a, **k: ss.scan_split(*a, **k).read_all(),
    ):
        with pytest.raises(ss.CorruptFileError, match="number of rows"):
            read(path, selector, columns=[])


def test_a_panic_is_not_quoted(path):
    with footer_of(path) as footer:
        first_chunk(footer)[COMPRESSED_SIZE][1] = -1
    assert 'column "host", row group 0: some of its bytes cannot be decoded' in str(ss.verify(path))


def test_an_empty_list_of_page_encodings_says_nothing(tmp_path):
    table, path = pa.table({"id": [1, 2, 3]}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_dictionary=False)
    with footer_of(path) as footer:
        first_chunk(footer)[ENCODING_STATS][1].clear()
    assert ss.read_split(path) == table


def test_pages_of_unstated_size_do_not_rely_on_the_footer(tmp_path):
    polars, path = pytest.importorskip("polars"), tmp_path / "t.parquet"
    polars.DataFrame({"id": np.arange(1000)}).write_parquet(path, compression="zstd")
    with footer_of(path) as footer:
        first_chunk(footer)[UNCOMPRESSED_SIZE][1] = 0
    assert ss.read_split(path)["id"].to_pylist() == list(range(1000))
