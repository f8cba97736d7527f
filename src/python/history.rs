//! Bindings for an index's history, and for checking and repairing it.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::call::run;
use super::executor::run_on;
use super::given::argument;
use super::index::PyIndex;
use super::returned::{Packed, Returned};
use crate::index::{CommitSummary, IndexVerification, Repair, VerifyTask};

#[pyfunction]
fn history(
    py: Python<'_>,
    index: &PyIndex,
    limit: &Bound<'_, PyAny>,
) -> PyResult<Returned<Vec<CommitSummary>>> {
    let limit = argument("limit", limit)?;
    let commits = run(py, |job| index.inner.history(limit, job))?;
    Ok(Returned("_history.Commit", commits))
}

#[pyfunction]
fn restore(
    py: Python<'_>,
    index: &PyIndex,
    number: &Bound<'_, PyAny>,
) -> PyResult<Returned<CommitSummary>> {
    let number = argument("number", number)?;
    let commit = run(py, |job| index.inner.restore(number, job))?;
    Ok(Returned("_history.Commit", commit))
}

#[pyfunction]
fn verify_index(
    py: Python<'_>,
    index: &PyIndex,
    pool: Option<Py<PyAny>>,
) -> PyResult<Returned<IndexVerification>> {
    let found = run_on(
        py,
        pool,
        |task: &VerifyTask, _, job| task.run(job),
        |executor, job| index.inner.verify(executor, job),
    )?;
    Ok(Returned("_history.IndexVerification", found))
}

#[pyfunction]
fn repair(py: Python<'_>, index: &PyIndex, pool: Option<Py<PyAny>>) -> PyResult<Returned<Repair>> {
    let done = run_on(
        py,
        pool,
        |task: &VerifyTask, _, job| task.run(job),
        |executor, job| index.inner.repair(executor, job),
    )?;
    Ok(Returned("_history.Repair", done))
}

#[pyfunction]
fn run_verify_task<'py>(
    py: Python<'py>,
    task: Packed<VerifyTask>,
    _index: Option<&PyIndex>,
) -> PyResult<Bound<'py, PyBytes>> {
    Packed(run(py, |job| task.0.run(job))?).into_pyobject(py)
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(history, m)?)?;
    m.add_function(wrap_pyfunction!(restore, m)?)?;
    m.add_function(wrap_pyfunction!(verify_index, m)?)?;
    m.add_function(wrap_pyfunction!(repair, m)?)?;
    m.add_function(wrap_pyfunction!(run_verify_task, m)?)
}
