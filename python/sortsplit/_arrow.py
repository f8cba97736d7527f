"""Turning what users pass as ``data`` into pyarrow objects."""

import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from sortsplit import _core
from sortsplit._pandas import from_pandas
from sortsplit.errors import DataError, LimitError, UnsupportedInputError

# Arrow cannot read a deeper schema back from a footer.
_MAX_LEVELS = 60
# Fewer arrays than this cross to Rust faster than threads can join them.
_MANY_ARRAYS = 4096
_MANY_CHUNKS = 16
# A copy of this size takes about the memory that handing an array over does.
_TINY_ARRAY_BYTES = 4096


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class ArrowArray(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> Any: ...


Data: TypeAlias = ArrowStream | ArrowArray | Mapping[str, Any]


def as_arrow(data: Data) -> pa.Table | pa.RecordBatchReader:
    """A table where the rows are in memory already, else a stream."""
    converted = _convert(data)
    # Arrow's C interface would silently cut the name there.
    for name in converted.schema.names:
        if "\0" in name:
            raise DataError(f"the column name {name!r} holds a NUL character; rename the column")
    for field in converted.schema:
        if _is_deeper(field.type, _MAX_LEVELS):
            raise LimitError(
                f'column "{field.name}" nests deeper than the limit of {_MAX_LEVELS} levels; '
                "flatten it or leave it out"
            )
    if isinstance(converted, pa.Table):
        converted = _with_fewer_chunks(converted)
    if not any(_has_inner_struct(field.type) for field in converted.schema):
        return converted
    if isinstance(converted, pa.Table):
        return pa.Table.from_batches(map(_unsliced, converted.to_batches()), converted.schema)
    return pa.RecordBatchReader.from_batches(converted.schema, map(_unsliced, converted))


def _with_fewer_chunks(table: pa.Table) -> pa.Table:
    """Handing a tiny chunk over to Rust costs more than copying it."""
    if not (all(map(_is_plain, table.schema.types)) and _has_tiny_chunks(table)):
        return table
    # No thread can start while Python shuts down.
    with suppress(RuntimeError), ThreadPoolExecutor(_core.threads()) as pool:
        parts = pool.map(lambda at: table.select([at]).combine_chunks(), range(table.num_columns))
        return pa.Table.from_arrays([part.column(0) for part in parts], schema=table.schema)
    return table


def _has_tiny_chunks(table: pa.Table) -> bool:
    """Whether the table has many arrays, and an even sample of them is small."""
    columns = [column for column in table.columns if column.num_chunks >= _MANY_CHUNKS]
    if sum(column.num_chunks for column in columns) < _MANY_ARRAYS:
        return False
    sample = [c.chunk(at) for c in columns for at in range(0, c.num_chunks, c.num_chunks // 8)]
    return sum(chunk.nbytes for chunk in sample) <= len(sample) * _TINY_ARRAY_BYTES


def _is_plain(kind: pa.DataType) -> bool:
    """Joining dictionaries or runs, which other types may hold, can overflow their keys."""
    return kind.num_fields == 0 and not isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)


def _is_deeper(kind: pa.DataType, levels: int) -> bool:
    inner = (kind.field(number).type for number in range(kind.num_fields))
    return levels < 0 or any(_is_deeper(t, levels - 1) for t in inner)


def _has_inner_struct(kind: pa.DataType) -> bool:
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    is_map = pa.types.is_map(kind)
    return any((pa.types.is_struct(t) and not is_map) or _has_inner_struct(t) for t in inner)


def _unsliced(batch: pa.RecordBatch) -> pa.RecordBatch:
    """arrow-rs applies the offset of a sliced struct within another nested type twice."""
    columns = [pa.concat_arrays([c]) if _has_inner_struct(c.type) else c for c in batch.columns]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _convert(data: Data) -> pa.Table | pa.RecordBatchReader:
    source: Any = data
    if isinstance(source, pa.Table | pa.RecordBatchReader):
        return source
    try:
        if _is_frame(source, "pandas"):
            return from_pandas(source)
        if isinstance(source, Mapping):
            return pa.table({name: _whole_bytes(column) for name, column in source.items()})
        if _is_frame(source, "polars"):
            return _from_polars(source)
        if hasattr(source, "__arrow_c_array__"):
            return pa.table(source)
        if hasattr(source, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(source)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        cause = "; ".join(map(str, error.args))
        raise DataError(f"this {type(data).__name__} is not an Arrow table: {cause}") from error
    raise UnsupportedInputError(
        f"data has the type {type(data).__name__}; pass a pyarrow, Polars, DuckDB or pandas table "
        "or a dict of NumPy arrays (collect a lazy frame; open files with read_source())"
    )


def _whole_bytes(column: Any) -> Any:
    """pyarrow would end each of NumPy's byte strings at its first NUL."""
    is_bytes = getattr(getattr(column, "dtype", None), "kind", None) == "S"
    return pa.array(column.tolist(), pa.binary()) if is_bytes else column


def _from_polars(frame: Any) -> pa.Table:
    for name, kind in frame.schema.items():
        if kind == sys.modules["polars"].Object:
            raise TypeError(f'column "{name}" holds Python objects; convert or drop it')
    return pa.table(frame)


def _is_frame(data: object, library: str) -> bool:
    return library in sys.modules and isinstance(data, sys.modules[library].DataFrame)
