"""The arguments that many calls share, in the forms that the core reads and checks."""

import os
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from sortsplit._schema import SortSchema
from sortsplit.errors import ArgumentError, SelectorError

Duration: TypeAlias = timedelta | int | str
"""Whole seconds, or text such as ``"15m"`` or ``"1h30m"``."""
PathLike: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | str
"""Bytes, or text such as ``"2GiB"`` or ``"500 MB"``."""
StorageOptions: TypeAlias = Mapping[str, str | int | bool]
Time: TypeAlias = date | np.datetime64 | str | float
TimeUnit: TypeAlias = Literal["s", "ms", "us", "ns"]


class Place(TypedDict):
    """A path or URL, with the settings of its object store."""

    location: str
    storage_options: dict[str, str]


class Rows(TypedDict, total=False):
    """Which rows are meant. ``start`` is inclusive and ``end`` exclusive."""

    selector: str | None
    start: Time | None
    end: Time | None


class SortSpec(TypedDict):
    """A sort schema, and how to read the table that it is applied to."""

    schema: SortSchema
    time_column: str | None
    time_unit: TimeUnit | None
    tags: Iterable[str] | None


def place(path: PathLike, storage_options: StorageOptions | None) -> Place:
    """Where a file or an index is."""
    return Place(location=path_text(path), storage_options=storage_settings(storage_options))


def rows(selector: str | None, start: Time | None = None, end: Time | None = None) -> Rows:
    """Which rows a query means."""
    if not isinstance(selector, str | None):
        raise SelectorError(f"a selector is text such as 'cpu{{host=\"a\"}}', not {selector!r}")
    return Rows(selector=selector, start=start, end=end)


def storage_settings(options: StorageOptions | None) -> dict[str, str]:
    """The settings of an object store, all as text."""
    if not isinstance(options, Mapping | None):
        # The value is not shown, since it may hold a secret.
        raise ArgumentError(
            'storage_options is not a dict; give one such as {"region": "eu-west-1"}'
        )
    pairs = (options or {}).items()
    return {str(k): str(v).lower() if isinstance(v, bool) else str(v) for k, v in pairs}


def path_text(path: PathLike) -> str:
    """A path or URL as text."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(
            f"a value of type {type(path).__name__} is not a path; give a path or a URL as text"
        )
    return os.path.expanduser(os.fsdecode(path))
