//! Bindings for the calls that change an index's rows: delete, expire, compact and rewrite.

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arguments::Rows;
use super::call::run;
use super::executor::run_on;
use super::given::{Given, argument};
use super::index::PyIndex;
use super::metadata::PySplit;
use super::returned::{Packed, Returned};
use crate::core::executor::InProcess;
use crate::index::{
    CompactOptions, CompactTask, Compaction, Deletion, Index, RewriteOptions, RewriteTask,
    Rewriting,
};
use crate::model::SortSchema;

#[pyfunction]
fn delete(
    py: Python<'_>,
    index: &PyIndex,
    rows: Given<Rows>,
    dry_run: bool,
) -> PyResult<Returned<Deletion>> {
    let query = rows.0.query()?;
    let done = run(py, |job| match &index.fanout {
        Some(fanout) if !dry_run => fanout.delete(&query, job),
        _ => index.inner.delete(&query, dry_run, job),
    })?;
    Ok(Returned("_mending.Deletion", done))
}

/// The expired splits, and the number of the commit.
#[pyfunction]
fn expire(
    py: Python<'_>,
    index: &PyIndex,
    before: &Bound<'_, PyAny>,
    dry_run: bool,
) -> PyResult<(Vec<PySplit>, Option<u64>)> {
    let before = argument("before", before)?;
    let (splits, commit) = run(py, |job| index.inner.expire(before, dry_run, job))?;
    Ok((PySplit::list(splits), commit))
}

#[pyfunction]
fn compact(
    py: Python<'_>,
    index: &PyIndex,
    options: Given<CompactOptions>,
    pool: Option<Py<PyAny>>,
) -> PyResult<Returned<Compaction>> {
    let index = &index.inner;
    let done = run_on(
        py,
        pool,
        |task: &CompactTask, _, job| task.run(index, job),
        |executor, job| index.compact(options.0, executor, job),
    )?;
    Ok(Returned("_index_reports.Compaction", done))
}

#[pyfunction]
fn rewrite(
    py: Python<'_>,
    index: &PyIndex,
    schema: Option<Given<SortSchema>>,
    options: Given<RewriteOptions>,
    pool: Option<Py<PyAny>>,
) -> PyResult<Returned<Rewriting>> {
    let (schema, options) = (schema.map(|given| given.0), &options.0);
    let done = run_on(
        py,
        pool,
        |task: &RewriteTask, _, job| task.run(&index.inner, job),
        |executor, job| {
            let mut rewrite = || index.inner.rewrite(schema.as_ref(), options, executor, job);
            let in_secondary = |secondary: &Index| {
                let mut here =
                    InProcess::new(|task: &RewriteTask, _, job| task.run(secondary, job));
                secondary
                    .rewrite(None, &options.for_copies(), &mut here, job)
                    .map(drop)
            };
            match index.fanout.as_ref().filter(|_| options.concerns_copies()) {
                Some(fanout) => fanout.change_everywhere(&mut rewrite, in_secondary, job),
                None => rewrite(),
            }
        },
    )?;
    Ok(Returned("_mending.Rewriting", done))
}

#[pyfunction]
fn run_compact_task<'py>(
    py: Python<'py>,
    task: Packed<CompactTask>,
    index: &PyIndex,
) -> PyResult<Bound<'py, PyBytes>> {
    Packed(run(py, |job| task.0.run(&index.inner, job))?).into_pyobject(py)
}

#[pyfunction]
fn run_rewrite_task<'py>(
    py: Python<'py>,
    task: Packed<RewriteTask>,
    index: &PyIndex,
) -> PyResult<Bound<'py, PyBytes>> {
    Packed(run(py, |job| task.0.run(&index.inner, job))?).into_pyobject(py)
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(delete, m)?)?;
    m.add_function(wrap_pyfunction!(expire, m)?)?;
    m.add_function(wrap_pyfunction!(compact, m)?)?;
    m.add_function(wrap_pyfunction!(rewrite, m)?)?;
    m.add_function(wrap_pyfunction!(run_compact_task, m)?)?;
    m.add_function(wrap_pyfunction!(run_rewrite_task, m)?)
}
