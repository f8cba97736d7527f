//! The binding of an appender.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pyo3::prelude::*;

use crate::fanout::Fanout;
use crate::index::{Appender, Committed};
use crate::python::batches::Data;
use crate::python::call::run;
use crate::python::metadata::PySplit;
use crate::{Error, Result};

#[pyclass(name = "Appender", module = "sortsplit._core", frozen)]
pub struct PyAppender {
    appender: Mutex<Option<Appender>>,
    fanout: Option<Arc<Fanout>>,
    /// What the index stored. It is kept, since a delivery may fail after the commit.
    committed: Mutex<Committed>,
}

fn finished() -> Error {
    Error::Argument("this appender has been committed or rolled back; start a new one".into())
}

impl PyAppender {
    pub(super) fn new(appender: Appender, fanout: Option<Arc<Fanout>>) -> Self {
        Self {
            appender: Mutex::new(Some(appender)),
            fanout,
            committed: Mutex::default(),
        }
    }

    /// Threads take turns, and a waiting one still answers Ctrl-C.
    fn lock(&self, job: &crate::Job) -> Result<MutexGuard<'_, Option<Appender>>> {
        loop {
            match self
                .appender
                .try_lock_for(std::time::Duration::from_millis(50))
            {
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

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        run(py, |job| {
            let committed = self.lock(job)?.take().ok_or_else(finished)?.commit(job)?;
            self.committed.lock().clone_from(&committed);
            (self.fanout.as_ref()).map_or(Ok(()), |fanout| fanout.committed(&committed, job))
        })
    }

    #[getter]
    fn splits(&self) -> Vec<PySplit> {
        PySplit::list(self.committed.lock().splits.clone())
    }

    #[getter]
    fn duplicates_dropped(&self) -> u64 {
        self.committed.lock().duplicates_dropped
    }

    #[getter]
    fn repeated(&self) -> bool {
        self.committed.lock().repeated
    }

    fn rollback(&self, py: Python<'_>) -> PyResult<()> {
        run(py, |job| self.lock(job).map(|mut guard| *guard = None))
    }
}
