//! Bindings for pruned reads.

use pyo3::prelude::*;
use serde::Deserialize;

use super::arguments::{Place, Rows};
use super::batches::{to_reader, to_table};
use super::call::{Call, run};
use super::given::Given;
use super::returned::Returned;
use crate::core::time::{Time, TimeUnit};
use crate::split::read::{ParquetFile, Query, ReadOptions, ReadStats, Strings};
use crate::{Job, Result};

/// The options of `sortsplit.read_split`.
#[derive(Deserialize)]
struct ScanOptions {
    start: Option<Time>,
    end: Option<Time>,
    columns: Option<Vec<String>>,
    #[serde(default)]
    dictionaries: bool,
    time_column: Option<String>,
    time_unit: Option<TimeUnit>,
}

fn open(
    place: Given<Place>,
    rows: Given<Rows>,
    Given(given): Given<ScanOptions>,
    job: &Job,
) -> Result<(ParquetFile, Query, ReadOptions)> {
    let (start, end) = (given.start, given.end);
    let query = Rows {
        start,
        end,
        ..rows.0
    }
    .query()?;
    let file = ParquetFile::open(&place.0.parse()?, job)?;
    query.warn_of_mistakes(&file.schema(), job)?;
    let options = ReadOptions {
        columns: given.columns,
        strings: match given.dictionaries {
            true => Strings::Dictionary,
            false => Strings::Declared,
        },
        time_column: given.time_column,
        time_unit: given.time_unit,
        ..ReadOptions::default()
    };
    Ok((file, query, options))
}

#[pyfunction]
fn read_split(
    py: Python<'_>,
    place: Given<Place>,
    rows: Given<Rows>,
    options: Given<ScanOptions>,
) -> PyResult<Bound<'_, PyAny>> {
    let (table, _) = run(py, |job| {
        let (file, query, options) = open(place, rows, options, job)?;
        file.read(&query, &options, job)
    })?;
    to_table(py, table)
}

#[pyfunction]
fn scan_split(
    py: Python<'_>,
    place: Given<Place>,
    rows: Given<Rows>,
    options: Given<ScanOptions>,
) -> PyResult<Bound<'_, PyAny>> {
    let call = Call::new();
    let scan = call.run(py, |job| {
        let (file, query, options) = open(place, rows, options, job)?;
        file.scan(&query, &options, job)
    })?;
    to_reader(py, call, scan.schema(), scan)
}

#[pyfunction]
fn explain_split(
    py: Python<'_>,
    place: Given<Place>,
    rows: Given<Rows>,
    options: Given<ScanOptions>,
) -> PyResult<Returned<ReadStats>> {
    let stats = run(py, |job| {
        let (file, query, options) = open(place, rows, options, job)?;
        file.measure(&query, &options, job)
    })?;
    Ok(Returned("_read.ReadStats", stats))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(read_split, m)?)?;
    m.add_function(wrap_pyfunction!(scan_split, m)?)?;
    m.add_function(wrap_pyfunction!(explain_split, m)?)
}
