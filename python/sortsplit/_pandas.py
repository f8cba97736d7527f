"""A pandas frame as the Arrow table that holds the same rows."""

import contextlib
import sys
from typing import Any

import numpy as np
import pyarrow as pa

_TAGS = pa.map_(pa.string(), pa.string())


def from_pandas(frame: Any) -> pa.Table:
    """Unlike pyarrow's own conversion, this keeps maps, and NaN as a sample's value."""
    frame, preserve_index = _with_index_as_columns(frame)
    exact = {}
    for position, (name, column) in enumerate(frame.items()):
        if name == "value" and column.dtype in (np.float32, np.float64):
            # A stale marker is a NaN with particular bits, which this does not touch.
            exact[position] = pa.array(column.to_numpy(), from_pandas=False)
        elif column.dtype == object and (maps := _maps(column)) is not None:
            exact[position] = maps
            frame = frame.copy(deep=False)
            frame.isetitem(position, None)
    table = pa.Table.from_pandas(frame, preserve_index=preserve_index)
    for position, array in exact.items():
        table = table.set_column(position, table.field(position).name, array)
    return table


def _maps(column: Any) -> Any:
    """The column as maps, if it holds lists of (key, value) tuples or dicts of text. pyarrow gives
    pandas a map in either form, but would read them back as lists and as structs."""
    cells = column.to_numpy()
    filled = (cell for cell in cells if cell is not None and not isinstance(cell, float))
    first: Any = next((cell for cell in filled if not isinstance(cell, list) or cell), None)
    is_pairs = isinstance(first, list) and isinstance(first[0], tuple) and len(first[0]) == 2
    if not (isinstance(first, dict) or (is_pairs and isinstance(first[0][0], str))):
        return None
    with contextlib.suppress(pa.ArrowException):
        return pa.array(cells, _TAGS, from_pandas=True)
    if not is_pairs:
        return None
    values = [value for cell in column.dropna() for _, value in cell]
    return pa.array(cells, pa.map_(pa.string(), pa.array(values).type), from_pandas=True)


def _with_index_as_columns(frame: Any) -> tuple[Any, bool | None]:
    """Named and datetime index levels become columns. Also gives pyarrow's ``preserve_index`` for
    the other levels, of which unnamed row numbers are not data."""
    index = frame.index
    if index.names == [None] and index.dtype.kind == "M":
        taken = {"timestamp", "timestamp_secs"} & set(frame.columns)
        frame = frame.rename_axis("index" if taken else "timestamp")
    named = [name for name in frame.index.names if name is not None]
    for name in set(named) & set(frame.columns):
        if not frame.index.get_level_values(name).equals(sys.modules["pandas"].Index(frame[name])):
            raise ValueError(f'the index and a column are both named "{name}"; rename one')
    kept = [name for name in named if name not in frame.columns]
    if kept:
        frame = frame.reset_index(level=kept)
    numbered = index.nlevels == 1 and index.dtype.kind in "iu"
    unnamed = None in frame.index.names and not numbered
    return frame, None if unnamed else False
