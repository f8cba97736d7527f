//! Running a job's tasks on the caller's `concurrent.futures.Executor`.

use pyo3::prelude::*;

use super::call::run;
use super::returned::Packed;
use crate::core::executor::{BytesRead, Executor, InProcess, Task};
use crate::{Job, Result};

/// A `sortsplit._executor.Pool`.
struct PythonExecutor {
    pool: Py<PyAny>,
    workers: usize,
}

/// A task's number, and its outcome or else the reason why it was lost.
type Ended<Outcome> = (usize, Option<Packed<Outcome>>, String);

impl<T: Task> Executor<T> for PythonExecutor {
    fn workers(&self) -> usize {
        self.workers
    }

    fn submit(&mut self, id: usize, task: T) -> Result<()> {
        Ok(Python::attach(|py| {
            self.pool
                .call_method1(py, "submit", (id, Packed(task)))
                .map(drop)
        })?)
    }

    fn wait(
        &mut self,
        _progress: BytesRead<'_>,
        job: &Job,
    ) -> Result<(usize, Result<T::Outcome, String>)> {
        loop {
            job.check()?;
            let ended = Python::attach(|py| {
                self.pool
                    .call_method0(py, "poll")?
                    .extract::<Option<Ended<T::Outcome>>>(py)
            })?;
            if let Some((id, outcome, cause)) = ended {
                return Ok((id, outcome.map(|outcome| outcome.0).ok_or(cause)));
            }
        }
    }
}

/// Runs `work` with its tasks on `pool`. Without a pool, `run_task` runs them in this process.
pub fn run_on<T: Task, R: Send>(
    py: Python<'_>,
    pool: Option<Py<PyAny>>,
    run_task: impl Fn(&T, BytesRead<'_>, &Job) -> Result<T::Outcome> + Send,
    work: impl FnOnce(&mut dyn Executor<T>, &Job) -> Result<R> + Send,
) -> PyResult<R> {
    let Some(pool) = pool else {
        return run(py, |job| work(&mut InProcess::new(run_task), job));
    };
    let workers = pool.getattr(py, "workers")?.extract(py)?;
    run(py, |job| work(&mut PythonExecutor { pool, workers }, job))
}
