"""Reads and writes a Parquet footer as plain values, so that a test can make it lie.

A struct is `{id: [kind, value]}`, and a list is a `List` of bare values.
"""

import contextlib
import io

import pyarrow.parquet as pq

BOOLEANS, BYTE, INTEGERS, STRING, LIST, STRUCT = (1, 2), 3, (4, 5, 6), 8, 9, 12


class List(list):
    kind = STRUCT
    claimed = None


def _read_varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 128 else byte - 128 + (_read_varint(stream) << 7)


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def read(stream, kind=STRUCT):
    if kind in INTEGERS:
        zigzag = _read_varint(stream)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind in (BYTE, STRING):
        return stream.read(1 if kind == BYTE else _read_varint(stream))
    if kind == LIST:
        count, inner = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == 15 else count
        values = List(read(stream, inner) for _ in range(count))
        values.kind = inner
        return values
    fields, number = {}, 0
    while header := stream.read(1)[0]:
        step, inner = divmod(header, 16)
        number = number + step if step else read(stream, INTEGERS[0])
        fields[number] = [inner, None if inner in BOOLEANS else read(stream, inner)]
    return fields


def write(value, kind=STRUCT):
    if kind in INTEGERS:
        return _varint(value << 1 ^ value >> 63)
    if kind in (BYTE, STRING):
        return value if kind == BYTE else _varint(len(value)) + value
    if kind == LIST:
        header = bytes([15 << 4 | value.kind]) + _varint(value.claimed or len(value))
        return header + b"".join(write(each, value.kind) for each in value)
    fields = (
        bytes([inner]) + write(number, INTEGERS[0]) + (b"" if v is None else write(v, inner))
        for number, (inner, v) in value.items()
    )
    return b"".join(fields) + b"\0"


@contextlib.contextmanager
def footer_of(path):
    """Changes to the footer are written back."""
    whole = path.read_bytes()
    start = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    footer = read(io.BytesIO(whole[start:]))
    yield footer
    encoded = write(footer)
    path.write_bytes(whole[:start] + encoded + len(encoded).to_bytes(4, "little") + b"PAR1")


def without_checksums(file):
    """The same file, with each page's checksum turned into a field that no reader knows."""
    compressed_size, crc, unknown = 3, 4, 15
    groups = pq.read_metadata(io.BytesIO(file)).to_dict()["row_groups"]
    end = 4 + sum(chunk["total_compressed_size"] for group in groups for chunk in group["columns"])
    stream, file = io.BytesIO(file), bytearray(file)
    stream.seek(4)
    while (start := stream.tell()) < end:
        header = read(stream)
        value = write(header[crc][1], INTEGERS[0])
        at = file.index(value, start)
        # The next field now needs a byte for its id, which the unknown field's value gives up.
        filler, following = b"\x80" * (len(value) - 2) + b"\0", write(max(header), INTEGERS[0])
        renamed = bytes([unknown << 4 | header[crc][0]]) + filler + bytes([STRUCT]) + following
        file[at - 1 : at + len(value) + 1] = renamed
        stream.seek(header[compressed_size][1], io.SEEK_CUR)
    return bytes(file)
