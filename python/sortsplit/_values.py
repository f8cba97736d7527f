"""Python's side of the boundary with the core, which calls both functions here.

Arguments go in as plain values, and results come out as the classes that their annotations name.
"""

import dataclasses
import functools
import numbers
import os
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pyarrow as pa

from sortsplit._schema import SortSchema
from sortsplit.errors import InternalError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def plain(value: Any) -> Any:
    """An argument as text, a number, a list or a dict. What has no such form stays as it is."""
    match value:
        case None | str() | int() | float() | list() | dict() | bytes():
            return value
        case SortSchema():
            return str(value)
        case os.PathLike():
            return os.fsdecode(value)
        case timedelta():
            # The unit keeps a duration from passing for a size, or for a time in 1970.
            return f"{value.total_seconds():f}s"
        case np.timedelta64():
            return f"{value / np.timedelta64(1, 's'):f}s"
        case date():
            return value.isoformat()
        case pa.TimestampScalar() if value.is_valid:
            return str(np.datetime64(value.value, value.type.unit))
        case np.datetime64():
            is_coarse = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D", "h", "m")
            return str(value.astype("datetime64[s]") if is_coarse else value)
        case np.generic():
            return value.item()
        case numbers.Real():
            return float(value)
        case tzinfo():
            return str(value).removeprefix("UTC") or "UTC"
        case Mapping():
            return dict(value)
        case Iterable():
            return list(value)
    return vars(value) if dataclasses.is_dataclass(value) else value


def build(name: str, fields: Any) -> Any:
    """The core's result as the class ``module.Class``, or a list of results as a list of them."""
    kind = _class(name)
    return [_built(kind, f) for f in fields] if isinstance(fields, list) else _built(kind, fields)


@functools.cache
def _class(name: str) -> Any:
    return pkgutil.resolve_name(f"sortsplit.{name}")


@functools.cache
def _annotations(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)


def _built(kind: Any, value: Any) -> Any:
    if kind is SortSchema:
        return SortSchema(value)
    if value is None or kind is int or kind is str:
        return value
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType and inner[1:] == (NoneType,):
        return _built(inner[0], value)
    if origin in (list, tuple, Sequence):
        return (list if origin is list else tuple)(_built(inner[0], item) for item in value)
    if is_typeddict(kind) or dataclasses.is_dataclass(kind):
        return _record(kind, value)
    return value


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    hints = _annotations(kind)
    # The core may leave out only a field whose default is None.
    fields = {name: None for name in hints if getattr(kind, name, ...) is None} | fields
    # The core counts the datetime ``x`` in milliseconds since 1970, and calls it ``x_ms``.
    for name, hint in hints.items():
        if hint in (datetime, datetime | None) and f"{name}_ms" in fields:
            ms = fields.pop(f"{name}_ms")
            fields[name] = None if ms is None else EPOCH + timedelta(milliseconds=ms)
    if fields.keys() != hints.keys():
        differing = sorted(fields.keys() ^ hints.keys())
        raise InternalError(f"{kind.__name__} and its Rust type disagree on the fields {differing}")
    fields = {name: _built(hint, fields[name]) for name, hint in hints.items()}
    if is_typeddict(kind):
        return fields
    # The class's own checks are for users' values, and may themselves call the core.
    made = object.__new__(kind)
    vars(made).update(fields)
    return made
