"""Sorting tables, and writing them as splits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sortsplit import _core
from sortsplit._arguments import (
    PathLike,
    Size,
    SortSpec,
    StorageOptions,
    TimeUnit,
    path_text,
    place,
)
from sortsplit._arrow import Data, as_arrow
from sortsplit._metadata import SplitMetadata
from sortsplit._options import WriteOptions
from sortsplit._schema import SortSchema


def timeseries_id(
    data: Data, *, tags: Iterable[str] | None = None, time_column: str | None = None
) -> "pa.Int64Array":
    """Each row's series hash, bit for bit as Quickwit computes it.

    It covers ``metric_name``, ``metric_type`` and the tags: string columns, entries of string maps
    and, where there is a ``value`` column, integer and boolean columns. ``tags`` replaces that
    choice. An existing ``timeseries_id`` column is ignored.
    """
    return _core.timeseries_id(as_arrow(data), time_column, tags)


def sort_indices(
    data: Data,
    schema: SortSchema | str,
    *,
    tags: Iterable[str] | None = None,
    time_column: str | None = None,
) -> NDArray[np.int64]:
    """The row numbers in the order of ``schema``. The sort is stable, and nulls come last."""
    spec = SortSpec(schema=SortSchema(schema), time_column=time_column, time_unit=None, tags=tags)
    return _core.sort_indices(as_arrow(data), spec)


def sort(
    data: Data,
    schema: SortSchema | str,
    *,
    tags: Iterable[str] | None = None,
    time_column: str | None = None,
) -> pa.Table:
    """The rows in the order of ``schema``, with ``timeseries_id`` appended if it names one.

    Columns keep their types, but run-end strings become dictionaries, and nested columns take the
    types that a split stores.
    """
    spec = SortSpec(schema=SortSchema(schema), time_column=time_column, time_unit=None, tags=tags)
    return _core.sort(as_arrow(data), spec)


def write_split(
    data: Data,
    path: PathLike,
    schema: SortSchema | str,
    *,
    options: WriteOptions | None = None,
    overwrite: bool = False,
    tags: Iterable[str] | None = None,
    time_column: str | None = None,
    time_unit: TimeUnit | None = None,
    memory_limit: Size = "2GiB",
    storage_options: StorageOptions | None = None,
) -> SplitMetadata:
    """Sort ``data`` and write it as one Parquet file, atomically and durably.

    ``path`` is a file or URL, or a folder, in which the split is named by its id. A stream that
    does not fit ``memory_limit`` is sorted in runs on disk; a table in memory is never spilled.

    Args:
        data: A table or a stream.
        schema: The order of the rows.
        options: The codec, the effort, and other choices of encoding.
        overwrite: Replace a file that exists.
        tags: The columns and map keys that identify a series, in place of the default choice.
        time_column: The time column, if it is not found by itself.
        time_unit: The unit of integer times, if their size does not show it.
        memory_limit: Runs past it go beside a local ``path``, or else to the temporary folder.
        storage_options: Settings of the object store.

    Raises:
        AlreadyExistsError: The file exists, and ``overwrite`` is false.
        SchemaError: The schema does not parse, or names a column that has no order.
        DataError: The table cannot be stored. No file is left, whatever the error.
    """
    order, to = SortSchema(schema), place(path, storage_options)
    spec = SortSpec(schema=order, time_column=time_column, time_unit=time_unit, tags=tags)
    return SplitMetadata(
        _core.write_split(as_arrow(data), to, spec, options, bool(overwrite), memory_limit)
    )


def read_metadata(
    path: PathLike, *, storage_options: StorageOptions | None = None
) -> SplitMetadata:
    """What :func:`write_split` returned, from the footer alone. It reads Quickwit's splits too."""
    return SplitMetadata(_core.read_metadata(place(path, storage_options)))


@dataclass(frozen=True)
class Verification:
    """What :func:`verify` found. It is true if the split is sound."""

    path: str
    problems: list[str]

    @property
    def ok(self) -> bool:
        """Whether there is no problem."""
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n  ".join([f"{self.path}: {'ok' if self.ok else 'FAILED'}", *self.problems])


def verify(path: PathLike, *, storage_options: StorageOptions | None = None) -> Verification:
    """Check a split's order, statistics, page index and footer against its rows.

    Damage is reported in ``problems``. Only a file that cannot be fetched, or has a newer format,
    raises.

    It decodes every page, and holds a column chunk per thread in memory.
    """
    return Verification(path_text(path), _core.verify(place(path, storage_options)))
