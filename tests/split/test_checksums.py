"""A changed bit in a page is noticed, whatever the page's type and codec."""

import contextlib
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

COLUMNS = {
    "flag": pa.array([True, False, None, True] * 10),
    "price": pa.array([Decimal(n) for n in range(40)], pa.decimal128(20, 2)),
    "spans": pa.array([[1, 2], None, [], [3]] * 10),
    "labels": pa.array([[("a", "b")], None] * 20, pa.map_(pa.string(), pa.string())),
    "tag": pa.array(["a", "b"] * 20),
    "value": pa.array([n / 7 for n in range(40)]),
}


@pytest.mark.parametrize("compression", ["zstd", "snappy", "none"])
@pytest.mark.parametrize("name", COLUMNS)
def test_no_flipped_bit_changes_a_row(tmp_path, name, compression):
    table, path = pa.table({"id": range(40), name: COLUMNS[name]}), tmp_path / "s.parquet"
    ss.write_split(table, path, "id/V2", options=ss.WriteOptions(compression=compression))
    assert pq.read_table(path, page_checksum_verification=True) == table
    sound, group = path.read_bytes(), pq.read_metadata(path).row_group(0)
    start = 4 + group.column(0).total_compressed_size
    end = 4 + sum(group.column(leaf).total_compressed_size for leaf in range(group.num_columns))
    for at in range(start, end):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        # A few bits of a page's header have no bearing on its rows.
        with contextlib.suppress(ss.CorruptFileError):
            assert ss.read_split(path) == table, at
    with pytest.raises(ss.CorruptFileError, match="checksum"):
        ss.read_split(path)
    assert "checksum" in str(ss.verify(path))
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(path, page_checksum_verification=True)


def test_a_page_without_a_crc_is_checked_by_its_frame(tmp_path):
    source = next(Path(__file__).parents[1].glob("pinned/v1/index/data/*.parquet"))
    sound, second = source.read_bytes(), pq.read_metadata(source).row_group(0).column(1)
    # The frame of the first column's last page ends with its checksum.
    at = (second.dictionary_page_offset or second.data_page_offset) - 1
    (tmp_path / "s.parquet").write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
    with pytest.raises(ss.CorruptFileError, match="checksum"):
        ss.read_split(tmp_path / "s.parquet")
