"""Every exception and warning that sortsplit raises."""


class SortsplitError(Exception):
    """The base of every error."""


class ArgumentError(SortsplitError, ValueError):
    """An argument or option has a value that cannot be used."""


class SchemaError(ArgumentError):
    """A sort schema does not parse, or does not fit the table."""


class SelectorError(ArgumentError):
    """A series selector does not parse."""


class DataError(SortsplitError, ValueError):
    """A table holds something that cannot be sorted or stored."""


class UnsupportedInputError(DataError, TypeError):
    """The object given as data is not a table."""


class SourceError(DataError):
    """An input file has a record that cannot be read."""


class LimitError(DataError):
    """Input is past a documented limit."""


class DuplicateSampleError(DataError):
    """A series has two values at one time."""


class TooOldSampleError(DataError):
    """A sample is older than the index accepts."""


class OutOfOrderSampleError(DataError):
    """A receiver already holds a later sample of the series."""


class OutOfBoundsError(DataError):
    """A sample lies outside the time that a receiver accepts."""


class StorageError(SortsplitError, OSError):
    """A disk or object store failed."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file, folder or index does not exist."""


class AlreadyExistsError(StorageError, FileExistsError):
    """A file or index exists and would be replaced."""


class CorruptFileError(SortsplitError):
    """Stored bytes are damaged, or are not what they claim to be."""


class VersionError(SortsplitError):
    """Stored data has a newer format than this release knows."""


class MetastoreError(SortsplitError):
    """The metastore's database failed."""


class ConflictError(SortsplitError):
    """A commit contradicts an earlier one."""


class RemoteError(SortsplitError):
    """A server refused a request."""


class UnavailableError(RemoteError):
    """A remote call kept failing in a way that may pass; the same call may succeed later."""


class DeliveryError(SortsplitError):
    """A destination has not acknowledged what it is owed."""


class InternalError(SortsplitError):
    """A fault in sortsplit itself."""


class SortsplitWarning(UserWarning):
    """The call worked, but something looks like a mistake."""
