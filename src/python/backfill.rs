//! Bindings: backfill.

use pyo3::prelude::*;

use super::call::run;
use super::convert::Json;
use super::index::PyIndex;
use crate::delivery::backfill::{
    self, BackfillOptions, Executor, InProcess, Outcome, Report, Task,
};
use crate::source::{self, FileReader, ReadOptions, Reading};
use crate::{Job, Result};

/// A `sortsplit._executor.Pool`.
struct Pool {
    pool: Py<PyAny>,
    workers: usize,
}

/// A task's number, and its outcome or else the reason why it was lost.
type Ended = (usize, Option<Json<Outcome>>, String);

impl Executor for Pool {
    fn workers(&self) -> usize {
        self.workers
    }

    fn submit(&mut self, id: usize, task: Task) -> Result<()> {
        Ok(Python::attach(|py| {
            self.pool
                .call_method1(py, "submit", (id, Json(task)))
                .map(drop)
        })?)
    }

    fn wait(
        &mut self,
        _progress: &(dyn Fn(u64) + Sync),
        job: &Job,
    ) -> Result<(usize, Result<Outcome, String>)> {
        loop {
            job.check()?;
            let ended = Python::attach(|py| {
                self.pool
                    .call_method0(py, "poll")?
                    .extract::<Option<Ended>>(py)
            })?;
            if let Some((id, outcome, cause)) = ended {
                return Ok((id, outcome.map(|outcome| outcome.0).ok_or(cause)));
            }
        }
    }
}

#[pyfunction]
fn run_backfill(
    py: Python<'_>,
    options: Json<BackfillOptions>,
    index: Option<PyRef<'_, PyIndex>>,
    pool: Option<Py<PyAny>>,
) -> PyResult<Json<Report>> {
    let index = index.as_ref().map(|index| &index.inner);
    let pool = pool
        .map(|pool| {
            Ok::<_, PyErr>(Pool {
                workers: pool.getattr(py, "workers")?.extract(py)?,
                pool,
            })
        })
        .transpose()?;
    let report = run(py, |job| match pool {
        Some(mut pool) => backfill::backfill(&options.0, index, &mut pool, job),
        None => backfill::backfill(&options.0, index, &mut InProcess::new(index), job),
    });
    report.map(Json)
}

#[pyfunction]
fn run_backfill_task(
    py: Python<'_>,
    task: Json<Task>,
    index: Option<PyRef<'_, PyIndex>>,
) -> PyResult<Json<Outcome>> {
    let index = index.as_ref().map(|index| &index.inner);
    run(py, |job| backfill::run_task(&task.0, index, &|_| (), job)).map(Json)
}

/// The columns of the first rows that can be read.
#[pyfunction]
fn first_columns(
    py: Python<'_>,
    paths: Vec<String>,
    options: Json<ReadOptions>,
) -> PyResult<Vec<String>> {
    run(py, |job| {
        let mut reading = Reading::new(&options.0, &[])?;
        (reading.buffer_bytes, reading.saves_rejects) = (0, false);
        let files = source::list(&paths, &options.0.storage, None, job)?;
        let first = files
            .iter()
            .find_map(|file| FileReader::open(file, &reading, job).ok()?.next()?.ok());
        Ok(first.map_or(Vec::new(), |batch| {
            batch
                .schema()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect()
        }))
    })
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(run_backfill, m)?)?;
    m.add_function(wrap_pyfunction!(run_backfill_task, m)?)?;
    m.add_function(wrap_pyfunction!(first_columns, m)?)
}
