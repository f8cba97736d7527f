from ._accounts import Account as Account, DeliveryReport as DeliveryReport
from ._appender import Appender as Appender
from ._backfill import backfill as backfill
from ._backfill_report import (
    BackfillReport as BackfillReport,
    SourceReport as SourceReport,
)
from ._core import __version__ as __version__, set_threads as set_threads
from ._fanout import Fanout as Fanout, Retry as Retry
from ._history import (
    Commit as Commit,
    IndexVerification as IndexVerification,
    LostSplit as LostSplit,
    Repair as Repair,
)
from ._index import Index as Index
from ._index_reports import (
    Collected as Collected,
    Compaction as Compaction,
    Explanation as Explanation,
    SchemaChange as SchemaChange,
)
from ._mending import Deletion as Deletion, Expiry as Expiry, Rewriting as Rewriting
from ._metadata import ColumnSummary as ColumnSummary, SplitMetadata as SplitMetadata
from ._options import WriteOptions as WriteOptions
from ._quickwit import Quickwit as Quickwit
from ._read import (
    ReadStats as ReadStats,
    explain_split as explain_split,
    read_split as read_split,
    scan_split as scan_split,
)
from ._remote import RemoteRead as RemoteRead, RemoteWrite as RemoteWrite
from ._sample import sample_metrics as sample_metrics
from ._schema import (
    LOGS as LOGS,
    METRICS as METRICS,
    TRACES as TRACES,
    SchemaColumn as SchemaColumn,
    SortSchema as SortSchema,
)
from ._series import (
    Exemplar as Exemplar,
    ExemplarSeries as ExemplarSeries,
    Histogram as Histogram,
    Series as Series,
    SeriesSet as SeriesSet,
)
from ._serve import serve as serve
from ._server import Server as Server
from ._source import (
    ReadingOptions as ReadingOptions,
    read_source as read_source,
    summarize as summarize,
)
from ._sources import LoadedSource as LoadedSource, Unloaded as Unloaded
from ._split import (
    Verification as Verification,
    read_metadata as read_metadata,
    sort as sort,
    sort_indices as sort_indices,
    timeseries_id as timeseries_id,
    verify as verify,
    write_split as write_split,
)
from ._study import StudyQuery as StudyQuery, study as study
from ._study_figures import Candidate as Candidate
from ._study_result import Study as Study
from ._summary import SourceSummary as SourceSummary
from .errors import (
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
