from sortsplit._accounts import Account as Account, DeliveryReport as DeliveryReport
from sortsplit._appender import Appender as Appender
from sortsplit._backfill import backfill as backfill
from sortsplit._backfill_report import (
    BackfillReport as BackfillReport,
    SourceReport as SourceReport,
)
from sortsplit._core import __version__ as __version__, set_threads as set_threads
from sortsplit._fanout import Fanout as Fanout, Retry as Retry
from sortsplit._index import Index as Index
from sortsplit._index_reports import (
    Collected as Collected,
    Compaction as Compaction,
    Explanation as Explanation,
    SchemaChange as SchemaChange,
)
from sortsplit._metadata import ColumnSummary as ColumnSummary, SplitMetadata as SplitMetadata
from sortsplit._options import WriteOptions as WriteOptions
from sortsplit._read import (
    ReadStats as ReadStats,
    explain_split as explain_split,
    read_split as read_split,
    scan_split as scan_split,
)
from sortsplit._remote import RemoteRead as RemoteRead, RemoteWrite as RemoteWrite
from sortsplit._sample import sample_metrics as sample_metrics
from sortsplit._schema import (
    LOGS as LOGS,
    METRICS as METRICS,
    TRACES as TRACES,
    SchemaColumn as SchemaColumn,
    SortSchema as SortSchema,
)
from sortsplit._series import (
    Exemplar as Exemplar,
    ExemplarSeries as ExemplarSeries,
    Series as Series,
    SeriesSet as SeriesSet,
)
from sortsplit._source import ReadingOptions as ReadingOptions, read_source as read_source
from sortsplit._split import (
    Verification as Verification,
    read_metadata as read_metadata,
    sort as sort,
    sort_indices as sort_indices,
    timeseries_id as timeseries_id,
    verify as verify,
    write_split as write_split,
)
from sortsplit._study import StudyQuery as StudyQuery, study as study
from sortsplit._study_figures import Candidate as Candidate
from sortsplit._study_result import Study as Study
from sortsplit.errors import (
    AlreadyExistsError as AlreadyExistsError,
    ArgumentError as ArgumentError,
    ConflictError as ConflictError,
    CorruptFileError as CorruptFileError,
    DataError as DataError,
    DeliveryError as DeliveryError,
    DuplicateSampleError as DuplicateSampleError,
    InternalError as InternalError,
    LimitError as LimitError,
    MetastoreError as MetastoreError,
    NotFoundError as NotFoundError,
    OutOfBoundsError as OutOfBoundsError,
    OutOfOrderSampleError as OutOfOrderSampleError,
    RemoteError as RemoteError,
    SchemaError as SchemaError,
    SelectorError as SelectorError,
    SortsplitError as SortsplitError,
    SortsplitWarning as SortsplitWarning,
    SourceError as SourceError,
    StorageError as StorageError,
    TooOldSampleError as TooOldSampleError,
    UnavailableError as UnavailableError,
    UnsupportedInputError as UnsupportedInputError,
    VersionError as VersionError,
)
