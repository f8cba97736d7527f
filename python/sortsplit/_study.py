"""The compression study: which sort schema an index should use, and what that will save."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict, Unpack

from sortsplit import _core
from sortsplit._arguments import Duration, Size, StorageOptions, Time, TimeUnit
from sortsplit._arrow import Data, as_arrow
from sortsplit._index import Index
from sortsplit._options import WriteOptions
from sortsplit._remote import RemoteRead
from sortsplit._schema import SortSchema
from sortsplit._source import ReadingOptions, Sources, is_source, listed, read_source
from sortsplit._study_figures import AskedQuery, Figures
from sortsplit._study_result import Study
from sortsplit._values import plain
from sortsplit.errors import ArgumentError, NotFoundError, StorageError

MEMORY_LIMIT = "2GiB"
_NAMED_SOURCES = 3


class StudyQuery(TypedDict, total=False):
    """A query with more than a selector. The first four keys are those of ``Index.scan``."""

    selector: str | None
    start: Time | None
    end: Time | None
    columns: Iterable[str] | None
    name: str | None
    """What the report calls it."""
    weight: float | None
    """How much it counts beside the others, such as how often it runs; 1 by default."""


class StudyRequest(TypedDict):
    """The arguments of :func:`study` that the core reads."""

    schemas: list[SortSchema]
    queries: list[StudyQuery]
    window: list[Duration]
    options: list[WriteOptions]
    nodes: int
    target_split_size: Size | None
    time_column: str | None
    time_unit: TimeUnit | None
    tags: list[str] | None
    max_rows: int | None
    memory_limit: Size


def study(
    data: Data | Sources | Index,
    schemas: Iterable[SortSchema | str] | SortSchema | str | None = None,
    *,
    queries: Iterable[str | StudyQuery] | str | StudyQuery = (),
    window: Iterable[Duration | None] | Duration | Literal["auto"] | None = "auto",
    nodes: int = 1,
    options: Iterable[WriteOptions] | WriteOptions | None = None,
    target_split_size: Size | None = None,
    tags: Iterable[str] | None = None,
    max_rows: int | None = None,
    memory_limit: Size = MEMORY_LIMIT,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> Study:
    """Store ``data`` as an index would, in several orders, and compare the results.

    An index does not remember the order in which rows arrived, so its unsorted baselines are in
    order of time.

    Args:
        data: A table, a stream, a ``RemoteRead``, or files, folders, globs and URLs of any size.
            Or an ``Index``, whose settings are then the defaults.
        schemas: The candidates. With none, the study searches for the best.
        queries: Selectors or :class:`StudyQuery` dicts. The bytes that they read count towards
            which candidate is best. With none, the usual ones are assumed, and weigh little.
        window: As in ``Index.create``, or a list to compare. None is one file.
        nodes: How many writers the rows are dealt to in turn, as by a load balancer. Each writes a
            split for each window, and the report gives the bytes before and after compaction.
        options: How the splits are written, or a list to compare.
        target_split_size: As in ``Index.create``.
        tags: The columns that identify a series, and that a search may sort by.
        max_rows: Of longer input, only whole windows with about this many rows are measured, and
            the figures are estimates. By default 50 million, or a tenth if that is more.
        memory_limit: The rows of files, streams and indexes that need more go to a temporary file.
        storage_options: Settings of the object store.
        reading: ``time_column`` and ``time_unit``, and for files and servers the other
            ``ReadingOptions``.

    Raises:
        ArgumentError: A schema or query does not parse, or names a column that the data lacks.
    """
    candidates = _schemas(schemas)
    asked = [_query(query) for query in _listed(queries, str | Mapping)]
    time_column = reading.get("time_column")
    request = StudyRequest(
        schemas=candidates,
        queries=asked,
        window=_windows(window),
        options=_several("options", options, Mapping),
        nodes=nodes,
        target_split_size=target_split_size,
        # Several columns are joined into one, which is then found by itself.
        time_column=None if isinstance(time_column, list | tuple) else plain(time_column),
        time_unit=reading.get("time_unit"),
        tags=plain(tags),
        max_rows=max_rows,
        memory_limit=memory_limit,
    )
    _core.check_study(request)
    source: Any = index_at(data, None, storage_options) or data
    flags: tuple[str, ...] = ()
    if isinstance(source, Index):
        if unused := sorted(reading.keys() | ({"tags"} if tags else set())):
            raise ArgumentError(f"{unused[0]}= is no option of study() for an index; leave it out")
        name, (report, best) = source.location, _core.study_index(source._inner, request)
        if source._inner.address()[1]:
            flags = ("--metastore", source.describe()["metastore"])
    else:
        name = "a table"
        if is_source(source) or isinstance(source, RemoteRead):
            name, spelling = _name(source), candidates[0] if candidates else None
            storage = storage_options
            source = read_source(
                source, schema=spelling, dictionaries=True, storage_options=storage, **reading
            )
        elif unused := sorted(reading.keys() - {"time_column", "time_unit"}):
            raise ArgumentError(f"{unused[0]}= is no option of study() for a table; leave it out")
        report, best = _core.study(as_arrow(source), request)
    fields = Figures.fields_of(report, [_described(query) for query in asked], nodes)
    return Study(**fields, source=name, place_flags=flags, _best_layout=best)


def index_at(data: object, metastore: str | None, storage: StorageOptions | None) -> Index | None:
    """The index that a lone path or URL names, if it does."""
    paths = listed(data) if is_source(data) else []
    try:
        if len(paths) == 1:
            return Index.open(paths[0], metastore=metastore, storage_options=storage)
    except (NotFoundError, StorageError, ArgumentError):
        # Whatever is wrong with the place, reading it as files will say so.
        pass
    return None


def _listed(given: Any, single: Any) -> list[Any]:
    is_one = isinstance(given, single) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _several(name: str, given: Any, single: Any) -> list[Any]:
    """One value or several. None leaves the choice to the core, and an empty list is a mistake."""
    found = _listed(given, str | single)
    if given is not None and not found:
        raise ArgumentError(f"{name} is empty; give at least one, or leave it out")
    return found


def _windows(given: Any) -> list[Any]:
    if isinstance(given, str) and given == "auto":
        return []
    windows = [None] if given is None else _several("window", given, bytes)
    return ["none" if window is None else window for window in windows]


def _schemas(given: object) -> list[SortSchema]:
    schemas = list(dict.fromkeys(map(SortSchema, _listed(given, str))))
    if given is not None and not schemas:
        raise ArgumentError("schemas is empty; give at least one, or None to search")
    return schemas


def _query(query: Any) -> Any:
    """The core reads a query twice, so its columns must not stay an iterator."""
    parts = query if isinstance(query, Mapping) else {"selector": query}
    return {name: plain(value) for name, value in parts.items()}


def _described(query: Mapping[str, Any]) -> AskedQuery:
    words = [query.get("selector") or "{}"]
    ends = {"start": "from", "end": "until"}
    words += [f"{word} {query[key]}" for key, word in ends.items() if query.get(key) is not None]
    if query.get("columns") is not None:
        words.append(f"({', '.join(_listed(query['columns'], str))})")
    return AskedQuery(" ".join(words), query.get("name"), float(query.get("weight") or 1))


def _name(source: Any) -> str:
    """What a report calls files or a server. Neither kind of name can hold credentials."""
    if isinstance(source, RemoteRead):
        return repr(source)
    names = [os.fsdecode(path) for path in listed(source)]
    more = len(names) - _NAMED_SOURCES
    return ", ".join(names[:_NAMED_SOURCES]) + (f" and {more:,} more" if more > 0 else "")
