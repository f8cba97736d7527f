//! Bindings for schemas, sorting and writing.

use pyo3::prelude::*;

use super::convert::Json;
use crate::schema::{self, SortSchema};
use crate::split::WriteOptions;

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
fn set_threads(count: i64) -> PyResult<()> {
    Ok(crate::job::set_threads(count)?)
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
    m.add_function(wrap_pyfunction!(set_threads, m)?)
}
