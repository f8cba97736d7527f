//! Bindings for schemas, sorting and writing.

use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;
use pyo3_arrow::PyArray;

use super::batches::{Data, to_table};
use super::call::run;
use super::convert::Json;
use crate::schema::{self, SortSchema, SortSpec};
use crate::split::{self, Destination, SplitMetadata, WriteOptions};
use crate::storage::{Location, StorageOptions};
use crate::{Error, Job, Result, Table, series};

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

#[pyfunction]
fn check_options(options: Json<WriteOptions>) -> PyResult<()> {
    Ok(options.0.validate()?)
}

#[pyfunction]
fn set_threads(count: &Bound<'_, PyAny>) -> PyResult<()> {
    let count = count.extract().map_err(|_| {
        Error::Argument(format!(
            "count={count:?} is not a number of threads; give a whole number"
        ))
    })?;
    Ok(crate::job::set_threads(count)?)
}

#[pyfunction]
fn timeseries_id(
    py: Python<'_>,
    data: Data,
    time_column: Option<String>,
    tags: Option<Vec<String>>,
) -> PyResult<Bound<'_, PyAny>> {
    let ids = run(py, |job| {
        series::timeseries_ids(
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
    spec: Json<SortSpec>,
) -> PyResult<Bound<'_, PyArray1<i64>>> {
    let order = run(py, |job| {
        let order = crate::sort::sort_indices(&checked_table(data, &spec.0, job)?, &spec.0, job)?;
        Ok(order.into_iter().map(i64::from).collect::<Vec<_>>())
    })?;
    Ok(order.into_pyarray(py))
}

#[pyfunction]
fn sort(py: Python<'_>, data: Data, spec: Json<SortSpec>) -> PyResult<Bound<'_, PyAny>> {
    to_table(
        py,
        run(py, |job| {
            crate::sort::sort(&checked_table(data, &spec.0, job)?, &spec.0, job)?.to_table(job)
        })?,
    )
}

/// A path or URL, and its storage options.
#[derive(FromPyObject)]
struct Place(String, Json<StorageOptions>);

impl Place {
    fn location(&self) -> Result<Location> {
        Location::parse(&self.0, &self.1.0)
    }
}

#[pyfunction]
fn write_split(
    py: Python<'_>,
    data: Data,
    place: Place,
    spec: Json<SortSpec>,
    options: Json<WriteOptions>,
    overwrite: bool,
    memory_limit: usize,
) -> PyResult<Json<SplitMetadata>> {
    run(py, |job| {
        let destination = Destination {
            location: &place.location()?,
            overwrite,
            spec: &spec.0,
            options: &options.0,
        };
        destination
            .write(data.reader, data.is_stream.then_some(memory_limit), job)
            .map(Json)
    })
}

#[pyfunction]
fn read_metadata(py: Python<'_>, place: Place) -> PyResult<Json<SplitMetadata>> {
    run(py, |job| {
        split::read_metadata(&place.location()?, job).map(Json)
    })
}

#[pyfunction]
fn verify(py: Python<'_>, place: Place) -> PyResult<Vec<String>> {
    run(py, |job| split::verify(&place.location()?, job))
}

#[pyfunction]
fn to_quickwit(split: Json<SplitMetadata>, index_uid: &str) -> PyResult<Json<serde_json::Value>> {
    Ok(Json(split.0.to_quickwit(index_uid)?))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add(
        "PRESETS",
        [
            ("METRICS", schema::METRICS),
            ("LOGS", schema::LOGS),
            ("TRACES", schema::TRACES),
        ],
    )?;
    m.add_function(wrap_pyfunction!(parse_schema, m)?)?;
    m.add_function(wrap_pyfunction!(check_options, m)?)?;
    m.add_function(wrap_pyfunction!(timeseries_id, m)?)?;
    m.add_function(wrap_pyfunction!(sort_indices, m)?)?;
    m.add_function(wrap_pyfunction!(sort, m)?)?;
    m.add_function(wrap_pyfunction!(write_split, m)?)?;
    m.add_function(wrap_pyfunction!(read_metadata, m)?)?;
    m.add_function(wrap_pyfunction!(verify, m)?)?;
    m.add_function(wrap_pyfunction!(to_quickwit, m)?)?;
    m.add_function(wrap_pyfunction!(set_threads, m)?)
}
