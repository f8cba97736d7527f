//! The binding of an appender.

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

use crate::index::Appender;
use crate::python::batches::Data;
use crate::python::call::run;
use crate::{Error, Result};

#[pyclass(name = "Appender", module = "sortsplit._core", frozen)]
pub struct PyAppender(Mutex<Option<Appender>>);

fn finished() -> Error {
    Error::Argument("this appender has been committed or rolled back; start a new one".into())
}

impl PyAppender {
    pub(super) fn new(appender: Appender) -> Self {
        Self(Mutex::new(Some(appender)))
    }

    /// Threads take turns, and a waiting one still answers Ctrl-C.
    fn lock(&self, job: &crate::Job) -> Result<MutexGuard<'_, Option<Appender>>> {
        loop {
            match self.0.try_lock_for(std::time::Duration::from_millis(50)) {
                Some(guard) => return Ok(guard),
                None => job.check()?,
            }
        }
    }
}

#[pymethods]
impl PyAppender {
    fn append(&self, py: Python<'_>, data: Data) -> PyResult<()> {
        run(py, |job| {
            let mut guard = self.lock(job)?;
            let appender = guard.as_mut().ok_or_else(finished)?;
            match data.is_stream {
                true => appender.append_stream(data.reader, job),
                false => appender.append(data.into_table(job)?, job),
            }
        })
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        run(py, |job| {
            self.lock(job)?.as_mut().ok_or_else(finished)?.flush(job)
        })
    }

    /// The new splits, the duplicates dropped, and whether the batch was a repeat.
    fn commit(&self, py: Python<'_>) -> PyResult<(Vec<String>, u64, bool)> {
        run(py, |job| {
            let committed = self.lock(job)?.take().ok_or_else(finished)?.commit(job)?;
            Ok((
                super::texts(&committed.splits)?,
                committed.duplicates_dropped,
                committed.repeated,
            ))
        })
    }

    fn rollback(&self, py: Python<'_>) -> PyResult<()> {
        run(py, |job| self.lock(job).map(|mut guard| *guard = None))
    }
}
