//! Running the core on behalf of a Python call.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;

use crate::core::job::{Progress, catch_panic};
use crate::{Job, Result};

const FEEDBACK: &str = "sortsplit._feedback";

/// A [`Job`] that answers Ctrl-C and shows progress. It may span calls, as a stream's does.
#[derive(Clone)]
pub struct Call {
    pub job: Job,
    bar: Arc<OnceLock<Py<PyAny>>>,
}

impl Call {
    pub fn new() -> Self {
        let bar = Arc::new(OnceLock::new());
        let shown = Arc::clone(&bar);
        let host = move |progress| Ok(Python::attach(|py| poll(py, &shown, progress))?);
        Self {
            job: Job::new(Some(Box::new(host))),
            bar,
        }
    }

    /// Runs `work` without the GIL, then passes on its warnings.
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Job) -> Result<T> + Send,
    ) -> PyResult<T> {
        let outcome = py.detach(|| catch_panic(|| work(&self.job)));
        if let Some(bar) = self.bar.get() {
            bar.call_method0(py, "close")?;
        }
        if let Some(cause) = self.job.take_cause() {
            return Err(cause.into());
        }
        let value = outcome?;
        for warning in self.job.take_warnings() {
            py.import(FEEDBACK)?.call_method1("warn", (warning,))?;
        }
        Ok(value)
    }
}

/// Runs `work` as a [`Call`] of its own.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce(&Job) -> Result<T> + Send) -> PyResult<T> {
    Call::new().run(py, work)
}

fn poll(py: Python<'_>, bar: &OnceLock<Py<PyAny>>, progress: Option<Progress>) -> PyResult<()> {
    py.check_signals()?;
    if let Some(Progress {
        stage,
        unit,
        done,
        total,
    }) = progress
    {
        let bar = match bar.get() {
            Some(bar) => bar,
            None => {
                let made = py.import(FEEDBACK)?.call_method0("ProgressBar")?.unbind();
                bar.get_or_init(|| made)
            }
        };
        bar.call_method1(py, "show", (stage, unit, done, total))?;
    } else if let Some(bar) = bar.get() {
        bar.call_method0(py, "tick")?;
    }
    Ok(())
}
