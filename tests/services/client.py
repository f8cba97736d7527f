"""A plain HTTP client, and remote read as a client speaks it."""

import http.client
from contextlib import closing
from typing import NamedTuple

from services.prompb import compress, decompress, fields, nested, read_varint, varint


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


def ask(server, path, body=None, headers=None):
    """A GET, or with a body a POST, to anything that has a ``url``."""
    address = server.url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        answer = connection.getresponse()
        return Answer(answer.status, answer.headers, answer.read())


def read_request(*queries, streamed=False):
    """A query is its first and last millisecond, its matchers, and perhaps the times it hints."""

    def query(first, last, matchers, hints=None):
        parts = [b"\x08", varint(first), b"\x10", varint(last)]
        for name, op, value in matchers:
            kind = bytes([8, ["=", "!=", "=~", "!~"].index(op)])
            parts.append(nested(3, kind + nested(2, name.encode()) + nested(3, value.encode())))
        if hints:
            parts.append(nested(4, b"\x18" + varint(hints[0]) + b"\x20" + varint(hints[1])))
        return nested(1, b"".join(parts))

    return compress(b"".join(query(*one) for one in queries) + b"\x10\x01" * streamed)


def _labels(series):
    return {f[1][0].decode(): f[2][0].decode() for f in map(fields, series[1])}


def sampled_series(body):
    """For each query, pairs of labels and (milliseconds, value bits)."""
    return [
        [
            (_labels(s), [(f.get(2, [0])[0], f.get(1, [0])[0]) for f in map(fields, s[2])])
            for s in map(fields, fields(result).get(1, []))
        ]
        for result in fields(decompress(body))[1]
    ]


def chunked_series(body):
    """For each frame, the position of its query, its labels and its number of samples."""
    at = 0
    while at < len(body):
        size, at = read_varint(body, at)
        frame, at = fields(body[at + 4 : at + 4 + size]), at + 4 + size
        [series] = map(fields, frame[1])
        count = sum(int.from_bytes(fields(chunk)[4][0][:2]) for chunk in series[2])
        yield frame.get(2, [0])[0], _labels(series), count
