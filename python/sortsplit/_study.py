"""The compression study: what sort schemas do to a table's size and to its queries."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, Unpack

from sortsplit import _core
from sortsplit._arguments import Size, StorageOptions, Time, TimeUnit
from sortsplit._arrow import Data, as_arrow
from sortsplit._options import WriteOptions
from sortsplit._remote import RemoteRead
from sortsplit._schema import SortSchema
from sortsplit._source import ReadingOptions, Sources, is_source, read_source
from sortsplit._study_figures import Figures
from sortsplit._study_result import Study
from sortsplit._values import plain
from sortsplit.errors import ArgumentError

MEMORY_LIMIT = "2GiB"


class StudyQuery(TypedDict, total=False):
    """A query with more than a selector. The keys are those of ``read_split``."""

    selector: str | None
    start: Time | None
    end: Time | None
    columns: Iterable[str] | None


class StudyRequest(TypedDict):
    """The arguments of :func:`study` that the core reads."""

    schemas: list[SortSchema]
    queries: list[StudyQuery]
    options: WriteOptions | None
    time_column: str | None
    time_unit: TimeUnit | None
    tags: list[str] | None
    max_rows: int | None
    memory_limit: Size


def study(
    data: Data | Sources,
    schemas: Iterable[SortSchema | str] | SortSchema | str | None = None,
    *,
    queries: Iterable[str | StudyQuery] | str | StudyQuery = (),
    options: WriteOptions | None = None,
    tags: Iterable[str] | None = None,
    max_rows: int | None = None,
    memory_limit: Size = MEMORY_LIMIT,
    storage_options: StorageOptions | None = None,
    **reading: Unpack[ReadingOptions],
) -> Study:
    """Write ``data`` in several orders and compare the files.

    Args:
        data: A table, a stream, a ``RemoteRead``, or files, folders, globs and URLs of any size.
        schemas: The candidates. With none, the study searches for the best.
        queries: Selectors, or dicts of ``selector``, ``start``, ``end`` and ``columns``. The bytes
            that they read count towards which candidate is best.
        options: How every candidate is written.
        tags: The columns that identify a series, and that a search may sort by.
        max_rows: For a quick look: longer input is sampled, and its figures are rough estimates.
        memory_limit: Files and streams that need more are sorted in a temporary folder.
        storage_options: Settings of the object store.
        reading: ``time_column`` and ``time_unit``, and for files and servers the other
            ``ReadingOptions``.

    Raises:
        ArgumentError: A schema or query does not parse, or names a column that the data lacks.
            No rows have been read by then.
    """
    candidates = _schemas(schemas)
    asked = [_query(query) for query in _listed(queries, str | Mapping)]
    request = StudyRequest(
        schemas=candidates,
        queries=asked,
        options=options,
        time_column=named if isinstance(named := reading.get("time_column"), str) else None,
        time_unit=reading.get("time_unit"),
        tags=plain(tags),
        max_rows=max_rows,
        memory_limit=memory_limit,
    )
    _core.check_study(request)
    source: Any = data
    if is_source(source) or isinstance(source, RemoteRead):
        spelling = candidates[0] if candidates else None
        source = read_source(
            source, schema=spelling, dictionaries=True, storage_options=storage_options, **reading
        )
    elif unused := sorted(reading.keys() - {"time_column", "time_unit"}):
        raise ArgumentError(f"{unused[0]}= is no option of study() for a table; leave it out")
    report = _core.study(as_arrow(source), request)
    return Study(**Figures.fields_of(report, tuple(map(_describe, asked))))


def _listed(given: Any, single: Any) -> list[Any]:
    is_one = isinstance(given, single) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _schemas(given: object) -> list[SortSchema]:
    schemas = list(dict.fromkeys(map(SortSchema, _listed(given, str))))
    if given is not None and not schemas:
        raise ArgumentError("schemas is empty; give at least one, or None to search")
    return schemas


def _query(query: Any) -> Any:
    """The core reads a query twice, so its columns must not stay an iterator."""
    parts = query if isinstance(query, Mapping) else {"selector": query}
    return {name: plain(value) for name, value in parts.items()}


def _describe(query: Mapping[str, Any]) -> str:
    words = [query.get("selector") or "{}"]
    words += [f"{word} {query[key]}" for key, word in _ENDS.items() if query.get(key) is not None]
    if query.get("columns") is not None:
        words.append(f"({', '.join(_listed(query['columns'], str))})")
    return " ".join(words)


_ENDS = {"start": "from", "end": "until"}
