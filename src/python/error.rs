//! The one place where errors become exceptions.

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::Error;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let class = match error {
            Error::Schema(_) | Error::Rejected(_) => "SchemaError",
            Error::Selector(_) => "SelectorError",
            Error::Argument(_) => "ArgumentError",
            Error::Data(_) => "DataError",
            Error::Limit(_) => "LimitError",
            Error::NotFound(_) => "NotFoundError",
            Error::AlreadyExists(_) | Error::CheckpointKnown(_) => "AlreadyExistsError",
            Error::Storage(_) => "StorageError",
            Error::Corrupt(_) => "CorruptFileError",
            Error::Version(_) => "VersionError",
            Error::Source(_) => "SourceError",
            Error::Metastore(_) => "MetastoreError",
            Error::Conflict(_) | Error::Busy(_) => "ConflictError",
            Error::DuplicateSample(_) => "DuplicateSampleError",
            Error::TooOldSample(_) => "TooOldSampleError",
            Error::OutOfOrderSample(_) => "OutOfOrderSampleError",
            Error::OutOfBounds(_) => "OutOfBoundsError",
            Error::Remote(_) => "RemoteError",
            Error::Delivery(_) => "DeliveryError",
            Error::Transient { .. } => "UnavailableError",
            Error::Internal(_) => "InternalError",
            Error::Interrupted => return PyKeyboardInterrupt::new_err(()),
            Error::External(cause) => match cause.downcast::<Self>() {
                Ok(original) => return *original,
                Err(_) => "SortsplitError",
            },
        };
        Python::attach(|py| {
            let exception = py
                .import("sortsplit.errors")?
                .getattr(class)?
                .call1((message,))?;
            Ok(Self::from_value(exception))
        })
        .unwrap_or_else(|failure: Self| failure)
    }
}

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::External(Box::new(error))
    }
}
