//! Bindings for schemas, sorting and writing.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3_arrow::PyArray;

use super::arguments::Place;
use super::batches::{Data, to_table};
use super::call::run;
use super::given::{Given, argument};
use super::metadata::PySplit;
use super::returned::Returned;
use crate::core::given::Size;
use crate::model::{self, SortSchema, SortSpec};
use crate::split::{self, Destination, WriteOptions};
use crate::{Job, Result, Table};

/// The canonical text, the meaning, the name, each column with its direction, and how many sort.
type SchemaParts = (String, String, Option<String>, Vec<(String, bool)>, usize);

#[pyfunction]
fn parse_schema(text: &str) -> PyResult<SchemaParts> {
    let schema = SortSchema::parse(text)?;
    let columns = schema
        .columns()
        .iter()
        .map(|column| (column.name.clone(), column.descending));
    let name = schema.name().map(str::to_owned);
    Ok((
        schema.to_string(),
        schema.meaning(),
        name,
        columns.collect(),
        schema.sort_columns().len(),
    ))
}

/// The same options, each in its one spelling.
#[pyfunction]
fn checked_options(options: Given<WriteOptions>) -> PyResult<Returned<WriteOptions>> {
    options.0.validate()?;
    Ok(Returned("_options.WriteOptions", options.0))
}

#[pyfunction]
fn set_threads(count: &Bound<'_, PyAny>) -> PyResult<()> {
    Ok(crate::core::job::set_threads(argument("count", count)?)?)
}

#[pyfunction]
fn threads() -> usize {
    crate::core::job::threads()
}

#[pyfunction]
fn timeseries_id<'py>(
    py: Python<'py>,
    data: Data,
    time_column: &Bound<'py, PyAny>,
    tags: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let time_column: Option<String> = argument("time_column", time_column)?;
    let tags: Option<Vec<String>> = argument("tags", tags)?;
    let ids = run(py, |job| {
        model::timeseries_ids(
            &data.into_table(job)?,
            time_column.as_deref(),
            tags.as_deref(),
            job,
        )
    })?;
    Ok(PyArray::from_array_ref(Arc::new(ids))
        .to_pyarrow(py)?
        .unbind()
        .into_bound(py))
}

/// Reads the rows, and passes on what looks like a mistake in the schema.
fn checked_table(data: Data, spec: &SortSpec, job: &Job) -> Result<Table> {
    spec.bind(&data.reader.schema())?
        .warnings
        .into_iter()
        .for_each(|warning| job.warn(warning));
    data.into_table(job)
}

#[pyfunction]
fn sort_indices(
    py: Python<'_>,
    data: Data,
    spec: Given<SortSpec>,
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let order = run(py, |job| {
        let order = crate::sort::sort_indices(&checked_table(data, &spec.0, job)?, &spec.0, job)?;
        Ok(order.into_iter().map(i64::from).collect::<Vec<_>>())
    })?;
    Ok(order.into_pyarray(py))
}

#[pyfunction]
fn sort(py: Python<'_>, data: Data, spec: Given<SortSpec>) -> PyResult<Bound<'_, PyAny>> {
    to_table(
        py,
        run(py, |job| {
            crate::sort::sort(&checked_table(data, &spec.0, job)?, &spec.0, job)?.to_table(job)
        })?,
    )
}

#[pyfunction]
fn write_split(
    py: Python<'_>,
    data: Data,
    place: Given<Place>,
    spec: Given<SortSpec>,
    options: Option<Given<WriteOptions>>,
    overwrite: bool,
    memory_limit: &Bound<'_, PyAny>,
) -> PyResult<PySplit> {
    let limit = argument::<Size>("memory_limit", memory_limit)?.0 as usize;
    run(py, |job| {
        let destination = Destination {
            location: &place.0.parse()?,
            overwrite,
            spec: &spec.0,
            options: &options.map(|given| given.0).unwrap_or_default(),
        };
        destination.write(data.reader, data.is_stream.then_some(limit), job)
    })
    .map(PySplit::of)
}

#[pyfunction]
fn read_metadata(py: Python<'_>, place: Given<Place>) -> PyResult<PySplit> {
    run(py, |job| split::read_metadata(&place.0.parse()?, job)).map(PySplit::of)
}

#[pyfunction]
fn verify(py: Python<'_>, place: Given<Place>) -> PyResult<Vec<String>> {
    run(py, |job| split::verify(&place.0.parse()?, job))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add(
        "PRESETS",
        [
            ("METRICS", model::METRICS),
            ("LOGS", model::LOGS),
            ("TRACES", model::TRACES),
        ],
    )?;
    m.add_function(wrap_pyfunction!(parse_schema, m)?)?;
    m.add_function(wrap_pyfunction!(checked_options, m)?)?;
    m.add_function(wrap_pyfunction!(timeseries_id, m)?)?;
    m.add_function(wrap_pyfunction!(sort_indices, m)?)?;
    m.add_function(wrap_pyfunction!(sort, m)?)?;
    m.add_function(wrap_pyfunction!(write_split, m)?)?;
    m.add_function(wrap_pyfunction!(read_metadata, m)?)?;
    m.add_function(wrap_pyfunction!(verify, m)?)?;
    m.add_function(wrap_pyfunction!(threads, m)?)?;
    m.add_function(wrap_pyfunction!(set_threads, m)?)
}
