//! Bindings: input formats.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use pyo3::prelude::*;
use rayon::iter::Either;
use rayon::prelude::*;

use super::batches::{Data, to_reader};
use super::call::{Call, run};
use super::given::{Given, argument};
use super::returned::Returned;
use crate::Result;
use crate::core::job::threads;
use crate::core::time::Seconds;
use crate::core::types::is_string;
use crate::model::SortSchema;
use crate::source::{self, PipeCopies, Reading, ReadingOptions, Summary};
use crate::storage::StorageOptions;

/// Rows per batch of plain strings, whose text must stay within 32-bit offsets. Threads share them.
const PLAIN_ROWS: usize = 1 << 14;
/// How many such batches are made at once for each thread.
const THREAD_SLICES: usize = 8;

/// Checks the reading options of a call, and adds the settings of the object store to them.
pub fn read_options(
    reading: Given<ReadingOptions>,
    storage: Given<StorageOptions>,
) -> Result<ReadingOptions> {
    let options = ReadingOptions {
        storage: storage.0,
        ..reading.0
    };
    Reading::new(&options, &[])?;
    Ok(options)
}

#[pyfunction]
fn read_source<'py>(
    py: Python<'py>,
    sources: Vec<String>,
    reading: Given<ReadingOptions>,
    storage: Given<StorageOptions>,
    schema: &Bound<'py, PyAny>,
    dictionaries: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let mut options = read_options(reading, storage)?;
    if let Some(schema) = argument::<Option<SortSchema>>("schema", schema)? {
        options.spellings = schema.columns().iter().map(|c| c.name.clone()).collect();
    }
    options.wants_plain_text = !dictionaries;
    let call = Call::new();
    let reader = call.run(py, |job| source::read(&sources, &options, job))?;

    let plain = |field: &FieldRef| match field.data_type() {
        text if is_string(text) => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8)),
        _ => Arc::clone(field),
    };
    let schema = Arc::new(Schema::new(
        reader
            .schema()
            .fields()
            .iter()
            .map(plain)
            .collect::<Vec<_>>(),
    ));
    if dictionaries || schema == reader.schema() {
        return to_reader(py, call, reader.schema(), reader);
    }
    let (target, job) = (Arc::clone(&schema), call.job.clone());
    let mut slices = reader.flat_map(|batch| match batch {
        Ok(batch) => Either::Left(slices(batch, PLAIN_ROWS).map(Ok)),
        Err(error) => Either::Right(std::iter::once(Err(error))),
    });
    let expand_some = move || {
        let some: Vec<_> = slices.by_ref().take(THREAD_SLICES * threads()).collect();
        if some.is_empty() {
            return None;
        }
        let expand = |slice: Result<RecordBatch>| source::conform(&slice?, &target);
        let expanded =
            job.parallel(|| Ok(some.into_par_iter().with_max_len(1).map(expand).collect()));
        Some(expanded.unwrap_or_else(|error| vec![Err(error)]))
    };
    let batches = std::iter::from_fn(expand_some).flatten();
    to_reader(py, call, schema, batches)
}

/// What the rows of a summary are meant for.
#[derive(serde::Deserialize)]
struct SummaryOptions {
    window: Option<Seconds>,
    tags: Option<Vec<String>>,
    time_column: Option<String>,
}

/// The class that a [`Summary`] becomes.
pub const SUMMARY: &str = "_summary.SourceSummary";

#[pyfunction]
fn summarize_table(
    py: Python<'_>,
    data: Data,
    given: Given<SummaryOptions>,
) -> PyResult<Returned<Summary>> {
    let SummaryOptions {
        window,
        tags,
        time_column,
    } = given.0;
    run(py, |job| {
        let summary = Summary::of_table(
            &data.into_table(job)?,
            time_column.as_deref(),
            tags.as_deref(),
            job,
        )?;
        Ok(Returned(
            SUMMARY,
            summary.with_window(window.map(|secs| secs.0)),
        ))
    })
}

#[pyfunction]
fn summarize_files(
    py: Python<'_>,
    mut sources: Vec<String>,
    reading: Given<ReadingOptions>,
    storage: Given<StorageOptions>,
    given: Given<SummaryOptions>,
) -> PyResult<Option<Returned<Summary>>> {
    let (options, Given(given)) = (read_options(reading, storage)?, given);
    run(py, |job| {
        let _pipes = PipeCopies::replace(&mut sources, job)?;
        let files = source::list(&sources, &options.storage, None, job)?;
        let mut reading = Reading::new(&options, &[])?;
        reading.saves_rejects = false;
        reading.refuse_unused_options(&files, job)?;
        let summary = Summary::of_files(&files, &reading, true, given.tags.as_deref(), job)?;
        // Where no file can be read, the first one says why.
        for file in files.iter().take(usize::from(summary.is_none())) {
            source::FileReader::open(file, &reading, job)?.try_for_each(|batch| batch.map(drop))?;
        }
        Ok(summary.map(|summary| {
            Returned(
                SUMMARY,
                summary.with_window(given.window.map(|secs| secs.0)),
            )
        }))
    })
}

#[pyfunction]
fn window_advice(window_secs: u64, splits: u64, rows: u64) -> Option<String> {
    source::window_advice(window_secs, splits, rows)
}

fn slices(batch: RecordBatch, most_rows: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows)
        .step_by(most_rows)
        .map(move |start| batch.slice(start, most_rows.min(rows - start)))
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(summarize_table, m)?)?;
    m.add_function(wrap_pyfunction!(summarize_files, m)?)?;
    m.add_function(wrap_pyfunction!(window_advice, m)?)?;
    m.add_function(wrap_pyfunction!(read_source, m)?)
}
