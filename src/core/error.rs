//! The one error type. A message names the thing, the bad value and the way out.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Only [`Error::Transient`] is worth a retry.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A sort schema does not parse, or does not fit the table.
    #[error("{0}")]
    Schema(String),
    /// A series selector does not parse.
    #[error("{0}")]
    Selector(String),
    /// An argument or option has a value that cannot be used.
    #[error("{0}")]
    Argument(String),
    /// A table holds something that cannot be sorted or stored.
    #[error("{0}")]
    Data(String),
    /// Input is past a documented limit.
    #[error("{0}")]
    Limit(String),
    /// A file, folder or index does not exist.
    #[error("{0}")]
    NotFound(String),
    /// A file or index exists and would be replaced.
    #[error("{0}")]
    AlreadyExists(String),
    /// A commit would record a checkpoint that the index already has.
    #[error("{0}")]
    CheckpointKnown(String),
    /// A disk or object store failed for good.
    #[error("{0}")]
    Storage(String),
    /// Stored bytes are damaged, or are not what they claim to be.
    #[error("{0}")]
    Corrupt(String),
    /// Stored data has a newer format than this release knows.
    #[error("{0}")]
    Version(String),
    /// An input file has a record that cannot be read.
    #[error("{0}")]
    Source(String),
    /// The metastore's database failed.
    #[error("{0}")]
    Metastore(String),
    /// A commit contradicts an earlier one.
    #[error("{0}")]
    Conflict(String),
    /// Another process has held a lock of the metastore for too long.
    #[error("{0}")]
    Busy(String),
    /// An index will not take another's splits, as their columns, window or layout do not fit.
    #[error("{0}")]
    Rejected(String),
    /// A series has two values at one time.
    #[error("{0}")]
    DuplicateSample(String),
    /// A sample is older than the index accepts.
    #[error("{0}")]
    TooOldSample(String),
    /// A receiver already holds a later sample of the series.
    #[error("{0}")]
    OutOfOrderSample(String),
    /// A sample lies outside the time that a receiver accepts.
    #[error("{0}")]
    OutOfBounds(String),
    /// A server refused a request for good.
    #[error("{0}")]
    Remote(String),
    /// A destination has not acknowledged what it is owed.
    #[error("{0}")]
    Delivery(String),
    /// A remote call failed in a way that may pass.
    #[error("{message}")]
    Transient {
        /// What failed.
        message: String,
        /// How long the server asked us to wait.
        retry_after: Option<Duration>,
    },
    /// The caller asked the job to stop.
    #[error("interrupted")]
    Interrupted,
    /// The caller's own code failed, such as the producer of a stream.
    #[error("{0}")]
    External(Box<dyn StdError + Send + Sync>),
    /// A fault in this library.
    #[error("internal error in sortsplit, please report it: {0}")]
    Internal(String),
}

impl Error {
    /// Classifies an I/O failure. `what` names the file or the action.
    pub fn io(what: impl Display, error: io::Error) -> Self {
        Self::from(error).context(what)
    }

    /// Puts `what` in front of the message, unless the message names it already.
    #[must_use]
    pub fn context(mut self, what: impl Display) -> Self {
        let what = what.to_string();
        if let Some(message) = self.message_mut()
            && !message.contains(&what)
        {
            *message = format!("{what}: {message}");
        }
        self
    }

    /// Marks a failure met while decoding the file `what`: what the decoders call bad data is
    /// damage there. Failures of the storage itself keep their kind.
    #[must_use]
    pub fn in_file(self, what: impl Display) -> Self {
        match self {
            Self::Data(cause) => {
                Self::Corrupt(format!("{what} is damaged or is not Parquet: {cause}"))
            }
            other => other.context(what),
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Transient { .. })
    }

    fn message_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Schema(message)
            | Self::Selector(message)
            | Self::Argument(message)
            | Self::Data(message)
            | Self::Limit(message)
            | Self::NotFound(message)
            | Self::AlreadyExists(message)
            | Self::CheckpointKnown(message)
            | Self::Storage(message)
            | Self::Corrupt(message)
            | Self::Version(message)
            | Self::Source(message)
            | Self::Metastore(message)
            | Self::Conflict(message)
            | Self::Busy(message)
            | Self::Rejected(message)
            | Self::DuplicateSample(message)
            | Self::TooOldSample(message)
            | Self::OutOfOrderSample(message)
            | Self::OutOfBounds(message)
            | Self::Remote(message)
            | Self::Delivery(message)
            | Self::Transient { message, .. }
            | Self::Internal(message) => Some(message),
            Self::Interrupted | Self::External(_) => None,
        }
    }

    /// Recovers an error that travelled through another library's error type.
    fn unboxed(error: Box<dyn StdError + Send + Sync>) -> Self {
        Err(error)
            .or_else(|other| other.downcast::<Self>().map(|ours| *ours))
            .or_else(|other| other.downcast::<io::Error>().map(|io| (*io).into()))
            .or_else(|other| other.downcast::<ArrowError>().map(|e| (*e).into()))
            .or_else(|other| other.downcast::<ParquetError>().map(|e| (*e).into()))
            .unwrap_or_else(|other| Self::Data(other.to_string()))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| {
            let message = error.to_string();
            match error.kind() {
                io::ErrorKind::NotFound => Self::NotFound(message),
                io::ErrorKind::AlreadyExists => Self::AlreadyExists(message),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    Self::Storage(format!("{message}; free some space, and try again"))
                }
                // Decompressors report bad bytes so.
                io::ErrorKind::InvalidData
                | io::ErrorKind::InvalidInput
                | io::ErrorKind::UnexpectedEof
                | io::ErrorKind::Other
                    if error.raw_os_error().is_none() =>
                {
                    Self::Data(message)
                }
                _ => Self::Storage(message),
            }
        })
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => Self::unboxed(inner),
            ArrowError::IoError(_, inner) => inner.into(),
            other => Self::Data(other.to_string()),
        }
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(inner) => Self::unboxed(inner),
            other => Self::Data(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

impl From<Error> for ParquetError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
