//! Bindings: backfill.

use std::time::Instant;

use pyo3::prelude::*;
use serde::Serialize;

use super::call::run;
use super::executor::run_on;
use super::given::Given;
use super::index::PyIndex;
use super::remote::PyRemoteRead;
use super::returned::{Packed, Returned};
use super::source::{SUMMARY, read_options};
use crate::backfill::{
    self, BackfillOptions, BackfillReport, LoadedSource, Task, TaskOutcome, Unloaded, Wanted,
};
use crate::core::executor::{BytesRead, Executor};
use crate::index::IndexOptions;
use crate::model::{METRICS, SortSchema};
use crate::source::{PipeCopies, ReadingOptions, Summary};
use crate::storage::StorageOptions;
use crate::{Error, Job};

const LEAST_MEMORY_BYTES: u64 = 16 << 20;

/// A report, with what only the caller of the backfill knows.
#[derive(Serialize)]
struct Timed {
    #[serde(flatten)]
    report: BackfillReport,
    seconds: f64,
    dry_run: bool,
}

/// A backfill's arguments, checked before any index is opened or created.
#[pyclass(name = "Backfill", module = "sortsplit._core", frozen)]
struct PyBackfill(
    BackfillOptions,
    #[expect(dead_code, reason = "the paths lead to its files")] PipeCopies,
);

#[pymethods]
impl PyBackfill {
    #[new]
    fn new(
        py: Python<'_>,
        mut paths: Vec<String>,
        remotes: Vec<PyRef<'_, PyRemoteRead>>,
        reading: Given<ReadingOptions>,
        storage: Given<StorageOptions>,
        options: Given<BackfillOptions>,
    ) -> PyResult<Self> {
        let limit = options.0.memory_limit_bytes;
        if limit < LEAST_MEMORY_BYTES {
            let message = format!("memory_limit={limit} is too small; give \"16MiB\" or more");
            return Err(Error::Argument(message).into());
        }
        let reading = read_options(reading, storage)?;
        let pipes = run(py, |job| PipeCopies::replace(&mut paths, job))?;
        let options = BackfillOptions {
            paths,
            remotes: remotes.iter().map(|remote| remote.0.clone()).collect(),
            reading,
            ..options.0
        };
        Ok(Self(options, pipes))
    }

    fn summary(
        &self,
        py: Python<'_>,
        index: Option<PyRef<'_, PyIndex>>,
        planned: Given<IndexOptions>,
    ) -> PyResult<Option<Returned<Summary>>> {
        let index = index.as_ref().map(|index| &index.inner);
        let planned = planned.0.settings(SortSchema::parse(METRICS)?);
        let summary = run(py, |job| self.0.summary(index, planned, job))?;
        Ok(summary.map(|summary| Returned(SUMMARY, summary)))
    }

    fn run(
        &self,
        py: Python<'_>,
        index: Option<PyRef<'_, PyIndex>>,
        pool: Option<Py<PyAny>>,
    ) -> PyResult<Returned<Timed>> {
        let (started, dry_run) = (Instant::now(), self.0.dry_run);
        let fanout = index.as_ref().and_then(|index| index.fanout.as_deref());
        let index = index.as_ref().map(|index| &index.inner);
        let load = |executor: &mut dyn Executor<Task>, job: &Job| {
            let mut load = || backfill::backfill(&self.0, index, executor, job);
            let Some(fanout) = fanout.filter(|_| !dry_run) else {
                return load();
            };
            let loaded = fanout.set_loading(true, job).and_then(|()| load());
            // The load must end for the secondaries even if its own job was interrupted.
            fanout.set_loading(false, &Job::new(None)).and(loaded)
        };
        let run_task = |task: &Task, progress: BytesRead<'_>, job: &Job| {
            backfill::run_task(task, index, progress, job)
        };
        let report = run_on(py, pool, run_task, load)?;
        let seconds = started.elapsed().as_secs_f64();
        let timed = Timed {
            report,
            seconds,
            dry_run,
        };
        Ok(Returned("_backfill_report.BackfillReport", timed))
    }
}

#[pyfunction]
fn run_backfill_task(
    py: Python<'_>,
    task: Packed<Task>,
    index: Option<PyRef<'_, PyIndex>>,
) -> PyResult<Packed<TaskOutcome>> {
    let index = index.as_ref().map(|index| &index.inner);
    run(py, |job| backfill::run_task(&task.0, index, &|_| (), job)).map(Packed)
}

#[pyfunction]
fn loaded_sources(
    py: Python<'_>,
    index: PyRef<'_, PyIndex>,
) -> PyResult<Returned<Vec<LoadedSource>>> {
    let index = &index.inner;
    Ok(Returned(
        "_sources.LoadedSource",
        run(py, |job| index.sources(job))?,
    ))
}

#[pyfunction]
fn unload(
    py: Python<'_>,
    index: PyRef<'_, PyIndex>,
    source: Bound<'_, PyAny>,
) -> PyResult<Returned<Unloaded>> {
    let wanted = match source.extract::<PyRef<'_, PyRemoteRead>>() {
        Ok(remote) => Wanted::Remote(Box::new(remote.0.clone())),
        Err(_) => Wanted::Named(source.extract()?),
    };
    let index = &index.inner;
    Ok(Returned(
        "_sources.Unloaded",
        run(py, |job| index.unload(&wanted, job))?,
    ))
}

#[pyfunction]
fn unsettle(py: Python<'_>, index: PyRef<'_, PyIndex>) -> PyResult<()> {
    let index = &index.inner;
    run(py, |job| index.unsettle(job))
}

#[pyfunction]
fn is_unsettled(py: Python<'_>, index: PyRef<'_, PyIndex>) -> PyResult<bool> {
    let index = &index.inner;
    run(py, |job| index.is_unsettled(job))
}

#[pyfunction]
fn resettle(
    py: Python<'_>,
    index: PyRef<'_, PyIndex>,
    schema: Given<SortSchema>,
    options: Given<IndexOptions>,
) -> PyResult<()> {
    let index = &index.inner;
    run(py, |job| index.resettle(options.0.settings(schema.0), job))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_class::<PyBackfill>()?;
    m.add_function(wrap_pyfunction!(loaded_sources, m)?)?;
    m.add_function(wrap_pyfunction!(unload, m)?)?;
    m.add_function(wrap_pyfunction!(unsettle, m)?)?;
    m.add_function(wrap_pyfunction!(is_unsettled, m)?)?;
    m.add_function(wrap_pyfunction!(resettle, m)?)?;
    m.add_function(wrap_pyfunction!(run_backfill_task, m)?)
}
