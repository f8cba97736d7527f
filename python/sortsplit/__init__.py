"""Sorted, self-describing Parquet splits for telemetry."""

import importlib

# A module is loaded when one of its names is first used, so a script pays only for what it calls.
# Type checkers read __init__.pyi.
_NAMES = {
    "_accounts": ["Account", "DeliveryReport"],
    "_appender": ["Appender"],
    "_backfill": ["backfill"],
    "_backfill_report": ["BackfillReport", "SourceReport"],
    "_core": ["__version__", "set_threads"],
    "_fanout": ["Fanout", "Retry"],
    "_index": ["Index"],
    "_index_reports": ["Collected", "Compaction", "Explanation", "SchemaChange"],
    "_metadata": ["ColumnSummary", "SplitMetadata"],
    "_options": ["WriteOptions"],
    "_read": ["ReadStats", "explain_split", "read_split", "scan_split"],
    "_remote": ["RemoteRead", "RemoteWrite"],
    "_sample": ["sample_metrics"],
    "_schema": ["LOGS", "METRICS", "TRACES", "SchemaColumn", "SortSchema"],
    "_series": ["Exemplar", "ExemplarSeries", "Series", "SeriesSet"],
    "_source": ["ReadingOptions", "read_source"],
    "_split": [
        "Verification",
        "read_metadata",
        "sort",
        "sort_indices",
        "timeseries_id",
        "verify",
        "write_split",
    ],
    "_study": ["StudyQuery", "study"],
    "_study_figures": ["Candidate"],
    "_study_result": ["Study"],
    "errors": [
        "AlreadyExistsError",
        "ArgumentError",
        "ConflictError",
        "CorruptFileError",
        "DataError",
        "DeliveryError",
        "DuplicateSampleError",
        "InternalError",
        "LimitError",
        "MetastoreError",
        "NotFoundError",
        "OutOfBoundsError",
        "OutOfOrderSampleError",
        "RemoteError",
        "SchemaError",
        "SelectorError",
        "SortsplitError",
        "SortsplitWarning",
        "SourceError",
        "StorageError",
        "TooOldSampleError",
        "UnavailableError",
        "UnsupportedInputError",
        "VersionError",
    ],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'sortsplit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"sortsplit.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
