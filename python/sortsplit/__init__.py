"""Sorted, self-describing Parquet splits for telemetry."""

# ruff: noqa: F401, F403
from sortsplit._backfill import *
from sortsplit._core import __version__, set_threads
from sortsplit._fanout import *
from sortsplit._index import *
from sortsplit._metadata import ColumnSummary, SplitMetadata
from sortsplit._options import WriteOptions
from sortsplit._read import *
from sortsplit._remote import *
from sortsplit._sample import sample_metrics
from sortsplit._schema import LOGS, METRICS, TRACES, SchemaColumn, SortSchema
from sortsplit._source import *
from sortsplit._split import *
from sortsplit._study import *
from sortsplit.errors import *
