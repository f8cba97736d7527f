//! Bindings for the study.

use pyo3::prelude::*;
use serde::Deserialize;

use super::arguments::Rows;
use super::batches::Data;
use super::call::run;
use super::given::Given;
use super::returned::Returned;
use crate::Result;
use crate::core::given::Size;
use crate::core::time::{Time, TimeUnit};
use crate::model::SortSchema;
use crate::split::WriteOptions;
use crate::study::{Report, Study, StudyQuery};

#[derive(Deserialize)]
struct QueryRequest {
    selector: Option<String>,
    start: Option<Time>,
    end: Option<Time>,
    columns: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Request {
    schemas: Vec<SortSchema>,
    queries: Vec<QueryRequest>,
    #[serde(default)]
    options: WriteOptions,
    time_column: Option<String>,
    time_unit: Option<TimeUnit>,
    tags: Option<Vec<String>>,
    max_rows: Option<usize>,
    memory_limit: Size,
}

impl Request {
    fn parse(self) -> Result<Study> {
        let queries = self.queries.into_iter().map(|given| {
            let (selector, start, end) = (given.selector, given.start, given.end);
            Ok(StudyQuery {
                query: Rows {
                    selector,
                    start,
                    end,
                }
                .query()?,
                columns: given.columns,
            })
        });
        Ok(Study {
            schemas: self.schemas,
            queries: queries.collect::<Result<_>>()?,
            options: self.options,
            time_column: self.time_column,
            time_unit: self.time_unit,
            tags: self.tags,
            max_rows: self.max_rows,
            memory_limit: self.memory_limit.0 as usize,
        })
    }
}

/// Finds the mistakes that show without the data, whose opening can be slow.
#[pyfunction]
fn check_study(request: Given<Request>) -> PyResult<()> {
    Ok(request.0.parse().map(drop)?)
}

#[pyfunction]
fn study(py: Python<'_>, data: Data, request: Given<Request>) -> PyResult<Returned<Report>> {
    run(py, |job| {
        let mut study = request.0.parse()?;
        if !data.is_stream {
            study.memory_limit = usize::MAX;
        }
        let schema = data.reader.schema();
        study
            .run(schema, data.reader.map(|batch| Ok(batch?)), job)
            .map(|report| Returned("_study_figures.Report", report))
    })
}

pub fn register(m: &Bound<'_, PyModule>) -> PyResult<()> {
    m.add_function(wrap_pyfunction!(check_study, m)?)?;
    m.add_function(wrap_pyfunction!(study, m)?)
}
