"""A naive sort and a naive SipHash, and random tables to try them on."""

import math
import struct
from itertools import pairwise

import numpy as np
import pyarrow as pa

import sortsplit as ss

MASK = 2**64 - 1
AWKWARD = ["", "a", "b", "ab", "a\0", "\0", ".*[]\\|", "x\ny", "é", "🔥", "shared-prefix-longer-1"]
AWKWARD += ["shared-prefix-longer-2", "12345678", "123456789", "\U0010ffff" * 80, "z" * 300]


def siphash24(message):
    v = [0x736F6D6570736575, 0x646F72616E646F6D, 0x6C7967656E657261, 0x7465646279746573]

    def rounds(count):
        for _ in range(count):
            for a, b, turn in [(0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17)]:
                v[a] = (v[a] + v[b]) & MASK
                v[b] = ((v[b] << turn | v[b] >> 64 - turn) & MASK) ^ v[a]
                if turn in (13, 17):
                    v[a] = (v[a] << 32 | v[a] >> 32) & MASK

    padded = message + bytes(7 - len(message) % 8) + bytes([len(message) & 255])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 255
    rounds(4)
    return struct.unpack("<q", struct.pack("<Q", v[0] ^ v[1] ^ v[2] ^ v[3]))[0]


def series_id(name, tags, metric_type=0):
    pairs = sorted((k.encode(), v.encode()) for k, v in tags.items() if v is not None)
    body = b"".join(key + b"\xff" + value + b"\xff" for key, value in pairs)
    return siphash24(name.encode() + bytes([255, metric_type]) + body)


def _order_key(value):
    if isinstance(value, float):
        return (1,) if math.isnan(value) else (0, value, math.copysign(1, value))
    return value.encode() if isinstance(value, str) else value


def naive_order(table, schema):
    order = list(range(table.num_rows))
    for key in reversed(ss.SortSchema(schema).sort_columns):
        if key.name in table.column_names:
            values = table[key.name].to_pylist()
            present = [row for row in order if values[row] is not None]
            present.sort(key=lambda row: _order_key(values[row]), reverse=key.descending)
            order = present + [row for row in order if values[row] is None]
    return order


def comparable(table):
    """Rows in which NaNs are equal and zeros of different signs are not."""
    return [repr(row) for row in table.to_pylist()]


def pick(random, pool, rows, kind, nulls=0.1):
    pool = pool[: random.integers(1, len(pool) + 1)]
    picks = np.repeat(random.integers(len(pool), size=rows), random.choice([1, 1, 7, 90]))[:rows]
    nulls = np.repeat(random.random(rows) < random.choice([0, nulls]), random.choice([1, 50]))
    return pa.array(pool, kind).take(pa.array(picks, mask=nulls[:rows]))


def random_table(seed, rows):
    """Columns of many types, with runs, nulls and awkward values."""
    random = np.random.default_rng(seed)
    floats = [1.5, 0.0, -0.0, -2.25, math.inf, -math.inf, math.nan, -math.nan]
    wide = [int(n) for n in random.integers(-(2**63), 2**63, 300)]
    columns = {
        "text": pick(random, AWKWARD, rows, pa.string()),
        "many": pick(random, [f"{n & MASK:x}" for n in wide], rows, pa.string()),
        "uuid": pick(random, [b"\0" * 70, b"\xff" * 70, b"ab" * 35], rows, pa.binary(70)),
        "blob": pick(random, [b"", b"\xff" * 300, b"\0", b"\xff"], rows, pa.binary()),
        "i8": pick(random, [0, -128, 127, 5], rows, pa.int8()),
        "i32": pick(random, [0, -(2**31), 2**31 - 1, 9], rows, pa.int32()),
        "i64": pick(random, [-(2**63), 2**63 - 1, *wide], rows, pa.int64()),
        "u32": pick(random, [1, 2**32 - 1, 2**31], rows, pa.uint32()),
        "u64": pick(random, [1, 2**63 + 5, MASK, 0], rows, pa.uint64()),
        "f32": pick(random, floats, rows, pa.float32()),
        "f64": pick(random, floats, rows, pa.float64()),
        "flag": pick(random, [True, False], rows, pa.bool_()),
        "money": pick(random, [1, -20, 300], rows, pa.decimal128(20, 2)),
        "day": pick(random, [-400, 0, 20_000], rows, pa.date32()),
        "timestamp": pa.array(random.integers(-1, 3, rows).cumsum(), pa.timestamp("ms", "UTC")),
    }
    return pa.table(columns)


def random_schema(seed, table):
    random = np.random.default_rng(seed)
    names = random.permutation([*table.column_names, "absent"])[: random.integers(2, 7)]
    return "|".join(name + random.choice(["", "+", "-"]) for name in names) + "/V2"


def rechunked(table, seed):
    """The same rows as slices of other arrays, with empty chunks among them."""
    cuts = np.sort(np.random.default_rng(seed).integers(table.num_rows + 1, size=5))
    cuts = [0, *cuts, cuts[-1], table.num_rows]
    batch = table.combine_chunks().to_batches()[0]
    return pa.Table.from_batches([batch[a:b] for a, b in pairwise(cuts)])
