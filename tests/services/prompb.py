"""The remote read and write wire format, written apart from the product to referee it."""

import struct
import urllib.request

import pyarrow as pa

SNAPPY = pa.Codec("snappy")
STALE = 0x7FF0000000000002


def bits(value):
    return struct.unpack("<Q", struct.pack("<d", value))[0]


def varint(number):
    number %= 2**64
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])


def read_varint(data, at):
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


def nested(tag, data):
    return varint(tag << 3 | 2) + varint(len(data)) + data


def fields(data):
    """Each field's values by tag: integers, or bytes for what is length-delimited."""
    found, at = {}, 0
    while at < len(data):
        key, at = read_varint(data, at)
        if key & 7 == 1:
            value, at = int.from_bytes(data[at : at + 8], "little"), at + 8
        else:
            value, at = read_varint(data, at)
            if key & 7 == 2:
                value, at = data[at : at + value], at + value
            elif value >= 2**63:
                value -= 2**64
        found.setdefault(key >> 3, []).append(value)
    return found


def compress(message):
    return SNAPPY.compress(message, asbytes=True)


def decompress(body):
    return SNAPPY.decompress(body, read_varint(body, 0)[0], asbytes=True)


def time_series(labels, samples=(), histograms=()):
    """``samples`` are (milliseconds, value bits); ``histograms`` are milliseconds."""
    parts = [nested(1, nested(1, k.encode()) + nested(2, v.encode())) for k, v in labels.items()]
    parts += [nested(2, struct.pack("<BQB", 9, v, 16) + varint(t)) for t, v in samples]
    # One observation, in the zero bucket.
    parts += [nested(4, bytes([8, 1, 48, 1, 120]) + varint(t)) for t in histograms]
    return nested(1, b"".join(parts))


def write(url, *series):
    request = urllib.request.Request(
        url, compress(b"".join(series)), {"Content-Type": "application/x-protobuf"}
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60).close()


def written(body):
    """The series of a write request: (labels as pairs in wire order, samples, exemplars)."""

    def labels(message):
        return tuple((f[1][0].decode(), f[2][0].decode()) for f in map(fields, message.get(1, [])))

    def point(message, time, value):
        return message.get(time, [0])[0], message.get(value, [0])[0]

    return [
        (
            labels(series),
            [point(sample, 2, 1) for sample in map(fields, series.get(2, []))],
            [(labels(e), *point(e, 3, 2)) for e in map(fields, series.get(3, []))],
        )
        for series in map(fields, fields(decompress(body)).get(1, []))
    ]
