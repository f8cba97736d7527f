"""Arrow IPC files and streams, sound and damaged."""

import contextlib
import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortsplit as ss

SCHEMA = pa.schema({"host": pa.dictionary(pa.int32(), pa.string()), "id": pa.int64()})
WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def encoded(new, hosts, **options):
    sink = pa.BufferOutputStream()
    with new(sink, SCHEMA, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for names in hosts:
            column = pa.array(names, pa.string()).dictionary_encode()
            writer.write_batch(
                pa.record_batch([column, pa.array([0] * len(names), pa.int64())], SCHEMA)
            )
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("new", WRITERS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd"},
        {"compression": "lz4"},
        {"use_legacy_format": True, "metadata_version": pa.ipc.MetadataVersion.V4},
    ],
)
def test_dictionaries_may_grow(tmp_path, new, options):
    hosts, path = [["a"] * 200_000, ["a", None, "b"]], tmp_path / "t.arrow"
    path.write_bytes(encoded(new, hosts, emit_dictionary_deltas=True, **options))
    assert ss.read_source(path).read_all()["host"].to_pylist() == hosts[0] + hosts[1]


def test_a_stream_may_replace_dictionaries_and_lack_its_end_marker(tmp_path):
    path = tmp_path / "t.arrow"
    path.write_bytes(encoded(pa.ipc.new_stream, [["a"], [], ["b"]])[:-8])
    assert ss.read_source(path).read_all()["host"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize("new", WRITERS)
def test_no_changed_byte_ends_the_process(tmp_path, new):
    sound, path = encoded(new, [["a", "b"]], compression="zstd"), tmp_path / "t.arrow"
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x70]) + sound[at + 1 :])
        with contextlib.suppress(ss.DataError):
            ss.read_source(path).read_all().validate(full=True)


def test_a_name_that_pyarrow_cannot_take_is_a_typed_error(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"a\0b": [1]}), path)
    for read in (ss.read_split, ss.scan_split, ss.read_source):
        with pytest.raises(ss.DataError, match="cannot be handed to pyarrow"):
            read(path)


def flat(new, table, batch_rows=None, **options):
    sink = pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("new", WRITERS)
@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("batch_rows", [None, 700])
def test_text_and_numbers_come_back_in_order(tmp_path, new, compression, batch_rows):
    hosts = [None if n % 9 == 0 else f"web-{n // 50}" for n in range(100_000)]
    table = pa.table({"host": hosts, "place": ["Tromsø", ""] * 50_000, "id": range(100_000)})
    (tmp_path / "t.arrow").write_bytes(flat(new, table, batch_rows, compression=compression))
    assert ss.read_source(tmp_path / "t.arrow").read_all() == table


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_no_changed_byte_gives_invalid_text(tmp_path, compression):
    table = pa.table({"host": ["ab", None, "cde", ""] * 3, "place": ["ø", "x"] * 6, "n": range(12)})
    sound, path = flat(pa.ipc.new_stream, table, compression=compression), tmp_path / "t.arrow"
    for at, bits in itertools.product(range(len(sound)), (0x04, 0x80)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ bits]) + sound[at + 1 :])
        with contextlib.suppress(ss.DataError):
            for column in ss.read_source(path, dictionaries=True).read_all().columns:
                column.validate(full=True)
