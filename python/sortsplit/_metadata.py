"""What is known of a split without reading its rows."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

from sortsplit import _core
from sortsplit._display import html_table, size_text, text_table
from sortsplit._feedback import warn
from sortsplit._schema import SortSchema
from sortsplit._values import EPOCH

Value: TypeAlias = str | int | float | bool | None
_T = TypeVar("_T")


@dataclass(frozen=True)
class ColumnSummary:
    """One column of a split. ``null_count`` is None for nested columns."""

    name: str
    type: str
    size_bytes: int
    encoding: str
    null_count: int | None


class _Field(Generic[_T]):
    """A read-only attribute from the core's metadata. Lists are copied."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, split: "SplitMetadata | None", owner: type) -> _T:
        value: Any = self if split is None else split._fields.get(self._name, "")
        found: Any = list(value) if isinstance(value, list) else value
        return found  # type: ignore[no-any-return]

    def __set__(self, split: "SplitMetadata", value: _T) -> None:
        raise AttributeError(f"{self._name} is read-only")


class SplitMetadata:
    """What a split's footer says of it.

    ``min_values``, ``max_values``, ``regexes`` and ``null_counts`` have one slot per schema column,
    metadata-only ones included, in the JSON forms of the footer. None means unknown.
    """

    path = _Field[str]()
    split_id = _Field[str]()
    format_version = _Field[int]()
    layout = _Field[str]()
    num_rows = _Field[int]()
    size_bytes = _Field[int]()
    min_values = _Field[list[Value]]()
    max_values = _Field[list[Value]]()
    regexes = _Field[list[str | None]]()
    null_counts = _Field[list[int]]()
    first_key = _Field[list[Value]]()
    """The values of the sort columns in the first row."""
    last_key = _Field[list[Value]]()
    """The same in the last row."""

    def __init__(self, inner: _core.Split) -> None:
        self._inner = inner

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    @cached_property
    def sort_schema(self) -> SortSchema:
        """The order of its rows."""
        return SortSchema(self._fields["sort_schema"])

    @property
    def missing_columns(self) -> list[str]:
        """The schema's columns that the table lacked."""
        return self._inner.missing_columns()

    @property
    def columns(self) -> list[ColumnSummary]:
        """Type, bytes, encoding and nulls of every column, in file order."""
        return self._inner.columns()

    @property
    def time_column(self) -> str | None:
        """The name of the time column, if it has one."""
        return str(self._fields["time"]["column"]) if self._fields["time"] else None

    @property
    def time_range(self) -> tuple[datetime, datetime] | None:
        """The earliest and latest time, rounded outwards to microseconds.

        None where it is unknown, or outside the years 1 to 9999. ``to_dict()["time"]`` is exact.
        """
        nanos = self._inner.time_range_nanos()
        if nanos is None:
            return None
        low, high = nanos[0] // 1000, -(-nanos[1] // 1000)
        try:
            return EPOCH + timedelta(microseconds=low), EPOCH + timedelta(microseconds=high)
        except OverflowError:
            return None

    def to_dict(self) -> dict[str, Any]:
        """Everything, in types that JSON holds."""
        return self._inner.to_dict()

    def to_quickwit(self, index_uid: str) -> dict[str, Any]:
        """The JSON that Quickwit's metastore stages, for a split in the Quickwit layout.

        ``index_uid`` is ``<index id>:<ULID>``. The split is marked immature, so it gets compacted.
        """
        staged: dict[str, Any] = self._inner.to_quickwit(index_uid)
        if self.path and not self.path.endswith(staged["parquet_file"]):
            warn(f"Quickwit will look for {staged['parquet_file']}; rename {self.path} to that")
        return staged

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SplitMetadata) and self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self.split_id)

    def __repr__(self) -> str:
        return (
            f"SplitMetadata(path={self.path!r}, num_rows={self.num_rows}, "
            f"size_bytes={self.size_bytes}, sort_schema={str(self.sort_schema)!r})"
        )

    def __str__(self) -> str:
        return "\n\n".join(text_table(rows, header) for header, rows in self._tables())

    def _repr_html_(self) -> str:
        return "".join(html_table(rows, header) for header, rows in self._tables())

    def _slot_names(self) -> list[str]:
        schema = self.sort_schema
        return [column.name for column in schema.sort_columns + schema.metadata_columns]

    def _tables(self) -> list[tuple[tuple[str, ...], list[tuple[object, ...]]]]:
        per_row = f" ({self.size_bytes / self.num_rows:.2f} bytes per row)" if self.num_rows else ""
        facts: list[tuple[object, ...]] = [
            ("path", self.path),
            ("split id", self.split_id),
            ("sort schema", self.sort_schema),
            ("rows", f"{self.num_rows:,}"),
            ("size", size_text(self.size_bytes) + per_row),
        ]
        if self.time_range:
            facts.append(("time", " to ".join(time.isoformat(" ") for time in self.time_range)))
        if self.missing_columns:
            facts.append(("missing", ", ".join(self.missing_columns)))
        slots = zip(self._slot_names(), self.min_values, self.max_values, self.regexes, strict=True)
        bounds = [tuple(map(_shortened, slot)) for slot in slots if slot[1] is not None]
        columns: list[tuple[object, ...]] = [
            (c.name, _shortened(c.type), c.encoding, size_text(c.size_bytes), c.null_count)
            for c in self.columns
        ]
        return [
            ((), facts),
            (("schema column", "min", "max", "regex"), bounds),
            (("column", "type", "encoding", "size", "nulls"), columns),
        ]


def _shortened(value: object, length: int = 48) -> object:
    return value[: length - 1] + "…" if isinstance(value, str) and len(value) > length else value
