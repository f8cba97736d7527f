"""The keyword options of an index's calls. What is left out or None has its default."""

from collections.abc import Iterable
from typing import Literal, TypeAlias, TypedDict

from sortsplit._arguments import Duration, Size, TimeUnit
from sortsplit._options import WriteOptions

Duplicates: TypeAlias = Literal["keep", "drop", "error"]


class IndexOptions(TypedDict, total=False):
    """See :meth:`Index.create`."""

    window: Duration | None
    options: WriteOptions | None
    time_column: str | None
    time_unit: TimeUnit | None
    tags: Iterable[str] | None
    duplicates: Duplicates | None
    max_age: Duration | None
    target_split_size: Size | None


class AppendOptions(TypedDict, total=False):
    """See :meth:`Index.appender`."""

    batch_id: str | int | None
    memory_limit: Size | None
    time_unit: TimeUnit | None


class CompactOptions(TypedDict, total=False):
    """See :meth:`Index.compact`."""

    target_split_size: Size | None
    full: bool
