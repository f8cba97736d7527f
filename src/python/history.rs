//! Bindings for an index's history, and for checking and repairing it.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::call::run;
use super::executor::run_on;
use super::given::argument;
use super::index::PyIndex;
use super::returned::{Packed, Returned};
use crate::index::Index;

#[pyfunction]
fn history(py: Python<'_>, index: &PyIndex, limit: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    let limit = argument("limit", limit)?;
    let commits = run(py, |job| index.inner.history(limit, job))?;
    Returned("_history.Commit", commits).into_py_any(py)
}

#[pyfunction]
fn restore(py: Python<'_>, index: &PyIndex, number: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
    let number = argument("number", number)?;
    let commit = run(py, |job| index.inner.restore(number, job))?;
    Returned("_history.Commit", commit).into_py_any(py)
}

#[pyfunction]
fn verify_index(py: Python<'_>, index: &PyIndex, pool: Option<Py<PyAny>>) -> PyResult<Py<PyAny>> {
    let found = run_on(
        py,
        pool,
        |task, _, job| Index::check_splits(task, job),
        |executor, job| index.inner.verify(executor, job),
    )?;
    Returned("_history.IndexVerification", found).into_py_any(py)
}

#[pyfunction]
fn repair(py: Python<'_>, index: &PyIndex, pool: Option<Py<PyAny>>) -> PyResult<Py<PyAny>> {
    let done = run_on(
        py,
        pool,
        |task, _, job| Index::check_splits(task, job),
        |executor, job| index.inner.repair(executor, job),
    )?;
    Returned("_history.Repair", done).into_py_any(py)
}

#[pyfunction]
fn run_verify_task<'py>(
    py: Python<'py>,
    task: &Bound<'py, PyAny>,
    _index: Option<&PyIndex>,
) -> PyResult<Bound<'py, PyBytes>> {
    let Packed(task) = task.extract()?;
    Packed(run(py, |job| Index::check_splits(&task, job))?).into_pyobject(py)
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(history, m)?)?;
    m.add_function(wrap_pyfunction!(restore, m)?)?;
    m.add_function(wrap_pyfunction!(verify_index, m)?)?;
    m.add_function(wrap_pyfunction!(repair, m)?)?;
    m.add_function(wrap_pyfunction!(run_verify_task, m)?)
}
