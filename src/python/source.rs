//! Bindings: input formats.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use pyo3::prelude::*;
use rayon::prelude::*;

use super::batches::to_reader;
use super::call::Call;
use super::convert::Json;
use crate::Result;
use crate::schema::types::is_string;
use crate::source::{self, ReadOptions, Reading};

/// Rows per batch of plain strings, whose text must stay within 32-bit offsets. Threads share them.
const PLAIN_ROWS: usize = 1 << 14;

#[pyfunction]
fn read_source(
    py: Python<'_>,
    sources: Vec<String>,
    options: Json<ReadOptions>,
    dictionaries: bool,
) -> PyResult<Bound<'_, PyAny>> {
    let call = Call::new();
    let reader = call.run(py, |job| source::read(&sources, &options.0, job))?;
    if dictionaries {
        return to_reader(py, call, reader.schema(), reader);
    }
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
    let (target, job) = (Arc::clone(&schema), call.job.clone());
    let expand = move |batch: RecordBatch| {
        if *batch.schema_ref() == target {
            return Ok(vec![batch]);
        }
        let rows = batch.num_rows();
        let slices = (0..rows)
            .into_par_iter()
            .step_by(PLAIN_ROWS)
            .map(|start| batch.slice(start, PLAIN_ROWS.min(rows - start)));
        job.parallel(|| {
            slices
                .map(|slice| source::conform(&slice, &target))
                .collect::<Result<Vec<_>>>()
        })
    };
    let batches = reader.flat_map(move |batch| match batch.and_then(&expand) {
        Ok(slices) => slices.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    to_reader(py, call, schema, batches)
}

#[pyfunction]
fn check_reading(options: Json<ReadOptions>) -> PyResult<()> {
    Ok(Reading::new(&options.0, &[]).map(drop)?)
}

/// Whether one option can have this value, so that a message can name it.
#[pyfunction]
fn fits_option(name: &str, value: Json<serde_json::Value>) -> bool {
    serde_json::from_value::<ReadOptions>(serde_json::json!({name: value.0})).is_ok()
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(read_source, m)?)?;
    m.add_function(wrap_pyfunction!(fits_option, m)?)?;
    m.add_function(wrap_pyfunction!(check_reading, m)?)
}
