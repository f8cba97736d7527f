//! Bindings for pruned reads.

use pyo3::prelude::*;

use serde::Deserialize;

use super::batches::{to_reader, to_table};
use super::call::{Call, run};
use super::convert::Json;
use crate::schema::time::TimeUnit;
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Selector, Strings, Time};
use crate::storage::{Location, StorageOptions};
use crate::{Job, Result};

/// A query from a selector and from times as `sortsplit._read.time_text` spells them.
pub fn query(selector: Option<&str>, start: Option<&str>, end: Option<&str>) -> Result<Query> {
    Ok(Query {
        selector: selector
            .map(Selector::parse)
            .transpose()?
            .unwrap_or_default(),
        start: start.map(Time::parse).transpose()?,
        end: end.map(Time::parse).transpose()?,
    })
}

#[derive(Deserialize)]
struct Request {
    path: String,
    storage: StorageOptions,
    selector: Option<String>,
    start: Option<String>,
    end: Option<String>,
    columns: Option<Vec<String>>,
    dictionaries: bool,
    time_column: Option<String>,
    time_unit: Option<TimeUnit>,
}

impl Request {
    fn open(self, job: &Job) -> Result<(ParquetFile, Query, ReadOptions)> {
        let (start, end) = (self.start.as_deref(), self.end.as_deref());
        let query = query(self.selector.as_deref(), start, end)?;
        let file = ParquetFile::open(&Location::parse(&self.path, &self.storage)?, job)?;
        query.warn_of_mistakes(&file.schema(), job)?;
        let options = ReadOptions {
            columns: self.columns,
            strings: match self.dictionaries {
                true => Strings::Dictionary,
                false => Strings::Declared,
            },
            time_column: self.time_column,
            time_unit: self.time_unit,
            ..ReadOptions::default()
        };
        Ok((file, query, options))
    }
}

#[pyfunction]
fn read_split(py: Python<'_>, request: Json<Request>) -> PyResult<Bound<'_, PyAny>> {
    let (table, _) = run(py, |job| {
        let (file, query, options) = request.0.open(job)?;
        file.read(&query, &options, job)
    })?;
    to_table(py, table)
}

#[pyfunction]
fn scan_split(py: Python<'_>, request: Json<Request>) -> PyResult<Bound<'_, PyAny>> {
    let call = Call::new();
    let scan = call.run(py, |job| {
        let (file, query, options) = request.0.open(job)?;
        file.scan(&query, &options, job)
    })?;
    to_reader(py, call, scan.schema(), scan)
}

#[pyfunction]
fn explain_split(py: Python<'_>, request: Json<Request>) -> PyResult<Json<ReadStats>> {
    run(py, |job| {
        let (file, query, options) = request.0.open(job)?;
        file.measure(&query, &options, job).map(Json)
    })
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(read_split, m)?)?;
    m.add_function(wrap_pyfunction!(scan_split, m)?)?;
    m.add_function(wrap_pyfunction!(explain_split, m)?)
}
